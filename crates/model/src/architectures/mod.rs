//! The model families. Each is one file over [`crate::blocks`], and one line of [`DECODERS`] or
//! [`ENCODERS`].

mod bert;
mod decoder;
mod ernie;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod llama;
mod mistral;
mod nomic_bert;
mod phi3;
mod qwen;
mod qwen3_5;
mod sandwich;
mod wrappers;

use tokenmill_formats::Checkpoint;

use crate::blocks::{Embeddings, Workspace};
use crate::config::Config;
use crate::weights::Weights;
use crate::{Batch, LayerState, LoadError};

type Load = fn(Config, Weights) -> Result<Box<dyn Architecture>, LoadError>;

/// By `model_type`, or GGUF's `general.architecture`.
const DECODERS: &[(&str, Load)] = &[
    ("llama", llama::load),
    ("mistral", mistral::load),
    ("ministral", mistral::load),
    ("ministral3", mistral::load),
    ("mistral3", mistral::load),
    ("phi3", phi3::load),
    ("ernie4_5", ernie::load),
    ("qwen2", qwen::load),
    ("qwen3", qwen::load),
    ("qwen3_moe", qwen::load),
    ("qwen3moe", qwen::load),
    ("qwen3_vl", qwen::load),
    ("qwen3vl", qwen::load),
    ("qwen3_vl_moe", qwen::load),
    ("qwen3vlmoe", qwen::load),
    ("qwen3_5", qwen3_5::load),
    ("qwen3_5_text", qwen3_5::load),
    ("qwen35", qwen3_5::load),
    ("qwen3_5_moe", qwen3_5::load),
    ("qwen3_5_moe_text", qwen3_5::load),
    ("qwen35moe", qwen3_5::load),
    ("gemma3", gemma3::load),
    ("gemma3_text", gemma3::load),
    ("gemma4", gemma4::load),
    ("gemma4_text", gemma4::load),
    ("gemma4_unified", gemma4::load),
    ("gemma4_unified_text", gemma4::load),
    ("gpt_oss", gpt_oss::load),
    ("gpt-oss", gpt_oss::load),
    ("idefics3", wrappers::llama),
    ("smolvlm", wrappers::llama),
    ("qwen2_audio", wrappers::qwen2),
];
const ENCODERS: &[(&str, Load)] = &[
    ("bert", bert::load),
    ("roberta", bert::load),
    ("xlm-roberta", bert::load),
    ("nomic_bert", nomic_bert::load),
    ("nomic-bert", nomic_bert::load),
];

pub(crate) trait Architecture: Send + Sync {
    fn embeddings(&self) -> &Embeddings;

    /// What each layer keeps of a sequence.
    fn caches(&self) -> Vec<LayerState> {
        Vec::new()
    }

    /// The most tokens in a sequence, where `max_position_embeddings` is not the answer.
    fn max_context(&self) -> Option<usize> {
        None
    }

    /// Whether a position's three axes may differ.
    fn has_axes(&self) -> bool {
        false
    }

    /// The most layers after which a row's embedding may have something to add.
    fn max_stacked(&self) -> usize {
        0
    }

    /// Whether it takes LongRoPE's long frequencies, given the workspace's `served`.
    fn uses_long_rope(&self, _served: Option<usize>) -> bool {
        false
    }

    /// Fills the caches, and leaves the wanted rows' final states in the workspace's `normed`.
    fn forward(&self, batch: &Batch, work: &mut Workspace);

    /// Which of [`Self::caches`] is that of the next-token head, if one is loaded.
    fn head_cache(&self) -> Option<usize> {
        None
    }

    /// Like [`Self::forward`], for that head. `normed` has each row's state before it.
    fn forward_head(&self, _batch: &Batch, _cache: usize, _work: &mut Workspace) {}
}

pub(crate) fn find(name: &str) -> Result<(&'static str, Load), LoadError> {
    if name == crate::towers::MMPROJ {
        return Err(LoadError::OnlyTower);
    }
    let all = || DECODERS.iter().chain(ENCODERS).copied();
    all().find(|(known, _)| *known == name).ok_or_else(|| {
        let supported: Vec<_> = all().map(|(name, _)| name).collect();
        LoadError::UnsupportedArchitecture { name: name.into(), supported: supported.join(", ") }
    })
}

/// Known before any weight is read.
pub fn is_encoder(checkpoint: &Checkpoint) -> bool {
    let name = Config::new(checkpoint).map(|config| config.architecture());
    name.is_ok_and(|name| ENCODERS.iter().any(|(known, _)| *known == name))
}

//! What llama.cpp's getters tell of a model, worked out once.

use std::collections::BTreeMap;
use std::ffi::CString;

use anyhow::Result;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{Dimensions, ModelInfo, RopeSettings};

use crate::boundary::c_string;
use crate::constants::*;
use crate::names;

#[derive(Default)]
pub struct Facts {
    pub description: String,
    pub file_type: i32,
    pub bytes: u64,
    pub parameters: u64,
    pub trained_context: usize,
    pub hidden_size: usize,
    pub input_size: usize,
    pub output_size: usize,
    pub outputs: usize,
    pub labels: Vec<CString>,
    pub rope_type: i32,
    pub rope: Option<RopeSettings>,
    pub dimensions: Dimensions,
}

impl Facts {
    /// Without `info`, only what the files say by themselves.
    pub fn read(checkpoint: &Checkpoint, info: Option<&ModelInfo>) -> Result<Self> {
        let mut facts = Self::of_files(checkpoint);
        let Some(info) = info else { return Ok(facts) };
        let dimensions = Dimensions::read(checkpoint)?;
        if info.abilities.labels.is_some() {
            facts.labels = dimensions.labels.iter().cloned().map(c_string).collect();
        }
        Ok(Self {
            trained_context: info.trained_context,
            hidden_size: info.hidden_size,
            input_size: info.input_size,
            output_size: info.abilities.embedding_size.unwrap_or(info.hidden_size),
            outputs: info.abilities.labels.unwrap_or(1),
            rope_type: rope_type(info.architecture, dimensions.has_axes),
            rope: Some(RopeSettings::read(checkpoint)?),
            dimensions,
            ..facts
        })
    }

    fn of_files(checkpoint: &Checkpoint) -> Self {
        let (mut bytes, mut by_type) = (0, BTreeMap::<_, u64>::new());
        for tensor in checkpoint.tensor_names().filter_map(|name| checkpoint.tensor(name).ok()?) {
            bytes += tensor.byte_len() as u64;
            *by_type.entry(tensor.weight_type()).or_default() +=
                tensor.shape().iter().product::<usize>() as u64;
        }
        let parameters = by_type.values().sum();
        let commonest = by_type.into_iter().max_by_key(|(_, count)| *count);
        let guessed = names::file_type_of(commonest.map_or(WeightType::F32, |(ty, _)| ty));
        let stated = match checkpoint {
            Checkpoint::Gguf(file) => file.metadata().uint("general.file_type").ok().flatten(),
            Checkpoint::Folder(_) => Some(guessed as u64),
        };
        let stated = stated.and_then(|number| number.try_into().ok());
        let file_type = stated.unwrap_or(guessed | LLAMA_FTYPE_GUESSED);
        let type_name = names::file_type_name(file_type).to_string_lossy();
        Self {
            description: format!("{} {} {type_name}", architecture(checkpoint), brief(parameters)),
            file_type,
            bytes,
            parameters,
            outputs: 1,
            rope_type: LLAMA_ROPE_TYPE_NONE,
            ..Self::default()
        }
    }
}

pub fn architecture(checkpoint: &Checkpoint) -> &str {
    let name = match checkpoint {
        Checkpoint::Gguf(file) => file.metadata().string("general.architecture").ok().flatten(),
        Checkpoint::Folder(folder) => folder.config()["model_type"].as_str(),
    };
    name.unwrap_or("unknown")
}

fn brief(parameters: u64) -> String {
    match parameters as f64 {
        count @ 1e9.. => format!("{:.1}B", count / 1e9),
        count @ 1e6.. => format!("{:.0}M", count / 1e6),
        count => format!("{:.0}K", count / 1e3),
    }
}

/// A folder gets the answer of its GGUF file, whose converter reorders some families' heads.
/// llama.cpp counts BERT among the rest, though it has no RoPE.
fn rope_type(architecture: &str, has_axes: bool) -> i32 {
    match architecture {
        _ if has_axes => LLAMA_ROPE_TYPE_IMROPE,
        "llama" | "idefics3" | "smolvlm" | "ernie4_5" => LLAMA_ROPE_TYPE_NORM,
        "mistral" | "mistral3" | "ministral" | "ministral3" => LLAMA_ROPE_TYPE_NORM,
        _ => LLAMA_ROPE_TYPE_NEOX,
    }
}

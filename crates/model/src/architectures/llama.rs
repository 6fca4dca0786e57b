//! Llama 2 and 3, SmolLM2 and the other models that call themselves `llama`.

use tokenmill_backend::Pairing;

use super::Architecture;
use super::decoder::{Decoder, FeedForward, Sizes};
use crate::LoadError;
use crate::blocks::{Attention, Mlp};
use crate::config::Config;
use crate::weights::Weights;

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    config.require(["", "expert_count"], &[0.into()])?;
    let full = "full_attention";
    config.list(["layer_types", ""], full, |kind| (kind == full).then_some(()))?;
    let sizes @ Sizes { hidden, heads, .. } = Sizes::read(config)?;
    Ok(Box::new(Decoder::load(config, weights, sizes, pairing(config), |_, weights| {
        let attention = Attention::load(config, weights, hidden, heads)?;
        Ok((attention, FeedForward::Dense(Mlp::swiglu(config, weights, hidden)?)))
    })?))
}

/// The GGUF converter reorders the rows of the query and key weights.
pub(super) fn pairing(config: Config) -> Pairing {
    if config.is_gguf() { Pairing::Adjacent } else { Pairing::Halves }
}

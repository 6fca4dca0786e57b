//! LongRoPE: one set of frequencies for contexts up to the original length, and one for longer.
//!
//! transformers changes over as a sequence grows, which would make stored keys depend on what
//! follows them. Here the served context decides.

use tokenmill_backend::{Pairing, Rotary};

use super::rope::{FACTOR, KIND, base, finish, original_context, plain_frequencies, turning_pairs};
use crate::LoadError;
use crate::config::{Config, Names, setting};
use crate::weights::Weights;

const SHORT: Names =
    ["rope_scaling.short_factor|rope_parameters.short_factor", "rope_factors_short"];
const LONG: Names = ["rope_scaling.long_factor|rope_parameters.long_factor", "rope_factors_long"];
const MAGNITUDE: Names =
    ["rope_scaling.attention_factor|rope_parameters.attention_factor", "rope.scaling.attn_factor"];

pub(crate) struct LongRope {
    original_context: usize,
    short: Rotary,
    long: Rotary,
}

impl LongRope {
    /// `None` if the model has another kind of RoPE.
    pub fn load(
        config: Config,
        weights: Weights,
        head_size: usize,
        pairing: Pairing,
    ) -> Result<Option<Self>, LoadError> {
        let is_used = match config.text(KIND)?.as_deref() {
            Some("longrope" | "su") => true,
            // As the first Phi 3 models called it.
            Some("yarn") if config.architecture() == "phi3" => true,
            _ => config.is_gguf() && weights.has(LONG, "weight")?,
        };
        if !is_used {
            return Ok(None);
        }
        let plain = plain_frequencies(base(config)?, turning_pairs(config, head_size)?);
        let original = original_context(config)?;
        let trained = config.size(setting::POSITIONS)? as f64;
        let factor = config.positive(FACTOR)?.unwrap_or(trained / original).max(1.0);
        let derived = (1.0 + factor.ln() / original.max(2.0).ln()).sqrt();
        let magnitude = config.positive(MAGNITUDE)?.unwrap_or(derived);
        let rotary = |names| {
            let divisors = divisors(config, weights, names, plain.len())?;
            let frequencies = plain.iter().zip(divisors).map(|(frequency, by)| frequency / by);
            Ok::<_, LoadError>(finish(frequencies.collect(), magnitude, head_size, pairing))
        };
        let original_context = original as usize;
        Ok(Some(Self { original_context, short: rotary(SHORT)?, long: rotary(LONG)? }))
    }

    pub fn rotary(&self, context: usize) -> &Rotary {
        if context > self.original_context { &self.long } else { &self.short }
    }
}

fn divisors(
    config: Config,
    weights: Weights,
    names: Names,
    len: usize,
) -> Result<Vec<f64>, LoadError> {
    if config.is_gguf() {
        return Ok(weights.floats(names, "weight", &[len])?.into_iter().map(f64::from).collect());
    }
    let list = config.list(names, "numbers above 0", |by| by.as_f64().filter(|&by| by > 0.0))?;
    match list.unwrap_or_default() {
        list if list.len() == len => Ok(list),
        list => Err(config.invalid(names, format!("has {} numbers, not {len}", list.len()))),
    }
}

//! RoPE's frequencies, with the scalings that stretch them over a longer context.

use std::f64::consts::TAU;

use serde_json::{Value, json};
use tokenmill_backend::{Pairing, Rotary};
use tokenmill_formats::Checkpoint;

use crate::LoadError;
use crate::config::{Config, MAX_SIZE, Names, setting};
use crate::dimensions::Survey;
use crate::weights::Weights;

/// A setting that transformers keeps in one of three places.
macro_rules! scaling {
    ($folder:literal, $gguf:literal) => {
        [
            concat!(
                "rope_scaling.",
                $folder,
                "|rope_parameters.full_attention.",
                $folder,
                "|rope_parameters.",
                $folder,
            ),
            $gguf,
        ]
    };
}

pub(super) const KIND: Names = [
    "rope_scaling.rope_type|rope_scaling.type|rope_parameters.full_attention.rope_type\
     |rope_parameters.rope_type|rope_parameters.type",
    "rope.scaling.type",
];
const BASE: Names = [
    "rope_scaling.rope_theta|rope_parameters.full_attention.rope_theta\
     |rope_parameters.rope_theta|rope_theta|rotary_emb_base",
    "rope.freq_base",
];
const SHARE: Names = [
    "rope_scaling.partial_rotary_factor|rope_parameters.full_attention.partial_rotary_factor\
     |rope_parameters.partial_rotary_factor|partial_rotary_factor",
    "",
];
pub(super) const FACTOR: Names = scaling!("factor", "rope.scaling.factor");
const ORIGINAL_CONTEXT: Names = [
    "original_max_position_embeddings|rope_scaling.original_max_position_embeddings\
     |rope_parameters.full_attention.original_max_position_embeddings\
     |rope_parameters.original_max_position_embeddings",
    "rope.scaling.original_context_length",
];

/// GGUF stores Llama 3's scaling and proportional RoPE as one divisor per frequency.
pub(crate) const DIVISORS: Names = ["", "rope_freqs"];

/// The two figures by which llama.cpp describes a model's RoPE.
pub struct RopeSettings {
    pub base: f64,
    /// The inverse of a linear or YaRN factor, and otherwise 1.
    pub scale: f64,
}

impl RopeSettings {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        // What a folder leaves out is the architecture's to say.
        let Survey { settings, .. } = Survey::of(checkpoint)?;
        let [base_found, kind, factor] = [BASE, KIND, FACTOR].map(|names| settings.get(names[1]));
        let defaults =
            json!({"rope_theta": base_found, "rope_scaling": {"type": kind, "factor": factor}});
        let config = Config::new(checkpoint)?.with_defaults(&defaults);
        let (kind, factor) = scaling(config)?;
        let factor = factor.filter(|_| kind == "linear" || kind == "yarn");
        Ok(Self { base: base(config)?, scale: factor.map_or(1.0, f64::recip) })
    }
}

pub(super) fn base(config: Config) -> Result<f64, LoadError> {
    Ok(config.positive(BASE)?.unwrap_or(10_000.0))
}

/// The kind of scaling, and its factor.
fn scaling(config: Config) -> Result<(String, Option<f64>), LoadError> {
    let old_factor = config.positive(["", "rope.scale_linear"])?;
    let factor = config.positive(FACTOR)?.or(old_factor);
    // A GGUF file that gives a factor and no type means linear.
    let unnamed = if config.is_gguf() && factor.is_some() { "linear" } else { "default" };
    Ok((config.text(KIND)?.unwrap_or(unnamed.into()), factor))
}

pub(super) fn plain_frequencies(base: f64, pairs: usize) -> Vec<f64> {
    (0..pairs).map(|i| base.powf(-(i as f64) / pairs as f64)).collect()
}

/// How many pairs of a head turn.
pub(super) fn turning_pairs(config: Config, head_size: usize) -> Result<usize, LoadError> {
    const COUNT: Names = ["", "rope.dimension_count"];
    let share = config.positive(SHARE)?.unwrap_or(1.0);
    let count = config.optional_size(COUNT)?.unwrap_or((head_size as f64 * share) as usize);
    if !(2..=head_size).contains(&count) || count % 2 == 1 {
        let problem =
            format!("turns {count} of a head's {head_size} values, which is not possible");
        return Err(config.invalid([SHARE[0], COUNT[1]], problem));
    }
    Ok(count / 2)
}

pub(super) fn finish(
    frequencies: Vec<f64>,
    magnitude: f64,
    head_size: usize,
    pairing: Pairing,
) -> Rotary {
    let frequencies = frequencies.into_iter().map(|frequency| frequency as f32).collect();
    Rotary { head_size, frequencies, axes: Vec::new(), magnitude: magnitude as f32, pairing }
}

/// M-RoPE: pairs take time, height and width in turns, and time once an axis has had its section.
pub(crate) fn interleaved_axes(
    config: Config,
    usual: [u64; 3],
    rotary: &Rotary,
) -> Result<Vec<u8>, LoadError> {
    const SECTIONS: Names = scaling!("mrope_section", "rope.dimension_sections");
    let sections = config.list(SECTIONS, "whole numbers", Value::as_u64)?.unwrap_or(usual.into());
    if !matches!(sections[..], [_, _, _] | [_, _, _, 0]) {
        return Err(config.invalid(SECTIONS, "must give the pairs of three axes"));
    }
    let axis = |pair: usize| if (pair as u64 / 3) < sections[pair % 3] { pair % 3 } else { 0 };
    Ok((0..rotary.frequencies.len()).map(|pair| axis(pair) as u8).collect())
}

/// For windowed layers that have a base of their own, and no scaling.
pub(crate) fn local_rotary(config: Config, head_size: usize) -> Result<Rotary, LoadError> {
    const BASE: Names =
        ["rope_parameters.sliding_attention.rope_theta|rope_local_base_freq", "rope.freq_base_swa"];
    config.require(["rope_parameters.sliding_attention.rope_type", ""], &["default".into()])?;
    config.require(["rope_parameters.sliding_attention.partial_rotary_factor", ""], &[1.into()])?;
    config.require(["", "rope.dimension_count_swa"], &[head_size.into()])?;
    let base = config.positive(BASE)?.unwrap_or(10_000.0);
    Ok(finish(plain_frequencies(base, head_size / 2), 1.0, head_size, Pairing::Halves))
}

/// For inputs within the trained length, where dynamic scaling has not yet set in.
pub(crate) fn unscaled_rotary(
    config: Config,
    usual_base: f64,
    head_size: usize,
    pairing: Pairing,
) -> Result<Rotary, LoadError> {
    let (kind, _) = scaling(config)?;
    if !["default", "none", "dynamic"].contains(&kind.as_str()) {
        return Err(config.invalid(KIND, format!("is {kind:?}; supported: default, dynamic")));
    }
    let base = config.positive(BASE)?.unwrap_or(usual_base);
    config.require([SHARE[0], ""], &[1.into()])?;
    config.require(["", "rope.dimension_count"], &[head_size.into()])?;
    Ok(finish(plain_frequencies(base, head_size / 2), 1.0, head_size, pairing))
}

pub(crate) fn rotary(
    config: Config,
    weights: Weights,
    head_size: usize,
    pairing: Pairing,
) -> Result<Rotary, LoadError> {
    let base = base(config)?;
    let mut frequencies = plain_frequencies(base, turning_pairs(config, head_size)?);
    config.require(["", "rope.scaling.attn_factor"], &[1.into()])?;

    let (kind, factor) = scaling(config)?;
    let factor = factor.ok_or_else(|| config.invalid(FACTOR, "is missing"));
    let mut magnitude = 1.0;
    match kind.as_str() {
        "default" | "none" => {}
        "linear" => stretch(&mut frequencies, factor?, |_, _| 1.0),
        // The pairs and their speeds are those of a whole head, and the slowest stand still.
        "proportional" => {
            let turning = frequencies.len();
            frequencies = plain_frequencies(base, head_size / 2);
            frequencies[turning..].fill(0.0);
            stretch(&mut frequencies, factor.unwrap_or(1.0), |_, _| 1.0);
        }
        "llama3" => llama3(config, &mut frequencies, factor?)?,
        "yarn" => magnitude = yarn(config, &mut frequencies, factor?, base)?,
        other => {
            let problem =
                format!("is {other:?}; supported: default, linear, llama3, longrope, yarn");
            return Err(config.invalid(KIND, problem));
        }
    }
    if weights.has(DIVISORS, "weight")? {
        let divisors = weights.floats(DIVISORS, "weight", &[frequencies.len()])?;
        frequencies
            .iter_mut()
            .zip(divisors)
            .for_each(|(frequency, by)| *frequency /= f64::from(by));
    }
    Ok(finish(frequencies, magnitude, head_size, pairing))
}

/// Slows each frequency by `factor`, to the extent (0 to 1) that `share` gives for it.
fn stretch(frequencies: &mut [f64], factor: f64, share: impl Fn(f64, f64) -> f64) {
    for (index, frequency) in frequencies.iter_mut().enumerate() {
        let share = share(index as f64, *frequency).clamp(0.0, 1.0);
        *frequency *= 1.0 - share + share / factor;
    }
}

pub(crate) fn original_context(config: Config) -> Result<f64, LoadError> {
    let served = || config.size(setting::POSITIONS);
    Ok(config.optional_size(ORIGINAL_CONTEXT)?.map_or_else(served, Ok)? as f64)
}

/// The most tokens that there are positions for. Qwen's model cards say to switch YaRN on and leave
/// `max_position_embeddings` as it is, so YaRN may reach further.
pub(crate) fn longest_context(config: Config) -> Result<usize, LoadError> {
    let stated = config.size(setting::POSITIONS)?;
    let (kind, factor) = scaling(config)?;
    let Some(factor) = factor.filter(|_| kind == "yarn") else { return Ok(stated) };
    Ok(((original_context(config)? * factor) as usize).clamp(stated, MAX_SIZE as usize))
}

fn llama3(config: Config, frequencies: &mut [f64], factor: f64) -> Result<(), LoadError> {
    const HIGH: Names = scaling!("high_freq_factor", "");
    let low = config.positive(scaling!("low_freq_factor", ""))?.unwrap_or(1.0);
    let high = config.positive(HIGH)?.unwrap_or(4.0);
    if high < low {
        return Err(config.invalid(HIGH, "is below `low_freq_factor`"));
    }
    let context = original_context(config)?;
    stretch(frequencies, factor, |_, frequency| (high - context * frequency / TAU) / (high - low));
    Ok(())
}

/// Gives the magnitude that makes up for the flatter attention.
fn yarn(config: Config, frequencies: &mut [f64], factor: f64, base: f64) -> Result<f64, LoadError> {
    config.require(["", "rope.scaling.yarn_ext_factor"], &[1.into(), (-1).into()])?;
    let (context, pairs) = (original_context(config)?, frequencies.len() as f64);
    let pair_that_turns = |turns: f64| pairs * (context / (turns * TAU)).ln() / base.ln();
    let fast = config.positive(scaling!("beta_fast", "rope.scaling.yarn_beta_fast"))?;
    let slow = config.positive(scaling!("beta_slow", "rope.scaling.yarn_beta_slow"))?;
    let mut low = pair_that_turns(fast.unwrap_or(32.0));
    let mut high = pair_that_turns(slow.unwrap_or(1.0));
    if config.flag(scaling!("truncate", "rope.scaling.yarn_truncate"))?.unwrap_or(true) {
        (low, high) = (low.floor(), high.ceil());
    }
    let (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
    let width = if high == low { 0.001 } else { high - low };
    stretch(frequencies, factor, |pair, _| (pair - low) / width);

    let gain = |strength: f64| 1.0 + 0.1 * strength * factor.max(1.0).ln();
    let strength = |names| Ok::<_, LoadError>(config.number(names)?.filter(|&value| value != 0.0));
    let strengths = (
        strength(scaling!("mscale", ""))?.or(config.is_gguf().then_some(1.0)),
        strength(scaling!("mscale_all_dim", "rope.scaling.yarn_log_multiplier"))?,
    );
    let derived = match strengths {
        (Some(own), Some(all)) => gain(own) / gain(all),
        _ => gain(1.0),
    };
    let stated = config.positive(scaling!("attention_factor", "rope.scaling.yarn_attn_factor"))?;
    // The converter puts vLLM's `attn_factor` here too, a correction below 1 that neither
    // transformers nor llama.cpp applies.
    Ok(stated.filter(|&stated| stated >= 1.0 || !config.is_gguf()).unwrap_or(derived))
}

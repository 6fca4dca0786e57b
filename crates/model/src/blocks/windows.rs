//! Which layers see only their latest tokens.

use super::longest_context;
use crate::LoadError;
use crate::config::{Config, Names, setting};

const SIZE: Names = ["sliding_window", "attention.sliding_window"];
const TYPES: Names = ["layer_types", "attention.sliding_window_pattern"];

pub(crate) struct Windows {
    size: Option<usize>,
    /// Whether each layer has one, where the settings list that.
    listed: Option<Vec<bool>>,
    /// Otherwise, layers have one from this on.
    pub first: usize,
}

impl Windows {
    pub fn read(config: Config, depth: usize) -> Result<Self, LoadError> {
        let listed = listed(config, depth)?;
        // GGUF says "none" with 0, and some models with a window as long as their context.
        let context = longest_context(config)?;
        let size = config.token(SIZE)?;
        let size = size.map(|size| size as usize).filter(|size| (1..context).contains(size));
        Ok(Self { size, listed, first: 0 })
    }

    pub fn of(&self, layer: usize) -> Option<usize> {
        let listed = self.listed.as_ref().map(|listed| listed[layer]);
        self.size.filter(|_| listed.unwrap_or(layer >= self.first))
    }
}

/// Each layer's window. Unless the settings list the layers, every `period`th one has none.
pub(crate) fn alternating_windows(
    config: Config,
    depth: usize,
    period: usize,
) -> Result<Vec<Option<usize>>, LoadError> {
    /// Far more than any model has, and few enough to list before a tensor has vouched for them.
    const MAX_DEPTH: usize = 1 << 12;
    if depth > MAX_DEPTH {
        let problem = format!("is {depth}, over the limit of {MAX_DEPTH}");
        return Err(config.invalid(setting::LAYERS, problem));
    }
    let every = |period: usize| (1..=depth).map(|number| number % period > 0).collect();
    let is_off = config.token(SIZE)?.unwrap_or(0) == 0 && config.is_gguf();
    let kinds: Vec<bool> = match config.value(TYPES) {
        Some(period) if period.is_number() => every(config.size(TYPES)?),
        _ => listed(config, depth)?.unwrap_or_else(|| every(if is_off { 1 } else { period })),
    };
    kinds.into_iter().map(|is_local| is_local.then(|| config.size(SIZE)).transpose()).collect()
}

fn listed(config: Config, depth: usize) -> Result<Option<Vec<bool>>, LoadError> {
    let kinds = ["full_attention", "sliding_attention"];
    let listed = config.list(TYPES, "full_attention or sliding_attention", |kind| {
        kinds.iter().position(|known| kind == known).map(|index| index == 1).or(kind.as_bool())
    })?;
    if let Some(len) = listed.as_ref().map(Vec::len).filter(|&len| len != depth) {
        return Err(config.invalid(TYPES, format!("lists {len} layers, but there are {depth}")));
    }
    Ok(listed)
}

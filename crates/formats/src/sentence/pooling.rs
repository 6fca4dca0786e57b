//! The settings of a Pooling module.

use std::slice;

use serde_json::Value;

use super::Settings;
use crate::error::{FormatError, Result};

/// How the states of an input's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolingMode {
    First,
    Max,
    Mean,
    /// The sum, divided by the square root of the count.
    MeanSqrtLen,
    /// Each token weighs its position, counted from 1.
    WeightedMean,
    Last,
}

/// Each mode's name, and its flag in older files, which join the modes in this order.
const MODES: [(PoolingMode, &str, &str); 6] = [
    (PoolingMode::First, "cls", "pooling_mode_cls_token"),
    (PoolingMode::Max, "max", "pooling_mode_max_tokens"),
    (PoolingMode::Mean, "mean", "pooling_mode_mean_tokens"),
    (PoolingMode::MeanSqrtLen, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (PoolingMode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (PoolingMode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

/// The modes, and whether a prompt's tokens stay out of the pool.
pub(super) fn read(settings: &Settings) -> Result<(Vec<PoolingMode>, bool)> {
    if settings.values.is_null() {
        return Err(FormatError::invalid(&settings.path, "the pooling settings are missing"));
    }
    let mut modes = Vec::new();
    for (mode, _, flag) in MODES {
        modes.extend(settings.flag(flag)?.and_then(|on| on.then_some(mode)));
    }
    if modes.is_empty() {
        modes.push(PoolingMode::Mean);
    }
    let known = MODES.map(|(_, name, _)| name).join(", ");
    let named = settings.typed("pooling_mode", &format!("is not among {known}"), named_modes)?;
    Ok((named.unwrap_or(modes), settings.flag("include_prompt")? == Some(false)))
}

fn named_modes(value: &Value) -> Option<Vec<PoolingMode>> {
    let names = value.as_array().map_or(slice::from_ref(value), Vec::as_slice);
    let mode = |name: &Value| MODES.iter().find(|(_, known, _)| name == known).map(|row| row.0);
    (1..=MODES.len()).contains(&names.len()).then(|| names.iter().map(mode).collect())?
}

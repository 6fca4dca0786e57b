//! Whether a model's weights fit, before they are read.

use anyhow::{Result, bail};
use indicatif::HumanBytes;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{LoadOptions, Outline};

/// 0 for a model that cannot be loaded, since loading it then says why.
pub(super) fn size(checkpoint: &Checkpoint, options: &LoadOptions) -> u64 {
    Outline::read(checkpoint, options).map_or(0, |outline| outline.info.weight_bytes as u64)
}

/// `needed` is what the weights take when quantised to a type, or as asked for given `None`.
pub(super) fn ensure_fit(needed: impl Fn(Option<WeightType>) -> u64, free: u64) -> Result<()> {
    let bytes = needed(None);
    if bytes <= free {
        return Ok(());
    }
    let hint = |weight_type: WeightType| {
        let (name, smaller) = (weight_type.name().to_lowercase(), needed(Some(weight_type)));
        (smaller < bytes).then(|| format!("; --quant {name} needs {}", HumanBytes(smaller)))
    };
    let hints: String = [WeightType::Q8_0, WeightType::Q4_0].into_iter().filter_map(hint).collect();
    bail!(
        "the weights need {}, and only {} of memory is free. Free some, or use a smaller \
         model{hints}",
        HumanBytes(bytes),
        HumanBytes(free),
    )
}

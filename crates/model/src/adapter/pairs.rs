//! An adapter's tensors, two for each module that it changes.

use std::collections::BTreeMap;

use tokenmill_formats::{Checkpoint, Tensor};

use super::error::{AdapterError, tensor};
use crate::weights::{BASE_PREFIXES, TOWERS, has_shape};

const PEFT_PREFIX: &str = "base_model.model.";
const PEFT_ENDINGS: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
const GGUF_ENDINGS: [&str; 2] = [".weight.lora_a", ".weight.lora_b"];

/// When the head is a target, PEFT saves the model's frozen one along with it.
const HEAD_COPY: &str = "lm_head.base_layer.weight";

pub(super) struct Pair {
    /// The whole name, which PEFT's patterns are matched against.
    pub module: String,
    pub down: Tensor,
    pub up: Tensor,
}

/// By each module's name within the text model. `head` is the shape of the model's output head.
pub(super) fn read(
    files: &Checkpoint,
    head: [usize; 2],
) -> Result<BTreeMap<String, Pair>, AdapterError> {
    let endings = if matches!(files, Checkpoint::Gguf(_)) { GGUF_ENDINGS } else { PEFT_ENDINGS };
    let find = |name: &str| files.tensor(name)?.ok_or_else(|| tensor(name, "is missing"));
    let mut pairs = BTreeMap::new();
    for name in files.tensor_names() {
        let short = within_text_model(name);
        if TOWERS.iter().any(|tower| short.starts_with(tower)) {
            continue;
        }
        if short == HEAD_COPY {
            check_shape(&find(name)?, head)?;
            continue;
        }
        let Some(stem) = endings.iter().find_map(|ending| name.strip_suffix(ending)) else {
            return Err(unusable(name));
        };
        let [down, up] = endings.map(|ending| find(&format!("{stem}{ending}")));
        let module = stem.strip_prefix(PEFT_PREFIX).unwrap_or(stem).to_owned();
        let pair = Pair { module: module.clone(), down: down?, up: up? };
        let earlier = pairs.insert(within_text_model(stem).to_owned(), pair);
        if earlier.is_some_and(|earlier| earlier.module != module) {
            return Err(tensor(name, "is the second for its module"));
        }
    }
    Ok(pairs)
}

fn within_text_model(name: &str) -> &str {
    let name = name.strip_prefix(PEFT_PREFIX).unwrap_or(name);
    BASE_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

pub(super) fn check_shape(tensor: &Tensor, expected: [usize; 2]) -> Result<(), AdapterError> {
    if has_shape(tensor, &expected) {
        return Ok(());
    }
    let name = tensor.name().into();
    Err(AdapterError::Shape { name, found: tensor.shape().into(), expected: expected.into() })
}

/// Says why a tensor has no place.
pub(super) fn unusable(name: &str) -> AdapterError {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let what = if has(&["embed_tokens.", "token_embd.", "embeddings."]) {
        "the embeddings"
    } else if has(&[".experts.", "_exps."]) {
        "the experts"
    } else if name.ends_with(".bias") {
        "a bias"
    } else if !PEFT_ENDINGS.iter().chain(&GGUF_ENDINGS).any(|ending| name.ends_with(ending)) {
        "more than LoRA's two matrices"
    } else {
        return tensor(name, "fits none of this model's projections; it may be for another model");
    };
    tensor(
        name,
        format!("changes {what}, which is not supported; merge the adapter into its model"),
    )
}

//! Naming a model by its files alone. Saved states hold the name, so it can never change.

use blake3::Hasher;
use serde_json::Value as Json;
use tokenmill_formats::{Checkpoint, FormatError, Value};

const SAMPLE_BYTES: usize = 1024;

/// A hash of the architecture's settings and of the start, middle and end of every tensor.
/// Paths, splits, tokenizers and chat templates are no part of it.
pub fn model_identity(checkpoint: &Checkpoint) -> Result<[u8; 32], FormatError> {
    let mut hasher = Hasher::new();
    match checkpoint {
        Checkpoint::Gguf(gguf) => {
            let name = gguf.metadata().string("general.architecture")?.unwrap_or_default();
            let prefix = format!("{name}.");
            for (key, value) in gguf.metadata().iter().filter(|it| it.0.starts_with(&prefix)) {
                add_setting(hasher.update(key.as_bytes()), value);
            }
        }
        Checkpoint::Folder(folder) => add_json(&mut hasher, folder.config()),
    }
    for name in checkpoint.tensor_names() {
        // A model that loads does not use a tensor whose type is unknown.
        let Ok(Some(tensor)) = checkpoint.tensor(name) else { continue };
        let mut sample = vec![0; SAMPLE_BYTES.min(tensor.byte_len())];
        let last = tensor.byte_len() - sample.len();
        hasher.update(name.as_bytes());
        for offset in [0, last / 2, last] {
            tensor.read_at(offset, &mut sample)?;
            hasher.update(&sample);
        }
    }
    Ok(hasher.finalize().into())
}

fn add_setting(hasher: &mut Hasher, value: &Value) {
    match value {
        Value::Uint(number) => add_numbers(hasher, [*number as f64]),
        Value::Int(number) => add_numbers(hasher, [*number as f64]),
        Value::Float(number) => add_numbers(hasher, [*number]),
        Value::Bool(flag) => add_numbers(hasher, [f64::from(*flag)]),
        Value::Uints(list) => add_numbers(hasher, list.iter().map(|&it| it as f64)),
        Value::Ints(list) => add_numbers(hasher, list.iter().map(|&it| it as f64)),
        Value::Floats(list) => add_numbers(hasher, list.iter().copied()),
        Value::Bools(list) => add_numbers(hasher, list.iter().map(|&it| f64::from(it))),
        Value::String(text) => _ = hasher.update(text.as_bytes()),
        Value::Strings(list) => _ = hasher.update(list.join("\0").as_bytes()),
    }
}

fn add_json(hasher: &mut Hasher, value: &Json) {
    match value {
        Json::Null => {}
        Json::Bool(flag) => add_numbers(hasher, [f64::from(*flag)]),
        Json::Number(number) => add_numbers(hasher, number.as_f64()),
        Json::String(text) => _ = hasher.update(text.as_bytes()),
        Json::Array(items) => items.iter().for_each(|item| add_json(hasher, item)),
        Json::Object(fields) => {
            let is_remark = |key: &str| {
                key.starts_with('_') || key.ends_with("_token_id") || key == "transformers_version"
            };
            let mut fields: Vec<_> = fields.iter().filter(|(key, _)| !is_remark(key)).collect();
            fields.sort_by_key(|(key, _)| *key);
            for (key, value) in fields {
                add_json(hasher.update(key.as_bytes()), value);
            }
        }
    }
}

fn add_numbers(hasher: &mut Hasher, numbers: impl IntoIterator<Item = f64>) {
    for number in numbers {
        hasher.update(&number.to_le_bytes());
    }
}

//! Decides which files make up a model. The hub's listing and a cached snapshot go through the same
//! rules, so "complete" means the same for both.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::name::RepoName;
use crate::{FetchError, gguf};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const REQUIRED: [&str; 2] = ["config.json", "tokenizer.json"];
const OPTIONAL: [&str; 5] = [
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
];

/// Calls `ensure` for each of `files` that the model needs, and returns the model's path.
/// `ensure` must leave the file in `snapshot`.
pub(crate) fn assemble(
    repo: &RepoName,
    files: &BTreeSet<String>,
    snapshot: &Path,
    ensure: impl Fn(&str) -> Result<(), FetchError>,
) -> Result<PathBuf, FetchError> {
    let missing = REQUIRED.into_iter().find(|&file| !files.contains(file));
    let has_safetensors = files.contains(WEIGHTS) || files.contains(INDEX);
    if repo.tag.is_some() || !has_safetensors || missing.is_some() {
        let parts = gguf::choose(repo, files).map_err(|error| match (error, missing) {
            (FetchError::NoModel, Some(file)) if has_safetensors => {
                FetchError::MissingFile(file.into())
            }
            (error, _) => error,
        })?;
        parts.iter().try_for_each(|part| ensure(part))?;
        return Ok(snapshot.join(&parts[0]));
    }

    // Weights come last: an interrupted download must not pass for a model without a chat template.
    let mut small = REQUIRED.into_iter().chain(OPTIONAL).filter(|&file| files.contains(file));
    small.try_for_each(&ensure)?;
    if files.contains(WEIGHTS) {
        ensure(WEIGHTS)?;
    } else {
        ensure(INDEX)?;
        let shards = shards(&snapshot.join(INDEX))
            .ok_or_else(|| FetchError::BadAnswer(format!("{INDEX} has no valid weight_map")))?;
        if let Some(shard) = shards.difference(files).next() {
            return Err(FetchError::MissingFile(shard.escape_debug().to_string()));
        }
        shards.iter().try_for_each(|shard| ensure(shard))?;
    }
    Ok(snapshot.into())
}

fn shards(index: &Path) -> Option<BTreeSet<String>> {
    let text = fs::read_to_string(index).ok()?;
    let index: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    let map = index.get("weight_map")?.as_object().filter(|map| !map.is_empty())?;
    map.values().map(|file| Some(file.as_str()?.to_owned())).collect()
}

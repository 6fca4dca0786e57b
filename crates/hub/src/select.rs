//! Decides which files make up a model. The hub's listing and a cached snapshot go through the same
//! rules, so "complete" means the same for both.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::name::RepoName;
use crate::{FetchError, gguf};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
pub(crate) const ADAPTER: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];
const MODULES: &str = "modules.json";
/// One file of each group. Older models have only their own kind of vocabulary.
const REQUIRED: [&[&str]; 2] =
    [&["config.json"], &["tokenizer.json", "tokenizer.model", "vocab.txt"]];
const OPTIONAL: [&str; 15] = [
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    MODULES,
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_xlm-roberta_config.json",
];

/// Calls `ensure` for each of `files` that the model needs, and returns the model's path.
/// `ensure` must leave the file in `snapshot`.
pub(crate) fn assemble(
    repo: &RepoName,
    files: &BTreeSet<String>,
    snapshot: &Path,
    ensure: impl Fn(&str) -> Result<(), FetchError>,
) -> Result<PathBuf, FetchError> {
    if repo.is_adapter && repo.tag.is_none() {
        let Some(missing) = ADAPTER.into_iter().find(|&file| !files.contains(file)) else {
            return ADAPTER.into_iter().try_for_each(ensure).map(|()| snapshot.into());
        };
        if !files.iter().any(|file| gguf::stem(file).is_some()) {
            return Err(FetchError::MissingFile(missing.into()));
        }
    }
    let first_of =
        |group: &[&'static str]| group.iter().copied().find(|&file| files.contains(file));
    let missing =
        REQUIRED.into_iter().find(|group| first_of(group).is_none()).map(|group| group[0]);
    let has_safetensors = files.contains(WEIGHTS) || files.contains(INDEX);
    if repo.tag.is_some() || repo.is_adapter || !has_safetensors || missing.is_some() {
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
    let optional = OPTIONAL.into_iter().filter(|&file| files.contains(file));
    REQUIRED.into_iter().filter_map(first_of).chain(optional).try_for_each(&ensure)?;
    if files.contains(MODULES) {
        for (file, is_needed) in module_files(&snapshot.join(MODULES)) {
            if files.contains(&file) {
                ensure(&file)?;
            } else if is_needed {
                return Err(FetchError::MissingFile(file.escape_debug().to_string()));
            }
        }
    }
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

/// The files of the sentence-transformers modules that can be loaded, and whether each must exist.
/// What is wrong with the list is for the loader to say.
fn module_files(list: &Path) -> Vec<(String, bool)> {
    let modules = read_json(list).unwrap_or_default();
    let mut files = Vec::new();
    for module in modules.as_array().into_iter().flatten() {
        let kind = module["type"].as_str().and_then(|class| class.rsplit('.').next());
        let (names, is_needed): (&[&str], _) = match kind {
            Some("Pooling") => (&["config.json"], true),
            Some("Dense") => (&["config.json", WEIGHTS], true),
            Some("Normalize") => (&["config.json"], false),
            _ => continue,
        };
        let folder = module["path"].as_str().unwrap_or_default();
        files.extend(names.iter().map(|name| (format!("{folder}/{name}"), is_needed)));
    }
    files
}

pub(crate) fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_str(fs::read_to_string(path).ok()?.trim_start_matches('\u{feff}')).ok()
}

fn shards(index: &Path) -> Option<BTreeSet<String>> {
    let index = read_json(index)?;
    let map = index.get("weight_map")?.as_object().filter(|map| !map.is_empty())?;
    map.values().map(|file| Some(file.as_str()?.to_owned())).collect()
}

//! Hugging Face model folders: `config.json` and safetensors weights, whole or in shards.

mod safetensors;
pub(crate) mod small_files;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use self::small_files::{read_bytes, read_json, read_object, read_text};
use crate::catalog::Catalog;
use crate::error::{FormatError, Result};

const CONFIG: &str = "config.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    config: Value,
    pub(crate) catalog: Catalog,
}

impl Folder {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let config = read_object(&path.join(CONFIG))?.ok_or_else(|| lacks(path, CONFIG))?;
        let mut catalog = Catalog::default();
        // As in transformers, the single file wins over an index.
        let weights = path.join(WEIGHTS);
        if !weights.exists()
            && let Some(index) = read_json(&path.join(INDEX))?
        {
            add_shards(&mut catalog, path, &index)?;
        } else {
            safetensors::add_file(&mut catalog, &weights)?;
        }
        catalog.join_split_blocks()?;
        Ok(Self { path: path.to_owned(), config, catalog })
    }

    pub(crate) fn open_adapter(path: &Path) -> Result<Self> {
        let config = read_object(&path.join(ADAPTER_CONFIG))?;
        let config = config.ok_or_else(|| lacks(path, ADAPTER_CONFIG))?;
        if !path.join(ADAPTER_WEIGHTS).exists() {
            return Err(lacks(path, ADAPTER_WEIGHTS));
        }
        let mut catalog = Catalog::default();
        safetensors::add_file(&mut catalog, &path.join(ADAPTER_WEIGHTS))?;
        Ok(Self { path: path.to_owned(), config, catalog })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The contents of `config.json`, always an object.
    pub fn config(&self) -> &Value {
        &self.config
    }

    /// A JSON file in the folder, or `None` if there is no such file.
    pub fn json(&self, file: &str) -> Result<Option<Value>> {
        read_json(&self.path.join(file))
    }

    /// The most tokens that the tokenizer's settings allow. They say "no limit" with 10^30.
    pub fn tokenizer_limit(&self) -> Result<Option<usize>> {
        let settings = self.json("tokenizer_config.json")?.unwrap_or_default();
        let limit = settings["model_max_length"].as_u64().filter(|&limit| limit > 0);
        Ok(limit.and_then(|limit| limit.try_into().ok()))
    }

    /// A UTF-8 file in the folder without its byte order mark, or `None` if there is no such file.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        read_text(&self.path.join(file))
    }

    /// A small file in the folder, or `None` if there is no such file.
    pub fn bytes(&self, file: &str) -> Result<Option<Vec<u8>>> {
        read_bytes(&self.path.join(file))
    }
}

fn lacks(folder: &Path, file: &str) -> FormatError {
    FormatError::invalid(folder, format!("the folder has no {file}"))
}

fn add_shards(catalog: &mut Catalog, folder: &Path, index: &Value) -> Result<()> {
    let invalid = |problem: String| FormatError::invalid(&folder.join(INDEX), problem);
    let weight_map = index["weight_map"]
        .as_object()
        .filter(|map| !map.is_empty())
        .ok_or_else(|| invalid("`weight_map` is missing or lists no tensors".into()))?;
    let mut shards = BTreeSet::new();
    for (tensor, shard) in weight_map {
        let name = shard.as_str().filter(|name| stays_inside(name)).ok_or_else(|| {
            invalid(format!("`weight_map` puts `{tensor}` in {shard}, not a file in the folder"))
        })?;
        shards.insert(name);
    }
    for shard in shards {
        let path = folder.join(shard);
        if !path.exists() {
            return Err(FormatError::invalid(&path, format!("{INDEX} lists this missing shard")));
        }
        safetensors::add_file(catalog, &path)?;
    }
    match weight_map.iter().find(|(tensor, _)| !catalog.contains(tensor)) {
        Some((tensor, shard)) => Err(invalid(format!("tensor `{tensor}` is not in {shard}"))),
        None => Ok(()),
    }
}

/// Judges the name only: the files in a hub cache are links that lead out of their folder.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

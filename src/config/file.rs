//! The `--config` file: settings at the top, and a list of models that may each change them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::layer::{Given, Layer};
use super::warnings::Warnings;
use super::{document, llama_cpp};

const VERSION: u64 = 1;
const MAX_MODELS: usize = 256;

#[derive(Default)]
pub struct File {
    pub top: Layer,
    pub models: Vec<Layer>,
    /// Whether it has a key that only llama-cpp-python's files have.
    pub is_foreign: bool,
}

impl File {
    pub fn read(path: &Path, warnings: &mut Warnings) -> Result<Self> {
        let name = path.display();
        let document =
            document::read(path).with_context(|| format!("cannot read the config file {name}"))?;
        let mut top = match document {
            Value::Object(top) => top,
            Value::Null => Map::new(),
            _ => bail!("{name} must hold settings by name, such as `port` and `models`"),
        };
        if top.is_empty() {
            warnings.add(format!("{name} holds no settings"));
        }
        // First, since a later version may have keys that are unknown here.
        if let Some(value) = top.shift_remove("version") {
            check_version(Given { place: format!("{name}: version"), key: String::new(), value })?;
        }
        let entries = match top.shift_remove("models") {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(entries)) => entries,
            Some(_) => bail!("{name}: models must be a list. In TOML, start each with [[models]]"),
        };
        ensure!(entries.len() <= MAX_MODELS, "{name} lists over {MAX_MODELS} models");

        let tables = entries.iter().filter_map(Value::as_object).chain([&top]);
        let is_foreign = tables.flat_map(Map::keys).any(|key| llama_cpp::is_telling(key));
        let top = Layer::new(given(top, &format!("{name}: ")), warnings)?;
        let models = (entries.into_iter().enumerate())
            .map(|(index, entry)| model(entry, &format!("{name}: models[{index}]"), warnings))
            .collect::<Result<Vec<_>>>()?;
        if let Some(entry) = top.get("model").filter(|_| !models.is_empty()) {
            bail!("{} stands beside `models`. Make it an entry of that list", entry.place);
        }
        Ok(Self { top, models, is_foreign })
    }
}

fn check_version(given: Given) -> Result<()> {
    match given.value.to_string().trim_matches('"').parse::<f64>() {
        Ok(version) if version == VERSION as f64 => Ok(()),
        Ok(version) if version > VERSION as f64 => Err(given.error(format_args!(
            "the file is for a later tokenmill, and this one reads version {VERSION}. Upgrade it"
        ))),
        _ if given.value.is_null() => Ok(()),
        _ => Err(given.error(format_args!("give {VERSION}, or leave it out"))),
    }
}

fn model(entry: Value, place: &str, warnings: &mut Warnings) -> Result<Layer> {
    let settings = match entry {
        Value::Object(settings) => settings,
        Value::String(_) => Map::from_iter([("model".into(), entry)]),
        _ => bail!("{place} must be a model's name, or settings with `model` among them"),
    };
    let layer = Layer::new(given(settings, &format!("{place}.")), warnings)?;
    if let Some(entry) = layer.server_entry() {
        bail!("{} is for the whole server. Move it to the top, above the models", entry.place);
    }
    ensure!(layer.get("model").is_some(), "{place} needs `model`: a path or a repository");
    Ok(layer)
}

fn given(settings: Map<String, Value>, prefix: &str) -> Vec<Given> {
    let given = |(key, value): (String, _)| {
        // In `{api_key=secret}`, YAML takes all of it for the key.
        let name = key.split(['=', ':']).next().unwrap_or_default();
        let more = if name == key { "" } else { "..." };
        Given { place: format!("{prefix}{name}{more}"), key: key.replace('-', "_"), value }
    };
    settings.into_iter().map(given).collect()
}

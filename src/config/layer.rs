//! The checked settings from one source, and how sources are stacked.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow, bail};
use clap::{Args, FromArgMatches};
use serde_json::Value;

use super::llama_cpp::{self, Translation};
use super::schema::{self, Setting};
use super::warnings::Warnings;
use crate::values::in_home;

const SECRETS: [&str; 2] = ["api_key", "transfer_key"];
/// Two ways to choose the same thing.
const RIVALS: [&str; 2] = ["chat_template", "chat_format"];
/// The first of each pair does nothing without the second.
const NEEDS: [[&str; 2]; 8] = [
    ["draft_tokens", "draft"],
    ["disk_cache_size", "disk_cache"],
    ["hf_model_repo_id", "model"],
    ["tls_cert", "tls_key"],
    ["tls_key", "tls_cert"],
    ["transfer_peer", "transfer_key"],
    ["transfer_memory", "transfer_key"],
    ["transfer_expiry", "transfer_key"],
];
const MAX_SHOWN_CHARS: usize = 120;

/// A setting as the user wrote it.
pub struct Given {
    /// Such as `--ctx`, `TOKENMILL_CTX` or `site.toml: models[1].ctx`.
    pub place: String,
    /// With underscores for hyphens.
    pub key: String,
    pub value: Value,
}

impl Given {
    pub fn error(&self, advice: impl std::fmt::Display) -> Error {
        let Self { place, key, value } = self;
        let value = value.to_string();
        // A table may hold anything, a key included.
        if SECRETS.contains(&key.as_str()) || value.contains('{') {
            return anyhow!("{place} is not valid: {advice}");
        }
        match value.char_indices().nth(MAX_SHOWN_CHARS) {
            Some((end, _)) => anyhow!("{place} is {}...: {advice}", &value[..end]),
            None => anyhow!("{place} is {value}: {advice}"),
        }
    }
}

#[derive(Clone)]
pub struct Entry {
    pub place: String,
    /// The name that the user gave it, which may be llama-cpp-python's.
    pub written_as: String,
    /// Empty to ask for the default, whatever lower layers say.
    values: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Layer(BTreeMap<&'static str, Entry>);

impl Layer {
    pub fn new(mut all: Vec<Given>, warnings: &mut Warnings) -> Result<Self> {
        if let Some(Given { place, key, .. }) = all.iter().find(|one| !schema::is_known(&one.key)) {
            match schema::nearest(key, &["models", "version"]).filter(|near| near != key) {
                Some(near) => bail!("{place} is not a setting. Did you mean `{near}`?"),
                None => bail!("{place} is not a setting. `tokenmill serve --help` lists them"),
            }
        }
        all.retain(|given| !given.value.is_null());
        let mut layer = Self::default();
        for given in &all {
            let (key, value) = match llama_cpp::translate(given, &all)? {
                Translation::Ours => (given.key.as_str(), given.value.clone()),
                Translation::Becomes(key, value) => (key, value),
                Translation::Approximates(key, value, warning) => {
                    warnings.add(warning.into());
                    (key, value)
                }
                Translation::Covered => continue,
                Translation::NoEffect(reason) => {
                    warnings.no_effect(&given.key, reason);
                    continue;
                }
            };
            let setting = schema::find(key).expect("translations give settings that exist");
            let values = values(setting, &value).map_err(|advice| given.error(advice))?;
            let entry = Entry { place: given.place.clone(), written_as: given.key.clone(), values };
            if let Some(first) = layer.0.insert(setting.key(), entry) {
                bail!("{} repeats {}. Keep one of them", given.place, first.place);
            }
        }
        if let [Some(one), Some(other)] = RIVALS.map(|key| layer.get(key)) {
            bail!("{} and {} both choose the template. Keep one of them", one.place, other.place);
        }
        Ok(layer)
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.0.get(key).filter(|entry| !entry.values.is_empty())
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// Moves the settings with these keys into a layer of their own.
    pub fn split_off(&mut self, keys: &[&str]) -> Self {
        Self(keys.iter().filter_map(|key| self.0.remove_entry(*key)).collect())
    }

    /// One of its settings that are for the whole server.
    pub fn server_entry(&self) -> Option<&Entry> {
        let mut keys = schema::all().iter().filter(|setting| !setting.is_per_model);
        keys.find_map(|setting| self.0.get(setting.key()))
    }

    /// These settings, with the gaps filled from `below`. A list replaces a list.
    pub fn over(&self, below: &Self) -> Self {
        let mut merged = below.clone();
        if RIVALS.iter().any(|key| self.0.contains_key(key)) {
            merged.0.retain(|key, _| !RIVALS.contains(key));
        }
        merged.0.extend(self.0.clone());
        merged
    }

    /// The settings that `T` declares, with its defaults in the gaps.
    pub fn parse<T: Args + FromArgMatches>(&self) -> Result<T> {
        let parser = schema::parser::<T>();
        let declares = |key: &str| parser.get_arguments().any(|arg| arg.get_id() == key);
        for [key, needed] in NEEDS.into_iter().filter(|[key, _]| declares(key)) {
            if let (Some(Entry { place, .. }), None) = (self.get(key), self.get(needed)) {
                bail!("{place} needs --{0} or `{needed}` too", needed.replace('_', "-"));
            }
        }
        let mut flags = Vec::new();
        for setting in schema::all().iter().filter(|setting| declares(setting.key())) {
            let values = self.0.get(setting.key()).into_iter().flat_map(|entry| &entry.values);
            flags.extend(values.map(|value| setting.flag(value)));
        }
        Ok(T::from_arg_matches(&parser.try_get_matches_from(flags)?)?)
    }
}

fn values(setting: &Setting, value: &Value) -> Result<Vec<String>, String> {
    let items = match value {
        Value::Null => &[][..],
        Value::Array(items) if setting.is_list() => items,
        single => std::slice::from_ref(single),
    };
    let checked = |item| {
        let text = text(setting, item)?;
        setting.check(&text)?;
        // `--api-key $UNSET --other-flag` must not make the flag the key.
        let is_key =
            |key: &str| !key.starts_with("--") && key.chars().all(|c| c.is_ascii_graphic());
        if SECRETS.contains(&setting.key()) && !is_key(&text) {
            return Err(
                "a key is printable ASCII without spaces, and does not start with --".into()
            );
        }
        Ok(text)
    };
    items.iter().map(checked).collect()
}

/// A value as it would follow a flag.
fn text(setting: &Setting, value: &Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) if setting.is_path() => Ok(in_home(text)),
        Value::String(text) => Ok(text.clone()),
        Value::Object(_) if setting.key() == "chat_template_kwargs" => Ok(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) if setting.is_list() => {
            Err("give text, or a list of texts")
        }
        Value::Null | Value::Array(_) | Value::Object(_) => Err("give a single value"),
        // The parser may have turned 3.10 into 3.1, or 007 into 7.
        _ if setting.is_text() => Err("give text, in quotes"),
        Value::Number(number) if number.is_f64() => Ok(number.as_f64().unwrap_or(0.0).to_string()),
        _ => Ok(value.to_string()),
    }
}

//! A model's settings, from `config.json` or GGUF metadata.

pub(crate) mod setting;
mod unread;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tokenmill_backend::Activation;
use tokenmill_formats::{Checkpoint, Value as Stored};

use crate::LoadError;

/// Far above any real width, depth or context, and low enough that products cannot overflow.
pub(crate) const MAX_SIZE: u64 = 1 << 26;

/// Where a multimodal folder keeps the text model's settings.
const TEXT: &str = "text_config";

/// What something is called in a Hugging Face folder, and in GGUF. Empty where it does not exist.
///
/// In a folder, `a.b` is a nested setting and `a|b` the first of two that is present. In GGUF,
/// settings follow the architecture's name.
pub(crate) type Names = [&'static str; 2];

#[derive(Clone, Copy)]
pub(crate) struct Config<'a> {
    checkpoint: &'a Checkpoint,
    architecture: &'a str,
    defaults: &'a Value,
    asked: Option<&'a RefCell<HashSet<String>>>,
    found: Option<&'a RefCell<HashMap<&'static str, Value>>>,
}

impl<'a> Config<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Result<Self, LoadError> {
        let (key, architecture) = match checkpoint {
            Checkpoint::Folder(folder) => ("model_type", folder.config()["model_type"].as_str()),
            Checkpoint::Gguf(gguf) => {
                ("general.architecture", gguf.metadata().string("general.architecture")?)
            }
        };
        let missing = || LoadError::Setting { key: key.into(), problem: "is missing".into() };
        Ok(Self { architecture: architecture.ok_or_else(missing)?, ..Self::of_module(checkpoint) })
    }

    /// The settings of a further checkpoint that belongs to a model.
    pub fn of_module(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, architecture: "", defaults: &Value::Null, asked: None, found: None }
    }

    /// Notes the whole name of each setting that is looked up, for [`Self::judge_unread`].
    pub fn recording(self, asked: &'a RefCell<HashSet<String>>) -> Self {
        Self { asked: Some(asked), ..self }
    }

    /// Notes the value or default of each setting that is read, by its name in GGUF.
    pub fn noting(self, found: &'a RefCell<HashMap<&'static str, Value>>) -> Self {
        Self { found: Some(found), ..self }
    }

    fn record(&self, keys: impl IntoIterator<Item = String>) {
        if let Some(asked) = self.asked {
            asked.borrow_mut().extend(keys);
        }
    }

    /// What stands in for settings that the file leaves out, by a folder's or by GGUF's name. A
    /// setting that is null is not left out.
    pub fn with_defaults(self, defaults: &'a Value) -> Self {
        Self { defaults, ..self }
    }

    /// Whether the text model is one part of a multimodal folder.
    pub fn is_wrapped(&self) -> bool {
        matches!(self.checkpoint, Checkpoint::Folder(folder) if folder.config()[TEXT].is_object())
    }

    /// Whether a folder was saved with a head that scores whole inputs.
    pub fn is_classifier(&self) -> bool {
        let Checkpoint::Folder(folder) = self.checkpoint else { return false };
        let class = folder.config()["architectures"][0].as_str();
        class.is_some_and(|class| class.ends_with("ForSequenceClassification"))
    }

    /// Whether the embeddings may stand in for a missing output layer. A multimodal folder says so
    /// in either of two places.
    pub fn may_tie(&self) -> Result<bool, LoadError> {
        const TIE: &str = "tie_word_embeddings";
        let Checkpoint::Folder(folder) = self.checkpoint else { return Ok(true) };
        Ok(self.flag([TIE, ""])?.unwrap_or(self.is_wrapped()) || folder.config()[TIE] == true)
    }

    pub fn architecture(&self) -> &'a str {
        self.architecture
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.checkpoint, Checkpoint::Gguf(_))
    }

    pub fn invalid(&self, names: Names, problem: impl Into<String>) -> LoadError {
        LoadError::Setting { key: self.find(names).0, problem: problem.into() }
    }

    pub fn size(&self, names: Names) -> Result<usize, LoadError> {
        self.optional_size(names)?.ok_or_else(|| self.invalid(names, "is missing"))
    }

    pub fn optional_size(&self, names: Names) -> Result<Option<usize>, LoadError> {
        self.read(names, &format!("a whole number from 1 to {MAX_SIZE}"), as_size)
    }

    /// A token's id, or another small number that may be 0. A negative one means none.
    pub fn token(&self, names: Names) -> Result<Option<u32>, LoadError> {
        let id = |value: &Value| value.as_i64().filter(|&id| id <= MAX_SIZE as i64);
        let id = self.read(names, &format!("a whole number up to {MAX_SIZE}"), id)?;
        Ok(id.and_then(|id| id.try_into().ok()))
    }

    pub fn activation(&self, names: Names, usual: Activation) -> Result<Activation, LoadError> {
        let known = "gelu, gelu_new, gelu_pytorch_tanh, relu, silu or swish";
        let activation = self.read(names, known, |value| match value.as_str()? {
            "gelu" => Some(Activation::Gelu),
            "gelu_new" | "gelu_pytorch_tanh" => Some(Activation::GeluTanh),
            "relu" => Some(Activation::Relu),
            "silu" | "swish" => Some(Activation::Silu),
            _ => None,
        });
        Ok(activation?.unwrap_or(usual))
    }

    pub fn positive(&self, names: Names) -> Result<Option<f64>, LoadError> {
        self.read(names, "a number above 0", |value| value.as_f64().filter(|&value| value > 0.0))
    }

    pub fn flag(&self, names: Names) -> Result<Option<bool>, LoadError> {
        self.read(names, "true or false", Value::as_bool)
    }

    pub fn text(&self, names: Names) -> Result<Option<String>, LoadError> {
        self.read(names, "text", |value| value.as_str().map(String::from))
    }

    pub fn number(&self, names: Names) -> Result<Option<f64>, LoadError> {
        self.read(names, "a number", Value::as_f64)
    }

    /// A list, each of whose items `convert` accepts. `expected` describes the items.
    pub fn list<T>(
        &self,
        names: Names,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>, LoadError> {
        let items = |value: &Value| value.as_array()?.iter().map(&convert).collect();
        self.read(names, &format!("a list of {expected}"), items)
    }

    /// Refuses a setting that would change the results, unless it has one of the `neutral` values.
    pub fn require(&self, names: Names, neutral: &[Value]) -> Result<(), LoadError> {
        let same = |a: &Value, b: &Value| a == b || (a.is_number() && a.as_f64() == b.as_f64());
        match self.value(names) {
            Some(value) if !neutral.iter().any(|neutral| same(neutral, &value)) => {
                Err(self.invalid(names, format!("is {}, which is not supported", brief(&value))))
            }
            _ => Ok(()),
        }
    }

    pub fn read<T>(
        &self,
        names: Names,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, LoadError> {
        let wrong =
            |value| self.invalid(names, format!("must be {expected}, not {}", brief(value)));
        self.value(names)
            .as_ref()
            .map(|value| convert(value).ok_or_else(|| wrong(value)))
            .transpose()
    }

    /// For a setting that is known to have no say.
    pub fn ignore(&self, names: Names) {
        self.find(names);
    }

    /// For a setting that takes several forms.
    pub fn value(&self, names: Names) -> Option<Value> {
        let value = self.find(names).1.filter(|value| !value.is_null())?;
        if let Some(found) = self.found {
            found.borrow_mut().entry(names[1]).or_insert_with(|| value.clone());
        }
        Some(value)
    }

    /// A setting's whole name, and its value or default.
    fn find(&self, [folder_names, gguf_name]: Names) -> (String, Option<Value>) {
        let config = match self.checkpoint {
            Checkpoint::Folder(folder) => folder.config(),
            Checkpoint::Gguf(gguf) => {
                let key = format!("{}.{gguf_name}", self.architecture);
                self.record([key.clone()]);
                let value = gguf.metadata().get(&key).map(to_json);
                return (key, value.or_else(|| self.defaults.get(gguf_name).cloned()));
            }
        };
        let inner = if self.is_wrapped() { "text_config." } else { "" };
        let names = || folder_names.split('|');
        let paths = [inner, ""].map(|scope| names().map(move |name| format!("{scope}{name}")));
        let stored = paths.into_iter().flatten().map(|path| (nested(config, &path), path));
        self.record(stored.clone().map(|(_, path)| path));
        let is_set = |value: Option<&Value>| value.is_some_and(|value| !value.is_null());
        if let Some((value, path)) = stored.clone().find(|(value, _)| is_set(*value)) {
            return (path, value.cloned());
        }
        let is_left_out = |name: &&str| nested(config, &format!("{inner}{name}")).is_none();
        let default = names().filter(is_left_out).find_map(|name| nested(self.defaults, name));
        (format!("{inner}{}", names().next().unwrap_or_default()), default.cloned())
    }
}

pub(crate) fn as_size(value: &Value) -> Option<usize> {
    Some(value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size))? as usize)
}

fn nested<'a>(config: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(config, |value, key| value.get(key))
}

fn to_json(value: &Stored) -> Value {
    match value {
        Stored::Uint(value) => (*value).into(),
        Stored::Int(value) => (*value).into(),
        Stored::Float(value) => (*value).into(),
        Stored::Bool(value) => (*value).into(),
        Stored::String(value) => value.as_str().into(),
        Stored::Uints(values) => values.as_slice().into(),
        Stored::Ints(values) => values.as_slice().into(),
        Stored::Floats(values) => values.as_slice().into(),
        Stored::Bools(values) => values.as_slice().into(),
        Stored::Strings(values) => values.as_slice().into(),
    }
}

fn brief(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        other => other.to_string().chars().take(120).collect(),
    }
}

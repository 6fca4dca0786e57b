//! A model's settings, from `config.json` or GGUF metadata.

use serde_json::Value;
use tokenmill_backend::Activation;
use tokenmill_formats::Checkpoint;

use crate::LoadError;

/// Far above any real width, depth or context, and low enough that products cannot overflow.
const MAX_SIZE: u64 = 1 << 26;

/// What something is called in a Hugging Face folder, and in GGUF. Empty where it does not exist.
///
/// In a folder, `a.b` is a nested setting and `a|b` the first of two that is present. In GGUF,
/// settings follow the architecture's name.
pub(crate) type Names = [&'static str; 2];

#[derive(Clone, Copy)]
pub(crate) struct Config<'a> {
    checkpoint: &'a Checkpoint,
    architecture: &'a str,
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
        Ok(Self { checkpoint, architecture: architecture.ok_or_else(missing)? })
    }

    /// The settings of a further checkpoint that belongs to a model.
    pub fn of_module(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, architecture: "" }
    }

    /// Whether a folder was saved with a head that scores whole inputs.
    pub fn is_classifier(&self) -> bool {
        let Checkpoint::Folder(folder) = self.checkpoint else { return false };
        let class = folder.config()["architectures"][0].as_str();
        class.is_some_and(|class| class.ends_with("ForSequenceClassification"))
    }

    pub fn architecture(&self) -> &'a str {
        self.architecture
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.checkpoint, Checkpoint::Gguf(_))
    }

    pub fn invalid(&self, names: Names, problem: impl Into<String>) -> LoadError {
        LoadError::Setting { key: self.key(names), problem: problem.into() }
    }

    pub fn size(&self, names: Names) -> Result<usize, LoadError> {
        self.optional_size(names)?.ok_or_else(|| self.invalid(names, "is missing"))
    }

    pub fn optional_size(&self, names: Names) -> Result<Option<usize>, LoadError> {
        let size = |value: &Value| value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size));
        let expected = format!("a whole number from 1 to {MAX_SIZE}");
        self.read(names, &expected, |value| Some(size(value)? as usize))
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

    fn read<T>(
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

    fn key(&self, [folder_names, gguf_name]: Names) -> String {
        match self.checkpoint {
            Checkpoint::Gguf(_) => format!("{}.{gguf_name}", self.architecture),
            Checkpoint::Folder(folder) => {
                let mut paths = folder_names.split('|');
                let present = paths.clone().find(|path| !nested(folder.config(), path).is_null());
                present.or(paths.next()).unwrap_or_default().into()
            }
        }
    }

    fn value(&self, names: Names) -> Option<Value> {
        use tokenmill_formats::Value as Stored;
        let key = self.key(names);
        match self.checkpoint {
            Checkpoint::Folder(folder) => {
                Some(nested(folder.config(), &key).clone()).filter(|value| !value.is_null())
            }
            Checkpoint::Gguf(gguf) => Some(match gguf.metadata().get(&key)? {
                Stored::Uint(value) => (*value).into(),
                Stored::Int(value) => (*value).into(),
                Stored::Float(value) => (*value).into(),
                Stored::Bool(value) => (*value).into(),
                Stored::String(value) => value.as_str().into(),
                _ => Value::Array(Vec::new()),
            }),
        }
    }
}

fn nested<'a>(config: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(config, |value, key| &value[key])
}

fn brief(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        other => other.to_string().chars().take(120).collect(),
    }
}

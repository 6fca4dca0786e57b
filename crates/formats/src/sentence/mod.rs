//! The files that sentence-transformers keeps beside a model, in their old and current layouts.

mod pooling;

use std::path::PathBuf;

use serde_json::Value;

use crate::error::{FormatError, Result};
use crate::folder::small_files::read_object;
use crate::folder::stays_inside;
use crate::{Checkpoint, Folder};
pub use pooling::PoolingMode;

const MODULES: &str = "modules.json";
const GENERAL: &str = "config_sentence_transformers.json";
/// The first is today's name. The others come from early versions.
const TRANSFORMER: [&str; 3] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_xlm-roberta_config.json",
];

#[derive(Clone, Debug, Default)]
pub struct SentenceFiles {
    /// The last module scales an embedding to length 1.
    pub normalize: bool,
    /// Text is lowered before it is tokenized.
    pub lowercase: bool,
    /// Goes before every text.
    pub default_prompt: Option<String>,
    /// The most tokens in an input.
    pub max_length: Option<usize>,
    /// Their results are joined in this order. A cross-encoder has none.
    pub pooling: Vec<PoolingMode>,
    /// A prompt's tokens stay out of the pool.
    pub skips_prompt: bool,
    /// What follows pooling, apart from [`Self::normalize`].
    pub modules: Vec<SentenceModule>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SentenceModule {
    /// The folder with the layer's settings and weights.
    Dense(PathBuf),
    Normalize,
    /// Keeps this many values.
    Truncate(usize),
}

impl SentenceFiles {
    /// `None` if the checkpoint has none.
    pub fn read(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let Checkpoint::Folder(folder) = checkpoint else { return Ok(None) };
        let Some(modules) = folder.json(MODULES)? else { return Ok(None) };
        let mut files = Self::default();
        files.read_modules(folder, &modules)?;
        files.read_transformer(folder)?;
        files.read_general(&Settings::read(folder, GENERAL)?)?;
        Ok(Some(files))
    }

    fn read_modules(&mut self, folder: &Folder, modules: &Value) -> Result<()> {
        let invalid = |problem: String| FormatError::invalid(&folder.path().join(MODULES), problem);
        let modules = modules.as_array().filter(|modules| !modules.is_empty());
        let modules = modules.ok_or_else(|| invalid("this is not a list of modules".into()))?;
        for (index, module) in modules.iter().enumerate() {
            let (Some(class), Some(path)) = (module["type"].as_str(), module["path"].as_str())
            else {
                return Err(invalid(format!("module {index} needs a `type` and a `path`")));
            };
            // Classes have moved within the package. One from another package has unknown maths.
            let own = class.strip_prefix("sentence_transformers.");
            let kind = own.and_then(|class| class.rsplit('.').next()).unwrap_or_default();
            if index == 0 && !["", "."].contains(&path) && kind == "Transformer" {
                return Err(invalid(format!("the model must be in this folder, not {path:?}")));
            }
            if index > 0 && !stays_inside(path) {
                return Err(invalid(format!("the path {path:?} is not inside the model's folder")));
            }
            let settings = || Settings::read(folder, &format!("{path}/config.json"));
            match (kind, index) {
                ("Transformer", 0) => {}
                ("Pooling", 1) => (self.pooling, self.skips_prompt) = pooling::read(&settings()?)?,
                ("Dense" | "Normalize", 2..) => {
                    let settings = settings()?;
                    settings.require("module_input_name", &["sentence_embedding"])?;
                    settings.require("module_output_name", &["sentence_embedding"])?;
                    self.modules.push(match kind {
                        "Dense" => SentenceModule::Dense(folder.path().join(path)),
                        _ => SentenceModule::Normalize,
                    });
                }
                ("Dropout", 2..) => {}
                _ => {
                    return Err(invalid(format!(
                        "module {index} is {class:?}, which is not supported there; supported: \
                         Transformer, then Pooling, then any of Dense, Normalize and Dropout"
                    )));
                }
            }
        }
        self.normalize = self.modules.pop_if(|last| *last == SentenceModule::Normalize).is_some();
        Ok(())
    }

    fn read_transformer(&mut self, folder: &Folder) -> Result<()> {
        let name = TRANSFORMER.into_iter().find(|name| folder.path().join(name).exists());
        let settings = Settings::read(folder, name.unwrap_or(TRANSFORMER[0]))?;
        settings.require("transformer_task", &["feature-extraction", "sequence-classification"])?;
        settings.require("module_output_name", &["token_embeddings", "scores"])?;
        let output = "modality_config.text.method_output_name";
        settings.require(output, &["last_hidden_state", "logits"])?;
        // With `message`, every text would pass through a chat template.
        for key in ["modality_config.message", "processing_kwargs", "config_args", "config_kwargs"]
        {
            settings.require(key, &[])?;
        }
        self.lowercase = settings.flag("do_lower_case")?.unwrap_or(false);
        self.max_length = settings.size("max_seq_length")?;
        Ok(())
    }

    fn read_general(&mut self, settings: &Settings) -> Result<()> {
        settings.require("model_type", &["SentenceTransformer", "CrossEncoder"])?;
        self.modules.extend(settings.size("truncate_dim")?.map(SentenceModule::Truncate));
        let name = settings.get("default_prompt_name");
        if !name.is_null() {
            let prompt = name.as_str().and_then(|name| settings.get("prompts")[name].as_str());
            let unknown = || settings.invalid("default_prompt_name", "names none of `prompts`");
            let prompt = prompt.ok_or_else(unknown)?;
            self.default_prompt = (!prompt.is_empty()).then(|| prompt.into());
        }
        Ok(())
    }
}

/// One JSON file. A missing one has no settings.
struct Settings {
    path: PathBuf,
    values: Value,
}

impl Settings {
    fn read(folder: &Folder, file: &str) -> Result<Self> {
        let path = folder.path().join(file);
        Ok(Self { values: read_object(&path)?.unwrap_or_default(), path })
    }

    fn get(&self, key: &str) -> &Value {
        key.split('.').fold(&self.values, |value, key| &value[key])
    }

    fn invalid(&self, key: &str, problem: &str) -> FormatError {
        let value: String = self.get(key).to_string().chars().take(120).collect();
        FormatError::invalid(&self.path, format!("`{key}` is {value}, which {problem}"))
    }

    fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "is not true or false", Value::as_bool)
    }

    fn size(&self, key: &str) -> Result<Option<usize>> {
        let size = |value: &Value| usize::try_from(value.as_u64()?).ok().filter(|&size| size > 0);
        self.typed(key, "is not a whole number above 0", size)
    }

    fn typed<T>(
        &self,
        key: &str,
        problem: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = Some(self.get(key)).filter(|value| !value.is_null());
        value.map(|value| convert(value).ok_or_else(|| self.invalid(key, problem))).transpose()
    }

    /// Refuses a setting that is neither empty nor one of `known`.
    fn require(&self, key: &str, known: &[&str]) -> Result<()> {
        match self.get(key) {
            Value::Null => Ok(()),
            Value::Object(map) if map.is_empty() => Ok(()),
            Value::String(text) if known.contains(&text.as_str()) => Ok(()),
            _ => Err(self.invalid(key, "is not supported")),
        }
    }
}

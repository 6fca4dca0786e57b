//! Sampling settings in layers: the request's over the model's over neutral values.

use serde_json::Value;
use tokenmill_formats::{Checkpoint, FormatError};
use tokenmill_sampling::SamplingParams;

use super::error::{OutOfRange, ensure};

/// Sampling settings, each of which may be left to the layer below.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SamplingOverrides {
    /// Zero is greedy.
    pub temperature: Option<f32>,
    /// Zero is off.
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    /// Random if no layer sets it.
    pub seed: Option<u64>,
    /// Never chosen. Every layer adds its own.
    pub suppressed: Vec<u32>,
}

/// Why a model's sampling defaults could not be read.
#[derive(Debug, thiserror::Error)]
pub enum DefaultsError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("in the model's sampling defaults, {0}")]
    OutOfRange(#[from] OutOfRange),
}

impl SamplingOverrides {
    /// The model's own defaults: `generation_config.json`, or `general.sampling.*` in a GGUF file.
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self, DefaultsError> {
        let defaults = match checkpoint {
            Checkpoint::Folder(folder) => match folder.json("generation_config.json")? {
                Some(config) => Self::from_generation_config(&config)?,
                None => Self::default(),
            },
            Checkpoint::Gguf(gguf) => {
                let metadata = gguf.metadata();
                let float = |name: &str| {
                    let value = metadata.float(&format!("general.sampling.{name}"))?;
                    Ok::<_, FormatError>(value.map(|value| value as f32))
                };
                let suppressed = metadata.ints("tokenizer.ggml.suppress_tokens")?;
                Self {
                    suppressed: token_ids(suppressed.into())?,
                    temperature: float("temp")?,
                    top_k: metadata.uint("general.sampling.top_k")?.map(|k| k as usize),
                    top_p: float("top_p")?,
                    min_p: float("min_p")?,
                    repetition_penalty: float("penalty_repeat")?,
                    ..Self::default()
                }
            }
        };
        defaults.validate()?;
        Ok(defaults)
    }

    fn from_generation_config(config: &Value) -> Result<Self, OutOfRange> {
        let number = |field: &'static str| {
            let value = &config[field];
            ensure(value.is_null() || value.is_number(), field, "a number")?;
            Ok::<_, OutOfRange>(value.as_f64().map(|value| value as f32))
        };
        let greedy = config["do_sample"] == false;
        Ok(Self {
            temperature: if greedy { Some(0.0) } else { number("temperature")? },
            // The cast turns -1 into 0; both mean off.
            top_k: number("top_k")?.map(|k| k as usize),
            top_p: number("top_p")?,
            min_p: number("min_p")?,
            repetition_penalty: number("repetition_penalty")?,
            suppressed: token_ids(config["suppress_tokens"].clone())?,
            ..Self::default()
        })
    }

    /// These settings, with the gaps filled from `below`.
    pub fn or(self, below: Self) -> Self {
        Self {
            temperature: self.temperature.or(below.temperature),
            top_k: self.top_k.or(below.top_k),
            top_p: self.top_p.or(below.top_p),
            min_p: self.min_p.or(below.min_p),
            repetition_penalty: self.repetition_penalty.or(below.repetition_penalty),
            frequency_penalty: self.frequency_penalty.or(below.frequency_penalty),
            presence_penalty: self.presence_penalty.or(below.presence_penalty),
            seed: self.seed.or(below.seed),
            suppressed: [self.suppressed, below.suppressed].concat(),
        }
    }

    /// Names the first setting that is outside its range.
    pub fn validate(&self) -> Result<(), OutOfRange> {
        for (field, value, low, high) in [
            ("temperature", self.temperature, 0.0, 2.0),
            ("top_p", self.top_p, 0.0, 1.0),
            ("min_p", self.min_p, 0.0, 1.0),
            ("frequency_penalty", self.frequency_penalty, -2.0, 2.0),
            ("presence_penalty", self.presence_penalty, -2.0, 2.0),
        ] {
            let valid = value.is_none_or(|value| (low..=high).contains(&value));
            ensure(valid, field, format_args!("between {low} and {high}"))?;
        }
        let valid = self.repetition_penalty.is_none_or(|value| value.is_normal() && value > 0.0);
        ensure(valid, "repetition_penalty", "a finite number above 0")
    }

    /// `below`, with the settings that this has.
    pub(super) fn over(&self, below: SamplingParams) -> SamplingParams {
        let suppressed = self.suppressed.iter().map(|&id| vec![id]);
        let bad_words = match suppressed.len() {
            0 => below.bad_words,
            _ => below.bad_words.iter().cloned().chain(suppressed).collect(),
        };
        SamplingParams {
            bad_words,
            temperature: self.temperature.unwrap_or(below.temperature),
            top_k: self.top_k.unwrap_or(below.top_k),
            top_p: self.top_p.unwrap_or(below.top_p),
            min_p: self.min_p.unwrap_or(below.min_p),
            repetition_penalty: self.repetition_penalty.unwrap_or(below.repetition_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(below.frequency_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(below.presence_penalty),
            seed: self.seed.unwrap_or(below.seed),
            ..below
        }
    }
}

fn token_ids(list: Value) -> Result<Vec<u32>, OutOfRange> {
    let ids = serde_json::from_value::<Option<Vec<u32>>>(list);
    ensure(ids.is_ok(), "suppress_tokens", "a list of token ids")?;
    Ok(ids.ok().flatten().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_generation_config_gives_defaults() {
        let config = json!({"temperature": 0.5, "top_k": -1, "top_p": null, "eos_token_id": 2});
        let expected =
            SamplingOverrides { temperature: Some(0.5), top_k: Some(0), ..Default::default() };
        assert_eq!(SamplingOverrides::from_generation_config(&config).unwrap(), expected);
    }

    #[test]
    fn a_model_that_turns_sampling_off_is_greedy() {
        let config = json!({"do_sample": false, "temperature": 0.5});
        let defaults = SamplingOverrides::from_generation_config(&config).unwrap();
        assert_eq!(defaults.temperature, Some(0.0));
    }

    #[test]
    fn a_mistyped_default_is_named() {
        let error = SamplingOverrides::from_generation_config(&json!({"top_p": "1"})).unwrap_err();
        assert_eq!(error.to_string(), "top_p must be a number");
    }

    #[test]
    fn a_gguf_file_gives_defaults_if_they_are_in_range() {
        const INT32: u32 = 5;
        const FLOAT32: u32 = 6;
        let read = |top_p: f32| {
            let entries = [
                ("general.sampling.temp", FLOAT32, 0.5f32.to_le_bytes()),
                ("general.sampling.top_k", INT32, 40i32.to_le_bytes()),
                ("general.sampling.top_p", FLOAT32, top_p.to_le_bytes()),
            ];
            // Version 3, no tensors, three entries.
            let mut bytes = [&b"GGUF\x03\0\0\0"[..], &[0; 8], &3u64.to_le_bytes()].concat();
            for (key, kind, value) in entries {
                let length = (key.len() as u64).to_le_bytes();
                bytes.extend([&length[..], key.as_bytes(), &kind.to_le_bytes(), &value].concat());
            }
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            SamplingOverrides::from_checkpoint(&Checkpoint::open(file.path()).unwrap())
        };
        let SamplingOverrides { temperature, top_k, top_p, min_p, .. } = read(0.9).unwrap();
        assert_eq!((temperature, top_k, top_p, min_p), (Some(0.5), Some(40), Some(0.9), None));
        assert!(read(1.5).unwrap_err().to_string().ends_with("top_p must be between 0 and 1"));
    }

    #[test]
    fn nan_is_out_of_range() {
        let overrides = SamplingOverrides { temperature: Some(f32::NAN), ..Default::default() };
        assert_eq!(overrides.validate().unwrap_err().field, "temperature");
    }
}

//! The figures by which a model is described to people and to other programs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tokenmill_formats::Checkpoint;

use crate::architectures::{self, Architecture};
use crate::config::{Config, Names, as_size, setting};
use crate::outline::Nowhere;
use crate::weights::Weights;
use crate::{CacheType, Footprint, LoadError, LoadOptions};

#[derive(Clone, Debug, Default)]
pub struct Dimensions {
    /// Without those of a next-token head.
    pub layers: usize,
    pub next_token_layers: usize,
    /// These two are the first layer's.
    pub heads: usize,
    pub key_heads: usize,
    pub window: Option<usize>,
    pub is_recurrent: bool,
    /// Whether positions have three axes.
    pub has_axes: bool,
    /// The names of a classifier's outputs.
    pub labels: Vec<String>,
}

impl Dimensions {
    /// Takes the settings as the architecture reads them, so its defaults count. Reads no weights.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        let (config, Survey { architecture, settings }) =
            (Config::new(checkpoint)?, Survey::of(checkpoint)?);
        let size = |[_, name]: Names| {
            let value = settings.get(name)?;
            as_size(value.get(0).unwrap_or(value))
        };
        let next_token_layers = config
            .value(setting::HEAD_LAYERS)
            .and_then(|value| as_size(&value))
            .filter(|_| crate::has_next_token_head(checkpoint))
            .unwrap_or(0);
        let counted_too = if config.is_gguf() { next_token_layers } else { 0 };
        let heads = size(setting::HEADS).unwrap_or(0);
        let layout = Footprint::of(&architecture.caches(), CacheType::default()).layout;
        Ok(Self {
            layers: size(setting::LAYERS).unwrap_or(0).saturating_sub(counted_too),
            next_token_layers,
            heads,
            key_heads: size(setting::KEY_HEADS).unwrap_or(heads),
            window: layout.window,
            is_recurrent: layout.is_recurrent,
            has_axes: architecture.has_axes(),
            labels: labels(config),
        })
    }
}

/// An architecture without its weights.
pub(crate) struct Survey {
    pub architecture: Box<dyn Architecture>,
    /// The value or default of each setting that it read, by its name in GGUF.
    pub settings: HashMap<&'static str, Value>,
}

impl Survey {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        let (found, tally, options) =
            (RefCell::default(), RefCell::default(), LoadOptions::default());
        let config = Config::new(checkpoint)?;
        let (_, load) = architectures::find(config.architecture())?;
        let nowhere = Arc::new(Nowhere).into();
        let weights = Weights::new(checkpoint, &nowhere, &options, &tally);
        let architecture = load(config.noting(&found), weights)?;
        Ok(Self { architecture, settings: found.into_inner() })
    }
}

/// A folder numbers them in an object, and GGUF lists them.
fn labels(config: Config) -> Vec<String> {
    let names = config.value(["id2label", "classifier.output_labels"]).unwrap_or(Value::Null);
    let name = |index: usize| names.get(index).or_else(|| names.get(index.to_string()))?.as_str();
    (0..).map_while(name).map(String::from).collect()
}

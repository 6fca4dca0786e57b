//! All that can be known of a model, and refused, before its weights are read.

use std::sync::Arc;

use serde_json::Value;
use tokenmill_backend::{Backend, BackendError, Executor, Matrix, MatrixSource, Vector};
use tokenmill_formats::Checkpoint;

use crate::{
    Adapter, AdapterError, CacheType, Footprint, LoadError, LoadOptions, Model, ModelInfo,
    PartSize, architectures,
};

pub struct Outline {
    pub info: ModelInfo,
    /// Settings that have no effect here, and whose purpose is not known.
    pub unknown_settings: Vec<String>,
    model: Model,
}

impl Outline {
    /// Fails where [`Model::load`] would, short of unreadable weights, and takes no memory.
    pub fn read(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self, LoadError> {
        let model = Model::load(checkpoint, Arc::new(Nowhere), options)?;
        let unknown_settings = model.unknown_settings.clone();
        Ok(Self { info: model.info().clone(), unknown_settings, model })
    }

    /// As [`Model::parts`].
    pub fn parts(&self, cache_type: CacheType) -> Vec<PartSize> {
        self.model.parts(cache_type)
    }

    pub fn footprint(&self, cache_type: CacheType) -> Footprint {
        self.model.footprint(cache_type)
    }

    /// The most values in a row that a layer computes.
    pub fn widest_row(&self) -> usize {
        self.model.widest_row
    }

    /// Fails where [`Adapter::load`] would.
    pub fn check_adapter(&self, files: &Checkpoint) -> Result<(), AdapterError> {
        Adapter::load(&self.model, files).map(drop)
    }

    /// What a `config.json` rules out by itself, before the weights are even downloaded.
    pub fn check(config: &Value) -> Result<(), LoadError> {
        config["model_type"].as_str().map(architectures::find).transpose()?;
        for key in ["quantization_config", "quantization", "compression_config"] {
            for settings in [&config[key], &config["text_config"][key]] {
                let method = &settings["quant_method"];
                if !settings.is_null() && method != "mxfp4" {
                    let method = method.as_str().map(|name| name.escape_debug().take(60).collect());
                    let problem = format!(
                        "says that the weights are quantised with {}, which is not supported. \
                         Use a GGUF file, or the unquantised weights with --quant",
                        method.unwrap_or(String::from("a method that it does not name")),
                    );
                    return Err(LoadError::Setting { key: key.into(), problem });
                }
            }
        }
        Ok(())
    }
}

/// A back end that reads and keeps nothing.
pub(crate) struct Nowhere;

impl Backend for Nowhere {
    fn identity(&self) -> String {
        String::new()
    }

    fn matrix(&self, _: &MatrixSource) -> Result<Matrix, BackendError> {
        Ok(Matrix::new(()))
    }

    fn vector(&self, _: Vec<f32>) -> Vector {
        Vector::new(())
    }

    fn executor(&self) -> Box<dyn Executor> {
        unreachable!("an outline's weights are never run")
    }
}

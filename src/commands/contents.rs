//! What a downloaded file or folder turns out to hold.

use std::path::Path;

use anyhow::{Context, Result};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{LoadError, LoadOptions, ModelInfo, Outline, Tower, TowerInfo};

use crate::source::is_gguf_adapter;

pub enum Contents {
    Model(ModelInfo),
    Projector(TowerInfo),
    Adapter,
}

impl Contents {
    /// Fails for what could not be loaded. It reads no weights.
    pub fn read(files: &Checkpoint) -> Result<Self> {
        if is_gguf_adapter(files) {
            return Ok(Self::Adapter);
        }
        let options = LoadOptions::default();
        match Outline::read(files, &options) {
            Err(LoadError::OnlyTower) => {
                Ok(Self::Projector(Tower::outline(files, &options)?.context("it is empty")?))
            }
            outline => Ok(Self::Model(outline?.info)),
        }
    }

    pub fn at(path: &Path) -> Result<Self> {
        Self::read(&Checkpoint::open(path)?)
    }
}

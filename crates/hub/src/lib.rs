//! Turns a model's name into a path on this machine, downloading from the Hugging Face Hub if needed.
//!
//! Downloads go into the standard Hugging Face cache, so they are shared with Python's
//! `huggingface_hub`. Everything here blocks.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.

mod cache;
mod client;
mod download;
mod error;
mod gguf;
mod inventory;
mod name;
mod repository;
mod select;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use client::tls;
pub use error::{FetchError, HubError};
pub use inventory::{Entry, Inventory, Kind, State};
use name::RepoName;
use settings::Settings;

/// A model on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// A safetensors folder, or a GGUF file (the first, if it is split).
    pub path: PathBuf,
    /// What to call the model. It has no slash, which some clients read as a provider.
    pub name: String,
}

/// Hears what a download is doing. `()` ignores it all.
pub trait Progress {
    /// A transfer begins, or begins again, with `done` of the file's `total` bytes already here.
    fn start(&self, _file: &str, _done: u64, _total: u64) {}
    /// `done` bytes of the current file are here.
    fn advance(&self, _done: u64) {}
    /// The transfer has ended, complete or not.
    fn finish(&self) {}
    /// Something that the user should know, such as a retry.
    fn note(&self, _message: &str) {}
}

impl Progress for () {}

/// Judges a `config.json` before the safetensors weights beside it are downloaded.
pub type Check = fn(&serde_json::Value) -> Result<(), String>;

/// Finds `model`: a file, a folder, `org/repo` or `org/repo:QUANT`. A path that exists wins.
pub fn resolve(model: &str, check: Check, progress: &dyn Progress) -> Result<Resolved, HubError> {
    resolve_with(model, false, &Settings { check, ..Settings::from_env() }, progress)
}

/// Like [`resolve`], for a LoRA adapter: a PEFT folder or a GGUF file.
pub fn resolve_adapter(adapter: &str, progress: &dyn Progress) -> Result<PathBuf, HubError> {
    Ok(resolve_with(adapter, true, &Settings::from_env(), progress)?.path)
}

/// The name by which [`resolve`] finds the image or audio encoder that a repository offers beside
/// its GGUF `model`. Only the list of its files is fetched.
pub fn find_projector(model: &str) -> Result<Option<String>, HubError> {
    find_projector_with(model, &Settings::from_env())
}

fn find_projector_with(model: &str, settings: &Settings) -> Result<Option<String>, HubError> {
    let Some(repo) = RepoName::parse(model).filter(|_| !is_local(model)) else { return Ok(None) };
    let file = repository::find_projector(&repo, settings)
        .map_err(|cause| HubError::Fetch { model: model.into(), cause })?;
    Ok(file.map(|file| format!("{}:{file}", repo.id)))
}

/// What the cache holds. It touches no network and writes nothing.
pub fn inventory(check: Check) -> Result<Inventory, HubError> {
    inventory::take(&Settings { check, ..Settings::from_env() })
}

/// Whether [`resolve`] takes `model` for a path, and so downloads nothing.
pub fn is_local(model: &str) -> bool {
    Path::new(model).exists() || RepoName::parse(model).is_none()
}

fn resolve_with(
    model: &str,
    is_adapter: bool,
    settings: &Settings,
    progress: &dyn Progress,
) -> Result<Resolved, HubError> {
    let path = match Path::new(model).metadata() {
        Ok(_) => model.into(),
        Err(cause) => {
            let model = model.to_owned();
            let Some(repo) = RepoName::parse(&model) else {
                return Err(HubError::Path { model, cause });
            };
            repository::fetch(&RepoName { is_adapter, ..repo }, settings, progress)
                .map_err(|cause| HubError::Fetch { model, cause })?
        }
    };
    Ok(Resolved { name: name::alias(&path), path })
}

//! Finds out what kind of model a path holds, and gives both kinds one way to look up tensors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::catalog::Catalog;
use crate::error::{FormatError, Result};
use crate::folder::{ADAPTER_CONFIG, INDEX, WEIGHTS};
use crate::{Folder, Gguf, Tensor, gguf};

/// A model on disk. Opening it reads and checks the headers, not the weights.
#[derive(Debug)]
pub enum Checkpoint {
    Gguf(Gguf),
    Folder(Folder),
}

impl Checkpoint {
    /// Opens a GGUF file or any part of a split one, a Hugging Face folder or a safetensors file
    /// in it, or a folder that holds one GGUF model.
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(|cause| FormatError::io(path, cause))?;
        if metadata.is_dir() {
            Self::open_folder(path)
        } else if has_extension(path, "safetensors") {
            Folder::open(parent(path)).map(Self::Folder)
        } else {
            Gguf::open(path).map(Self::Gguf)
        }
    }

    /// Opens a LoRA adapter: a GGUF file, or a PEFT folder or a file in it. A folder's `config` is
    /// then its `adapter_config.json`.
    pub fn open_adapter(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(|cause| FormatError::io(path, cause))?;
        if metadata.is_dir() {
            Folder::open_adapter(path).map(Self::Folder)
        } else if has_extension(path, "safetensors") || path.ends_with(ADAPTER_CONFIG) {
            Folder::open_adapter(parent(path)).map(Self::Folder)
        } else {
            Gguf::open(path).map(Self::Gguf)
        }
    }

    /// `None` if there is no such tensor; an error if its type is not supported.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.catalog().tensor(name)
    }

    /// Sorted, and including tensors of unsupported types.
    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.catalog().names()
    }

    /// The GGUF parts or safetensors shards, in order.
    pub fn weight_files(&self) -> &[PathBuf] {
        self.catalog().files()
    }

    fn catalog(&self) -> &Catalog {
        match self {
            Self::Gguf(gguf) => &gguf.catalog,
            Self::Folder(folder) => &folder.catalog,
        }
    }

    fn open_folder(folder: &Path) -> Result<Self> {
        let files = list(folder).map_err(|cause| FormatError::io(folder, cause))?;
        if files.iter().any(|file| file.ends_with(WEIGHTS) || file.ends_with(INDEX)) {
            return Folder::open(folder).map(Self::Folder);
        }
        let problem = match gguf_models(&files).as_slice() {
            [model] => return Gguf::open(model).map(Self::Gguf),
            [] => why_no_weights(&files),
            models => {
                let names: Vec<_> = models.iter().map(|model| file_name(model)).collect();
                format!("the folder holds several GGUF models; name one of {}", names.join(", "))
            }
        };
        Err(FormatError::invalid(folder, problem))
    }
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// One file for each model. Hidden files and vision projectors are not models.
fn gguf_models(files: &[PathBuf]) -> Vec<&PathBuf> {
    let is_model = |file: &&PathBuf| {
        let name = file_name(file);
        has_extension(file, "gguf") && !name.starts_with('.') && !name.contains("mmproj")
    };
    let models: BTreeMap<_, _> =
        files.iter().filter(is_model).map(|file| (gguf::first_part(file), file)).collect();
    models.into_values().collect()
}

fn why_no_weights(files: &[PathBuf]) -> String {
    let holds = |extension| files.iter().any(|file| has_extension(file, extension));
    if files.iter().any(|file| file.ends_with(ADAPTER_CONFIG)) {
        "the folder holds an adapter; name its base model, and give this to --lora".into()
    } else if holds("safetensors") {
        format!("the folder has safetensors files, but neither {WEIGHTS} nor {INDEX}")
    } else if holds("bin") || holds("pt") || holds("pth") {
        "the folder has only PyTorch weights, which are not supported; \
         convert them to safetensors or GGUF"
            .into()
    } else {
        format!("the folder holds no model: expected {WEIGHTS}, {INDEX} or a GGUF file")
    }
}

fn parent(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

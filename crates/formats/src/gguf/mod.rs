//! GGUF versions 2 and 3, in one file or split over several.

mod ggml_types;
mod header;
mod metadata;
mod reader;
mod split;

use std::path::{Path, PathBuf};

use header::Header;
pub use metadata::{Metadata, Value};
use split::{Part, SplitName};

use crate::catalog::Catalog;
use crate::error::{FormatError, Result};
use crate::file::ModelFile;

#[derive(Debug)]
pub struct Gguf {
    metadata: Metadata,
    pub(crate) catalog: Catalog,
}

impl Gguf {
    /// For a split model, the first part's: the others hold only their own position.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    /// Opens a model from all its parts in order, whatever their names.
    pub fn open_parts(first: &Path, others: &[&Path]) -> Result<Self> {
        let count = others.len() as u64 + 1;
        Self::join(first, others.iter().map(|&path| path.to_owned()), count)
    }

    /// Opens a whole model from any of its parts.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut catalog = Catalog::default();
        let (metadata, part) = add_part(&mut catalog, path)?;
        if part.count == 1 {
            return Ok(Self { metadata, catalog });
        }
        let Some(name) = SplitName::parse(path).filter(|name| name.part == part) else {
            let Part { number, count } = part;
            let ending = format!("-{number:05}-of-{count:05}.gguf");
            let problem = format!("this is {part}, so its name must end in `{ending}`");
            return Err(FormatError::invalid(path, problem));
        };
        let others = (2..=part.count).map(|number| name.sibling(number));
        Self::join(&name.sibling(1), others, part.count)
    }

    fn join(first: &Path, others: impl Iterator<Item = PathBuf>, count: u64) -> Result<Self> {
        let mut catalog = Catalog::default();
        let metadata = add_expected(&mut catalog, first, Part { number: 1, count })?;
        for (number, path) in (2..).zip(others) {
            add_expected(&mut catalog, &path, Part { number, count })?;
        }
        let invalid = |problem| FormatError::invalid(first, problem);
        let found = catalog.names().len() as u64;
        match metadata.uint("split.tensors.count").map_err(|error| invalid(error.to_string()))? {
            Some(stated) if stated != found => Err(invalid(format!(
                "key `split.tensors.count` is {stated}, but the parts hold {found} tensors; \
                 they may come from different models"
            ))),
            _ => Ok(Self { metadata, catalog }),
        }
    }
}

/// The same path for every part of one model.
pub(crate) fn first_part(path: &Path) -> PathBuf {
    SplitName::parse(path).map_or_else(|| path.to_owned(), |name| name.sibling(1))
}

fn add_part(catalog: &mut Catalog, path: &Path) -> Result<(Metadata, Part)> {
    let file = ModelFile::open(path)?;
    let Header { metadata, tensors, data_start } = Header::read(&file)?;
    let part = Part::from_metadata(&metadata, path)?;
    catalog.add_file(file, data_start, tensors)?;
    Ok((metadata, part))
}

fn add_expected(catalog: &mut Catalog, path: &Path, expected: Part) -> Result<Metadata> {
    if !path.exists() {
        return Err(FormatError::invalid(path, format!("{expected} of the model is missing")));
    }
    let (metadata, found) = add_part(catalog, path)?;
    if found != expected {
        let problem = format!("this should be {expected}, but its header says {found}");
        return Err(FormatError::invalid(path, problem));
    }
    Ok(metadata)
}

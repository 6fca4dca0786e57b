//! The tensors of a checkpoint by name, and the checks that both file formats share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{FormatError, Result};
use crate::file::ModelFile;
use crate::split_blocks::{Opaque, SplitBlocks};
use crate::{Tensor, WeightType};

/// What a header claims about a tensor.
pub(crate) struct Declared {
    pub name: String,
    pub type_name: String,
    /// Outermost dimension first.
    pub shape: Vec<u64>,
    /// From the start of the file's data.
    pub offset: u64,
    /// Where the format states one.
    pub byte_len: Option<u64>,
}

#[derive(Debug)]
enum Entry {
    Readable(Tensor),
    /// Refused only when asked for: files also carry tensors that no model reads.
    Unsupported(Opaque),
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    entries: BTreeMap<String, Entry>,
    files: Vec<PathBuf>,
}

impl Catalog {
    pub fn add_file(
        &mut self,
        file: ModelFile,
        data_start: u64,
        mut tensors: Vec<Declared>,
    ) -> Result<()> {
        let file = Arc::new(file);
        self.files.push(file.path().to_owned());
        tensors.sort_by_key(|tensor| tensor.offset);
        // Without overlaps, the weights can never be larger than the file.
        let mut used_until = data_start;
        for declared in tensors {
            let name = &declared.name;
            let invalid = |problem: &str| file.invalid(format!("tensor `{name}` {problem}"));
            if self.entries.contains_key(name) {
                return Err(invalid("appears twice"));
            }
            let weight_type = WeightType::from_name(&declared.type_name);
            let byte_len = match weight_type {
                Some(ty) => stored_len(ty, &declared).map_err(|problem| invalid(&problem))?,
                None => declared.byte_len.unwrap_or(0),
            };
            let start = data_start.saturating_add(declared.offset);
            let end = start.saturating_add(byte_len);
            if end > file.len() {
                return Err(invalid(&format!(
                    "ends at byte {end}, but the file has only {}; it may be cut short",
                    file.len()
                )));
            }
            if byte_len > 0 && start < used_until {
                return Err(invalid("overlaps the tensor before it"));
            }
            used_until = used_until.max(end);
            let file = Arc::clone(&file);
            let entry = match weight_type {
                Some(weight_type) => Entry::Readable(Tensor {
                    name: name.clone(),
                    weight_type,
                    shape: declared.shape.iter().map(|&size| size as usize).collect(),
                    file,
                    start,
                    byte_len: byte_len as usize,
                    split: None,
                }),
                None => {
                    let Declared { type_name, shape, .. } = declared;
                    Entry::Unsupported(Opaque { file, type_name, shape, start, byte_len })
                }
            };
            self.entries.insert(declared.name, entry);
        }
        Ok(())
    }

    /// Call it after the last file: the halves of a pair may lie in two shards.
    pub fn join_split_blocks(&mut self) -> Result<()> {
        let stems = self.names().filter_map(|name| name.strip_suffix("_blocks"));
        for stem in stems.map(String::from).collect::<Vec<_>>() {
            let names = ["blocks", "scales"].map(|half| format!("{stem}_{half}"));
            if let [Some(Entry::Unsupported(values)), Some(Entry::Unsupported(scales))] =
                names.each_ref().map(|name| self.entries.get(name))
            {
                let tensor = SplitBlocks::join(&names[0], values.clone(), scales.clone())?;
                self.entries.remove(&names[1]);
                self.entries.insert(tensor.name.clone(), Entry::Readable(tensor));
            }
        }
        Ok(())
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        match self.entries.get(name) {
            None => Ok(None),
            Some(Entry::Readable(tensor)) => Ok(Some(tensor.clone())),
            Some(Entry::Unsupported(opaque)) => Err(FormatError::UnsupportedType {
                path: opaque.file.path().to_owned(),
                tensor: name.to_owned(),
                type_name: opaque.type_name.clone(),
            }),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }
}

/// On success every product of dimensions fits a `usize`, even counted in bytes of `f32`.
fn stored_len(ty: WeightType, declared: &Declared) -> std::result::Result<u64, String> {
    let shape = &declared.shape;
    shape
        .iter()
        .try_fold(size_of::<f32>(), |total, &size| {
            total.checked_mul(usize::try_from(size.max(1)).ok()?)
        })
        .ok_or_else(|| format!("has the shape {shape:?}, whose size overflows"))?;
    let columns = shape.last().copied().unwrap_or(1);
    if !columns.is_multiple_of(ty.block_len() as u64) {
        return Err(format!(
            "has rows of {columns} values, which do not fill {ty} blocks of {}",
            ty.block_len()
        ));
    }
    let byte_len = ty.row_bytes(shape.iter().product::<u64>() as usize) as u64;
    match declared.byte_len {
        Some(stated) if stated != byte_len => {
            Err(format!("has {stated} bytes, but the shape {shape:?} in {ty} takes {byte_len}"))
        }
        _ => Ok(byte_len),
    }
}

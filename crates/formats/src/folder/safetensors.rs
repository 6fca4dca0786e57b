//! One safetensors file: the header's length, a JSON header, then the data.
//!
//! The `safetensors` crate wants the whole file in memory and rejects it for one unknown type.

use std::fmt;
use std::path::Path;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::catalog::{Catalog, Declared};
use crate::error::Result;
use crate::file::ModelFile;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

pub(super) fn add_file(catalog: &mut Catalog, path: &Path) -> Result<()> {
    let file = ModelFile::open(path)?;
    file.refuse_placeholder()?;
    let header = read_header(&file)?;
    let Tensors(tensors) = serde_json::from_slice(&header)
        .map_err(|error| file.invalid(format!("safetensors header: {error}")))?;
    catalog.add_file(file, LENGTH_BYTES + header.len() as u64, tensors)
}

fn read_header(file: &ModelFile) -> Result<Vec<u8>> {
    let invalid = |problem: &str| file.invalid(format!("safetensors header length: {problem}"));
    let Some(&len) = file.start()?.first_chunk() else {
        return Err(invalid("the file is cut short"));
    };
    let len = u64::from_le_bytes(len);
    if len > MAX_HEADER_BYTES {
        return Err(invalid(&format!("{len} is over the limit of {MAX_HEADER_BYTES}")));
    }
    if LENGTH_BYTES + len > file.len() {
        return Err(invalid(&format!("{len} is more than the file holds; it may be cut short")));
    }
    let mut header = vec![0; len as usize];
    file.read_at(LENGTH_BYTES, &mut header)?;
    Ok(header)
}

#[derive(Deserialize)]
struct Description {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// Read entry by entry, since a map would hide repeated names and errors would not name the tensor.
struct Tensors(Vec<Declared>);

impl<'de> Deserialize<'de> for Tensors {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Tensors {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object that describes tensors")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> std::result::Result<Self, M::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let invalid =
                |problem: String| de::Error::custom(format!("tensor `{name}`: {problem}"));
            let Description { dtype, shape, data_offsets: [offset, end] } =
                map.next_value().map_err(|error| invalid(error.to_string()))?;
            if end < offset {
                return Err(invalid("`data_offsets` ends before it starts".into()));
            }
            let byte_len = Some(end - offset);
            self.0.push(Declared { name, type_name: dtype, shape, offset, byte_len });
        }
        Ok(self)
    }
}

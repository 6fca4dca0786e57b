//! The layout of one GGUF file: counts, metadata, tensor descriptions, then aligned data.

use super::ggml_types;
use super::metadata::{Metadata, Value};
use super::reader::Reader;
use crate::catalog::Declared;
use crate::error::Result;
use crate::file::ModelFile;

const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 20;
const MAX_ARRAY_LEN: u64 = 1 << 24;
const MAX_NAME_BYTES: u64 = 1024;
const MAX_DIMENSIONS: u32 = 4;
const DEFAULT_ALIGNMENT: u64 = 32;

/// With an empty name, and a one-byte value or no dimensions.
const SMALLEST_KEY_BYTES: u64 = 13;
const SMALLEST_TENSOR_BYTES: u64 = 24;

const ARRAY_TYPE: u32 = 9;

pub(super) struct Header {
    pub metadata: Metadata,
    pub tensors: Vec<Declared>,
    pub data_start: u64,
}

impl Header {
    pub fn read(file: &ModelFile) -> Result<Self> {
        file.refuse_placeholder()?;
        let mut reader = Reader::new(file);
        check_magic(&mut reader, file)?;
        check_version(&mut reader)?;
        reader.enter("tensor count");
        let tensor_count = reader.count(SMALLEST_TENSOR_BYTES, MAX_TENSORS)?;
        reader.enter("key count");
        let key_count = reader.count(SMALLEST_KEY_BYTES, MAX_KEYS)?;
        let metadata = read_metadata(&mut reader, key_count)?;

        let alignment = metadata
            .uint("general.alignment")
            .map_err(|error| file.invalid(error.to_string()))?
            .unwrap_or(DEFAULT_ALIGNMENT);
        if !alignment.is_power_of_two() {
            let problem = format!("key `general.alignment`: {alignment} is not a power of two");
            return Err(file.invalid(problem));
        }
        let tensors = (0..tensor_count)
            .map(|index| read_tensor(&mut reader, index, alignment))
            .collect::<Result<_>>()?;
        Ok(Self { metadata, tensors, data_start: reader.position().next_multiple_of(alignment) })
    }
}

fn check_magic(reader: &mut Reader, file: &ModelFile) -> Result<()> {
    reader.enter("GGUF magic number");
    Err(file.invalid(match &reader.bytes()? {
        b"GGUF" => return Ok(()),
        b"lmgg" | b"fmgg" | b"tjgg" => "this is an old GGML file; convert the model to GGUF",
        b"PK\x03\x04" => "this is a PyTorch or zip archive; use GGUF or safetensors weights",
        _ => "this is not a GGUF file: it does not start with the magic number `GGUF`",
    }))
}

fn check_version(reader: &mut Reader) -> Result<()> {
    reader.enter("GGUF version");
    match reader.u32()? {
        2 | 3 => Ok(()),
        version if matches!(version.swap_bytes(), 2 | 3) => {
            Err(reader.invalid("big-endian files are not supported"))
        }
        version => Err(reader.invalid(format!("{version} is not supported (supported: 2, 3)"))),
    }
}

fn read_metadata(reader: &mut Reader, count: usize) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    for index in 0..count {
        reader.enter(format!("name of key {index}"));
        let key = reader.string_up_to(MAX_NAME_BYTES)?;
        reader.enter(format!("key `{}`", key.escape_debug()));
        let value = read_value(reader)?;
        if metadata.0.insert(key, value).is_some() {
            return Err(reader.invalid("appears twice"));
        }
    }
    Ok(metadata)
}

fn read_value(reader: &mut Reader) -> Result<Value> {
    let mut type_id = reader.u32()?;
    let is_array = type_id == ARRAY_TYPE;
    if is_array {
        type_id = reader.u32()?;
    }
    let value = ValueReader { reader, is_array };
    match type_id {
        0 => value.uint(u8::from_le_bytes),
        1 => value.int(i8::from_le_bytes),
        2 => value.uint(u16::from_le_bytes),
        3 => value.int(i16::from_le_bytes),
        4 => value.uint(u32::from_le_bytes),
        5 => value.int(i32::from_le_bytes),
        6 => value.float(f32::from_le_bytes),
        7 => value.read(1, |reader| Ok(reader.bytes()? != [0]), Value::Bool, Value::Bools),
        8 => value.read(8, |reader| reader.string(), Value::String, Value::Strings),
        ARRAY_TYPE => Err(reader.invalid("nested arrays are not supported")),
        10 => value.uint(u64::from_le_bytes),
        11 => value.int(i64::from_le_bytes),
        12 => value.float(f64::from_le_bytes),
        _ => Err(reader.invalid(format!("unknown value type {type_id}"))),
    }
}

/// Reads one item, or an array of them.
struct ValueReader<'a, 'file> {
    reader: &'a mut Reader<'file>,
    is_array: bool,
}

impl ValueReader<'_, '_> {
    fn uint<const N: usize, T: Into<u64>>(self, decode: fn([u8; N]) -> T) -> Result<Value> {
        self.read(N, |reader| Ok(decode(reader.bytes()?).into()), Value::Uint, Value::Uints)
    }

    fn int<const N: usize, T: Into<i64>>(self, decode: fn([u8; N]) -> T) -> Result<Value> {
        self.read(N, |reader| Ok(decode(reader.bytes()?).into()), Value::Int, Value::Ints)
    }

    fn float<const N: usize, T: Into<f64>>(self, decode: fn([u8; N]) -> T) -> Result<Value> {
        self.read(N, |reader| Ok(decode(reader.bytes()?).into()), Value::Float, Value::Floats)
    }

    fn read<T>(
        self,
        smallest_item_bytes: usize,
        read_item: impl Fn(&mut Reader) -> Result<T>,
        one: fn(T) -> Value,
        many: fn(Vec<T>) -> Value,
    ) -> Result<Value> {
        if !self.is_array {
            return read_item(self.reader).map(one);
        }
        let count = self.reader.count(smallest_item_bytes as u64, MAX_ARRAY_LEN)?;
        (0..count).map(|_| read_item(self.reader)).collect::<Result<_>>().map(many)
    }
}

fn read_tensor(reader: &mut Reader, index: usize, alignment: u64) -> Result<Declared> {
    reader.enter(format!("name of tensor {index}"));
    let name = reader.string_up_to(MAX_NAME_BYTES)?;
    reader.enter(format!("tensor `{}`", name.escape_debug()));
    let rank = reader.u32()?;
    if rank > MAX_DIMENSIONS {
        return Err(
            reader.invalid(format!("{rank} dimensions, over the limit of {MAX_DIMENSIONS}"))
        );
    }
    let mut shape = (0..rank).map(|_| reader.u64()).collect::<Result<Vec<_>>>()?;
    shape.reverse();
    let type_name = ggml_types::name(reader.u32()?);
    let offset = reader.u64()?;
    if !offset.is_multiple_of(alignment) {
        return Err(reader.invalid(format!("offset {offset} is not aligned to {alignment} bytes")));
    }
    Ok(Declared { name, type_name, shape, offset, byte_len: None })
}

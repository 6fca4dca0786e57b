//! MXFP4 as safetensors hold it: `NAME_blocks` has the four-bit values and `NAME_scales` the
//! exponents. The pair reads as one tensor, `NAME_blocks`, in GGUF's layout.

use std::sync::Arc;

use crate::error::Result;
use crate::file::ModelFile;
use crate::{Tensor, WeightType};

const VALUES: usize = 32;
const VALUE_BYTES: usize = VALUES / 2;
const BLOCK_BYTES: usize = 1 + VALUE_BYTES;

/// A tensor of a type that is no weight type. Its bytes were checked to lie inside the file.
#[derive(Clone, Debug)]
pub(crate) struct Opaque {
    pub file: Arc<ModelFile>,
    pub type_name: String,
    pub shape: Vec<u64>,
    pub start: u64,
    pub byte_len: u64,
}

impl Opaque {
    fn is_bytes(&self) -> bool {
        let len = self.shape.iter().try_fold(1u64, |len, &size| len.checked_mul(size));
        self.type_name == "U8" && len == Some(self.byte_len) && self.byte_len > 0
    }
}

#[derive(Debug)]
pub(crate) struct SplitBlocks {
    values: Opaque,
    scales: Opaque,
}

impl SplitBlocks {
    pub fn join(name: &str, values: Opaque, scales: Opaque) -> Result<Tensor> {
        let fits = values.shape.split_last() == Some((&(VALUE_BYTES as u64), &scales.shape));
        let mut shape: Vec<_> = scales.shape.iter().map(|&size| size as usize).collect();
        match shape.last_mut() {
            Some(columns) if fits && values.is_bytes() && scales.is_bytes() => *columns *= VALUES,
            _ => {
                return Err(values.file.invalid(format!(
                    "tensor `{name}` is {} {:?} and its scales are {} {:?}, but MXFP4 has \
                     {VALUE_BYTES} bytes of U8 for each scale of U8",
                    values.type_name, values.shape, scales.type_name, scales.shape
                )));
            }
        }
        Ok(Tensor {
            name: name.into(),
            weight_type: WeightType::Mxfp4,
            shape,
            file: Arc::clone(&values.file),
            start: 0,
            byte_len: scales.byte_len as usize * BLOCK_BYTES,
            split: Some(Arc::new(Self { values, scales })),
        })
    }

    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let first = offset / BLOCK_BYTES;
        let count = (offset + out.len()).div_ceil(BLOCK_BYTES) - first;
        let (mut values, mut scales) = (vec![0; count * VALUE_BYTES], vec![0; count]);
        self.values.file.read_at(self.values.start + (first * VALUE_BYTES) as u64, &mut values)?;
        self.scales.file.read_at(self.scales.start + first as u64, &mut scales)?;
        let blocks: Vec<_> = values.as_chunks().0.iter().zip(scales).map(repack).collect();
        out.copy_from_slice(&blocks.as_flattened()[offset % BLOCK_BYTES..][..out.len()]);
        Ok(())
    }
}

/// Neighbours share a byte here, and in GGUF values that lie half a block apart.
fn repack((values, scale): (&[u8; VALUE_BYTES], u8)) -> [u8; BLOCK_BYTES] {
    let mut block = [scale; BLOCK_BYTES];
    let (first, second) = values.split_at(VALUE_BYTES / 2);
    for ((pair, low), high) in block[1..].as_chunks_mut().0.iter_mut().zip(first).zip(second) {
        *pair = [low & 0x0f | high << 4, low >> 4 | high & 0xf0];
    }
    block
}

//! Reads a header front to back, checking every length before anything is allocated for it.

use std::fmt::Display;

use crate::error::{FormatError, Result};
use crate::file::ModelFile;

/// The largest real headers, with a vocabulary of 260,000 tokens, are about 16 MiB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const READ_AHEAD: u64 = 256 << 10;

pub(super) struct Reader<'a> {
    file: &'a ModelFile,
    buffer: Vec<u8>,
    /// How much of `buffer` has been handed out.
    consumed: usize,
    position: u64,
    field: String,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a ModelFile) -> Self {
        Self { file, buffer: Vec::new(), consumed: 0, position: 0, field: String::new() }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Names what is read next, for error messages.
    pub fn enter(&mut self, field: impl Into<String>) {
        self.field = field.into();
    }

    pub fn invalid(&self, problem: impl Display) -> FormatError {
        self.file.invalid(format!("{}: {problem}", self.field))
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N as u64)?);
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Reads the number of items that follow, each of at least `item_bytes`.
    pub fn count(&mut self, item_bytes: u64, limit: u64) -> Result<usize> {
        let count = self.u64()?;
        if count > limit {
            return Err(self.invalid(format!("a length of {count} is over the limit of {limit}")));
        }
        self.require(count.saturating_mul(item_bytes))?;
        Ok(count as usize)
    }

    pub fn string(&mut self) -> Result<String> {
        self.string_up_to(MAX_HEADER_BYTES)
    }

    pub fn string_up_to(&mut self, limit: u64) -> Result<String> {
        let len = self.count(1, limit)?;
        let bytes = self.take(len as u64)?.to_vec();
        String::from_utf8(bytes).map_err(|_| self.invalid("a string is not valid UTF-8"))
    }

    fn require(&self, len: u64) -> Result<()> {
        let end = self.position.saturating_add(len);
        if end > self.file.len() {
            return Err(self.invalid(format!(
                "needs {len} bytes at byte {}, but the file has only {}; it may be cut short",
                self.position,
                self.file.len()
            )));
        }
        if end > MAX_HEADER_BYTES {
            let limit = MAX_HEADER_BYTES >> 20;
            return Err(self.invalid(format!("the header is over the limit of {limit} MiB")));
        }
        Ok(())
    }

    fn take(&mut self, len: u64) -> Result<&[u8]> {
        self.require(len)?;
        if len as usize > self.buffer.len() - self.consumed {
            let fill = len.max(READ_AHEAD).min(self.file.len() - self.position);
            self.buffer.resize(fill as usize, 0);
            self.file.read_at(self.position, &mut self.buffer)?;
            self.consumed = 0;
        }
        let start = self.consumed;
        self.consumed += len as usize;
        self.position += len;
        Ok(&self.buffer[start..self.consumed])
    }
}

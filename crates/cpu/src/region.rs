//! Zeroed, page-aligned memory that costs nothing until it is written.

use std::ops::{Deref, DerefMut};

use memmap2::{MmapMut, MmapOptions};
use tokenmill_backend::BackendError;

pub(crate) struct Region(MmapMut);

impl Region {
    /// For memory that will all be written at once, and streamed through ever after.
    pub fn dense(bytes: usize, purpose: &str) -> Result<Self, BackendError> {
        let region = Self::map(MmapOptions::new().len(bytes), bytes, purpose)?;
        // They make loading faster.
        tokenmill_platform::prefer_huge_pages(&region.0);
        Ok(region)
    }

    /// For memory of which most may never be used.
    pub fn sparse(bytes: usize, purpose: &str) -> Result<Self, BackendError> {
        Self::map(MmapOptions::new().len(bytes).no_reserve_swap(), bytes, purpose)
    }

    fn map(options: &MmapOptions, bytes: usize, purpose: &str) -> Result<Self, BackendError> {
        let refused = |_| BackendError::OutOfMemory { bytes, purpose: purpose.into() };
        options.map_anon().map(Self).map_err(refused)
    }
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

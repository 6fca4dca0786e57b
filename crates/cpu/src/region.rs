//! Zeroed, aligned memory that costs nothing until it is written.
//!
//! It lies in huge pages where it can. A token reads so much that the page tables drop out of the
//! caches, and small pages then cost decoding a tenth of its speed.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::{MmapOptions, MmapRaw};
use tokenmill_backend::BackendError;

const ALIGNMENT: usize = 4096;

/// A multiple of any system's page size.
const LARGEST_PAGE: usize = 64 << 10;

/// Smaller regions could give little back when dropped, and larger ones fill huge pages alone.
const SHARED_SIZES: Range<usize> = 4 * LARGEST_PAGE..32 << 20;
const SHARED_MAPPING: usize = 256 << 20;

pub(crate) struct Region {
    mapping: Arc<MmapRaw>,
    /// No other region's overlaps it.
    place: Range<usize>,
}

/// Lays regions side by side, so that those smaller than a huge page can share one.
#[derive(Default)]
pub(crate) struct Arena(Mutex<Filling>);

#[derive(Default)]
struct Filling {
    mapping: Weak<MmapRaw>,
    used: usize,
}

impl Arena {
    /// For memory that will all be written at once, and streamed through ever after.
    pub fn take(&self, bytes: usize, purpose: &str) -> Result<Region, BackendError> {
        let shares = cfg!(target_os = "linux") && SHARED_SIZES.contains(&bytes);
        match shares.then(|| self.share(bytes)).flatten() {
            Some(region) => Ok(region),
            None => Region::alone(MmapOptions::new().len(bytes), bytes, purpose),
        }
    }

    fn share(&self, bytes: usize) -> Option<Region> {
        let mut filling = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let with_room = filling.mapping.upgrade().filter(|it| filling.used + bytes <= it.len());
        let (mapping, start) = match with_room {
            Some(mapping) => (mapping, filling.used),
            None => (map(MmapOptions::new().len(SHARED_MAPPING).no_reserve_swap())?, 0),
        };
        let used = (start + bytes).next_multiple_of(ALIGNMENT);
        *filling = Filling { mapping: Arc::downgrade(&mapping), used };
        Some(Region { mapping, place: start..start + bytes })
    }
}

impl Region {
    /// For memory that fills from its start, and of which most may never be used.
    pub fn sparse(bytes: usize, purpose: &str) -> Result<Self, BackendError> {
        Self::alone(MmapOptions::new().len(bytes).no_reserve_swap(), bytes, purpose)
    }

    fn alone(options: &MmapOptions, bytes: usize, purpose: &str) -> Result<Self, BackendError> {
        let refused = || BackendError::OutOfMemory { bytes, purpose: purpose.into() };
        Ok(Self { mapping: map(options).ok_or_else(refused)?, place: 0..bytes })
    }
}

fn map(options: &MmapOptions) -> Option<Arc<MmapRaw>> {
    let mapping = options.map_anon().ok()?;
    tokenmill_platform::prefer_huge_pages(&mapping);
    Some(Arc::new(mapping.into()))
}

/// Gives back the pages that hold nothing else, since another model may keep the mapping.
#[cfg(target_os = "linux")]
impl Drop for Region {
    fn drop(&mut self) {
        let start = self.place.start.next_multiple_of(LARGEST_PAGE);
        let end = self.place.end / LARGEST_PAGE * LARGEST_PAGE;
        if start < end {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: these are whole pages of this region alone, and nothing borrows it.
            let _ = unsafe { self.mapping.unchecked_advise_range(advice, start, end - start) };
        }
    }
}

impl Deref for Region {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the place lies within the mapping, and belongs to this region alone.
        unsafe {
            let start = self.mapping.as_ptr().add(self.place.start);
            std::slice::from_raw_parts(start, self.place.len())
        }
    }
}

impl DerefMut for Region {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the place lies within the mapping, and belongs to this region alone.
        unsafe {
            let start = self.mapping.as_mut_ptr().add(self.place.start);
            std::slice::from_raw_parts_mut(start, self.place.len())
        }
    }
}

//! Saving sequences in a form that every later release opens.
//!
//! Nothing in it depends on the kernels, the instruction set or the layout of a page. Version 1,
//! with every number little-endian and 32 bits wide unless stated:
//!
//! | Part | Contents |
//! |---|---|
//! | Header | `TMSTATE\0`, the version, the whole length and its complement in 64 bits each |
//! | Model | 32 bytes of [`model_identity`] |
//! | Setup | A list: the cache type, whether LongRoPE's long set is in use, then each layer's kind, window and saved bytes for one row |
//! | Scope, tokens | A [`Scope`], and a list |
//! | Sequences | Their count. Of each: its label, a list of positions, and its revocable rows; a [`Run`] for full layers and one for windowed ones; then each layer's rows or state |
//! | Checksum | BLAKE3 of all the above |
//!
//! A list is its length and then its items. `tokenmill_backend` defines saved rows and states.

mod identity;
mod read;
mod restore;
mod write;

use tokenmill_backend::{BackendError, CacheType};

use crate::{Context, LayerState, SequenceId};
pub use identity::model_identity;
pub use read::{Saved, SavedSequence};

const MAGIC: &[u8; 8] = b"TMSTATE\0";
const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("this is not a state that tokenmill saved")]
    Foreign,
    #[error("the state has format version {0}, and this release reads up to {VERSION}")]
    Version(u32),
    #[error("the state is cut short")]
    Short,
    #[error("the state is damaged")]
    Damaged,
    #[error("the state was saved from another model")]
    OtherModel,
    #[error("the state was saved with another cache type, LongRoPE length or set of layers")]
    OtherSetup,
    #[error("the cache has no room for the state")]
    NoRoom,
    #[error("a partial state needs a sequence that still has its {0} tokens")]
    NoPrefix(usize),
    #[error("the state takes {0} bytes, which is more than the buffer has")]
    Buffer(usize),
    #[error("a failed step left the sequence without a sound state")]
    Torn,
    #[error(transparent)]
    Backend(#[from] BackendError),
}

/// What a saved state is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Context = 0,
    Sequence = 1,
    /// What truncating cannot bring back of one sequence: its window and its recurrent state.
    Partial = 2,
}

/// What to save.
pub struct Selection<'a> {
    pub scope: Scope,
    /// Any that the caller wants back with the state.
    pub tokens: &'a [i32],
    /// Each with the caller's label for it, and the position of every slot.
    pub sequences: Vec<(i32, SequenceId, &'a [i32])>,
}

/// Which of a sequence's slots are saved for one kind of layer.
#[derive(Clone, Copy, Default)]
struct Run {
    first: usize,
    /// Slots from here on follow. Those between are the parent's.
    own: usize,
    /// An earlier sequence of the state, by its index.
    parent: usize,
}

impl Context {
    fn setup(&self) -> Vec<i32> {
        let cache_type = match self.cache_type {
            CacheType::F16 => 0,
            CacheType::Int8 => 1,
        };
        let layers = self.layers().iter().flat_map(|layer| {
            let bytes = layer.saved_bytes(self.cache_type, 1) as i32;
            match *layer {
                LayerState::Paged(_) => [0, 0, bytes],
                LayerState::Windowed(_, window) => [1, window as i32, bytes],
                LayerState::Recurrent(_) => [2, 0, bytes],
            }
        });
        [cache_type, self.uses_long_rope().into()].into_iter().chain(layers).collect()
    }
}

impl LayerState {
    /// Of so many slots, or of a state with so many revocable rows.
    fn saved_bytes(&self, cache_type: CacheType, rows: usize) -> usize {
        match self {
            Self::Paged(shape) | Self::Windowed(shape, _) => rows * shape.saved_bytes(cache_type),
            Self::Recurrent(shape) => shape.saved_bytes(rows),
        }
    }
}

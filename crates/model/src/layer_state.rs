//! What a layer remembers of a sequence.

use tokenmill_backend::{CacheShape, CacheType, StateShape};

#[derive(Clone, Copy, Debug)]
pub(crate) enum LayerState {
    /// Keys and values of every token, placed by the workspace's `placement`.
    Paged(CacheShape),
    /// Those of this many latest tokens, a row's own included, placed by its `window_placement`.
    Windowed(CacheShape, usize),
    /// One state, placed by its `state_spans`.
    Recurrent(StateShape),
}

impl LayerState {
    /// The size of a page, or of a state.
    pub fn bytes(&self, cache_type: CacheType) -> usize {
        match self {
            Self::Paged(shape) | Self::Windowed(shape, _) => shape.page_bytes(cache_type),
            Self::Recurrent(shape) => shape.bytes(),
        }
    }
}

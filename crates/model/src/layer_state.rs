//! What a layer remembers of a sequence.

use tokenmill_backend::{CacheShape, CacheType, StateShape};

use crate::{Footprint, PageKind};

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
    pub fn kind(&self) -> PageKind {
        match self {
            Self::Paged(_) => PageKind::Full,
            Self::Windowed(..) => PageKind::Window,
            Self::Recurrent(_) => PageKind::State,
        }
    }

    /// The size of a page, or of a state.
    pub fn bytes(&self, cache_type: CacheType) -> usize {
        match self {
            Self::Paged(shape) | Self::Windowed(shape, _) => shape.page_bytes(cache_type),
            Self::Recurrent(shape) => shape.bytes(),
        }
    }
}

impl Footprint {
    pub(crate) fn of(layers: &[LayerState], cache_type: CacheType) -> Self {
        let Self { mut layout, mut page_bytes } = Self::default();
        for state in layers {
            page_bytes[state.kind() as usize] += state.bytes(cache_type);
            match *state {
                LayerState::Paged(_) => {}
                LayerState::Windowed(_, window) => layout.window = layout.window.max(Some(window)),
                LayerState::Recurrent(_) => layout.is_recurrent = true,
            }
        }
        Self { layout, page_bytes }
    }
}

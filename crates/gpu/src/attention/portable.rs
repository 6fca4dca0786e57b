//! Between pages and states as they lie here, and the saved forms that the back end crate defines.

use std::ops::Range;

use tokenmill_backend::{MAX_REVOCABLE, PAGE_TOKENS, StateShape};

use super::pages::{PIECE, PageLayout, Precision};

/// Where the saved bytes of a slot of the cache lie, in their saved order.
pub(super) type Places = Vec<Range<usize>>;

pub(super) fn gather(places: Places, stored: &[u8], out: &mut [u8]) {
    let mut rest = out;
    for place in places {
        let saved;
        (saved, rest) = rest.split_at_mut(place.len());
        saved.copy_from_slice(&stored[place]);
    }
}

pub(super) fn scatter(places: Places, saved: &[u8], stored: &mut [u8]) {
    let mut rest = saved;
    for place in places {
        let saved;
        (saved, rest) = rest.split_at(place.len());
        stored[place].copy_from_slice(saved);
    }
}

/// The first `slots` slots of a page.
pub(super) fn page_places(layout: &PageLayout, slots: usize) -> Places {
    let (pieces, piece_bytes) = (layout.pieces(), layout.precision.piece_bytes());
    let is_int8 = layout.precision == Precision::Int8;
    let size = if is_int8 { pieces * PIECE } else { layout.shape.head_size };
    let mut places = Places::new();
    let mut push = |piece: usize, values: usize| {
        places.push(piece * piece_bytes..piece * piece_bytes + values * piece_bytes / PIECE);
    };
    for slot in 0..slots {
        for head in (0..layout.shape.heads).map(|head| head * layout.head_pieces()) {
            for piece in 0..size.div_ceil(PIECE) {
                push(head + piece * PAGE_TOKENS + slot, PIECE.min(size - piece * PIECE));
            }
            push(head + (PAGE_TOKENS + slot) * pieces, size);
            if is_int8 {
                push(head + 2 * PAGE_TOKENS * pieces + slot, PIECE);
            }
        }
    }
    places
}

/// A state with so many revocable rows.
pub(super) fn state_places(shape: StateShape, revocable: usize) -> Places {
    // The floats that are always there, and those of each revocable row.
    let runs = match shape {
        StateShape::Delay(width) => vec![(width, width)],
        StateShape::Delta(shape) => {
            let heads = shape.value_heads * shape.key_size * shape.value_size;
            let (channels, gate) = (shape.channels(), (0, shape.value_heads));
            vec![(heads + (shape.taps - 1) * channels, channels), gate, gate]
        }
    };
    let mut next = 0;
    Places::from_iter(runs.into_iter().map(|(settled, width)| {
        let (start, bytes) = (next, |rows| (settled + rows * width) * size_of::<f32>());
        next += bytes(MAX_REVOCABLE);
        start..start + bytes(revocable)
    }))
}

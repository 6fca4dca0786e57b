//! Between pages and states as they lie here, and the saved forms that the back end crate defines.

use tokenmill_backend::{CacheShape, CacheType, MAX_REVOCABLE, PAGE_TOKENS, StateShape};

use crate::kernels::STRIP;

const FLOAT: usize = size_of::<f32>();

const _: () = assert!(cfg!(target_endian = "little"), "saved numbers are little-endian");

/// Where the saved bytes of a slot of the cache lie, as starts and lengths in their saved order.
pub(crate) type Pieces = Vec<(usize, usize)>;

pub(crate) fn gather(pieces: &Pieces, stored: &[u8], mut out: &mut [u8]) {
    for &(start, len) in pieces {
        let piece;
        (piece, out) = out.split_at_mut(len);
        piece.copy_from_slice(&stored[start..][..len]);
    }
}

pub(crate) fn scatter(pieces: &Pieces, mut saved: &[u8], stored: &mut [u8]) {
    stored.fill(0);
    for &(start, len) in pieces {
        let piece;
        (piece, saved) = saved.split_at(len);
        stored[start..][..len].copy_from_slice(piece);
    }
}

/// The first `slots` slots of a page.
pub(crate) fn page_pieces(shape: CacheShape, cache_type: CacheType, slots: usize) -> Pieces {
    let (padded, head_bytes) =
        (shape.padded_head_size(), shape.page_bytes(cache_type) / shape.heads);
    let (unit, size) = match cache_type {
        CacheType::F16 => (2, shape.head_size),
        CacheType::Int8 => (1, padded),
    };
    let half = padded * PAGE_TOKENS * unit;
    let mut pieces = Pieces::with_capacity(slots * shape.heads * (size + 3));
    for slot in 0..slots {
        for keys in (0..shape.heads).map(|head| head * head_bytes) {
            pieces
                .extend((0..size).map(|index| (keys + (index * PAGE_TOKENS + slot) * unit, unit)));
            pieces.push((keys + half + slot * padded * unit, size * unit));
            if cache_type == CacheType::Int8 {
                let scales = [slot, PAGE_TOKENS + slot];
                pieces.extend(scales.map(|index| (keys + 2 * half + index * FLOAT, FLOAT)));
            }
        }
    }
    pieces
}

/// A state with so many revocable rows.
pub(crate) fn state_pieces(shape: StateShape, revocable: usize) -> Pieces {
    let (mut pieces, mut start) = (Pieces::new(), 0);
    let histories = match shape {
        StateShape::Delay(width) => vec![(1, width)],
        StateShape::Delta(shape) => {
            for _ in 0..shape.value_heads {
                for key in 0..shape.key_size {
                    pieces.extend((0..shape.value_size).step_by(STRIP).map(|column| {
                        let at = start + column * shape.key_size + key * STRIP;
                        (at * FLOAT, STRIP.min(shape.value_size - column) * FLOAT)
                    }));
                }
                start += shape.key_size * shape.value_size.next_multiple_of(STRIP);
            }
            vec![(shape.taps - 1, shape.channels()), (0, shape.value_heads), (0, shape.value_heads)]
        }
    };
    for (lead, width) in histories {
        pieces.push((start * FLOAT, (lead + revocable) * width * FLOAT));
        start += (lead + MAX_REVOCABLE) * width;
    }
    pieces
}

//! Layers that keep a state of fixed size for each sequence.
//!
//! A state cannot be run backwards, so a sequence's newest rows may stay *revocable*: they are kept
//! beside the state, and the next step applies again those that the sequence still has.

use std::ops::Range;

use crate::{Page, Vector};

pub const MAX_REVOCABLE: usize = 8;

/// Consecutive rows of a step that continue one sequence's state.
#[derive(Clone, Debug)]
pub struct StateSpan {
    pub rows: Range<usize>,
    pub slot: Page,
    /// Whether the sequence starts here. Nothing of the slot's earlier contents then remains.
    pub is_new: bool,
    /// How many of the slot's revocable rows, oldest first, the sequence still has.
    pub kept: usize,
    /// How many of the last of those and `rows` together stay revocable.
    pub revocable: usize,
}

impl StateSpan {
    /// Panics unless a kernel may work on all the spans at once.
    pub fn check(spans: &[Self]) {
        for (index, span) in spans.iter().enumerate() {
            let most = MAX_REVOCABLE.min(span.kept + span.rows.len());
            assert!(span.kept.max(span.revocable) <= most);
            let is_apart =
                |other: &Self| other.slot != span.slot && other.rows.end <= span.rows.start;
            assert!(spans[..index].iter().all(is_apart), "spans ascend, and share no state");
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DeltaShape {
    pub key_heads: usize,
    pub key_size: usize,
    pub value_heads: usize,
    pub value_size: usize,
    /// Rows that the convolution sees.
    pub taps: usize,
}

impl DeltaShape {
    /// Queries, keys and values side by side.
    pub fn channels(&self) -> usize {
        2 * self.key_heads * self.key_size + self.value_heads * self.value_size
    }
}

/// What one sequence's state in one layer is for.
#[derive(Clone, Copy, Debug)]
pub enum StateShape {
    Delta(DeltaShape),
    /// [`crate::Executor::delay`], for rows of this width.
    Delay(usize),
}

impl StateShape {
    /// A state as it is saved, in f32, which no device or release may change. A delay has its last
    /// settled row and then the revocable ones. A DeltaNet has `[value head][key][value]`, then the
    /// channels of `taps - 1` settled rows and the revocable ones, then those rows' `a` and `b`.
    pub fn saved_bytes(&self, revocable: usize) -> usize {
        size_of::<f32>()
            * match self {
                Self::Delay(width) => (1 + revocable) * width,
                Self::Delta(shape) => {
                    let head = shape.key_size * shape.value_size + 2 * revocable;
                    shape.value_heads * head + (shape.taps - 1 + revocable) * shape.channels()
                }
            }
    }

    pub fn bytes(&self) -> usize {
        size_of::<f32>()
            * match self {
                Self::Delay(width) => (1 + MAX_REVOCABLE) * width,
                Self::Delta(shape) => {
                    let head = shape.key_size * shape.value_size.next_multiple_of(32);
                    let inputs = (shape.taps - 1 + MAX_REVOCABLE) * shape.channels();
                    shape.value_heads * (head + 2 * MAX_REVOCABLE) + inputs
                }
            }
    }
}

/// A gated DeltaNet: a causal convolution with SiLU, queries and keys of unit length, the delta rule.
pub struct DeltaNet {
    pub shape: DeltaShape,
    /// `[tap][channel]`, the oldest row's tap first.
    pub convolution: Vector,
    /// A value head's state fades by `exp(rate * softplus(a + bias))`, so rates are negative.
    pub rates: Vector,
    pub biases: Vector,
    /// Whether value head `h` reads key head `h % key_heads`, rather than neighbours sharing one.
    pub is_tiled: bool,
}

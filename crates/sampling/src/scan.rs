//! One vectorised pass notes the largest logit of each block. Later searches open only the blocks
//! that can hold what they want.

use crate::SampleError;
use crate::candidates::{self, Candidate};
use crate::softmax::Scale;

pub(crate) const BLOCK: usize = 64;
pub(crate) const LANES: usize = 8;

pub(crate) struct Scan<'a> {
    logits: &'a [f32],
    peaks: &'a [f32],
    max: f32,
    has_nan: bool,
}

impl<'a> Scan<'a> {
    pub fn new(logits: &'a [f32], peaks: &'a mut Vec<f32>) -> Self {
        let mut has_nan = false;
        let mut peak_of = |block: &[f32; BLOCK]| {
            has_nan |= contains_nan(block);
            peak(block)
        };
        let (blocks, rest) = logits.as_chunks::<BLOCK>();
        peaks.clear();
        peaks.extend(blocks.iter().map(&mut peak_of));
        if !rest.is_empty() {
            let mut padded = [f32::NEG_INFINITY; BLOCK];
            padded[..rest.len()].copy_from_slice(rest);
            peaks.push(peak_of(&padded));
        }
        let max = peaks.iter().copied().fold(f32::NEG_INFINITY, larger);
        Self { logits, peaks, max, has_nan }
    }

    pub fn logits(&self) -> &[f32] {
        self.logits
    }

    pub fn max(&self) -> f32 {
        self.max
    }

    /// The most likely token, if the logits describe a distribution at all.
    pub fn best(&self) -> Result<Candidate, SampleError> {
        if self.has_nan || self.max == f32::INFINITY {
            return Err(SampleError::NotFinite);
        }
        self.at_least(self.max).next().ok_or(SampleError::NoCandidate)
    }

    /// Each block's largest logit, with its tokens.
    pub fn blocks(&self) -> impl Iterator<Item = (f32, impl Iterator<Item = Candidate>)> {
        self.peaks.iter().zip(self.logits.chunks(BLOCK)).enumerate().map(
            |(index, (&peak, block))| {
                let first = index * BLOCK;
                let tokens = block.iter().enumerate();
                (
                    peak,
                    tokens.map(move |(i, &logit)| Candidate { token: (first + i) as u32, logit }),
                )
            },
        )
    }

    /// The tokens at or above `floor`, in id order. Masked tokens are never among them.
    fn at_least(&self, floor: f32) -> impl Iterator<Item = Candidate> {
        let floor = floor.max(f32::MIN);
        self.blocks()
            .filter(move |(peak, _)| *peak >= floor)
            .flat_map(move |(_, tokens)| tokens.filter(move |token| token.logit >= floor))
    }

    /// Replaces `list` with the unmasked tokens at or above `floor`.
    pub fn gather(&self, floor: f32, list: &mut Vec<Candidate>) {
        list.clear();
        // Unlike `extend`, this runs the nested iterators as nested loops.
        self.at_least(floor).for_each(|candidate| list.push(candidate));
    }

    /// Replaces `list` with the `k > 0` best tokens, in no order.
    pub fn top(&self, k: usize, list: &mut Vec<Candidate>, spare: &mut Vec<f32>) {
        self.gather(self.floor_of_top(k, spare), list);
        candidates::top_k(list, k);
    }

    /// Replaces `list` with the fewest best tokens that hold `share` of the probability.
    pub fn nucleus(&self, scale: Scale, share: f32, list: &mut Vec<Candidate>) {
        let wanted = f64::from(share) * scale.mass(self.logits);
        // The first floor is usually low enough.
        for floor in [-5.0, -8.0, -11.0, -16.0, f32::NEG_INFINITY] {
            self.gather(scale.floor(floor), list);
            if candidates::mass(list, scale) >= wanted {
                break;
            }
        }
        candidates::top_p(list, scale, wanted);
    }

    /// A logit that at least `k > 0` tokens reach: the `k`th largest peak.
    fn floor_of_top(&self, k: usize, spare: &mut Vec<f32>) -> f32 {
        if k > self.peaks.len() {
            return f32::NEG_INFINITY;
        }
        spare.clear();
        spare.extend_from_slice(self.peaks);
        *spare.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1
    }
}

/// Unlike `f32::max`, this is one vector instruction. A NaN in `b` is ignored.
#[inline]
pub(crate) fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

#[inline(never)]
fn peak(block: &[f32; BLOCK]) -> f32 {
    let mut lanes = [f32::NEG_INFINITY; LANES];
    for group in block.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] = larger(lanes[lane], group[lane]);
        }
    }
    lanes.into_iter().fold(f32::NEG_INFINITY, larger)
}

fn contains_nan(block: &[f32; BLOCK]) -> bool {
    // One unordered comparison tests two values.
    let (low, high) = block.split_at(BLOCK / 2);
    low.iter().zip(high).fold(false, |found, (a, b)| found | a.is_nan() | b.is_nan())
}

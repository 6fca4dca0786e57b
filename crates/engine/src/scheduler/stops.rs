//! Where a prompt is worth a snapshot.
//!
//! A prompt's rows leave their last few revocable, so the snapshot at a *stop* serves every length
//! from [`REACH`] tokens before it. One snapshot thus covers a message's end and the header of the
//! next, and the one at the prompt's end costs no step of its own.

use std::ops::Range;

pub(super) use tokenmill_model::MAX_REVOCABLE as REACH;

/// A message that ends before this is cheaper to compute again.
const EARLIEST: usize = 2 * REACH;

/// The first message's end and those of this many latest always get a snapshot.
const LATEST: usize = 3;

/// The others are at least this far apart, and further as they lie further back.
const SPACING: usize = 256;

/// What a snapshot of the engine's own choosing must save.
const MIN_GAIN: usize = 32;

pub(super) struct Stops {
    /// Before the prompt's end, which is always one. Ascending.
    inner: Vec<usize>,
    prompt_len: usize,
    /// The length of the latest snapshot that the task took or went on from.
    pub latest: usize,
}

impl Stops {
    pub fn new(message_ends: &[usize], prompt_len: usize) -> Self {
        let mut all = Vec::<usize>::new();
        for &end in message_ends {
            let is_covered = all.last().is_some_and(|&stop| end <= stop);
            if (EARLIEST..prompt_len.saturating_sub(REACH)).contains(&end) && !is_covered {
                all.push(end + REACH);
            }
        }
        let mut inner = Vec::<usize>::new();
        for (index, &stop) in all.iter().enumerate().rev() {
            let is_apart = |next: &usize| next - stop >= SPACING.max(prompt_len - next);
            if index == 0 || inner.len() < LATEST || inner.last().is_some_and(is_apart) {
                inner.push(stop);
            }
        }
        inner.reverse();
        Self { inner, prompt_len, latest: 0 }
    }

    /// Sees to it that some snapshot serves `len`.
    pub fn cover(&mut self, len: usize) {
        let place = self.inner.partition_point(|&stop| stop < len);
        if len > 0 && self.inner.get(place).unwrap_or(&self.prompt_len) > &(len + REACH) {
            self.inner.insert(place, len + REACH);
        }
    }

    /// Whether the task would keep a snapshot for another that shares `len` tokens with it.
    pub fn would_serve(&self, len: usize) -> bool {
        len >= self.latest + MIN_GAIN || len + REACH >= self.prompt_len
    }

    /// Notes that another prompt parts from this one after `len` tokens, the last few of which may
    /// be equal by chance.
    pub fn branch_at(&mut self, len: usize) {
        if len >= self.latest + MIN_GAIN && len + REACH < self.prompt_len {
            self.cover(len - REACH / 2);
        }
    }

    /// The stops that these rows reach.
    pub fn within(&self, rows: &Range<usize>) -> impl Iterator<Item = usize> {
        let stops = self.inner.iter().copied().chain([self.prompt_len]);
        stops.filter(|&stop| rows.start < stop && stop <= rows.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_messages_get_a_few_snapshots_and_most_near_the_end() {
        let ends: Vec<_> =
            (1..=1000).flat_map(|message| [20 * message, 20 * message + 2]).collect();
        let stops: Vec<_> = Stops::new(&ends, 20_005).within(&(0..20_005)).collect();
        assert!(stops.len() <= 12, "{stops:?}");
        assert!(stops.starts_with(&[28]) && stops.ends_with(&[19_948, 19_968, 19_988, 20_005]));
    }
}

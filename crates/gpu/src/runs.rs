//! Cutting work into parts.

use std::ops::Range;

/// Cuts a range into runs of `len`, or of one if that is zero.
pub(crate) fn runs(all: Range<usize>, len: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let (len, end) = (len.max(1), all.end);
    all.step_by(len).map(move |start| start..end.min(start + len))
}

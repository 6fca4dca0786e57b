//! Tokenizing a long text a window at a time, since the `tokenizers` crate needs about 150 bytes of
//! memory for each byte that it is given.
//!
//! Windows overlap around a *seam*: the end of a word, where the text that follows leaves the ids
//! before it as they are. Both windows must give the ids that were seen there, or the text is
//! tokenized in one piece after all.

use std::ops::Range;

use tokenizers::Result;

const WINDOW_BYTES: usize = 16 << 10;
/// On each side of a seam.
const OVERLAP_BYTES: usize = 256;
/// Ends of words that are tried before a window is made longer.
const ATTEMPTS: usize = 8;
/// The most that is tokenized in one piece.
const MAX_PIECE_BYTES: usize = 3 << 19;

struct Seam {
    overlap: Range<usize>,
    /// The overlap's ids.
    before: Vec<u32>,
    after: Vec<u32>,
}

/// Gives the ids that `encode` would give for all of `range` in `text`.
pub fn encode(
    text: &str,
    range: Range<usize>,
    ids: &mut Vec<u32>,
    encode: impl Fn(Range<usize>, &mut Vec<u32>) -> Result<()>,
) -> Result<()> {
    let bounded = |piece: Range<usize>, ids: &mut Vec<u32>| {
        let bytes = piece.len();
        if bytes > MAX_PIECE_BYTES {
            let advice = format!("send at most {MAX_PIECE_BYTES} without a space or punctuation");
            return Err(format!("{bytes} bytes cannot be divided into words; {advice}").into());
        }
        encode(piece, ids)
    };
    let ids_of = |piece| {
        let mut ids = Vec::new();
        bounded(piece, &mut ids).map(|()| ids)
    };
    if range.len() < 2 * WINDOW_BYTES {
        return encode(range, ids);
    }
    let (text, first) = (&text[..range.end], ids.len());
    let (mut start, mut repeated) = (range.start, Vec::new());
    loop {
        let seam = next_seam(text, start, ids_of);
        let (end, after) =
            seam.as_ref().map_or((range.end, &[][..]), |it| (it.overlap.end, &it.after));
        let window = ids_of(start..end)?;
        let Some(own) = window.strip_prefix(&repeated[..]).and_then(|it| it.strip_suffix(after))
        else {
            ids.truncate(first);
            return bounded(range, ids);
        };
        ids.extend(own);
        let Some(seam) = seam else { return Ok(()) };
        (start, repeated) = (seam.overlap.start, seam.before);
    }
}

/// The first that is at least a window after `start`.
fn next_seam(
    text: &str,
    start: usize,
    ids_of: impl Fn(Range<usize>) -> Result<Vec<u32>>,
) -> Option<Seam> {
    let boundary =
        |at| (at..text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or(text.len());
    let try_at = |at: usize| {
        let overlap = boundary(at - OVERLAP_BYTES)..boundary(at + OVERLAP_BYTES);
        let (before, whole) = (ids_of(overlap.start..at).ok()?, ids_of(overlap.clone()).ok()?);
        let after = whole.strip_prefix(&before[..])?.to_vec();
        Some(Seam { overlap, before, after })
    };
    (start + WINDOW_BYTES..text.len().saturating_sub(WINDOW_BYTES)).step_by(WINDOW_BYTES).find_map(
        |from| {
            let (from, to) = (boundary(from), boundary(from + WINDOW_BYTES));
            word_ends(&text[from..to]).take(ATTEMPTS).find_map(|end| try_at(from + end))
        },
    )
}

/// Never within spaces or a number, which patterns divide by their whole length.
fn word_ends(text: &str) -> impl Iterator<Item = usize> {
    let pairs = text.chars().zip(text.char_indices().skip(1));
    pairs.filter_map(|(last, (at, next))| {
        let ends_word = last.is_alphanumeric() && !next.is_alphanumeric();
        (ends_word || (!last.is_whitespace() && next.is_whitespace())).then_some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_depend_on_distant_text_are_not_taken_from_windows() {
        let text = "word ".repeat(WINDOW_BYTES);
        let mut ids = vec![0];
        let count = |piece: Range<usize>, ids: &mut Vec<u32>| {
            ids.extend(1..=piece.len() as u32);
            Ok(())
        };
        encode(&text, 0..text.len(), &mut ids, count).unwrap();
        assert!(ids.into_iter().eq(0..=text.len() as u32));
    }

    #[test]
    fn a_window_may_end_within_a_character_and_near_the_end_of_the_text() {
        for count in 2 * WINDOW_BYTES / 3..2 * WINDOW_BYTES / 3 + 3 {
            let (text, mut ids) = ("水".repeat(count), Vec::new());
            let characters = |piece: Range<usize>, ids: &mut Vec<u32>| {
                ids.extend(text[piece].chars().map(u32::from));
                Ok(())
            };
            encode(&text, 0..text.len(), &mut ids, characters).unwrap();
            assert_eq!(ids.len(), count);
        }
    }
}

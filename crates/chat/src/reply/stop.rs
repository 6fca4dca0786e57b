//! Finding stop strings in text that arrives in pieces.

use std::sync::Arc;

/// One stop string with its Knuth-Morris-Pratt table, so that matching never looks back.
struct Pattern {
    bytes: Vec<u8>,
    /// For each prefix, the length of its longest proper suffix that is also a prefix.
    borders: Vec<usize>,
    /// Whether the text ends after a match, rather than before it.
    is_kept: bool,
}

impl Pattern {
    fn new(text: &str, is_kept: bool) -> Self {
        let mut pattern = Self { bytes: text.into(), borders: vec![0], is_kept };
        let mut matched = 0;
        for byte in text.bytes().skip(1) {
            matched = pattern.advance(matched, byte);
            pattern.borders.push(matched);
        }
        pattern
    }

    /// How many bytes match after `byte`, when `matched` did before it.
    fn advance(&self, mut matched: usize, byte: u8) -> usize {
        while matched > 0 && self.bytes[matched] != byte {
            matched = self.borders[matched - 1];
        }
        matched + usize::from(self.bytes[matched] == byte)
    }
}

/// Passes text on, holding back whatever may be the start of a stop string. Clones share their tables.
#[derive(Clone, Default)]
pub(super) struct StopMatcher {
    patterns: Vec<Arc<Pattern>>,
    /// For each pattern, how much of it the end of `held` matches.
    matched: Vec<usize>,
    held: String,
    /// The pattern that ended the text.
    found: Option<usize>,
}

impl StopMatcher {
    /// Adds stop strings. With `keep`, a match is the end of the text.
    pub fn with(mut self, stops: &[String], keep: bool) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty());
        self.patterns.extend(stops.map(|stop| Arc::new(Pattern::new(stop, keep))));
        self.matched.resize(self.patterns.len(), 0);
        self
    }

    /// Whether `bytes` are exactly one of the stop strings.
    pub fn lists(&self, bytes: &[u8]) -> bool {
        self.patterns.iter().any(|pattern| pattern.bytes == bytes)
    }

    /// Whether they are one that stays in the text.
    pub fn keeps(&self, bytes: &[u8]) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_kept && pattern.bytes == bytes)
    }

    /// Takes `text` and appends to `out` what can no longer be part of a stop string. Returns true
    /// if one is complete; nothing more may be pushed then. Unless `may_stop`, a match that ends in
    /// `text` is passed over.
    pub fn push(&mut self, text: &str, may_stop: bool, out: &mut String) -> bool {
        let before = self.held.len();
        self.held.push_str(text);
        let matches = self.patterns.iter().zip(&mut self.matched).zip(0..).filter_map(
            |((pattern, matched), index)| {
                let length = pattern.bytes.len();
                let last = text.bytes().position(|byte| {
                    *matched = pattern.advance(*matched, byte);
                    if *matched == length && !may_stop {
                        *matched = pattern.borders[length - 1];
                    }
                    *matched == length
                })?;
                let start = before + last + 1 - length;
                Some((start, if pattern.is_kept { start + length } else { start }, index))
            },
        );
        // Matches start and end where a pattern does, which is always at a character boundary.
        if let Some((_, cut, index)) = matches.min() {
            self.found = Some(index);
            self.held.truncate(cut);
            self.finish(out);
            return true;
        }
        let free = self.held.len() - self.matched.iter().max().unwrap_or(&0);
        out.push_str(self.held.drain(..free).as_str());
        false
    }

    /// The stop string that ended the text.
    pub fn found(&self) -> Option<&[u8]> {
        Some(&self.patterns[self.found?].bytes)
    }

    /// Releases the text that was held back. No match reaches back past this point.
    pub fn finish(&mut self, out: &mut String) {
        out.push_str(&self.held);
        self.held.clear();
        self.matched.fill(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_searching_the_whole_text_after_each_piece() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut word = |longest| -> String {
            (0..rng.usize(0..=longest)).map(|_| rng.choice(['a', 'a', 'é', 'è']).unwrap()).collect()
        };
        for _ in 0..5000 {
            let stops = [word(6), word(6), word(4)];
            let real = || stops.iter().filter(|stop| !stop.is_empty());
            let mut matcher = StopMatcher::default().with(&stops, false);
            let (mut whole, mut sent) = (String::new(), String::new());
            for piece in (0..8).map(|_| word(3)) {
                whole += &piece;
                let stopped = matcher.push(&piece, true, &mut sent);
                let found = real().filter_map(|stop| whole.find(stop)).min();
                assert_eq!(stopped, found.is_some(), "{stops:?} in {whole}");
                let possible_start = (0..whole.len()).find(|&at| {
                    whole.get(at..).is_some_and(|tail| real().any(|stop| stop.starts_with(tail)))
                });
                assert_eq!(sent, whole[..found.or(possible_start).unwrap_or(whole.len())]);
                if stopped {
                    break;
                }
            }
        }
    }
}

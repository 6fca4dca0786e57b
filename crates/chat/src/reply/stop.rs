//! Finding stop strings in text that arrives in pieces.

use std::sync::Arc;

/// One stop string with its Knuth-Morris-Pratt table, so that matching never looks back.
struct Pattern {
    bytes: Vec<u8>,
    /// For each prefix, the length of its longest proper suffix that is also a prefix.
    borders: Vec<usize>,
}

impl Pattern {
    fn new(text: &str) -> Self {
        let mut pattern = Self { bytes: text.into(), borders: vec![0] };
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
#[derive(Clone)]
pub(super) struct StopMatcher {
    patterns: Arc<[Pattern]>,
    /// For each pattern, how much of it the end of `held` matches.
    matched: Vec<usize>,
    held: String,
}

impl StopMatcher {
    pub fn new(stops: &[String]) -> Self {
        let patterns: Arc<[Pattern]> =
            stops.iter().filter(|stop| !stop.is_empty()).map(|stop| Pattern::new(stop)).collect();
        Self { matched: vec![0; patterns.len()], patterns, held: String::new() }
    }

    /// Whether `bytes` are exactly one of the stop strings.
    pub fn lists(&self, bytes: &[u8]) -> bool {
        self.patterns.iter().any(|pattern| pattern.bytes == bytes)
    }

    /// Takes `text` and appends to `out` what can no longer be part of a stop string. Returns true
    /// if one is complete; nothing more may be pushed then.
    pub fn push(&mut self, text: &str, out: &mut String) -> bool {
        let before = self.held.len();
        self.held.push_str(text);
        let starts =
            self.patterns.iter().zip(&mut self.matched).filter_map(|(pattern, matched)| {
                let last = text.bytes().position(|byte| {
                    *matched = pattern.advance(*matched, byte);
                    *matched == pattern.bytes.len()
                })?;
                Some(before + last + 1 - pattern.bytes.len())
            });
        // Matches start where a pattern does, which is always at a character boundary.
        if let Some(start) = starts.min() {
            self.held.truncate(start);
            self.finish(out);
            return true;
        }
        let free = self.held.len() - self.matched.iter().max().unwrap_or(&0);
        out.push_str(self.held.drain(..free).as_str());
        false
    }

    /// Releases the text that was held back.
    pub fn finish(&mut self, out: &mut String) {
        out.push_str(&self.held);
        self.held.clear();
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
            let mut matcher = StopMatcher::new(&stops);
            let (mut whole, mut sent) = (String::new(), String::new());
            for piece in (0..8).map(|_| word(3)) {
                whole += &piece;
                let stopped = matcher.push(&piece, &mut sent);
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

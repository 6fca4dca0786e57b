//! Reasoning and text, less the whitespace that belongs to a marker beside them.

use super::{Piece, append};

#[derive(Clone, Default)]
pub struct Prose {
    is_reasoning: bool,
    /// How many line breaks before a marker belong to it.
    gap: usize,
    skips_breaks: bool,
    /// Whether anything but whitespace has come since the last marker.
    has_words: bool,
    /// Whitespace that a marker may still claim.
    held: String,
}

impl Prose {
    pub fn text(gap: usize) -> Self {
        Self { gap, ..Self::default() }
    }

    pub fn reasoning(is_padded: bool) -> Self {
        let gap = if is_padded { usize::MAX } else { 0 };
        Self { is_reasoning: true, gap, skips_breaks: is_padded, ..Self::default() }
    }

    /// Whether to drop the line breaks that come first.
    pub fn skip_breaks(&mut self, skips_breaks: bool) {
        self.skips_breaks = skips_breaks;
    }

    pub fn is_blank(&self) -> bool {
        !self.has_words
    }

    pub fn push(&mut self, character: char, pieces: &mut Vec<Piece>) {
        self.skips_breaks &= character == '\n';
        if self.skips_breaks {
            return;
        }
        self.held.push(character);
        self.has_words |= !character.is_ascii_whitespace();
        if self.has_words && character != '\n' {
            self.flush(pieces);
        } else if self.has_words && self.held.len() > self.gap {
            self.held.pop();
            append(pieces, self.kind(), "\n");
        }
    }

    /// A marker has come, and takes the whitespace before it.
    pub fn interrupt(&mut self) {
        self.held.clear();
        self.has_words = false;
    }

    pub fn flush(&mut self, pieces: &mut Vec<Piece>) {
        append(pieces, self.kind(), &self.held);
        self.held.clear();
    }

    /// Whitespace that only trails a call is no text.
    pub fn finish(&mut self, follows_call: bool, pieces: &mut Vec<Piece>) {
        if self.has_words || !follows_call {
            self.flush(pieces);
        }
    }

    fn kind(&self) -> fn(String) -> Piece {
        if self.is_reasoning { Piece::Reasoning } else { Piece::Text }
    }
}

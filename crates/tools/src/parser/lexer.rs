//! Finds the markers that a model spells out in ordinary tokens.

use crate::syntax::KnownMarker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    Character(char),
    Marker(&'static str),
}

impl Symbol {
    pub fn is_space(self) -> bool {
        matches!(self, Self::Character(character) if character.is_ascii_whitespace())
    }

    /// A marker that stands where it means nothing is text.
    pub fn characters(self) -> impl Iterator<Item = char> {
        let (character, text) = match self {
            Self::Character(character) => (Some(character), ""),
            Self::Marker(text) => (None, text),
        };
        character.into_iter().chain(text.chars())
    }

    pub fn write(self, text: &mut String) {
        text.extend(self.characters());
    }
}

#[derive(Clone, Default)]
pub struct Lexer {
    /// The start of a marker, perhaps.
    pending: String,
}

impl Lexer {
    pub fn push(&mut self, text: &str, markers: &[KnownMarker], symbols: &mut Vec<Symbol>) {
        let spelled = || markers.iter().filter(|it| it.control.is_none()).map(|it| it.text);
        for character in text.chars() {
            self.pending.push(character);
            while !self.pending.is_empty() {
                match spelled().find(|marker| marker.starts_with(&self.pending)) {
                    Some(marker) if marker.len() == self.pending.len() => {
                        symbols.push(Symbol::Marker(marker));
                        self.pending.clear();
                    }
                    Some(_) => break,
                    None => symbols.push(Symbol::Character(self.pending.remove(0))),
                }
            }
        }
    }

    pub fn flush(&mut self, symbols: &mut Vec<Symbol>) {
        symbols.extend(self.pending.drain(..).map(Symbol::Character));
    }
}

//! The escapes that a schema's strings may use.

use regex_syntax::hir::{Hir, HirKind};

use super::Place;
use crate::error::{GrammarError, Result};

/// An extra key could spell a declared one with `\u`, and so escape that one's schema.
#[derive(Default)]
pub struct Escapes {
    /// Whether some object has both declared keys and others.
    pub has_open_object: bool,
    /// Without `\u`, llguidance would silently leave out a character that only it can spell.
    refusal: Option<GrammarError>,
}

impl Escapes {
    pub(super) fn note_text(&mut self, text: &[u8], place: Place) {
        let needs_u = |byte: &u8| byte.is_ascii_control() && !b"\n\r\t\x08\x0c".contains(byte);
        if self.refusal.is_none() && text.iter().any(needs_u) {
            self.refusal = Some(place.error(
                "has a control character, which cannot be enforced while an object allows keys \
                 that it does not declare. Give each object `additionalProperties: false`",
            ));
        }
    }

    /// `pattern` has passed its checks.
    pub(super) fn note_pattern(&mut self, pattern: &str, place: Place) {
        let tree = regex_syntax::parse(pattern).ok();
        let mut unvisited: Vec<&Hir> = tree.iter().collect();
        while let Some(part) = unvisited.pop() {
            if let HirKind::Literal(text) = part.kind() {
                self.note_text(&text.0, place);
            }
            unvisited.extend(part.kind().subs());
        }
    }

    /// The letters that may follow a backslash.
    pub fn allowed(self, loosens: bool) -> Result<&'static str> {
        match (self.has_open_object, self.refusal) {
            (true, None) => Ok("nrbtf\\\""),
            (true, Some(refusal)) if !loosens => Err(refusal),
            _ => Ok("nrbtf\\\"u"),
        }
    }
}

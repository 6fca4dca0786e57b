//! How a vocabulary writes the bytes of its tokens.

use crate::wordpiece::CONTINUATION;

/// SentencePiece's stand-in for a space.
pub const SPACE_MARK: &str = "\u{2581}";

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// GPT-2's alphabet of one printable character per byte.
    ByteLevel,
    /// Text with [`SPACE_MARK`] for a space, and tokens such as `<0x0A>` for single bytes.
    SentencePiece,
    /// A space before each piece that lacks the [`CONTINUATION`] mark.
    WordPiece,
    Plain,
}

impl Spelling {
    pub fn bytes(self, token: &str) -> Vec<u8> {
        match self {
            Self::ByteLevel => {
                token.chars().map(byte_of).collect::<Option<_>>().unwrap_or_else(|| token.into())
            }
            Self::SentencePiece => match fallback_byte(token) {
                Some(byte) => vec![byte],
                None => token.replace(SPACE_MARK, " ").into(),
            },
            Self::WordPiece => match token.strip_prefix(CONTINUATION) {
                Some(rest) => rest.into(),
                // Spaces are lost in encoding. Like transformers, guess that these had none.
                None if token.is_empty() || token.starts_with(['.', ',', '?', '!']) => token.into(),
                None => format!(" {token}").into(),
            },
            Self::Plain => token.into(),
        }
    }
}

/// The byte that a token such as `<0x0A>` stands for.
pub fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Printable Latin-1 characters stand for themselves; the other bytes follow U+0100 in order.
fn byte_of(character: char) -> Option<u8> {
    let byte = match u32::from(character) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7F,
        0x143 => 0xAD,
        _ => return None,
    };
    u8::try_from(byte).ok()
}

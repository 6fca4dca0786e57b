//! Token bytes to whole characters.

/// Decodes UTF-8 that arrives in pieces, with the result of `String::from_utf8_lossy` on the whole.
#[derive(Clone)]
pub(super) struct Decoder {
    /// The start of a character that later bytes may complete.
    pending: Vec<u8>,
    characters: usize,
    skip_space: bool,
}

impl Decoder {
    /// With `skip_space`, one space at the very start is dropped.
    pub fn new(skip_space: bool) -> Self {
        Self { pending: Vec::new(), characters: 0, skip_space }
    }

    /// Goes on from `earlier` bytes, whose last character may be incomplete.
    pub fn after(earlier: &[u8]) -> Self {
        let mut decoder = Self::new(false);
        decoder.push(&earlier[earlier.len().saturating_sub(3)..], &mut String::new());
        Self { characters: 0, ..decoder }
    }

    /// Appends the characters that `bytes` complete to `text`. Returns the offset, in characters
    /// from the very start, of the character that their first byte belongs to.
    pub fn push(&mut self, mut bytes: &[u8], text: &mut String) -> usize {
        if !bytes.is_empty() && std::mem::take(&mut self.skip_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        let Some((first, rest)) = bytes.split_first() else { return self.characters };
        self.push_byte(*first, text);
        let offset = self.characters - usize::from(self.pending.is_empty());
        rest.iter().for_each(|byte| self.push_byte(*byte, text));
        offset
    }

    /// Gives up a character that is still incomplete.
    pub fn finish(&mut self, text: &mut String) {
        if !self.pending.is_empty() {
            self.pending.clear();
            self.characters += 1;
            text.push(char::REPLACEMENT_CHARACTER);
        }
    }

    fn push_byte(&mut self, byte: u8, text: &mut String) {
        self.pending.push(byte);
        match std::str::from_utf8(&self.pending) {
            Ok(character) => {
                text.push_str(character);
                self.characters += 1;
                self.pending.clear();
            }
            Err(error) if error.error_len().is_none() => {}
            Err(_) => {
                // A byte that breaks a character may itself start the next one.
                let broke_another = self.pending.len() > 1;
                self.finish(text);
                if broke_another {
                    self.push_byte(byte, text);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(skip_space: bool, pieces: &[&[u8]]) -> (String, Vec<usize>) {
        let (mut decoder, mut text) = (Decoder::new(skip_space), String::new());
        let offsets = pieces.iter().map(|piece| decoder.push(piece, &mut text)).collect();
        decoder.finish(&mut text);
        (text, offsets)
    }

    #[test]
    fn any_split_of_any_bytes_decodes_like_the_whole() {
        let alphabet = b"a\x80\x85\x9f\xa0\xbf\xc0\xc3\xe0\xe2\xed\xf0\xf4\xff";
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..12).map(|_| *rng.choice(alphabet).unwrap()).collect();
            let pieces: Vec<&[u8]> = bytes.chunks(rng.usize(1..5)).collect();
            assert_eq!(decode(false, &pieces).0, String::from_utf8_lossy(&bytes), "{pieces:x?}");
        }
    }

    #[test]
    fn an_offset_names_the_character_of_the_first_byte() {
        let decoded = decode(false, &[b"a\xc3", b"\xa9b", b"", b"\xe2", b"c"]);
        assert_eq!(decoded, ("aéb\u{fffd}c".into(), vec![0, 1, 3, 3, 4]));
    }

    #[test]
    fn only_one_leading_space_is_skipped() {
        assert_eq!(decode(true, &[b"", b" ", b" a"]), (" a".into(), vec![0, 0, 0]));
        assert_eq!(decode(true, &[b"a", b" b"]).0, "a b");
    }
}

//! The lines of an input of any length, in UTF-8 or UTF-16 and with any line ends.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::iter;

use anyhow::{Result, bail};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Stands for broken UTF-16, so that its line fails as broken UTF-8 does.
const NEVER_UTF8: u8 = 0xff;

/// A line that is not blank.
pub struct Line {
    /// From 1, as an editor counts.
    pub number: u64,
    /// Meant to be UTF-8. It has no space around it, and no byte order mark.
    pub bytes: Vec<u8>,
    /// If so, `bytes` is only its start.
    pub is_too_long: bool,
}

pub struct Lines<'a> {
    reader: Box<dyn BufRead + Send + 'a>,
    max_bytes: usize,
    number: u64,
    is_after_return: bool,
}

impl<'a> Lines<'a> {
    pub fn new(mut input: impl Read + Send + 'a, max_bytes: usize) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(4).read_to_end(&mut start)?;
        // JSON starts with ASCII, so a zero byte gives UTF-16 away even with no byte order mark.
        let unit: Option<fn([u8; 2]) -> u16> = match start[..] {
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [b'P', b'K', 3, 4] => {
                bail!("it is compressed. Unpack it, or pipe it to `-i -`")
            }
            [0xff, 0xfe, 0, 0] | [_, 0, 0, 0] | [0, 0, ..] => {
                bail!("it is neither UTF-8 nor UTF-16. Save it as UTF-8")
            }
            [0xff, 0xfe, ..] | [_, 0, ..] => Some(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, _, ..] => Some(u16::from_be_bytes),
            _ => None,
        };
        let input = Cursor::new(start).chain(input);
        let reader: Box<dyn BufRead + Send> = match unit {
            Some(unit) => Box::new(BufReader::new(Utf16 { input, unit, pending: Vec::new() })),
            None => Box::new(BufReader::new(input)),
        };
        Ok(Self { reader, max_bytes, number: 0, is_after_return: false })
    }

    pub fn next(&mut self) -> io::Result<Option<Line>> {
        while let Some(raw) = self.next_raw()? {
            self.number += 1;
            // Files that were joined have a mark at the start of each part.
            let mut bytes = raw.trim_ascii();
            while let Some(rest) = bytes.strip_prefix(BYTE_ORDER_MARK) {
                bytes = rest.trim_ascii();
            }
            let is_too_long = bytes.len() > self.max_bytes || raw.len() == self.room();
            if is_too_long || !bytes.is_empty() {
                let bytes = bytes[..bytes.len().min(self.max_bytes)].into();
                return Ok(Some(Line { number: self.number, bytes, is_too_long }));
            }
        }
        Ok(None)
    }

    /// The most that is kept of a line. Filling it means that the line is too long.
    fn room(&self) -> usize {
        self.max_bytes + BYTE_ORDER_MARK.len() + 1
    }

    fn next_raw(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (mut line, room) = (Vec::new(), self.room());
        loop {
            let buffer = match self.reader.fill_buf() {
                Ok([]) => return Ok((!line.is_empty()).then_some(line)),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                buffer => buffer?,
            };
            if std::mem::take(&mut self.is_after_return) && buffer[0] == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            line.extend(&buffer[..length.min(room - line.len())]);
            self.is_after_return = buffer.get(length) == Some(&b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}

/// Turns UTF-16 into UTF-8. Libraries put U+FFFD for what is broken, which would alter a prompt unseen.
struct Utf16<R> {
    input: R,
    unit: fn([u8; 2]) -> u16,
    /// The start of a character.
    pending: Vec<u8>,
}

impl<R: Read> Read for Utf16<R> {
    /// `out` is a `BufReader`'s, so half of it is still room enough to make progress.
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (mut written, half) = (0, out.len() / 2);
        while written == 0 {
            let count = self.input.read(&mut out[..half])?;
            if count == 0 {
                out[0] = NEVER_UTF8;
                return Ok(usize::from(!std::mem::take(&mut self.pending).is_empty()));
            }
            self.pending.extend(&out[..count]);
            let mut units =
                Vec::from_iter(self.pending.as_chunks().0.iter().map(|&it| (self.unit)(it)));
            units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.pending.drain(..2 * units.len());
            for character in char::decode_utf16(units) {
                written += match character {
                    Ok(character) => character.encode_utf8(&mut out[written..]).len(),
                    Err(_) => {
                        out[written] = NEVER_UTF8;
                        1
                    }
                };
            }
        }
        Ok(written)
    }
}

/// How many lines are not blank.
pub fn count(mut lines: Lines) -> io::Result<u64> {
    iter::from_fn(|| lines.next().transpose()).map(|line| line.map(|_| 1)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives one byte at a time, as a pipe may.
    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut out[..1])
        }
    }

    fn read(bytes: &[u8], max_bytes: usize) -> Vec<(u64, Option<String>)> {
        let all = |mut lines: Lines| {
            Vec::from_iter(iter::from_fn(|| lines.next().unwrap()).map(|line| {
                (line.number, String::from_utf8(line.bytes).ok().filter(|_| !line.is_too_long))
            }))
        };
        let whole = all(Lines::new(bytes, max_bytes).unwrap());
        assert_eq!(all(Lines::new(Trickle(bytes), max_bytes).unwrap()), whole);
        whole
    }

    #[test]
    fn every_encoding_and_line_end_gives_the_same_lines() {
        let long = "上😀\u{10a}\u{d0a}".repeat(3000);
        let expected = [(1, Some("a".into())), (3, Some(long.clone())), (4, Some("z".into()))];
        for mark in ["", "\u{feff}"] {
            for end in ["\n", "\r\n", "\r"] {
                let text = format!("{mark}a{end} \t{end}{long}{end}{mark}z");
                assert_eq!(read(text.as_bytes(), long.len()), expected);
                for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                    let bytes = Vec::from_iter(text.encode_utf16().flat_map(bytes));
                    assert_eq!(read(&bytes, long.len()), expected);
                }
            }
        }
    }

    #[test]
    fn a_fault_spoils_only_its_line() {
        let units = [97, 10, 0xd800, 10, 98, 0xdc00, 10, 99, 10, 100];
        let mut bytes = Vec::from_iter(units.into_iter().flat_map(u16::to_le_bytes));
        bytes.push(101);
        let some = |text: &str| Some(String::from(text));
        assert_eq!(
            read(&bytes, 9),
            [(1, some("a")), (2, None), (3, None), (4, some("c")), (5, None)]
        );
        let lines = read(b"123\n1234\n1         2\n12", 3);
        assert_eq!(lines, [(1, some("123")), (2, None), (3, None), (4, some("12"))]);
    }
}

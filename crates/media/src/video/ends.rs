//! FFmpeg takes an AVI or GIF file that was cut short for a shorter video.

/// Whether the file lacks bytes that it promises. MPEG-TS promises none.
pub(super) fn is_cut_short(bytes: &[u8]) -> bool {
    match *bytes {
        [b'R', b'I', b'F', b'F', a, b, c, d, b'A', b'V', b'I', b' ', ..] => {
            // A program that writes to a pipe cannot know the length.
            let length = u32::from_le_bytes([a, b, c, d]);
            length != u32::MAX && bytes.len() - 8 < length as usize
        }
        [b'G', b'I', b'F', b'8', _, b'a', ..] => gif_end(bytes).is_none(),
        _ => false,
    }
}

/// Some writers leave the last marker out, so a file may end after any whole block.
fn gif_end(bytes: &[u8]) -> Option<()> {
    let palette = |flags: &u8| if flags & 0x80 == 0 { 0 } else { 6 << (flags & 7) };
    let mut rest = bytes.get(13 + palette(bytes.get(10)?)..)?;
    loop {
        rest = match rest.first() {
            Some(b'!') => rest.get(2..)?,
            Some(b',') => rest.get(11 + palette(rest.get(9)?)..)?,
            _ => return Some(()),
        };
        while let length @ 1.. = usize::from(*rest.first()?) {
            rest = rest.get(1 + length..)?;
        }
        rest = &rest[1..];
    }
}

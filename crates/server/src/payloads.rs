//! The base64 in a request body, found without parsing it. Neither the limit on text nor the log
//! takes it in.

use std::ops::Range;

/// The keys under which any of the APIs carries a file.
const KEYS: [&str; 11] = [
    "audio",
    "audio_url",
    "data",
    "file_data",
    "image",
    "image_url",
    "input_audio",
    "input_video",
    "url",
    "video",
    "video_url",
];
/// A shorter value does no harm where it is.
const MIN_BYTES: usize = 64;

pub fn total_bytes(json: &[u8]) -> usize {
    payloads(json).map(|payload| payload.len()).sum()
}

/// At most `limit` bytes of the body, in which each payload gives way to its length.
pub fn left_out(json: &[u8], limit: usize) -> Vec<u8> {
    let (mut kept, mut start) = (Vec::new(), 0);
    for payload in payloads(json) {
        if kept.len() + payload.start - start >= limit {
            break;
        }
        kept.extend(&json[start..payload.start]);
        kept.extend(format!("[{} bytes]", payload.len()).bytes());
        start = payload.end;
    }
    kept.extend(json[start..].iter().take(limit.saturating_sub(kept.len())));
    kept
}

fn payloads(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut previous = 0..0;
    strings(json).filter(move |string| {
        let (key, value) =
            (std::mem::replace(&mut previous, string.clone()), &json[string.clone()]);
        value.len() >= MIN_BYTES
            && KEYS.iter().any(|known| known.as_bytes() == &json[key.clone()])
            && json[key.end + 1..string.start - 1].trim_ascii() == b":"
            && !["http:", "https:", "file:"].iter().any(|it| value.starts_with(it.as_bytes()))
    })
}

/// What is between each pair of quotes. A string that is cut off runs to the end.
fn strings(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + memchr::memchr(b'"', json.get(at..)?)? + 1;
        at = start;
        let end = loop {
            match json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
                Some(skipped) if json[at + skipped] == b'\\' => at += skipped + 2,
                Some(skipped) => break at + skipped,
                None => break json.len(),
            }
        };
        at = end + 1;
        Some(start..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_are_left_out_even_of_a_broken_body() {
        let long = "A".repeat(100);
        let body = |file: &str, last: &str| {
            format!(
                r#"{{"text":"\"url\":{long}","url" : "{file}","a":["data","{long}"],
                    "url":"https://{long}","data":"{last}"#
            )
        };
        let given = body(&format!(r"data:\/,{long}"), &format!(r"{long}\"));
        assert_eq!(total_bytes(given.as_bytes()), 209);
        assert_eq!(left_out(given.as_bytes(), 1000), body("[108 bytes]", "[101 bytes]").as_bytes());
        assert_eq!(left_out(given.as_bytes(), 5), br#"{"tex"#);
    }
}

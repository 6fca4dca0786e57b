//! Times one reply's server-sent events.

use std::io::{BufRead, Read};
use std::time::Duration;

use serde_json::Value;

use super::client::Failure;

const MAX_EVENT_BYTES: usize = 16 << 20;

/// Times count from when the request was sent.
#[derive(Debug, Default)]
pub struct Reply {
    /// When each chunk with output arrived.
    pub arrivals: Vec<Duration>,
    pub ended: Duration,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub prompt: u64,
    pub cached: Option<u64>,
    pub output: u64,
}

pub fn read(mut events: impl BufRead, clock: impl Fn() -> Duration) -> Result<Reply, Failure> {
    let mut reply = Reply::default();
    let (mut any_choice, mut finished) = (false, false);
    while let Some(data) = next_event(&mut events)? {
        reply.ended = clock();
        if data == "[DONE]" {
            finished = true;
            break;
        }
        let chunk: Value =
            serde_json::from_str(&data).map_err(|_| Failure::new("event is not JSON", &data))?;
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            return Err(Failure::answered("error in the stream", &data));
        }
        reply.usage = usage(&chunk["usage"]).or(reply.usage);
        let choices = chunk["choices"].as_array().map_or(&[][..], Vec::as_slice);
        if choices.iter().any(has_output) {
            reply.arrivals.push(reply.ended);
        }
        any_choice |= !choices.is_empty();
        finished |= choices.iter().any(|choice| choice["finish_reason"].is_string());
    }
    match (any_choice, finished) {
        (false, _) => Err(Failure::new("no stream", "the answer has no event with choices")),
        (_, false) => Err(Failure::new("stream cut short", "no finish reason and no [DONE]")),
        _ => Ok(reply),
    }
}

/// The data of the next event that has any.
fn next_event(events: &mut impl BufRead) -> Result<Option<String>, Failure> {
    let (mut data, mut bytes) = (String::new(), Vec::new());
    loop {
        bytes.clear();
        let read = events.take(MAX_EVENT_BYTES as u64 + 1).read_until(b'\n', &mut bytes)?;
        if data.len() + read > MAX_EVENT_BYTES {
            let limit = format!("the limit is {MAX_EVENT_BYTES} bytes");
            return Err(Failure::new("event too large", &limit));
        }
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').trim();
        if let Some(more) = line.strip_prefix("data:") {
            data.push_str(more.trim_start());
        } else if line.is_empty() && !data.is_empty() {
            return Ok(Some(data));
        } else if read == 0 {
            return Ok(None);
        }
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        prompt: usage["prompt_tokens"].as_u64()?,
        cached: usage["prompt_tokens_details"]["cached_tokens"].as_u64(),
        output: usage["completion_tokens"].as_u64()?,
    })
}

/// Many servers send the role before they have read the prompt, so a chunk alone proves nothing.
fn has_output(choice: &Value) -> bool {
    let delta = &choice["delta"];
    let texts =
        [&choice["text"], &delta["content"], &delta["reasoning_content"], &delta["reasoning"]];
    texts.iter().any(|text| text.as_str().is_some_and(|text| !text.is_empty()))
        || delta["tool_calls"].as_array().is_some_and(|calls| !calls.is_empty())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Event `n` arrives after `n` seconds.
    fn read_text(text: &str) -> Result<Reply, Failure> {
        let seconds = Cell::new(1);
        read(text.as_bytes(), || Duration::from_secs(seconds.replace(seconds.get() + 1)))
    }

    #[test]
    fn only_chunks_with_output_are_timed() {
        let reply = read_text(concat!(
            "\u{feff}data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n",
            ": keep-alive\n\n\n",
            "event: chunk\r\ndata:{\"choices\":[{\"delta\":{\"reasoning\":\"a\"}}]}\r\n\r\n",
            "data: {\"choices\":\ndata: [{\"delta\":{\"content\":\" \"}}],\"usage\":null}\n\n",
            "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\n",
            "data: {\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":3}}",
        ))
        .unwrap();
        assert_eq!(reply.arrivals, [2, 3].map(Duration::from_secs));
        assert_eq!(reply.ended, Duration::from_secs(5));
        assert_eq!(reply.usage, Some(Usage { prompt: 7, cached: None, output: 3 }));
    }

    #[test]
    fn a_broken_stream_names_its_cause() {
        let token = "data: {\"choices\":[{\"text\":\"a\"}]}\n\n";
        for (text, expected) in [
            (token.to_owned(), "stream cut short"),
            (format!("{token}data: {{\"error\":{{\"message\":\"full\"}}}}\n\n"), "stream: full"),
            (format!("{token}data: {{\"cho"), "event is not JSON"),
            ("{\"choices\":[{\"text\":\"a\"}]}".into(), "no stream"),
            ("data: [DONE]\n\n".into(), "no stream"),
            ("a".repeat(MAX_EVENT_BYTES + 1), "event too large"),
        ] {
            let failure = read_text(&text).unwrap_err().to_string();
            assert!(failure.contains(expected), "{failure}");
        }
    }
}

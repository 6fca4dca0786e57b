//! HTTP to the server under load.

use std::io::{BufReader, Read};
use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use ureq::http::{HeaderValue, Response, Uri};
use ureq::{Agent, Body, RequestBuilder};

use super::stream::{self, Reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
/// The default of 128 KiB each way adds up over thousands of users.
const BUFFER_BYTES: usize = 16 << 10;
const MAX_ERROR_BYTES: u64 = 64 << 10;
const MAX_DETAIL_CHARACTERS: usize = 300;

/// Why a request failed. The report groups by `cause`.
#[derive(Debug)]
pub struct Failure {
    pub cause: String,
    pub detail: String,
}

impl Failure {
    pub fn new(cause: &str, detail: &str) -> Self {
        let line = detail.split_whitespace().collect::<Vec<_>>().join(" ");
        Self { cause: cause.into(), detail: line.chars().take(MAX_DETAIL_CHARACTERS).collect() }
    }

    /// Finds the message in an error body of OpenAI's shape or a similar one.
    pub fn answered(cause: &str, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let places = ["/error/message", "/error", "/message", "/detail"];
        let message = places.iter().find_map(|place| json.pointer(place)?.as_str());
        Self::new(cause, message.unwrap_or(body))
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        let cause = match &error {
            ureq::Error::Timeout(_) => "timed out",
            ureq::Error::Protocol(_) => "not HTTP",
            _ => "connection failed",
        };
        Self::new(cause, &error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        ureq::Error::from(error).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.cause, self.detail)
    }
}

impl std::error::Error for Failure {}

/// Adds `/v1` unless the path already names a version, as `/v1beta/openai` does.
pub fn base_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim_end_matches('/');
    let uri = url.parse::<Uri>().ok();
    let uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let uri = uri.ok_or("give an http or https URL, such as http://127.0.0.1:8000")?;
    if url.contains(['@', '?', '#']) {
        return Err("a base URL has no user name, query or fragment");
    }
    let is_version = |part: &str| matches!(part.as_bytes(), [b'v', b'0'..=b'9', ..]);
    Ok(if uri.path().split('/').any(is_version) { url.into() } else { format!("{url}/v1") })
}

pub struct Client {
    agent: Agent,
    base_url: String,
    authorization: Option<HeaderValue>,
}

impl Client {
    pub fn new(base_url: &str, key: Option<&str>, silence: Duration) -> Result<Self> {
        let key = key.map(str::trim).filter(|key| !key.is_empty());
        let authorization = key.map(|key| format!("Bearer {key}").try_into()).transpose();
        let authorization = authorization.context("the API key has a control character")?;
        let config = Agent::config_builder()
            .user_agent(concat!("tokenmill/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            // Reusing a connection just as the server closes it would count as a failure.
            .max_idle_connections(0)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .tls_config(tokenmill_hub::tls())
            .timeout_connect(Some(CONNECT_TIMEOUT.min(silence)))
            .timeout_per_read(Some(silence))
            .timeout_per_write(Some(silence));
        Ok(Self { agent: config.build().into(), base_url: base_url.into(), authorization })
    }

    pub fn first_model(&self) -> Result<String> {
        let url = format!("{}/models", self.base_url);
        let request = self.authorized(self.agent.get(&url));
        let response = request.config().timeout_global(Some(LISTING_TIMEOUT)).build().call();
        let listing = accepted(response)
            .and_then(|mut body| Ok(body.read_to_vec()?))
            .with_context(|| format!("cannot list the models at {url}"))?;
        let listing: Value = serde_json::from_slice(&listing).unwrap_or_default();
        let id = listing["data"][0]["id"].as_str().map(str::to_owned);
        id.with_context(|| format!("{url} lists no model. Check the URL, or name the model"))
    }

    pub fn stream(&self, route: &str, body: &Map<String, Value>) -> Result<Reply, Failure> {
        let body = serde_json::to_vec(body).expect("JSON values serialize");
        let request = self.authorized(self.agent.post(format!("{}/{route}", self.base_url)));
        let sent = Instant::now();
        let events = accepted(request.content_type("application/json").send(body))?;
        stream::read(BufReader::new(events.into_reader()), || sent.elapsed())
    }

    fn authorized<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.authorization {
            Some(value) => request.header("authorization", value),
            None => request,
        }
    }
}

fn accepted(response: Result<Response<Body>, ureq::Error>) -> Result<Body, Failure> {
    let (head, body) = response?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let mut text = Vec::new();
    // The status is the cause, even if the explanation is cut off.
    _ = body.into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut text);
    let cause = format!("HTTP {}", head.status.as_u16());
    let text = String::from_utf8_lossy(&text);
    let reason = head.status.canonical_reason().unwrap_or_default();
    Err(Failure::answered(&cause, if text.trim().is_empty() { reason } else { &text }))
}

#[cfg(test)]
mod tests {
    use super::base_url;

    #[test]
    fn a_base_url_gets_a_version_only_if_it_has_none() {
        for (given, expected) in [
            ("http://localhost:8000", "http://localhost:8000/v1"),
            ("http://[::1]:8000/v1/", "http://[::1]:8000/v1"),
            ("https://v1.test/vllm/", "https://v1.test/vllm/v1"),
            ("https://a.test/v1beta/openai", "https://a.test/v1beta/openai"),
        ] {
            assert_eq!(base_url(given).unwrap(), expected);
        }
        for bad in ["", "localhost:8000", "ftp://a.test", "http://", "http://me:key@a.test"] {
            assert!(base_url(bad).is_err(), "{bad}");
        }
    }
}

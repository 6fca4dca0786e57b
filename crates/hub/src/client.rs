//! The hub's HTTP interface.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::name::{is_safe_id, is_safe_path};
use crate::settings::Settings;
use crate::{FetchError, Progress};

const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: u64 = 64 << 20;
const MAX_RETRIES: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// The main branch of a repository.
pub(crate) struct Listing {
    pub commit: String,
    pub files: BTreeSet<String>,
}

pub(crate) struct RemoteFile<'a> {
    pub name: &'a str,
    /// The SHA-256 of a large file, or the git object id of a small one.
    pub etag: String,
    pub size: u64,
    url: String,
}

pub(crate) struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
    repo: &'a str,
    pub progress: &'a dyn Progress,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, repo: &'a str, progress: &'a dyn Progress) -> Self {
        let config = Agent::config_builder()
            .user_agent(concat!("tokenmill/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(settings.proxy.clone())
            .tls_config(tls())
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(settings.timeout))
            .timeout_per_write(Some(settings.timeout));
        Self { agent: config.build().into(), settings, repo, progress }
    }

    pub fn listing(&self, deadline: Option<Duration>) -> Result<Listing, FetchError> {
        let url = format!("{}/api/models/{}/revision/main", self.settings.endpoint, self.repo);
        let mut body = self.send(Method::GET, &url, None, deadline)?.into_body();
        let bytes = body.with_config().limit(MAX_LISTING_BYTES).read_to_vec();
        parse_listing(&bytes.map_err(FetchError::network)?)
            .ok_or_else(|| FetchError::BadAnswer(format!("{url} is not a list of files")))
    }

    pub fn describe<'f>(&self, commit: &str, name: &'f str) -> Result<RemoteFile<'f>, FetchError> {
        let path = utf8_percent_encode(name, ESCAPED);
        let url = format!("{}/{}/resolve/{commit}/{path}", self.settings.endpoint, self.repo);
        let response = self.send(Method::HEAD, &url, None, None)?;
        let either = |linked, plain| header(&response, linked).or(header(&response, plain));
        let etag = either("x-linked-etag", "etag")
            .map(|etag| etag.trim_start_matches("W/").trim_matches('"').to_owned())
            .filter(|etag| is_safe_id(etag));
        let size = either("x-linked-size", "content-length").and_then(|size| size.parse().ok());
        let (etag, size) = etag
            .zip(size)
            .ok_or_else(|| FetchError::BadAnswer(format!("{name} has no valid ETag and size")))?;
        Ok(RemoteFile { name, etag, size, url })
    }

    /// Asks for `file` from `offset` on. Also returns where the bytes really start, which is 0 for
    /// a server that ignores the request.
    pub fn open(&self, file: &RemoteFile, offset: u64) -> Result<(u64, impl Read), FetchError> {
        let mut response =
            self.send(Method::GET, &file.url, Some(offset).filter(|&n| n > 0), None)?;
        let start = header(&response, "content-range")
            .and_then(|range| range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok());
        let resumed = response.status() == 206 && start == Some(offset);
        if !resumed && response.status() != 200 {
            response = self.send(Method::GET, &file.url, None, None)?;
        }
        Ok((if resumed { offset } else { 0 }, response.into_body().into_reader()))
    }

    /// Repeats `attempt` after network failures.
    pub fn retry<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, FetchError>,
    ) -> Result<T, FetchError> {
        for retries in 0..MAX_RETRIES {
            match attempt() {
                Err(FetchError::Network(cause)) => {
                    self.progress.note(&format!("retrying a request to the hub ({cause})"));
                    std::thread::sleep(self.settings.backoff * (1 << retries));
                }
                result => return result,
            }
        }
        attempt()
    }

    /// Follows redirects itself, to keep the token on the hub's own origin.
    fn send(
        &self,
        method: Method,
        url: &str,
        offset: Option<u64>,
        deadline: Option<Duration>,
    ) -> Result<Response<Body>, FetchError> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let here = origin(&url)?;
            let mut request = Request::builder().method(method.clone()).uri(&url);
            let is_hub = here == origin(&self.settings.endpoint)?;
            if let Some(token) = self.settings.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if let Some(offset) = offset {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let request = request.body(()).map_err(|_| FetchError::BadToken)?;
            let request = self.agent.configure_request(request).timeout_global(deadline).build();
            let failure =
                |cause: &dyn std::fmt::Display| FetchError::network(format!("{here}: {cause}"));
            let response = self.agent.run(request).map_err(|error| failure(&error))?;

            // The hub describes a large file itself; the store that it redirects to uses other tags.
            let described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            match (response.status().as_u16(), header(&response, "location")) {
                (300..=399, Some(location)) if !described => url = follow(&url, &here, location),
                (300..=399, Some(_)) | (200..=299, _) => return Ok(response),
                (416, _) if offset.is_some() => return Ok(response),
                (401 | 403, _) if header(&response, "x-error-code") == Some("GatedRepo") => {
                    let page = format!("{}/{}", origin(&self.settings.endpoint)?, self.repo);
                    let has_token = self.settings.token.is_some();
                    return Err(FetchError::Gated { page, has_token });
                }
                (status @ (401 | 403), _) => return Err(FetchError::Denied(status)),
                (404, _) => return Err(FetchError::NotFound),
                (status @ (408 | 429 | 500..), _) => {
                    return Err(failure(&format!("HTTP {status}")));
                }
                (status, _) => return Err(FetchError::BadAnswer(format!("HTTP {status}"))),
            }
        }
        Err(FetchError::BadAnswer("too many redirects".into()))
    }
}

/// The system's authorities (or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`), and Mozilla's on a
/// system that has none.
pub fn tls() -> TlsConfig {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = if system.is_empty() {
        RootCerts::WebPki
    } else {
        system.iter().map(|der| Certificate::from_der(der).to_owned()).into()
    };
    #[allow(deprecated, reason = "the post-quantum provider is a far larger C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build()
}

fn parse_listing(bytes: &[u8]) -> Option<Listing> {
    let answer: Value = serde_json::from_slice(bytes).ok()?;
    let commit = answer["sha"].as_str().filter(|commit| is_safe_id(commit))?.to_owned();
    let names = answer["siblings"].as_array()?.iter().filter_map(|file| file["rfilename"].as_str());
    Some(Listing {
        commit,
        files: names.filter(|name| is_safe_path(name)).map(Into::into).collect(),
    })
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// Scheme, host and port.
fn origin(url: &str) -> Result<String, FetchError> {
    let parse = || {
        let uri: Uri = url.parse().ok()?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
        let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("{scheme}://{}{port}", uri.host()?.to_ascii_lowercase()))
    };
    parse().ok_or_else(|| FetchError::BadUrl(url.escape_debug().to_string()))
}

/// Where a `Location` header in the answer to `url` leads.
fn follow(url: &str, origin: &str, location: &str) -> String {
    let path_of = |url: &str| url.split(['?', '#']).next().unwrap_or_default().to_owned();
    if location.starts_with("//") {
        format!("{}:{location}", origin.split(':').next().unwrap_or_default())
    } else if location.starts_with('/') {
        format!("{origin}{location}")
    } else if path_of(location).contains("://") {
        location.to_owned()
    } else {
        format!("{}{location}", path_of(url).trim_end_matches(|c| c != '/'))
    }
}

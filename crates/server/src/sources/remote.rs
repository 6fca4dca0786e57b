//! `http:` and `https:` URLs.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ureq::http::Uri;
use ureq::{Agent, Error};

use super::{MAX_BYTES, too_large};

/// For a whole download, redirects included.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let config = Agent::config_builder()
        .user_agent(concat!("tokenmill/", env!("CARGO_PKG_VERSION")))
        .accept_encoding("identity")
        .http_status_as_error(false)
        .max_redirects(0)
        .tls_config(tokenmill_hub::tls());
    config.build().into()
});

pub(super) fn download(url: &str, hosts: &[String], timeout: Duration) -> Result<Vec<u8>, String> {
    let (mut url, deadline) = (parse(url)?, Instant::now() + timeout);
    let explain = |error| match error {
        Error::Timeout(_) => format!("the download took over {} s", timeout.as_secs()),
        Error::BodyExceedsLimit(_) => too_large(),
        other => format!("the download failed: {other}"),
    };
    for redirects in 0..=MAX_REDIRECTS {
        if !is_listed(&url, hosts) {
            let subject = if redirects == 0 { "the URL names" } else { "the URL redirects to" };
            return Err(format!(
                "{subject} a host that this server does not fetch from. Send a data: URL, or list \
                 the host with --media-host"
            ));
        }
        let left = deadline.saturating_duration_since(Instant::now());
        let request = AGENT.get(&url).config().timeout_global(Some(left)).build();
        let mut response = request.call().map_err(explain)?;
        let location = response.headers().get("location").and_then(|it| it.to_str().ok());
        match (response.status(), location) {
            (status, Some(location)) if status.is_redirection() => url = follow(&url, location)?,
            (status, _) if !status.is_success() => {
                return Err(format!("the host answered {status}"));
            }
            _ if response.body().content_length() > Some(MAX_BYTES) => return Err(too_large()),
            _ => {
                let body = response.body_mut().with_config().limit(MAX_BYTES + 1);
                return body.read_to_vec().map_err(explain);
            }
        }
    }
    Err(format!("the URL redirects over {MAX_REDIRECTS} times"))
}

fn parse(url: &str) -> Result<Uri, String> {
    url.replace(' ', "%20").parse().map_err(|error| format!("the URL is not valid: {error}"))
}

/// The whole authority must match, so a name with a user before it never does.
fn is_listed(url: &Uri, hosts: &[String]) -> bool {
    let own_port = match url.scheme_str() {
        Some("http") => ":80",
        Some("https") => ":443",
        _ => return false,
    };
    let short = |name: &str| name.strip_suffix(own_port).unwrap_or(name).to_ascii_lowercase();
    url.authority().is_some_and(|own| hosts.iter().any(|host| short(host) == short(own.as_str())))
}

fn follow(from: &Uri, location: &str) -> Result<Uri, String> {
    let scheme = from.scheme_str().unwrap_or_default();
    let authority = from.authority().map_or("", |authority| authority.as_str());
    let folder = from.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    parse(&match location.split(['/', '?', '#']).next() {
        Some(first) if first.contains(':') => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ => format!("{scheme}://{authority}{folder}/{location}"),
    })
}

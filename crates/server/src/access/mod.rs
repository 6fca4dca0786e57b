//! Who may call: the rules for hosts, browser origins and keys, applied in that order.

mod keys;
mod places;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::error::ApiError;
use crate::settings::Settings;
use crate::{intake, page, transfer};
use keys::Keys;
use places::{Hosts, Origins};

/// The routes of the API that need no key.
pub const OPEN_PATHS: [&str; 3] = ["/health", "/healthz", "/ping"];
/// How long a refused request may go on sending its body.
const MAX_DISCARD_TIME: Duration = Duration::from_secs(10);

/// The rules of one listener.
pub struct Rules {
    hosts: Hosts,
    origins: Origins,
    keys: Keys,
}

impl Rules {
    pub fn new(settings: &Settings, is_loopback: bool) -> Self {
        Self {
            hosts: Hosts::new(&settings.allowed_hosts, is_loopback),
            origins: Origins::new(&settings.allowed_origins),
            keys: Keys::new(&settings.api_keys),
        }
    }

    fn check_place(&self, request: &Request) -> Result<(), ApiError> {
        let values = |name| {
            let values = request.headers().get_all(name).into_iter();
            values.map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let forbid = |what, value, flag, code| {
            let message = format!("The {what} `{value}` is not allowed. {flag} can allow it.");
            Err(ApiError::new(StatusCode::FORBIDDEN, message).code(code))
        };
        if let Some(host) = values(header::HOST).find(|host| !self.hosts.allow(host)) {
            return forbid("host", host, "The server's --allowed-host", "host_not_allowed");
        }
        // Browsers name the origin for scripts too. The page must load to tell of a refusal.
        if page::serves(request.uri().path()) {
            return Ok(());
        }
        // Leaving out the CORS headers would hide the reply from a page, but still do its work.
        let allows = |it: &str| self.origins.allow(it) || self.is_own(it, request.headers());
        if let Some(origin) = values(header::ORIGIN).find(|origin| !allows(origin)) {
            return forbid("origin", origin, "The server's --allowed-origin", "origin_not_allowed");
        }
        Ok(())
    }

    /// Whether the caller is this server's own page, as when that is opened from another machine.
    fn is_own(&self, origin: &str, headers: &HeaderMap) -> bool {
        let Some((_, authority)) = origin.split_once("://") else { return false };
        let host = headers.get(header::HOST).map(HeaderValue::as_bytes);
        // `Host` has no scheme. Over HTTPS, where it matters, browsers compare that for us.
        let is_same = host.is_some_and(|host| host.eq_ignore_ascii_case(authority.as_bytes()))
            && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
        // A site that has pointed its name here looks the same, but has no key.
        is_same && (self.keys.are_required() || self.hosts.vouch_for(authority))
    }
}

pub async fn guard(rules: State<Arc<Rules>>, request: Request, next: Next) -> Response {
    if let Err(refusal) = rules.check_place(&request) {
        return refuse(request, refusal);
    }
    if page::serves(request.uri().path()) {
        return next.run(request).await;
    }
    let origin = request.headers().get(header::ORIGIN).cloned();
    let mut response = if let Some(headers) = preflight(&request) {
        (StatusCode::NO_CONTENT, headers).into_response()
    } else if needs_no_key(request.uri().path()) || rules.keys.admit(request.headers()) {
        next.run(request).await
    } else {
        let message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` \
                       or `x-api-key: KEY`.";
        let refusal = ApiError::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key");
        refuse(request, ([(header::WWW_AUTHENTICATE, "Bearer")], refusal))
    };
    let headers = response.headers_mut();
    headers.append(header::VARY, HeaderValue::from_static("origin"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        let exposed = HeaderValue::from_static("x-request-id, retry-after, request-id");
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    }
    response
}

fn needs_no_key(path: &str) -> bool {
    OPEN_PATHS.contains(&path) || path.starts_with(transfer::PATH_PREFIX)
}

/// The answer to a browser's question before a call, which never carries a key.
fn preflight(request: &Request) -> Option<HeaderMap> {
    let asked = request.headers();
    if request.method() != Method::OPTIONS || !asked.contains_key(header::ORIGIN) {
        return None;
    }
    let method = asked.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
    let mut answer = HeaderMap::new();
    answer.insert(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    answer.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from(600));
    // SDKs send headers of their own, which no fixed list would keep up with.
    for names in asked.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        answer.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    if asked.contains_key("access-control-request-private-network") {
        answer.insert("access-control-allow-private-network", HeaderValue::from_static("true"));
    }
    Some(answer)
}

/// Answers at once. The body is dropped as it arrives, since a client whose connection closed
/// while it was sending would report that and not the answer.
fn refuse(request: Request, refusal: impl IntoResponse) -> Response {
    // Reading would tell a client that waits for `100 Continue` to go ahead.
    if !request.headers().contains_key(header::EXPECT) {
        let body = request.into_body().into_data_stream();
        tokio::spawn(tokio::time::timeout(MAX_DISCARD_TIME, intake::discard(body)));
    }
    refusal.into_response()
}

//! API keys.

use axum::http::{HeaderMap, header};
use ring::digest::{Digest, SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

/// Digests are compared, so that the time taken tells nothing of a key's length either.
pub struct Keys(Vec<Digest>);

impl Keys {
    pub fn new(keys: &[String]) -> Self {
        // HTTP strips the space around a header's value.
        Self(keys.iter().map(|key| digest(&SHA256, key.as_bytes().trim_ascii())).collect())
    }

    pub fn are_required(&self) -> bool {
        !self.0.is_empty()
    }

    /// Either header will do: Anthropic's clients can send both, one of them a placeholder.
    pub fn admit(&self, headers: &HeaderMap) -> bool {
        let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, key) = value.as_bytes().split_at_checked("Bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"Bearer ").then_some(key.trim_ascii())
        });
        let plain = headers.get("x-api-key").map(|value| value.as_bytes());
        !self.are_required() || bearer.into_iter().chain(plain).any(|key| self.hold(key))
    }

    fn hold(&self, key: &[u8]) -> bool {
        let given = digest(&SHA256, key);
        let matches = self.0.iter().map(|known| known.as_ref().ct_eq(given.as_ref()));
        // An empty key comes from an unset variable, and must not open the server.
        matches.fold(Choice::from(0), |any, this| any | this).into() && !key.is_empty()
    }
}

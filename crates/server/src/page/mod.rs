//! The web page's files. They are the same for every server, so they need no key.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

/// Only the page's own files and this server, and no way from a string to markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

struct File {
    path: &'static str,
    text: &'static str,
}

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[
            File { path: "/", text: include_str!("assets/index.html") },
            $(File { path: concat!("/page/", $name), text: include_str!(concat!("assets/", $name)) }),*
        ]
    };
}

static FILES: &[File] = files![
    "api.js",
    "chat/chat.js",
    "chat/composer.js",
    "chat/conversation.js",
    "chat/endings.js",
    "chat/generate.js",
    "chat/pictures.js",
    "chat/scrolling.js",
    "chat/tokens.js",
    "chat/turn.js",
    "chat/welcome.js",
    "clipboard.js",
    "connection.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "key.js",
    "live/chart.js",
    "live/live.js",
    "live/readings.js",
    "main.js",
    "markdown/blocks.js",
    "markdown/highlight.js",
    "markdown/inline.js",
    "markdown/render.js",
    "models.js",
    "settings.js",
    "storage.js",
    "style/base.css",
    "style/chat.css",
    "style/live.css",
    "style/prose.css",
    "style/shell.css",
    "style/tokens.css",
];

pub fn serves(path: &str) -> bool {
    FILES.iter().any(|file| file.path == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, file| {
        router.route(file.path, get(move |asked: HeaderMap| async move { file.reply(&asked) }))
    })
}

impl File {
    fn reply(&self, asked: &HeaderMap) -> Response {
        let tag = format!("\"{}\"", &blake3::hash(self.text.as_bytes()).to_hex()[..32]);
        // The header may list several, and a proxy that compresses puts `W/` before each.
        let held = asked.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
        let is_held = held.is_some_and(|tags| tags.contains(&tag));
        let headers = [
            (header::CONTENT_TYPE, self.content_type()),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            // Browsers ask each time, so that they never mix the files of two versions.
            (header::CACHE_CONTROL, "no-cache"),
            (header::ETAG, tag.as_str()),
        ];
        match is_held {
            true => (StatusCode::NOT_MODIFIED, headers).into_response(),
            false => (headers, self.text).into_response(),
        }
    }

    fn content_type(&self) -> &'static str {
        match self.path.rsplit_once('.') {
            Some((_, "js")) => "text/javascript; charset=utf-8",
            Some((_, "css")) => "text/css; charset=utf-8",
            Some((_, "svg")) => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        }
    }
}

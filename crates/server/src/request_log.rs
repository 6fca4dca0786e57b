//! Each request's id, and its one line in the log.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures::{Stream, StreamExt};
use tokenmill_chat::reply::Usage;
use tracing::Level;

use crate::access::OPEN_PATHS;
use crate::stamps::random_id;
use crate::{page, payloads};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// For each thing that the client wrote.
const MAX_CHARACTERS: usize = 128;
const MAX_LOGGED_BODY_BYTES: usize = 64 << 10;
/// nginx's status for a client that left before the reply began.
const CLIENT_LEFT: u16 = 499;

tokio::task_local! {
    static CURRENT: Record;
}

/// What is known of a request, for handlers to add to. It is logged when its last clone drops.
#[derive(Clone)]
pub struct Record(Arc<Mutex<Line>>);

struct Line {
    arrival: Instant,
    id: String,
    method: Method,
    /// Without the query, where clients sometimes put keys.
    route: String,
    status: Option<StatusCode>,
    is_complete: bool,
    model: Option<String>,
    user: Option<String>,
    usage: Option<Usage>,
    body: Option<String>,
}

impl Record {
    fn new(id: String, method: Method, route: &str) -> Self {
        Self(Arc::new(Mutex::new(Line {
            arrival: Instant::now(),
            id,
            method,
            route: clip(route),
            status: None,
            is_complete: false,
            model: None,
            user: None,
            usage: None,
            body: None,
        })))
    }

    /// For a request that came as a frame on a WebSocket.
    pub fn of_frame(route: &str) -> Self {
        Self::new(request_id(None), Method::from_bytes(b"WS").unwrap_or_default(), route)
    }

    /// Makes this the current record while `handling` runs.
    pub fn scope<F: Future>(self, handling: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, handling)
    }

    /// An empty stream to follow a reply's own, which marks the reply complete.
    pub fn completion<T>(self) -> impl Stream<Item = T> {
        futures::stream::poll_fn(move |_| {
            self.set_complete();
            Poll::Ready(None)
        })
    }

    /// That of the request being handled. Call it in a handler itself, not in a task that it spawns.
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn id(&self) -> String {
        self.line().id.clone()
    }

    pub fn set_status(&self, status: StatusCode) {
        self.line().status = Some(status);
    }

    pub fn set_complete(&self) {
        self.line().is_complete = true;
    }

    pub fn set_model(&self, id: &str) {
        self.line().model = Some(id.into());
    }

    pub fn set_user(&self, user: Option<&str>) {
        self.line().user = user.map(clip);
    }

    pub fn set_usage(&self, usage: Usage) {
        self.line().usage = Some(usage);
    }

    pub fn set_body(&self, body: &[u8]) {
        let start = payloads::left_out(body, MAX_LOGGED_BODY_BYTES);
        self.line().body = Some(String::from_utf8_lossy(&start).into());
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // Text is given as `&str`, which the log's formats quote and escape.
        macro_rules! log {
            ($level:expr) => {
                tracing::event!(
                    $level,
                    request_id = self.id.as_str(),
                    method = self.method.as_str(),
                    route = self.route.as_str(),
                    status = self.status.map_or(CLIENT_LEFT, u16::from),
                    complete = self.is_complete,
                    model = self.model.as_deref(),
                    prompt_tokens = self.usage.map(|usage| usage.prompt_tokens),
                    cached_tokens = self.usage.map(|usage| usage.cached_tokens),
                    completion_tokens = self.usage.map(|usage| usage.completion_tokens),
                    duration_ms = self.arrival.elapsed().as_millis() as u64,
                    user = self.user.as_deref(),
                    body = self.body.as_deref(),
                    "request"
                )
            };
        }
        let route = self.route.as_str();
        let is_routine = route == "/metrics" || OPEN_PATHS.contains(&route) || page::serves(route);
        let is_refused = self.status.is_some_and(|status| status.is_client_error());
        if is_routine && !is_refused { log!(Level::DEBUG) } else { log!(Level::INFO) }
    }
}

pub async fn observe(request: Request, next: Next) -> Response {
    let id = request_id(request.headers().get(REQUEST_ID));
    let header = HeaderValue::from_str(&id).ok();
    let record = Record::new(id, request.method().clone(), request.uri().path());

    let mut response = record.clone().scope(next.run(request)).await;
    response.headers_mut().extend(header.map(|id| (REQUEST_ID, id)));
    record.set_status(response.status());
    if response.body().size_hint().exact().is_some() {
        record.set_complete();
        return response;
    }
    response.map(|body| Body::from_stream(body.into_data_stream().chain(record.completion())))
}

/// The client's id, less anything that could disturb a log, or else a new one.
fn request_id(given: Option<&HeaderValue>) -> String {
    let given = given.map_or(&[][..], HeaderValue::as_bytes).iter();
    let kept = given.filter(|byte| byte.is_ascii_alphanumeric() || b"-_.:/+=@|".contains(byte));
    let id: String = kept.take(MAX_CHARACTERS).copied().map(char::from).collect();
    if id.is_empty() { random_id() } else { id }
}

fn clip(text: &str) -> String {
    text.chars().take(MAX_CHARACTERS).collect()
}

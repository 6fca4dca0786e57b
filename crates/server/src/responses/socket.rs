//! Responses over a WebSocket: one at a time, in the order asked for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use futures::stream::BoxStream;
use futures::{FutureExt, SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::events::to_json;
use super::start::{Caller, Transport, start};
use super::store::Store;
use crate::error::ApiError;
use crate::intake::{Cost, MAX_BODY_BYTES, Received};
use crate::parameters;
use crate::request_log::Record;
use crate::state::State;

const ROUTE: &str = "/v1/responses";
const MAX_WAITING_FRAMES: usize = 16;
/// Every event repeats it.
const MAX_STREAM_ID_BYTES: usize = 256;
/// How long a client may go on sending after a close frame. If the connection closed under it,
/// it would report that and not the reason.
const MAX_LINGER: Duration = Duration::from_secs(2);

/// The fields of a frame that a request's body does not have.
#[derive(Deserialize)]
struct Heading {
    r#type: String,
    stream_id: Option<String>,
}

#[derive(Serialize)]
struct ErrorFrame<'a> {
    r#type: &'static str,
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_id: Option<&'a str>,
    #[serde(flatten)]
    error: &'a ApiError,
}

struct Socket<S> {
    stream: WebSocketStream<S>,
    state: Arc<State>,
    store: Store,
    /// The frames of the response in progress.
    running: Option<BoxStream<'static, String>>,
    waiting: VecDeque<Arc<Received>>,
}

/// Serves until the client leaves, stays silent for `silence` with no response in progress, or
/// has had its responses after `closing` became true.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    state: Arc<State>,
    mut closing: watch::Receiver<bool>,
    silence: Duration,
) {
    let limit = Some(MAX_BODY_BYTES);
    let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    let stream = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
    let store = state.responses.store.for_socket();
    let mut socket = Socket { stream, state, store, running: None, waiting: VecDeque::new() };
    let ending = socket.converse(&mut closing, silence).await;
    let Socket { mut stream, .. } = { socket };
    let farewell = async {
        match ending? {
            Some((code, reason)) => {
                stream.close(Some(CloseFrame { code, reason: reason.into() })).await?
            }
            // This sends the answer to the client's close frame.
            None => return stream.flush().await,
        }
        stream.get_mut().shutdown().await?;
        Ok(tokio::io::copy(stream.get_mut(), &mut tokio::io::sink()).await.map(drop)?)
    };
    if let Ok(Err(error)) = timeout(MAX_LINGER, farewell).await {
        tracing::debug!("a socket ended early: {error}");
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket<S> {
    /// Gives our reason to close the socket, or `None` if the client did.
    async fn converse(
        &mut self,
        closing: &mut watch::Receiver<bool>,
        silence: Duration,
    ) -> Result<Option<(CloseCode, &'static str)>, Error> {
        let (mut was_pinged, mut is_closing) = (false, false);
        // A frame can be read before the change below is noticed.
        let latest = closing.clone();
        loop {
            if self.running.is_none() {
                self.running = self.waiting.pop_front().map(|frame| self.answer(frame));
            }
            let is_idle = self.running.is_none();
            if is_idle && is_closing {
                return Ok(Some((CloseCode::Away, "The server is stopping.")));
            }
            tokio::select! {
                // A pong that has arrived counts, however late it is read.
                biased;
                message = self.stream.next() => match message {
                    None | Some(Ok(Message::Close(_))) => return Ok(None),
                    Some(Ok(Message::Text(text))) => self.receive(text.into(), &latest).await?,
                    Some(Ok(Message::Binary(bytes))) => self.receive(bytes, &latest).await?,
                    Some(Ok(_ping_or_pong)) => {}
                    Some(Err(Error::Capacity(_))) => {
                        let message = format!("The frame is larger than {} MiB.", MAX_BODY_BYTES >> 20);
                        self.refuse(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)).await?;
                        return Ok(Some((CloseCode::Size, "The frame is too large.")));
                    }
                    Some(Err(error)) => return Err(error),
                },
                frame = async { self.running.as_mut()?.next().await }, if !is_idle => match frame {
                    Some(json) => self.stream.send(Message::text(json)).await?,
                    None => self.running = None,
                },
                _ = closing.wait_for(|&it| it).map(drop), if !is_closing => is_closing = true,
                () = sleep(silence / 2), if is_idle => {
                    if std::mem::replace(&mut was_pinged, true) {
                        return Ok(Some((CloseCode::Away, "The client did not answer a ping.")));
                    }
                    self.stream.send(Message::Ping(Bytes::new())).await?;
                    continue;
                }
            }
            was_pinged = false;
        }
    }

    /// A waiting frame takes its share of the memory for bodies.
    async fn receive(
        &mut self,
        frame: Bytes,
        closing: &watch::Receiver<bool>,
    ) -> Result<(), Error> {
        let is_closing = *closing.borrow();
        let received = match self.waiting.len() {
            _ if is_closing => Err(ApiError::unavailable("The server is stopping.")),
            MAX_WAITING_FRAMES.. => Err(ApiError::busy()),
            _ => self.state.intake.read(Body::from(frame)).await,
        };
        match received {
            Ok(received) => self.waiting.push_back(received),
            Err(error) => self.refuse(error).await?,
        }
        Ok(())
    }

    async fn refuse(&mut self, error: ApiError) -> Result<(), Error> {
        let frame = error_frame(&self.state, &error, None, &Record::of_frame(ROUTE));
        self.stream.send(Message::text(frame)).await
    }

    /// Nothing happens until the stream is read, and dropping it cancels whatever has begun.
    fn answer(&self, frame: Arc<Received>) -> BoxStream<'static, String> {
        let (state, store, record) =
            (Arc::clone(&self.state), self.store.clone(), Record::of_frame(ROUTE));
        let begin = record.clone().scope(async move {
            let mut stream_id = None;
            let run = async {
                stream_id = state.intake.run(Arc::clone(&frame), Cost::Size, read_heading).await?;
                let body = Body::from(frame.bytes().to_vec());
                drop(frame);
                let transport = Transport::Socket { stream_id: stream_id.clone() };
                start(&state, body, Caller { transport, store }).await
            };
            match run.await {
                Ok(run) => {
                    record.set_status(StatusCode::OK);
                    let frames = run.frames().map(|frame| frame.json);
                    frames.chain(record.completion()).boxed()
                }
                Err(error) => {
                    let frame = error_frame(&state, &error, stream_id.as_deref(), &record);
                    futures::stream::iter([frame]).boxed()
                }
            }
        });
        futures::stream::once(begin).flatten().boxed()
    }
}

/// Checks a frame's type, and gives its `stream_id`.
fn read_heading(frame: &[u8]) -> Result<Option<String>, ApiError> {
    let Heading { r#type: kind, stream_id } = parameters::read(&parameters::parse(frame)?)?;
    if kind != "response.create" {
        return Err(ApiError::unsupported("type", format_args!("`{kind}` frames")));
    }
    if stream_id.as_ref().is_some_and(|id| id.len() > MAX_STREAM_ID_BYTES) {
        let expected = format!("at most {MAX_STREAM_ID_BYTES} bytes long");
        return Err(ApiError::out_of_range("stream_id", expected));
    }
    Ok(stream_id)
}

/// Also counts and logs the refusal, as the layers around an HTTP handler would.
fn error_frame(
    state: &State,
    error: &ApiError,
    stream_id: Option<&str>,
    record: &Record,
) -> String {
    error.outcome.into_iter().for_each(|outcome| state.outcomes.count(outcome));
    record.set_status(error.status);
    record.set_complete();
    to_json(&ErrorFrame { r#type: "error", status: error.status.as_u16(), stream_id, error })
}

#[cfg(test)]
mod tests {
    use tokenmill_chat::reply::Generator;

    use super::*;
    use crate::{Listing, Models, Settings, Unavailable};

    struct NoModels;

    impl Models for NoModels {
        fn list(&self) -> Vec<Listing> {
            Vec::new()
        }

        fn loaded(&self, _: &str) -> Option<Arc<Generator>> {
            None
        }

        fn acquire(&self, id: &str) -> Result<Arc<Generator>, Unavailable> {
            Err(Unavailable(id.into()))
        }

        fn is_initializing(&self) -> bool {
            false
        }
    }

    #[tokio::test]
    async fn an_idle_socket_stays_open_only_while_it_answers_pings() {
        let (ours, theirs) = tokio::io::duplex(1024);
        let state = Arc::new(State::new(Settings::default(), Arc::new(NoModels)));
        let (_closing, watching) = watch::channel(false);
        let serving = tokio::spawn(serve(ours, state, watching, Duration::from_millis(100)));
        let mut client = WebSocketStream::from_raw_socket(theirs, Role::Client, None).await;
        // Each read sends the pong for the ping before it.
        for _ in 0..4 {
            assert!(client.next().await.unwrap().unwrap().is_ping());
        }
        serving.await.unwrap();
    }
}

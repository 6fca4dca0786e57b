//! The decode worker's side: calling a listed peer, and supplying its pages to a waiting request.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, to_bytes};
use axum::http::{Request, Response, header};
use futures::StreamExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokenmill_chat::reply::transfer::{Fingerprint, Lease, Supply};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::peers::Named;
use super::signing::{self, Call, Frames, Head, Kind};
use super::{Outcome, TransferSettings, Transfers};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A peer that sends nothing for this long is given up.
const SILENCE: Duration = Duration::from_secs(15);
const MAX_REFUSAL_BYTES: usize = 4096;
const NO_ROOM: &str = "--transfer-memory is full";

pub struct Fetch {
    pub(super) transfers: Arc<Transfers>,
    pub(super) settings: TransferSettings,
    pub(super) peer: Named,
    pub(super) path: String,
    /// `None` if there was no room for a copy.
    pub(super) body: Option<(Vec<u8>, Lease)>,
    pub(super) fingerprint: Fingerprint,
    pub(super) supply: Supply,
}

/// Why a transfer ended early.
struct Setback(Outcome, String);

fn failed(cause: impl Display) -> Setback {
    Setback(Outcome::Failed, cause.to_string())
}

impl Fetch {
    /// However it ends, the request then goes on, and computes what has not arrived.
    pub fn spawn(mut self) {
        tokio::spawn(async move {
            let body = self.body.take();
            let fetch = Arc::new(self);
            let outcome = fetch.run(body).await.unwrap_or_else(|Setback(outcome, cause)| {
                let peer = &fetch.peer;
                tracing::warn!("the transfer from {peer} fell short: {cause}. Computing here");
                outcome
            });
            fetch.transfers.count(outcome);
        });
    }

    async fn run(self: &Arc<Self>, body: Option<(Vec<u8>, Lease)>) -> Result<Outcome, Setback> {
        let addresses = within(CONNECT_TIMEOUT, self.peer.addresses(&self.settings.peers)).await?;
        if addresses.is_empty() {
            return Err(Setback(Outcome::Unlisted, "no --transfer-peer lists it".into()));
        }
        let (body, lease) = body.ok_or_else(|| failed(NO_ROOM))?;
        let fingerprint = self.fingerprint;
        let hashed = spawn_blocking(move || Some((Call::new(fingerprint, &body)?, body)));
        let (call, body) = hashed.await.map_err(failed)?.ok_or_else(|| failed("no nonce"))?;
        let response = self.call(&addresses, &call, body).await?;
        drop(lease);
        if !response.status().is_success() {
            return Err(refusal(response).await);
        }
        let reader = Reader { body: response.into_body().into_data_stream(), rest: Bytes::new() };
        self.receive(reader, call.frames(&self.settings.key)).await
    }

    /// A bare connection knows no proxy and follows no redirect.
    async fn call(
        &self,
        addresses: &[SocketAddr],
        call: &Call,
        body: Vec<u8>,
    ) -> Result<Response<Body>, Setback> {
        let request = Request::post(&self.path)
            .header(header::HOST, self.peer.to_string())
            .header(signing::HEADER, call.sign(&self.settings.key, &self.path))
            .body(Body::from(body));
        let stream =
            within(CONNECT_TIMEOUT, TcpStream::connect(addresses)).await?.map_err(failed)?;
        let (mut sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
        // It ends when the response is dropped.
        tokio::spawn(connection);
        let response = within(SILENCE, sender.send_request(request.map_err(failed)?)).await?;
        Ok(response.map_err(failed)?.map(Body::new))
    }

    async fn receive(
        self: &Arc<Self>,
        mut reader: Reader,
        mut frames: Frames,
    ) -> Result<Outcome, Setback> {
        while !self.supply.is_abandoned() {
            let head = reader.read(size_of::<Head>()).await?;
            let head = Head::try_from(&head[..]).map_err(failed)?;
            let len = Frames::payload_len(&head);
            let lease = self.transfers.depot.lease(len).ok_or_else(|| failed(NO_ROOM))?;
            let (payload, frame, fetch) = (reader.read(len).await?, frames.advance(), self.clone());
            let checked = spawn_blocking(move || {
                let kind = frame.verify(&head, &payload)?;
                (kind != Kind::Entry || fetch.supply.add(payload, lease)).then_some(kind)
            });
            match checked.await.map_err(failed)?.ok_or_else(|| failed("a frame is corrupt"))? {
                Kind::End => return Ok(Outcome::Complete),
                _ => self.transfers.received_bytes.inc_by(len as u64),
            };
        }
        Ok(Outcome::Cancelled)
    }
}

async fn refusal(response: Response<Body>) -> Setback {
    let status = response.status();
    let body = timeout(SILENCE, to_bytes(response.into_body(), MAX_REFUSAL_BYTES)).await;
    let json = body.ok().and_then(|body| serde_json::from_slice::<Value>(&body.ok()?).ok());
    let message = json.as_ref().and_then(|json| json.pointer("/error/message"));
    // Other messages may quote the prompt, which does not belong in the log.
    let message = message.filter(|_| matches!(status.as_u16(), 403 | 409 | 410));
    let message = message.map_or(String::new(), |message| format!(", {message}"));
    Setback(Outcome::Refused, format!("it answered {status}{message}"))
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Setback> {
    timeout(limit, work).await.map_err(|_| failed(format!("no answer for {} s", limit.as_secs())))
}

struct Reader {
    body: BodyDataStream,
    rest: Bytes,
}

impl Reader {
    async fn read(&mut self, len: usize) -> Result<Vec<u8>, Setback> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            if self.rest.is_empty() {
                let piece = within(SILENCE, self.body.next()).await?.and_then(Result::ok);
                self.rest = piece.ok_or_else(|| failed("the answer was cut off"))?;
            }
            bytes.extend_from_slice(&self.rest.split_to(self.rest.len().min(len - bytes.len())));
        }
        Ok(bytes)
    }
}

//! The prefill worker's side: the routes that answer a peer with pages.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request as HttpRequest};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt, stream};
use tokenmill_chat::reply::transfer::{Export, Fingerprint, Transfer};
use tokenmill_chat::reply::{Failure, Request, Scoring, WholeReply};
use tokio::time::timeout;

use super::signing::{self, Call, Frames, Kind};
use super::{Transfers, compute_path, held_path};
use crate::error::ApiError;
use crate::intake::Cost;
use crate::refusals::refusal;
use crate::routes::Shared;
use crate::state::{Model, State};
use crate::wire::{ChatRequest, CompletionRequest, Fields, Protocol};

/// Lets the caller tell a long prompt from a dead peer.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub fn routes() -> Router<Arc<State>> {
    Router::new()
        .route(&held_path("{ticket}"), post(collect))
        .route(&compute_path::<ChatRequest>(), post(compute::<ChatRequest>))
        .route(&compute_path::<CompletionRequest>(), post(compute::<CompletionRequest>))
}

async fn collect(
    state: Shared,
    Path(ticket): Path<String>,
    request: HttpRequest,
) -> Result<Response, ApiError> {
    let (call, frames) = admit(&state.transfers, &request)?;
    let Some(export) = state.transfers.held.take(&ticket) else {
        let message = "These pages have expired, or have been fetched already.";
        return Err(ApiError::new(StatusCode::GONE, message));
    };
    if export.fingerprint() != call.fingerprint {
        return Err(other_model());
    }
    Ok(Answer { transfers: Arc::clone(&state.transfers), frames, export, running: None }.stream())
}

/// The body is the one that the caller's client sent.
async fn compute<P: Protocol>(state: Shared, request: HttpRequest) -> Result<Response, ApiError> {
    let (call, frames) = admit(&state.transfers, &request)?;
    let (body, fingerprint) = (state.intake.read(request.into_body()).await?, call.fingerprint);
    // Before it is parsed, or an overheard signature would list and load models without any key.
    let check = move |body: &[u8]| call.has_body(body).then_some(()).ok_or_else(unsigned);
    state.intake.run(Arc::clone(&body), Cost::Size, check).await?;
    let shared = Arc::clone(&state);
    let start = move |body: &[u8], model| start::<P>(&shared, body, model, fingerprint, frames);
    Ok(state.process_for(None, body, start).await?.stream())
}

fn start<P: Protocol>(
    state: &State,
    body: &[u8],
    model: Arc<Model>,
    fingerprint: Fingerprint,
    frames: Frames,
) -> Result<Answer, ApiError> {
    if model.generator.engine().fingerprint() != Some(fingerprint) {
        return Err(other_model());
    }
    let Fields { own, shared } = Fields::<P>::read(body, &state.ignored)?;
    let (request, names) =
        own.into_request(shared, &state.allowances(&model), state.attachments(&model))?;
    let export = Export::new(&state.transfers.depot, fingerprint);
    let reply = model.generate(Request {
        transfer: Some(Transfer::Export(Arc::clone(&export))),
        max_tokens: Some(1),
        min_tokens: 0,
        choices: 1,
        best_of: None,
        scoring: Scoring::default(),
        ..request
    });
    let reply = reply.map_err(|error| refusal(error, names))?;
    let running = async move {
        let _in_use = model;
        reply.whole().await
    };
    let transfers = Arc::clone(&state.transfers);
    Ok(Answer { transfers, frames, export, running: Some(running.boxed()) })
}

fn admit(transfers: &Transfers, request: &HttpRequest) -> Result<(Call, Frames), ApiError> {
    let signed = transfers.settings.as_ref().zip(request.headers().get(signing::HEADER));
    let (settings, header) = signed.ok_or_else(unsigned)?;
    let call = Call::verify(&settings.key, request.uri().path(), header.as_bytes());
    let call = call.ok_or_else(unsigned)?;
    let frames = call.frames(&settings.key);
    Ok((call, frames))
}

fn unsigned() -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        "The call is not signed with this server's --transfer-key.",
    )
}

fn other_model() -> ApiError {
    let message =
        "The workers differ in their model, its settings, their version or their CPU type.";
    ApiError::new(StatusCode::CONFLICT, message)
}

/// A disconnect drops it, which cancels the computing and frees the pages.
struct Answer {
    transfers: Arc<Transfers>,
    frames: Frames,
    export: Arc<Export>,
    running: Option<BoxFuture<'static, Result<WholeReply, Failure>>>,
}

impl Answer {
    fn stream(self) -> Response {
        let frames = stream::try_unfold(Some(self), |answer| async {
            let Some(mut answer) = answer else { return io::Result::Ok(None) };
            let (kind, pieces) = answer.next().await?;
            let rest = Some(answer).filter(|_| kind != Kind::End);
            Ok(Some((stream::iter(pieces.map(io::Result::Ok)), rest)))
        });
        let body = Body::from_stream(frames.try_flatten());
        ([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response()
    }

    /// A frame's kind, head and payload.
    async fn next(&mut self) -> io::Result<(Kind, [Vec<u8>; 2])> {
        let frame = self.frames.advance();
        let sign = move |kind, payload: Vec<u8>| (kind, [frame.sign(kind, &payload), payload]);
        if let Some(running) = &mut self.running {
            let Ok(ended) = timeout(HEARTBEAT, running).await else {
                return Ok(sign(Kind::Wait, Vec::new()));
            };
            self.running = None;
            ended.map_err(io::Error::other)?;
        }
        let export = Arc::clone(&self.export);
        let signed = tokio::task::spawn_blocking(move || match export.next_entry() {
            Some(entry) => sign(Kind::Entry, entry),
            None => sign(Kind::End, Vec::new()),
        });
        let (kind, [head, payload]) = signed.await?;
        self.transfers.sent_bytes.inc_by(payload.len() as u64);
        Ok((kind, [head, payload]))
    }
}

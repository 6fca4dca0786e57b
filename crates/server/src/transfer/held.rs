//! Pages that wait for a decode worker, each request's under a ticket that is good once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::header;
use axum::response::Response;
use tokenmill_chat::reply::transfer::Export;

use super::peers::Named;
use super::signing::random;
use super::{KvTransferParams, Transfers};
use crate::error::ApiError;

/// None is empty, so the depot bounds their number too.
#[derive(Default)]
pub(super) struct Held(Mutex<HashMap<String, Arc<Export>>>);

impl Held {
    pub fn len(&self) -> usize {
        self.tickets().len()
    }

    pub fn take(&self, ticket: &str) -> Option<Arc<Export>> {
        self.tickets().remove(ticket)
    }

    fn tickets(&self) -> MutexGuard<'_, HashMap<String, Arc<Export>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The pages of a request that is still running.
pub struct Offer {
    pub(super) transfers: Arc<Transfers>,
    pub(super) export: Arc<Export>,
    pub(super) own: Named,
    pub(super) expiry: Duration,
}

impl Offer {
    /// For a reply that has ended: keeps its pages, if there are any, and says where.
    fn hold(self) -> Option<KvTransferParams> {
        let Self { transfers, export, own, expiry } = self;
        if export.is_empty() {
            return None;
        }
        let ticket = format!("{:032x}", u128::from_le_bytes(random()?));
        transfers.held.tickets().insert(ticket.clone(), export);
        let remote_request_id = Some(ticket.clone());
        tokio::spawn(async move {
            tokio::time::sleep(expiry).await;
            transfers.held.take(&ticket);
        });
        Some(KvTransferParams {
            do_remote_decode: Some(false),
            do_remote_prefill: Some(true),
            remote_host: Some(own.host),
            remote_port: Some(own.port),
            remote_request_id,
        })
    }
}

/// Adds `kv_transfer_params` to the JSON object of a whole reply, whatever its protocol.
pub async fn with_ticket(response: Response, offer: Option<Offer>) -> Result<Response, ApiError> {
    let Some(offer) = offer else { return Ok(response) };
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|it| it != "application/json") {
        let error = ApiError::unsupported("kv_transfer_params", "`do_remote_decode` in a stream");
        return Err(error.counted());
    }
    let Some(params) = offer.hold() else { return Ok(response) };
    let params = serde_json::to_string(&params).map_err(ApiError::internal)?;
    let (head, body) = response.into_parts();
    let json = to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
    let fields =
        json.strip_suffix(b"}").ok_or_else(|| ApiError::internal("a reply is no object"))?;
    let json = [fields, br#","kv_transfer_params":"#, params.as_bytes(), b"}"].concat();
    Ok(Response::from_parts(head, Body::from(json)))
}

//! The request fields that ask for a transfer, and the part that they give this worker.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenmill_chat::reply::Request;
use tokenmill_chat::reply::transfer::{Export, Import, Transfer};
use utoipa::ToSchema;

use super::fetch::Fetch;
use super::peers::Named;
use super::{Offer, Outcome, compute_path, held_path};
use crate::state::{Model, State};
use crate::wire::{GenerationFields, Protocol};

/// vLLM's handshake, which vllm-router copies from the prefill reply into the decode request.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct KvTransferParams {
    /// Keep the prompt's pages for another worker. The reply then has the object to give it.
    pub(super) do_remote_decode: Option<bool>,
    /// Fetch the pages that the other fields name.
    pub(super) do_remote_prefill: Option<bool>,
    pub(super) remote_host: Option<String>,
    pub(super) remote_port: Option<u16>,
    pub(super) remote_request_id: Option<String>,
}

/// A worker that is to compute the prompt.
#[derive(Deserialize, ToSchema)]
pub struct DisaggregateInfo {
    prefill_ip: Option<String>,
    /// Its HTTP port, as a number or as text.
    prefill_connector_port: Option<Value>,
}

/// What a request asks for.
pub enum Wish {
    Hold,
    Collect { peer: Named, ticket: String },
    Delegate { peer: Named, path: String },
}

pub enum Role {
    Alone,
    Prefill(Offer),
    Decode(Box<Fetch>),
}

impl Role {
    /// For a request that has been accepted.
    pub fn begin(self) -> Option<Offer> {
        match self {
            Self::Alone => None,
            Self::Prefill(offer) => Some(offer),
            Self::Decode(fetch) => {
                fetch.spawn();
                None
            }
        }
    }
}

/// The name by which a client reached this worker, which is how its peers will.
pub fn own_host(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(header::HOST)?.to_str().ok()?.into())
}

impl Wish {
    /// From `kv_transfer_params`. A peer without a port gets 0, which nobody can list.
    pub fn routed(fields: &GenerationFields) -> Option<Self> {
        let params = &fields.kv_transfer_params.as_ref()?.0;
        if params.do_remote_decode == Some(true) {
            return Some(Self::Hold);
        }
        let host = params.remote_host.as_deref().unwrap_or_default();
        let peer = Named::new(host, params.remote_port.unwrap_or(0));
        let ticket = params.remote_request_id.as_deref().unwrap_or_default();
        let ticket = ticket.chars().take_while(char::is_ascii_alphanumeric).take(64).collect();
        params.do_remote_prefill?.then_some(Self::Collect { peer, ticket })
    }

    /// From `disaggregate_info`.
    pub fn direct<P: Protocol>(fields: &GenerationFields) -> Option<Self> {
        let info = &fields.disaggregate_info.as_ref()?.0;
        let port = info.prefill_connector_port.as_ref().and_then(|port| match port {
            Value::String(text) => text.parse().ok(),
            other => other.as_u64()?.try_into().ok(),
        });
        let peer = Named::new(info.prefill_ip.as_ref()?, port.unwrap_or(0));
        Some(Self::Delegate { peer, path: compute_path::<P>() })
    }

    /// Gives `request` its part in the transfer, if it can have one. `host` is from [`own_host`],
    /// and `body` is what the client sent.
    pub fn grant(
        self,
        state: &State,
        model: &Model,
        request: &mut Request,
        host: Option<&str>,
        body: &[u8],
    ) -> Role {
        if let (Self::Hold, Some(limit)) = (&self, request.max_tokens) {
            // For a response, vllm-router lowers the limit to 1 and leaves the client's minimum.
            request.min_tokens = request.min_tokens.min(limit);
        }
        let transfers = &state.transfers;
        let fingerprint = model.generator.engine().fingerprint();
        let (Some(settings), Some(fingerprint)) = (&transfers.settings, fingerprint) else {
            tracing::warn!("a request asks for a transfer, and there is no --transfer-key");
            if !matches!(self, Self::Hold) {
                transfers.count(Outcome::Unlisted);
            }
            return Role::Alone;
        };
        // Pages hold no logits, so the worker that replies computes a scored prompt anyway.
        let scoring = request.scoring;
        if scoring.prompt_logprobs.is_some() || request.echo && scoring.logprobs.is_some() {
            return Role::Alone;
        }
        let (peer, path, body) = match self {
            Self::Collect { peer, ticket } => (peer, held_path(&ticket), &[][..]),
            Self::Delegate { peer, path } => (peer, path, body),
            Self::Hold => {
                let own = host.and_then(Named::from_host_header);
                let Some(own) = own.filter(|_| state.settings.tls.is_none()) else {
                    tracing::warn!("pages are only kept for plain HTTP requests that name a host");
                    return Role::Alone;
                };
                let export = Export::new(&transfers.depot, fingerprint);
                request.transfer = Some(Transfer::Export(Arc::clone(&export)));
                let (transfers, expiry) = (Arc::clone(transfers), settings.expiry);
                return Role::Prefill(Offer { transfers, export, own, expiry });
            }
        };
        let body = transfers.depot.lease(body.len()).map(|lease| (body.to_vec(), lease));
        let (import, supply) = Import::new(&transfers.depot, fingerprint);
        request.transfer = Some(Transfer::Import(import));
        let (transfers, settings) = (Arc::clone(transfers), settings.clone());
        Role::Decode(Box::new(Fetch { transfers, settings, peer, path, body, fingerprint, supply }))
    }
}

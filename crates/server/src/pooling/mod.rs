//! Embeddings, reward and rerank, translated onto [`tokenmill_chat::pooling`].

mod cl100k;
mod embeddings;
mod errors;
mod fields;
mod rerank;
mod reward;

use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokenmill_chat::pooling::{Pooled, Request};
use utoipa::ToSchema;

use crate::error::ApiError;
use crate::request_log::Record;
use crate::routes::{Shared, deliver};
use crate::state::{Model, State};
use crate::wire::{Clock, UsageInfo};
pub use cl100k::Suspicions;
use embeddings::{EmbeddingRequest, EmbeddingResponse};
use errors::Names;
use fields::Fields;
use rerank::{RerankRequest, RerankResponse};
use reward::{RewardRequest, RewardResponse};

// utoipa takes these for plain types, and so uses their handwritten schemas.
type EmbeddingBody = Fields<EmbeddingRequest>;
type RewardBody = Fields<RewardRequest>;
type RerankBody = Fields<RerankRequest>;

/// A route that pools. The type holds the request fields that only this route has.
pub trait Route: DeserializeOwned + ToSchema + 'static {
    const ID_PREFIX: &str;
    /// The fields that it shares with some of the other routes.
    type Conversation: DeserializeOwned + ToSchema;
    /// What the reply needs to know of the request.
    type Style: Send + 'static;

    fn translate(
        self,
        conversation: Self::Conversation,
        state: &State,
        model: &Model,
    ) -> Result<(Request, Names, Self::Style), ApiError>;

    fn reply(heading: Heading, pooled: Pooled, style: Self::Style) -> impl Serialize;
}

/// What every reply has.
#[derive(Serialize, ToSchema)]
pub struct Heading {
    id: String,
    created: u64,
    model: String,
    usage: UsageInfo,
}

/// Embed texts, token ids or a conversation
#[utoipa::path(post, path = "/v1/embeddings", tag = "pooling", request_body = EmbeddingBody,
    responses((status = 200, description = "An embedding for each input", body = EmbeddingResponse)),
)]
pub async fn embed(state: Shared, body: Body) -> Result<Response, ApiError> {
    answer::<EmbeddingRequest>(state, body).await
}

/// Score a conversation with the model's classification head
#[utoipa::path(post, path = "/v1/reward", tag = "pooling", request_body = RewardBody,
    responses((status = 200, description = "A score for each label", body = RewardResponse)),
)]
pub async fn score(state: Shared, body: Body) -> Result<Response, ApiError> {
    answer::<RewardRequest>(state, body).await
}

/// Order documents by their relevance to a query
#[utoipa::path(post, path = "/v1/rerank", tag = "pooling", request_body = RerankBody,
    responses((status = 200, description = "The documents, best first", body = RerankResponse)),
)]
pub async fn rank(state: Shared, body: Body) -> Result<Response, ApiError> {
    answer::<RerankRequest>(state, body).await
}

/// A disconnect drops this future, and with it the pending work, which cancels it.
async fn answer<R: Route>(state: Shared, body: Body) -> Result<Response, ApiError> {
    let (shared, clock, record) = (Arc::clone(&state), Clock::start(), Record::current());
    let starting = record.clone();
    let start = move |body: &[u8], model: Arc<Model>| {
        let Fields { own, conversation, common } = Fields::<R>::read(body, &shared.ignored)?;
        starting.set_user(common.user.as_deref());
        let id = common.reply_id(R::ID_PREFIX)?;
        let (request, names, style) = own.translate(conversation, &shared, &model)?;
        let request = common.complete(Request { arrival: clock.arrival, ..request })?;
        let pending = model.pool(request).map_err(|error| names.refusal(error))?;
        Ok((pending, id, style, model))
    };
    let (pending, id, style, model) = state.process(body, start).await?;
    let pooled = pending.whole().await.map_err(|failure| ApiError::internal(failure).counted())?;
    record.set_usage(pooled.usage);

    let usage = UsageInfo::new(pooled.usage, !state.settings.integer_usage);
    let heading = Heading { id, created: clock.unix_time as u64, model: model.id.clone(), usage };
    let json = deliver::run(pooled.vectors.iter().map(Vec::len).sum(), move || {
        serde_json::to_string(&R::reply(heading, pooled, style)).map_err(ApiError::internal)
    });
    let json = json.await.map_err(ApiError::counted)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

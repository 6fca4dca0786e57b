//! Text to ids and back, in llama-cpp-python's shapes under `/extras` and in vLLM's elsewhere.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokenmill_chat::reply::Generator;
use utoipa::{IntoParams, ToSchema};

use super::Shared;
use super::tokenize_request::{Context, TokenizeRequest};
use crate::error::ApiError;
use crate::parameters;
use crate::state::Model;

/// One id of a few bytes can stand for hundreds.
const MAX_TEXT_BYTES: usize = 32 << 20;
const MAX_TOKEN_STRINGS: usize = 1 << 20;

#[derive(Deserialize, ToSchema)]
pub struct TextInput {
    input: String,
}

#[derive(Deserialize, ToSchema)]
pub struct TokenInput {
    tokens: Vec<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ModelChoice {
    /// An id or alias. Absent, the first model.
    model: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct TokenList {
    tokens: Vec<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct TokenCount {
    count: usize,
}

#[derive(Serialize, ToSchema)]
pub struct PlainText {
    text: String,
}

#[derive(Serialize, ToSchema)]
pub struct TokenizeResponse {
    count: usize,
    max_model_len: usize,
    tokens: Vec<u32>,
    /// With `return_token_strs`, each token's text.
    token_strs: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub struct DetokenizeResponse {
    prompt: String,
}

#[derive(Serialize, ToSchema)]
pub struct TokenizerInfo {
    tokenizer_class: &'static str,
    bos_token: Option<String>,
    eos_token: Option<String>,
    pad_token: Option<String>,
    unk_token: Option<String>,
    add_bos_token: bool,
    /// The served context.
    model_max_length: usize,
    /// Jinja source.
    chat_template: Option<String>,
}

/// Tokenize a raw prompt
#[utoipa::path(post, path = "/extras/tokenize", request_body = TextInput, responses(
    (status = 200, description = "The ids, with BOS if the model adds it", body = TokenList),
))]
pub async fn tokenize_text(state: Shared, body: Body) -> Result<Response, ApiError> {
    answer(state, body, |text: TextInput, at| Ok(TokenList { tokens: text.encode(at.model)? }))
        .await
}

/// Count the tokens of a raw prompt
#[utoipa::path(post, path = "/extras/tokenize/count", request_body = TextInput, responses(
    (status = 200, description = "The count, with BOS if the model adds it", body = TokenCount),
))]
pub async fn count_tokens(state: Shared, body: Body) -> Result<Response, ApiError> {
    let count = |text: TextInput, &Context { model, .. }: &Context| {
        Ok(TokenCount { count: text.encode(model)?.len() })
    };
    answer(state, body, count).await
}

/// Turn ids into text, without control tokens
#[utoipa::path(post, path = "/extras/detokenize", request_body = TokenInput, responses(
    (status = 200, description = "The text", body = PlainText),
))]
pub async fn detokenize_text(state: Shared, body: Body) -> Result<Response, ApiError> {
    let decode = |ids: TokenInput, &Context { model, .. }: &Context| {
        Ok(PlainText { text: model.tokenizer().decode(&ids.checked(model)?) })
    };
    answer(state, body, decode).await
}

/// Tokenize a raw prompt or a conversation
#[utoipa::path(post, path = "/tokenize", request_body = TokenizeRequest, responses(
    (status = 200, description = "The ids", body = TokenizeResponse),
))]
pub async fn tokenize(state: Shared, body: Body) -> Result<Response, ApiError> {
    let encode = |request: TokenizeRequest, context: &Context| {
        let (model, wants_strings) = (context.model, request.return_token_strs == Some(true));
        let tokens = request.encode(context)?;
        if wants_strings && tokens.len() > MAX_TOKEN_STRINGS {
            let message = format!("At most {MAX_TOKEN_STRINGS} tokens can be listed as text.");
            return Err(ApiError::bad_request("return_token_strs", message));
        }
        let token_strs = wants_strings.then(|| tokens.iter().map(|&id| spell(model, id)).collect());
        let max_model_len = model.engine().context();
        Ok(TokenizeResponse { count: tokens.len(), max_model_len, tokens, token_strs })
    };
    answer(state, body, encode).await
}

/// Turn ids into text, control tokens included
#[utoipa::path(post, path = "/detokenize", request_body = TokenInput, responses(
    (status = 200, description = "The text", body = DetokenizeResponse),
))]
pub async fn detokenize(state: Shared, body: Body) -> Result<Response, ApiError> {
    let decode = |ids: TokenInput, &Context { model, .. }: &Context| {
        let (tokens, tokenizer) = (ids.checked(model)?, model.tokenizer());
        let bytes: Vec<_> =
            tokens.iter().flat_map(|&id| tokenizer.token_bytes(id)).copied().collect();
        let stripped = bytes.strip_prefix(b" ").filter(|_| tokenizer.strips_leading_space());
        Ok(DetokenizeResponse {
            prompt: String::from_utf8_lossy(stripped.unwrap_or(&bytes)).into(),
        })
    };
    answer(state, body, decode).await
}

/// Describe a model's tokenizer
#[utoipa::path(get, path = "/tokenizer_info", params(ModelChoice), responses(
    (status = 200, description = "Its special tokens and chat template", body = TokenizerInfo),
))]
pub async fn tokenizer_info(
    state: Shared,
    choice: Result<Query<ModelChoice>, QueryRejection>,
) -> Result<Json<TokenizerInfo>, ApiError> {
    let choice = choice.map_err(|error| ApiError::bad_request("model", error))?;
    let model = state.model(choice.model.as_deref()).await?;
    let (model, tokenizer) = (&model.generator, model.generator.tokenizer());
    let named = |wanted| {
        tokenizer.named_tokens().find(|&(name, _)| name == wanted).map(|(_, id)| spell(model, id))
    };
    Ok(Json(TokenizerInfo {
        // transformers' class for a tokenizer that is defined by its data alone.
        tokenizer_class: "PreTrainedTokenizerFast",
        bos_token: named("bos_token"),
        eos_token: named("eos_token")
            .or_else(|| Some(spell(model, *tokenizer.end_tokens().first()?))),
        pad_token: named("pad_token"),
        unk_token: named("unk_token"),
        add_bos_token: !tokenizer.leading_tokens().is_empty(),
        model_max_length: model.engine().context(),
        chat_template: model.template().map(|template| template.source().into()),
    }))
}

/// Parses, works and writes the reply in a lane, since each can take long.
async fn answer<Input: DeserializeOwned + 'static, Output: Serialize + 'static>(
    state: Shared,
    body: Body,
    work: fn(Input, &Context) -> Result<Output, ApiError>,
) -> Result<Response, ApiError> {
    let shared = Arc::clone(&state);
    let respond = move |body: &[u8], model: Arc<Model>| {
        let (given, body_bytes) = (parameters::parse(body)?, body.len());
        let (input, declared) = (parameters::read(&given)?, parameters::declared::<Input>());
        let unknown = given.keys().filter(|&it| it != "model" && !declared.contains(&it.as_str()));
        unknown.for_each(|name| shared.ignored.log(name));
        drop(given);
        let allows_templates = shared.allows_request_templates();
        let context = Context {
            model: &model.generator,
            sources: &shared.settings.media_sources,
            allows_templates,
            body_bytes,
        };
        Ok(Json(work(input, &context)?).into_response())
    };
    state.process(body, respond).await
}

impl TextInput {
    fn encode(self, model: &Generator) -> Result<Vec<u32>, ApiError> {
        let tokens = model.tokenizer().encode(&self.input, true);
        tokens.map_err(|error| ApiError::bad_request("input", error))
    }
}

impl TokenInput {
    fn checked(self, model: &Generator) -> Result<Vec<u32>, ApiError> {
        // A model can have, and so generate, more ids than its tokenizer knows.
        let size = model.engine().vocab_size().max(model.tokenizer().vocab_size());
        if let Some(id) = self.tokens.iter().find(|&&id| id as usize >= size) {
            let message = format!("The token id {id} is outside the vocabulary of {size} tokens.");
            return Err(ApiError::bad_request("tokens", message));
        }
        let lengths = self.tokens.iter().map(|&id| model.tokenizer().token_bytes(id).len());
        if lengths.sum::<usize>() > MAX_TEXT_BYTES {
            let message = format!("The text would be larger than {} MiB.", MAX_TEXT_BYTES >> 20);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message).param("tokens"));
        }
        Ok(self.tokens)
    }
}

fn spell(model: &Generator, id: u32) -> String {
    String::from_utf8_lossy(model.tokenizer().token_bytes(id)).into()
}

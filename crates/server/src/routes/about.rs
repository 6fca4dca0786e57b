//! What the server says about itself: its version and its OpenAPI specification.

use axum::Json;
use serde::Serialize;
use utoipa::openapi::path::{HttpMethod, Operation};
use utoipa::openapi::schema::SchemaType;
use utoipa::openapi::security::{
    ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityRequirement, SecurityScheme,
};
use utoipa::openapi::{self, Content, Header, Object, Ref, RefOr, ResponseBuilder, Schema, Type};
use utoipa::{OpenApi, ToSchema};

use super::{Shared, controller, generate, health, metrics, models, render, tokenizer};
use crate::access::OPEN_PATHS;
use crate::error::ApiError;
use crate::messages::{self, MessagesError};
use crate::pooling;
use crate::request_log::REQUEST_ID;
use crate::responses::routes as responses;
use crate::transfer::KvTransferParams;

#[derive(OpenApi)]
#[openapi(
    info(title = "tokenmill", description = "An OpenAI-compatible server for language models."),
    paths(
        generate::chat_completions,
        generate::completions,
        responses::create,
        responses::connect,
        responses::retrieve,
        responses::delete,
        messages::create,
        messages::count_tokens,
        pooling::embed,
        pooling::score,
        pooling::rank,
        render::chat,
        render::completions,
        render::responses,
        models::list,
        models::describe,
        tokenizer::tokenize_text,
        tokenizer::count_tokens,
        tokenizer::detokenize_text,
        tokenizer::tokenize,
        tokenizer::detokenize,
        tokenizer::tokenizer_info,
        health::liveness,
        health::readiness,
        metrics::scrape,
        controller::control,
        version,
        specification,
    ),
    components(schemas(MessagesError, ApiError))
)]
struct Annotated;

#[derive(Serialize, ToSchema)]
pub struct Version {
    version: &'static str,
}

/// The server's version
#[utoipa::path(get, path = "/version", tag = "about", responses(
    (status = 200, description = "tokenmill's version", body = Version),
))]
pub async fn version() -> Json<Version> {
    Json(Version { version: env!("CARGO_PKG_VERSION") })
}

/// This specification
#[utoipa::path(get, path = "/openapi.json", tag = "about", responses(
    (status = 200, description = "An OpenAPI 3.1 document", body = Object),
))]
pub async fn specification(state: Shared) -> Json<openapi::OpenApi> {
    let mut document = Annotated::openapi();
    for (method, path, alias, id) in [
        (HttpMethod::Get, "/health", "/ping", "ping"),
        (HttpMethod::Post, "/v1/reward", "/v1/chat/reward", "score_chat"),
        (HttpMethod::Post, "/v1/rerank", "/v2/rerank", "rank_v2"),
    ] {
        if let Some(mut copy) = document.paths.get_path_operation(path, method.clone()).cloned() {
            copy.operation_id = Some(id.into());
            document.paths.add_path_operation(alias, vec![method], copy);
        }
    }
    for (path, item) in &mut document.paths.paths {
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            add_shared_responses(path, operation);
            if !OPEN_PATHS.contains(&path.as_str()) {
                operation.security = Some(security(state.settings.api_keys.is_empty()));
            }
        }
    }
    let components = document.components.get_or_insert_default();
    components.add_security_schemes_from_iter([
        ("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer))),
        ("api_key", SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new("x-api-key")))),
    ]);
    let mut add_field = |owner: &str, name: &str, schema: RefOr<Schema>| {
        if let Some(RefOr::T(Schema::Object(owner))) = components.schemas.get_mut(owner) {
            owner.properties.insert(name.into(), schema);
        }
    };
    // `State::process` reads this field, so these types do not declare it.
    for request in ["TextInput", "TokenInput", "TokenizeRequest"] {
        let types = SchemaType::from_iter([Type::String, Type::Null]);
        add_field(request, "model", Object::with_type(types).into());
    }
    // And `with_ticket` writes this one.
    for reply in ["Envelope_ChatChoice", "Envelope_CompletionChoice", "ResponseObject", "Message"] {
        let ticket = Ref::from_schema_name(KvTransferParams::name());
        add_field(reply, "kv_transfer_params", ticket.into());
    }
    Json(document)
}

/// The errors that come from what routes share, rather than from their handlers.
fn add_shared_responses(path: &str, operation: &mut Operation) {
    let has_body = operation.request_body.is_some();
    let has_input = has_body || operation.parameters.as_ref().is_some_and(|all| !all.is_empty());
    let is_for_all_models = ["/v1/models", "/controller/scheduler"].contains(&path);
    let names_model = has_input && !is_for_all_models && path != "/metrics";
    let is_messages = messages::serves(path);
    let shape = if is_messages { "MessagesError" } else { "ApiError" };
    for (status, applies, meaning) in [
        (400, has_input, "The request cannot be served as it is"),
        (401, !OPEN_PATHS.contains(&path), "The API key is missing or wrong"),
        (403, true, "The `Origin` or `Host` is not allowed"),
        (404, names_model, "There are several models, and none has this name"),
        (408, has_body, "The body stopped arriving"),
        (413, has_body, "The body is too large"),
        (422, has_body && !is_messages, "A field is missing, mistyped or out of range"),
        (429, has_body, "Too many requests are waiting"),
        (500, true, "The server failed"),
        (503, names_model || is_for_all_models, "The model is not available now"),
    ] {
        if applies {
            let body = Content::new(Some(Ref::from_schema_name(shape)));
            let error =
                ResponseBuilder::new().description(meaning).content("application/json", body);
            operation.responses.responses.entry(status.to_string()).or_insert(error.into());
        }
    }
    for response in operation.responses.responses.values_mut() {
        if let RefOr::T(response) = response {
            response.headers.insert(REQUEST_ID.to_string(), Header::default());
        }
    }
}

fn security(is_optional: bool) -> Vec<SecurityRequirement> {
    let schemes = ["bearer", "api_key"].map(|name| SecurityRequirement::new(name, [""; 0]));
    schemes.into_iter().chain(is_optional.then(SecurityRequirement::default)).collect()
}

//! The served models, in a shape that OpenAI's, FastDeploy's and llama-cpp-python's clients all read.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::HeaderMap;
use serde::Serialize;
use tokenmill_chat::Task;
use tokenmill_chat::prompt::Modality;
use tokenmill_chat::reply::Generator;
use utoipa::ToSchema;

use super::Shared;
use crate::error::ApiError;
use crate::messages::AnthropicModel;
use crate::models::{self, Listing};
use crate::state::State;

#[derive(Serialize, ToSchema)]
pub struct ModelList {
    object: &'static str,
    data: Vec<ModelInfo>,
}

#[derive(Serialize, ToSchema)]
pub struct ModelInfo {
    id: String,
    object: &'static str,
    /// When the server started, in Unix time.
    created: u64,
    owned_by: &'static str,
    /// The id of the model, which for an alias or an adapter differs from `id`.
    root: String,
    /// For an adapter, the id of its model.
    parent: Option<String>,
    /// The served context. It can be null for a model that has not been loaded yet.
    max_model_len: Option<usize>,
    /// Those of `generate`, `embed`, `score` and `rank` that it can do. Null unless it is loaded.
    tasks: Option<Vec<&'static str>>,
    /// Those of `text`, `image`, `video` and `audio` that it takes. Null unless it is loaded.
    input_modalities: Option<Vec<&'static str>>,
    permission: Vec<ModelPermission>,
    /// Always empty.
    permissions: Vec<String>,
    #[serde(flatten)]
    anthropic: AnthropicModel,
}

#[derive(Serialize, ToSchema)]
struct ModelPermission {
    id: String,
    object: &'static str,
    created: u64,
    allow_create_engine: bool,
    allow_sampling: bool,
    allow_logprobs: bool,
    allow_search_indices: bool,
    allow_view: bool,
    allow_fine_tuning: bool,
    organization: &'static str,
    group: Option<String>,
    is_blocking: bool,
}

impl ModelInfo {
    fn new(state: &State, listing: &Listing, name: &str, headers: &HeaderMap) -> Self {
        let loaded = state.models.loaded(&listing.id);
        let served = loaded.as_ref().map(|generator| generator.engine().context());
        let context = served.or(listing.context);
        let permission = ModelPermission {
            id: format!("modelperm-{}", listing.id),
            object: "model_permission",
            created: state.created,
            allow_create_engine: false,
            allow_sampling: true,
            allow_logprobs: true,
            allow_search_indices: false,
            allow_view: true,
            allow_fine_tuning: false,
            organization: "*",
            group: None,
            is_blocking: false,
        };
        Self {
            id: name.into(),
            object: "model",
            created: state.created,
            owned_by: "tokenmill",
            root: listing.id.clone(),
            parent: listing.adapter(Some(name)).map(|_| listing.id.clone()),
            max_model_len: context,
            tasks: loaded.as_deref().map(tasks),
            input_modalities: loaded.as_deref().map(input_modalities),
            permission: vec![permission],
            permissions: Vec::new(),
            anthropic: AnthropicModel::new(headers, name, state.created, context),
        }
    }
}

fn tasks(generator: &Generator) -> Vec<&'static str> {
    let name = |task| match task {
        Task::Generate => "generate",
        Task::Embed => "embed",
        Task::Score => "score",
        Task::Rank => "rank",
    };
    Task::possible(generator.engine().abilities()).map(name).collect()
}

fn input_modalities(generator: &Generator) -> Vec<&'static str> {
    let all = [(Modality::Image, "image"), (Modality::Video, "video"), (Modality::Audio, "audio")];
    let taken = all.into_iter().filter(|&(modality, _)| generator.check_takes(modality).is_ok());
    std::iter::once("text").chain(taken.map(|(_, name)| name)).collect()
}

/// List the models, each followed by its aliases and adapters
#[utoipa::path(get, path = "/v1/models", operation_id = "list_models", responses(
    (status = 200, description = "The first is the default", body = ModelList),
))]
pub async fn list(state: Shared, headers: HeaderMap) -> Result<Json<ModelList>, ApiError> {
    let mut data = Vec::new();
    for listing in models::offered(&*state.models)? {
        let names = std::iter::once(&listing.id).chain(&listing.aliases).chain(&listing.adapters);
        data.extend(names.map(|name| ModelInfo::new(&state, &listing, name, &headers)));
    }
    Ok(Json(ModelList { object: "list", data }))
}

/// Describe a model, without loading it
#[utoipa::path(get, path = "/v1/models/{id}", operation_id = "describe_model",
    params(("id" = String, Path, description = "An id, alias or adapter.")),
    responses((status = 200, description = "The model", body = ModelInfo)),
)]
pub async fn describe(
    state: Shared,
    headers: HeaderMap,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<ModelInfo>, ApiError> {
    let Path(name) = name.map_err(|error| ApiError::bad_request("id", error))?;
    let listing = models::find(&*state.models, Some(&name))?;
    let is_listed = listing.aliases.contains(&name) || listing.adapters.contains(&name);
    let name = if is_listed { &name } else { &listing.id };
    Ok(Json(ModelInfo::new(&state, &listing, name, &headers)))
}

//! The served model, in a shape that OpenAI's, FastDeploy's and llama-cpp-python's clients all read.

use axum::Json;
use serde::Serialize;

use super::Shared;
use crate::error::ApiError;
use crate::state::Model;

#[derive(Serialize)]
pub struct ModelList {
    object: &'static str,
    data: Vec<ModelInfo>,
}

#[derive(Serialize)]
pub struct ModelInfo {
    id: String,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    root: String,
    parent: Option<String>,
    max_model_len: usize,
    permission: [String; 0],
    permissions: [String; 0],
}

impl ModelInfo {
    fn new(model: &Model) -> Self {
        Self {
            id: model.id.clone(),
            object: "model",
            created: model.created,
            owned_by: "tokenmill",
            root: model.id.clone(),
            parent: None,
            max_model_len: model.generator.engine().context(),
            permission: [],
            permissions: [],
        }
    }
}

pub async fn list(state: Shared) -> Result<Json<ModelList>, ApiError> {
    Ok(Json(ModelList { object: "list", data: vec![ModelInfo::new(&*state.model()?)] }))
}

/// With one model served, any name means that one.
pub async fn describe(state: Shared) -> Result<Json<ModelInfo>, ApiError> {
    Ok(Json(ModelInfo::new(&*state.model()?)))
}

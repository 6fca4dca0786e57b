//! Where the server gets its models, and which one a name means.

use std::sync::Arc;

use axum::http::StatusCode;
use tokenmill_chat::reply::Generator;

use crate::error::ApiError;

/// The models on offer. Only [`Self::acquire`] may block, and the others must not wait for it.
pub trait Models: Send + Sync {
    /// The first is the default.
    fn list(&self) -> Vec<Listing>;

    /// The id that `name` stands for, if it is a name that works but must not be shown.
    fn id_by_unlisted_name(&self, _name: &str) -> Option<String> {
        None
    }

    /// The model, if it is in memory. This does not count as using it. Metrics call this every
    /// second, and hold the result for a moment.
    fn loaded(&self, id: &str) -> Option<Arc<Generator>>;

    /// The model, loaded if need be. A request holds the result until its reply has ended.
    fn acquire(&self, id: &str) -> Result<Arc<Generator>, Unavailable>;

    /// Whether the server is still starting, and turns requests away.
    fn is_initializing(&self) -> bool;
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub id: String,
    pub aliases: Vec<String>,
    /// The names that mean the model with one of its generator's adapters.
    pub adapters: Vec<String>,
    /// The served context, if it is known.
    pub context: Option<usize>,
}

impl Listing {
    /// `name`, if it is that of one of its adapters.
    pub(crate) fn adapter(&self, name: Option<&str>) -> Option<&String> {
        self.adapters.iter().find(|adapter| Some(adapter.as_str()) == name)
    }
}

/// Why a model cannot serve now, in words for the client.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// The listings, once the server has started.
pub fn offered(models: &dyn Models) -> Result<Vec<Listing>, ApiError> {
    let listings = models.list();
    if listings.is_empty() || models.is_initializing() {
        return Err(ApiError::unavailable("The model is still loading."));
    }
    Ok(listings)
}

pub fn find(models: &dyn Models, name: Option<&str>) -> Result<Listing, ApiError> {
    let mut listings = offered(models)?;
    let Some(name) = name else { return Ok(listings.swap_remove(0)) };
    let by_id = listings.iter().position(|listing| listing.id == name);
    let has_name = |it: &Listing| it.aliases.iter().chain(&it.adapters).any(|own| own == name);
    let by_alias = || listings.iter().position(has_name);
    let by_unlisted = || {
        let id = models.id_by_unlisted_name(name)?;
        listings.iter().position(|listing| listing.id == id)
    };
    // A misspelt adapter must not quietly mean the model without it.
    let has_no_choice = matches!(&listings[..], [only] if only.adapters.is_empty());
    let first = (has_no_choice || name == "default").then_some(0);
    match by_id.or_else(by_alias).or_else(by_unlisted).or(first) {
        Some(index) => Ok(listings.swap_remove(index)),
        None => {
            let ids = listings.iter().flat_map(|it| [&it.id].into_iter().chain(&it.adapters));
            let ids = ids.map(String::as_str).collect::<Vec<_>>().join(", ");
            let message = format!("The model `{name}` does not exist. This server has: {ids}.");
            let error = ApiError::new(StatusCode::NOT_FOUND, message);
            Err(error.param("model").code("model_not_found"))
        }
    }
}

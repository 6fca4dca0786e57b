//! `/v1/rerank`, in the shape that Cohere, Jina and vLLM share.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenmill_chat::pooling::{Input, Output, Pooled, Request};
use utoipa::openapi::schema::AnyOfBuilder;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::errors::Names;
use super::fields::NoFields;
use super::{Heading, Route};
use crate::error::{ApiError, Fault};
use crate::state::{Model, State};
use crate::wire::schemas;
use crate::wire::unions::TextOrObject;

#[derive(Deserialize, ToSchema)]
pub struct RerankRequest {
    query: String,
    #[schema(schema_with = documents)]
    documents: Vec<TextOrObject>,
    /// List only this many of the best. 0 is all.
    top_n: Option<usize>,
    /// Repeat each result's text.
    return_documents: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct RerankResponse {
    #[serde(flatten)]
    #[schema(inline)]
    heading: Heading,
    results: Vec<RerankResult>,
}

#[derive(Serialize, ToSchema)]
struct RerankResult {
    /// The document's place in the request.
    index: usize,
    /// From 0 to 1.
    relevance_score: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<RerankDocument>,
}

#[derive(Serialize, ToSchema)]
struct RerankDocument {
    text: String,
}

pub struct Listing {
    top_n: usize,
    /// If they are to be returned.
    texts: Option<Vec<String>>,
}

impl Route for RerankRequest {
    const ID_PREFIX: &str = "rerank-";
    type Conversation = NoFields;
    type Style = Listing;

    fn translate(
        self,
        _: NoFields,
        _: &State,
        _: &Model,
    ) -> Result<(Request, Names, Listing), ApiError> {
        let texts = self.documents.into_iter().enumerate().map(read_document);
        let seconds: Vec<_> = texts.collect::<Result<_, _>>()?;
        let listing = Listing {
            top_n: self.top_n.filter(|&count| count > 0).unwrap_or(usize::MAX),
            texts: (self.return_documents == Some(true)).then(|| seconds.clone()),
        };
        let request = Request::new(Input::Pairs { first: self.query, seconds }, Output::Ranking);
        Ok((request, Names::list("documents"), listing))
    }

    fn reply(heading: Heading, pooled: Pooled, mut listing: Listing) -> impl Serialize {
        let best = pooled.ranking().into_iter().take(listing.top_n);
        let results = best.map(|(index, relevance_score)| {
            let text = listing.texts.as_mut().map(|texts| std::mem::take(&mut texts[index]));
            RerankResult {
                index,
                relevance_score,
                document: text.map(|text| RerankDocument { text }),
            }
        });
        RerankResponse { heading, results: results.collect() }
    }
}

fn read_document((index, document): (usize, TextOrObject)) -> Result<String, ApiError> {
    let path = || ["documents".into(), index.into(), "text".into()];
    match document {
        TextOrObject::Text(text) => Ok(text),
        TextOrObject::Object(mut fields) => match fields.swap_remove("text") {
            Some(Value::String(text)) => Ok(text),
            None | Some(Value::Null) => Err(ApiError::missing(path())),
            Some(_) => Err(ApiError::field(path(), Fault::TypeError, "must be a string")),
        },
    }
}

fn documents() -> RefOr<Schema> {
    let either = AnyOfBuilder::new().item(String::schema()).item(RerankDocument::schema());
    schemas::list(RefOr::T(Schema::AnyOf(either.build())))
}

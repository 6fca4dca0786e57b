//! `/v1/embeddings`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tokenmill_chat::pooling::{Item, Output, Pooled, Request};
use utoipa::ToSchema;

use super::errors::Names;
use super::fields::ConversationFields;
use super::{Heading, Route, cl100k};
use crate::error::{ApiError, Fault};
use crate::state::{Model, State};
use crate::wire::schemas;
use crate::wire::unions::{IdOr, IdsOr, TextOrList};

#[derive(Deserialize, ToSchema)]
pub struct EmbeddingRequest {
    #[schema(schema_with = schemas::prompt)]
    input: Option<TextOrList<IdOr<TextOrList<u32>>>>,
    #[schema(inline)]
    encoding_format: Option<Encoding>,
}

/// `base64` is of little-endian 32-bit floats.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Float,
    Base64,
}

#[derive(Serialize, ToSchema)]
pub struct EmbeddingResponse {
    object: &'static str,
    #[serde(flatten)]
    #[schema(inline)]
    heading: Heading,
    data: Vec<Embedding>,
}

#[derive(Serialize, ToSchema)]
struct Embedding {
    index: usize,
    object: &'static str,
    #[schema(inline)]
    embedding: Vector,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    Base64(String),
}

impl Route for EmbeddingRequest {
    const ID_PREFIX: &str = "embd-";
    type Conversation = ConversationFields;
    type Style = Encoding;

    fn translate(
        self,
        conversation: ConversationFields,
        state: &State,
        model: &Model,
    ) -> Result<(Request, Names, Encoding), ApiError> {
        let (request, names) = match self.input {
            Some(input) => {
                let (mut items, names) = read_input(input)?;
                if state.settings.cl100k_input {
                    cl100k::decode(&mut items, names)?;
                } else {
                    state.suspicions.check(&items, model);
                }
                (conversation.with_input(items)?, names)
            }
            None if conversation.has_messages() => {
                conversation.with_messages(Output::Embedding, state)?
            }
            None => {
                let problem = "this field or `messages` is required";
                return Err(ApiError::field(["input".into()], Fault::Missing, problem));
            }
        };
        Ok((request, names, self.encoding_format.unwrap_or_default()))
    }

    fn reply(heading: Heading, pooled: Pooled, encoding: Encoding) -> impl Serialize {
        let data = pooled.vectors.into_iter().enumerate().map(|(index, values)| {
            let embedding = match encoding {
                Encoding::Float => Vector::Floats(values),
                Encoding::Base64 => {
                    let bytes = Vec::from_iter(values.into_iter().map(f32::to_le_bytes));
                    Vector::Base64(STANDARD.encode(bytes.as_flattened()))
                }
            };
            Embedding { index, object: "embedding", embedding }
        });
        EmbeddingResponse { object: "list", heading, data: data.collect() }
    }
}

fn read_input(input: TextOrList<IdOr<TextOrList<u32>>>) -> Result<(Vec<Item>, Names), ApiError> {
    let list = match input {
        TextOrList::Text(text) => return Ok((vec![Item::Text(text)], Names::single("input"))),
        TextOrList::List(list) => list,
    };
    match IdsOr::sort(list) {
        Some(IdsOr::Ids(ids)) => Ok((vec![Item::Tokens(ids)], Names::single("input"))),
        Some(IdsOr::Others(items)) => {
            let items = items.into_iter().map(|item| match item {
                TextOrList::Text(text) => Item::Text(text),
                TextOrList::List(ids) => Item::Tokens(ids),
            });
            Ok((items.collect(), Names::list("input")))
        }
        None => {
            let problem = "must hold either token ids or inputs, not both";
            Err(ApiError::field(["input".into()], Fault::TypeError, problem))
        }
    }
}

//! `/v1/reward`.

use serde::{Deserialize, Serialize};
use tokenmill_chat::pooling::{Output, Pooled, Request};
use utoipa::ToSchema;

use super::errors::Names;
use super::fields::ConversationFields;
use super::{Heading, Route};
use crate::error::ApiError;
use crate::state::{Model, State};

#[derive(Deserialize, ToSchema)]
pub struct RewardRequest {}

#[derive(Serialize, ToSchema)]
pub struct RewardResponse {
    object: &'static str,
    #[serde(flatten)]
    #[schema(inline)]
    heading: Heading,
    data: Vec<Reward>,
}

#[derive(Serialize, ToSchema)]
struct Reward {
    index: usize,
    object: &'static str,
    /// One for each label.
    score: Vec<f32>,
}

impl Route for RewardRequest {
    const ID_PREFIX: &str = "reward-";
    type Conversation = ConversationFields;
    type Style = ();

    fn translate(
        self,
        conversation: ConversationFields,
        state: &State,
        _: &Model,
    ) -> Result<(Request, Names, ()), ApiError> {
        let (request, names) = conversation.with_messages(Output::Scores, state)?;
        Ok((request, names, ()))
    }

    fn reply(heading: Heading, pooled: Pooled, (): ()) -> impl Serialize {
        let all = pooled.vectors.into_iter().enumerate();
        let data = all.map(|(index, score)| Reward { index, object: "reward", score }).collect();
        // FastDeploy's word for this reply.
        RewardResponse { object: "object", heading, data }
    }
}

//! The request fields that the pooling routes share.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::pooling::{Input, Item, Output, Request, Truncation};
use tokenmill_chat::prompt::Conversation;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::Route;
use super::errors::Names;
use crate::error::ApiError;
use crate::parameters::{self, IgnoredNames};
use crate::stamps::random_id;
use crate::state::State;
use crate::unsupported;
use crate::wire::unions::{IdOr, IdsOr};
use crate::wire::{
    AsObject, RequestMessage, check_template, ending, ids_or_messages, preferred_replica,
    read_messages, read_request_id, schemas,
};

pub struct Fields<R: Route> {
    pub own: R,
    pub conversation: R::Conversation,
    pub common: CommonFields,
}

#[derive(Deserialize, ToSchema)]
pub struct CommonFields {
    /// An id or alias. With one model served, any name means that one.
    #[serde(rename = "model")]
    _model: Option<String>,
    /// Only logged.
    pub user: Option<String>,
    /// The reply's id, after the usual prefix.
    request_id: Option<String>,
    /// Keep this many tokens of each item, special tokens included. -1 is the model's limit.
    #[schema(minimum = -1)]
    truncate_prompt_tokens: Option<i64>,
    /// Lower goes first.
    priority: Option<i64>,
    /// Requests share cached prefixes only if their salts are equal.
    #[schema(min_length = 1, max_length = 1024)]
    cache_salt: Option<String>,
    /// The replica to serve this, counted from 0. If it cannot, another does.
    gpu_preference: Option<i64>,
}

/// Those of embeddings and reward.
#[derive(Deserialize, ToSchema)]
pub struct ConversationFields {
    #[schema(schema_with = schemas::messages)]
    messages: Option<Vec<IdOr<AsObject<RequestMessage>>>>,
    /// False by default.
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
    /// Jinja source to use in place of the model's.
    chat_template: Option<String>,
    /// Variables for the template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Media cannot be pooled, so this must be empty.
    #[schema(value_type = Option<Object>)]
    mm_processor_kwargs: Option<Map<String, Value>>,
    /// Whether the tokenizer adds its own, such as BOS, CLS and SEP.
    add_special_tokens: Option<bool>,
    /// Keep only this many first values.
    #[schema(minimum = 1)]
    dimensions: Option<usize>,
    /// Give an embedding length 1, or turn scores into probabilities.
    normalize: Option<bool>,
}

/// For a route that takes no conversation.
#[derive(Deserialize, ToSchema)]
pub struct NoFields {}

impl<R: Route> Fields<R> {
    pub fn read(body: &[u8], ignored: &IgnoredNames) -> Result<Self, ApiError> {
        use parameters::{declared, read};
        let given = parameters::parse(body)?;
        let fields =
            Self { own: read(&given)?, conversation: read(&given)?, common: read(&given)? };
        let declared = [declared::<R>(), declared::<R::Conversation>(), declared::<CommonFields>()];
        let served = |name: &str| declared.iter().any(|names| names.contains(&name));
        unsupported::check(&given, served)?.into_iter().for_each(|name| ignored.log(name));
        Ok(fields)
    }
}

impl CommonFields {
    pub fn reply_id(&self, prefix: &str) -> Result<String, ApiError> {
        let id = read_request_id(self.request_id.as_deref())?;
        Ok(format!("{prefix}{}", id.unwrap_or_else(random_id)))
    }

    pub fn complete(self, request: Request) -> Result<Request, ApiError> {
        let truncation = match self.truncate_prompt_tokens {
            None => Truncation::Refuse,
            Some(-1) => Truncation::ToContext,
            Some(..-1) => {
                return Err(ApiError::out_of_range("truncate_prompt_tokens", "at least -1"));
            }
            Some(tokens) => Truncation::To(tokens as usize),
        };
        let (priority, cache_salt) = (self.priority.unwrap_or(0), self.cache_salt.map(Into::into));
        let replica = preferred_replica(self.gpu_preference);
        Ok(Request { truncation, priority, cache_salt, replica, ..request })
    }
}

impl ConversationFields {
    pub fn has_messages(&self) -> bool {
        self.messages.is_some()
    }

    /// A request for `items`, which came in `input` rather than in these fields.
    pub fn with_input(self, items: Vec<Item>) -> Result<Request, ApiError> {
        self.check_no_template("`input`")?;
        if self.has_messages() {
            return Err(ApiError::bad_request(
                "messages",
                "`messages` cannot be used with `input`.",
            ));
        }
        self.into_request(items, Output::Embedding)
    }

    pub fn with_messages(
        mut self,
        output: Output,
        state: &State,
    ) -> Result<(Request, Names), ApiError> {
        let mut names = Names::single("messages");
        let item = match ids_or_messages(self.messages.take())? {
            IdsOr::Ids(ids) if ids.is_empty() => Item::Tokens(ids),
            IdsOr::Ids(ids) => {
                self.check_no_template("token ids")?;
                Item::Tokens(ids)
            }
            IdsOr::Others(messages) => {
                if output == Output::Embedding {
                    self.add_special_tokens.get_or_insert(true);
                }
                let prompts = self.add_generation_prompt.or(Some(false));
                Item::Conversation(Conversation {
                    messages: read_messages(messages, None)?,
                    variables: self.chat_template_kwargs.take().unwrap_or_default(),
                    ending: ending(prompts, self.continue_final_message)?,
                    ..Conversation::default()
                })
            }
        };
        check_template(self.chat_template.as_deref(), state.allows_request_templates())?;
        if self.chat_template.is_some() {
            names.template = "chat_template";
        }
        Ok((self.into_request(vec![item], output)?, names))
    }

    fn check_no_template(&self, untemplated: &str) -> Result<(), ApiError> {
        let fields = [
            ("add_generation_prompt", self.add_generation_prompt == Some(true)),
            ("continue_final_message", self.continue_final_message == Some(true)),
            ("chat_template", self.chat_template.is_some()),
            ("chat_template_kwargs", has_keys(self.chat_template_kwargs.as_ref())),
        ];
        let Some((field, _)) = fields.into_iter().find(|(_, is_set)| *is_set) else {
            return Ok(());
        };
        Err(ApiError::bad_request(field, format!("`{field}` cannot be used with {untemplated}.")))
    }

    fn into_request(self, items: Vec<Item>, output: Output) -> Result<Request, ApiError> {
        if has_keys(self.mm_processor_kwargs.as_ref()) {
            return Err(ApiError::unsupported("mm_processor_kwargs", "`mm_processor_kwargs`"));
        }
        Ok(Request {
            template: self.chat_template,
            add_special_tokens: self.add_special_tokens,
            dimensions: self.dimensions,
            normalize: self.normalize,
            ..Request::new(Input::Items(items), output)
        })
    }
}

fn has_keys(object: Option<&Map<String, Value>>) -> bool {
    object.is_some_and(|object| !object.is_empty())
}

impl<R: Route> PartialSchema for Fields<R> {
    fn schema() -> RefOr<Schema> {
        schemas::merged([R::schema(), R::Conversation::schema(), CommonFields::schema()])
    }
}

impl<R: Route> ToSchema for Fields<R> {
    fn name() -> Cow<'static, str> {
        R::name()
    }

    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        R::schemas(schemas);
        R::Conversation::schemas(schemas);
    }
}

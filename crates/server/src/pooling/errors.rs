//! Refusals, worded with the field names of a request.

use tokenmill_chat::pooling::{Place, PoolError, Problem};
use tokenmill_chat::reply::{GenerateError, OutOfRange};
use tokenmill_tokenizer::TokenizerError;

use crate::error::ApiError;
use crate::refusals;
use crate::wire;

#[derive(Clone, Copy)]
pub struct Names {
    /// The field that holds the items.
    items: &'static str,
    is_list: bool,
    pub template: &'static str,
}

impl Names {
    pub fn single(field: &'static str) -> Self {
        Self { items: field, is_list: false, template: field }
    }

    pub fn list(field: &'static str) -> Self {
        Self { is_list: true, ..Self::single(field) }
    }

    pub fn of(self, place: Place) -> String {
        match place {
            Place::Item(index) if self.is_list => format!("{}[{index}]", self.items),
            Place::Item(_) | Place::List => self.items.into(),
            Place::First => "query".into(),
        }
    }

    pub fn refusal(self, error: PoolError) -> ApiError {
        let names = wire::Names { template: self.template, ..wire::Names::new(self.items, "") };
        match error {
            PoolError::Unable(unable) => refusals::refusal(unable.into(), names),
            PoolError::Submit(error) => refusals::refusal(error.into(), names),
            PoolError::OutOfRange(OutOfRange { field, expected }) => {
                ApiError::out_of_range(field, expected)
            }
            PoolError::Template(GenerateError::NoTemplate) => ApiError::bad_request(
                "messages",
                "This model has no chat template to apply. Send one in `chat_template`, or token \
                 ids in `messages`.",
            ),
            PoolError::Template(error) => refusals::refusal(error, names),
            PoolError::Input { place, problem } => self.bad_input(place, &problem),
        }
    }

    fn bad_input(self, place: Place, problem: &Problem) -> ApiError {
        let name = self.of(place);
        let advice = match problem {
            Problem::TooLong { context, .. } => {
                let is_pair = self.items == "documents" && place != Place::First;
                let message = format!(
                    "This model's maximum context length is {context} tokens. However, {name}{} \
                     {problem}. Shorten it, or set `truncate_prompt_tokens` to -1 to have it cut.",
                    if is_pair { " with the query" } else { "" },
                );
                return ApiError::bad_request(&name, message).code("context_length_exceeded");
            }
            Problem::Tokenizer(error @ TokenizerError::NoRoom { .. }) => {
                return ApiError::bad_request("truncate_prompt_tokens", error);
            }
            Problem::UnknownToken { .. } if self.items == "input" => {
                " Integers must be this model's own token ids. LangChain's OpenAIEmbeddings sends \
                 OpenAI's unless it is given `check_embedding_ctx_length=False`. A server started \
                 with --cl100k-input reads those."
            }
            Problem::TooManyItems { .. }
            | Problem::TooManyTokens { .. }
            | Problem::ReplyTooLarge { .. } => " Split it among several requests.",
            _ => "",
        };
        ApiError::bad_request(&name, format_args!("{name} {problem}.{advice}"))
    }
}

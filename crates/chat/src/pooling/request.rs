//! What a caller asks to have pooled, and the limits on it.

use std::sync::Arc;
use std::time::Instant;

use tokenmill_engine::Adapter;

use super::error::{Place, PoolError, Problem};
use crate::prompt::Conversation;
use crate::reply::{check_salt, ensure};

pub(super) const MAX_ITEMS: usize = 16_384;
/// Numbers in one reply: enough for OpenAI's 2,048 inputs at 4,096 dimensions.
const MAX_VALUES: usize = 8 << 20;

pub enum Item {
    /// Raw text, in which the text of a special token becomes its id.
    Text(String),
    Tokens(Vec<u32>),
    /// Rendered by the request's chat template, or else the model's. An encoder that has neither
    /// reads the contents as lines of text; for scores, the last is the second text of a pair.
    Conversation(Conversation),
}

pub enum Input {
    Items(Vec<Item>),
    /// One item for each of `seconds`. All are raw text.
    Pairs {
        first: String,
        seconds: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Embedding,
    /// One for each label.
    Scores,
    /// The score of a head that has only one label.
    Ranking,
}

/// What happens to a long item. Special tokens count, and are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truncation {
    Refuse,
    ToContext,
    To(usize),
}

/// [`Request::new`] gives the defaults.
pub struct Request {
    pub input: Input,
    pub output: Output,
    /// Jinja source to use in place of the model's template.
    pub template: Option<String>,
    /// Whether the tokenizer adds its own, such as CLS and SEP. By default it does to text, but not
    /// to ids or to what a template wrote. In those two it never doubles one.
    pub add_special_tokens: Option<bool>,
    pub truncation: Truncation,
    /// Keep only this many first values.
    pub dimensions: Option<usize>,
    /// An embedding gets length 1, by default unless the model's sentence-transformers files leave
    /// that out. Scores go through sigmoid, or softmax if there are several; by default they do not.
    pub normalize: Option<bool>,
    /// Lower goes first.
    pub priority: i64,
    /// Requests share cached prefixes only if their salts are equal.
    pub cache_salt: Option<Arc<str>>,
    pub adapter: Option<Arc<Adapter>>,
    /// The replica to go to. If that one cannot serve, another does.
    pub replica: Option<usize>,
    /// When the caller first heard of the request, which its timings count from.
    pub arrival: Instant,
}

impl Request {
    pub fn new(input: Input, output: Output) -> Self {
        Self {
            input,
            output,
            template: None,
            add_special_tokens: None,
            truncation: Truncation::Refuse,
            dimensions: None,
            normalize: None,
            priority: 0,
            cache_salt: None,
            adapter: None,
            replica: None,
            arrival: Instant::now(),
        }
    }

    /// Each item will give `width` numbers.
    pub(super) fn validate(&self, width: usize) -> Result<(), PoolError> {
        check_salt(self.cache_salt.as_deref())?;
        let keeps_some = self.truncation != Truncation::To(0);
        ensure(keeps_some, "truncate_prompt_tokens", "at least 1, or -1 for the model's limit")?;
        let items = match &self.input {
            Input::Items(items) => items.len(),
            Input::Pairs { seconds, .. } => seconds.len(),
        };
        let problem = match items {
            0 => Problem::Empty,
            _ if items > MAX_ITEMS => Problem::TooManyItems { items },
            _ if items * width > MAX_VALUES => {
                Problem::ReplyTooLarge { values: items * width, limit: MAX_VALUES }
            }
            _ => return Ok(()),
        };
        Err(problem.at(Place::List))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openai_s_largest_batch_fits_a_reply_and_more_does_not() {
        let request = |count| {
            let input = Input::Pairs { first: "a".into(), seconds: vec!["b".into(); count] };
            Request::new(input, Output::Embedding)
        };
        request(2048).validate(4096).unwrap();
        let error = request(2049).validate(4096).unwrap_err();
        assert!(error.to_string().ends_with("8392704 numbers, and the limit is 8388608"));
    }
}

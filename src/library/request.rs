//! What to generate, and how.

use tokenmill_chat::reply::{self, Grammar, Prompt, SamplingOverrides};

use super::message::conversation;
use crate::{ErrorKind, Message, Result};

/// A prompt with its settings, for [`Model::chat`](crate::Model::chat) and
/// [`Model::stream`](crate::Model::stream), which check them.
///
/// Sampling that is not set follows the model's own files, and is otherwise neutral.
///
/// ```
/// use tokenmill::{Finish, Message, Model, Request};
///
/// # let model = Model::load("tests/fixtures/llama/hf")?;
/// let messages = [Message::system("Be brief."), Message::user("Does water turn the wheel?")];
/// let reply = model.chat(Request::new(messages).regex("yes|no").seed(1))?;
/// assert!(reply.text == "yes" || reply.text == "no");
/// assert_eq!(reply.finish, Finish::Stop);
/// # Ok::<(), tokenmill::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    input: Input,
    sampling: SamplingOverrides,
    max_tokens: Option<usize>,
    stop: Vec<String>,
    shape: Option<Shape>,
    thinking: Option<bool>,
}

#[derive(Clone, Debug)]
enum Input {
    Messages(Vec<Message>),
    Raw(String),
}

#[derive(Clone, Debug)]
enum Shape {
    /// Still to be parsed.
    JsonSchema(String),
    Regex(String),
}

impl Request {
    /// Asks for the next turn of a conversation, which the model's chat template renders.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self::of(Input::Messages(messages.into_iter().collect()))
    }

    /// Asks for the continuation of a text, with no template. The text of a control token becomes
    /// its id here, so this is not for text that you do not trust.
    pub fn raw(text: impl Into<String>) -> Self {
        Self::of(Input::Raw(text.into()))
    }

    fn of(input: Input) -> Self {
        let sampling = SamplingOverrides::default();
        Self { input, sampling, max_tokens: None, stop: Vec::new(), shape: None, thinking: None }
    }

    /// The most tokens in the reply. By default it may fill the context.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// From 0, which always takes the likeliest token, to 2.
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = Some(temperature);
        self
    }

    /// Draws from only this many likeliest tokens. 0 is off.
    pub fn top_k(mut self, tokens: usize) -> Self {
        self.sampling.top_k = Some(tokens);
        self
    }

    /// Draws from the likeliest tokens whose probabilities add up to this. 1 is off.
    pub fn top_p(mut self, probability: f32) -> Self {
        self.sampling.top_p = Some(probability);
        self
    }

    /// Leaves out tokens with less than this part of the likeliest one's probability. 0 is off.
    pub fn min_p(mut self, part: f32) -> Self {
        self.sampling.min_p = Some(part);
        self
    }

    /// Above 1, makes tokens that have occurred less likely.
    pub fn repetition_penalty(mut self, penalty: f32) -> Self {
        self.sampling.repetition_penalty = Some(penalty);
        self
    }

    /// The same seed gives the same reply. The default is random.
    pub fn seed(mut self, seed: u64) -> Self {
        self.sampling.seed = Some(seed);
        self
    }

    /// Ends the reply just before this text. Each call adds one.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Holds the reply to a JSON Schema, given as JSON text, in place of any [`regex`](Self::regex).
    /// The model does not see the schema, so describe it in the prompt too.
    pub fn json_schema(mut self, schema: impl Into<String>) -> Self {
        self.shape = Some(Shape::JsonSchema(schema.into()));
        self
    }

    /// Holds the whole reply to a pattern, in place of any [`json_schema`](Self::json_schema).
    pub fn regex(mut self, pattern: impl Into<String>) -> Self {
        self.shape = Some(Shape::Regex(pattern.into()));
        self
    }

    /// Whether the model thinks before it answers, where its template has `enable_thinking`.
    pub fn thinking(mut self, is_on: bool) -> Self {
        self.thinking = Some(is_on);
        self
    }

    pub(super) fn translate(self) -> Result<reply::Request> {
        let Self { input, sampling, max_tokens, stop, shape, thinking } = self;
        let invalid = ErrorKind::InvalidInput;
        let prompt = match input {
            Input::Raw(text) => {
                invalid
                    .unless(thinking.is_none(), "`thinking` needs messages, not a raw prompt")?;
                Prompt::Text(text)
            }
            Input::Messages(messages) => {
                invalid.unless(!messages.is_empty(), "the conversation has no messages")?;
                let mut conversation = conversation(messages);
                let variable = thinking.map(|is_on| ("enable_thinking".into(), is_on.into()));
                conversation.variables.extend(variable);
                Prompt::Conversation(conversation)
            }
        };
        let grammar = shape.map(Shape::translate).transpose()?;
        Ok(reply::Request { sampling, max_tokens, stop, grammar, ..reply::Request::new(prompt) })
    }
}

impl Shape {
    fn translate(self) -> Result<Grammar> {
        match self {
            Self::Regex(pattern) => Ok(Grammar::Regex(pattern)),
            Self::JsonSchema(text) => {
                serde_json::from_str(&text).map(Grammar::JsonSchema).map_err(|error| {
                    ErrorKind::InvalidInput.because(format_args!("the schema is not JSON: {error}"))
                })
            }
        }
    }
}

/// One message from the user.
impl From<&str> for Request {
    fn from(question: &str) -> Self {
        Message::user(question).into()
    }
}

/// One message from the user.
impl From<String> for Request {
    fn from(question: String) -> Self {
        Message::user(question).into()
    }
}

/// One message from the user.
impl From<&String> for Request {
    fn from(question: &String) -> Self {
        Message::user(question).into()
    }
}

impl From<Message> for Request {
    fn from(message: Message) -> Self {
        Self::new([message])
    }
}

impl<const N: usize> From<[Message; N]> for Request {
    fn from(messages: [Message; N]) -> Self {
        Self::new(messages)
    }
}

impl From<Vec<Message>> for Request {
    fn from(messages: Vec<Message>) -> Self {
        Self::new(messages)
    }
}

impl From<&[Message]> for Request {
    fn from(messages: &[Message]) -> Self {
        messages.to_vec().into()
    }
}

impl From<&Vec<Message>> for Request {
    fn from(messages: &Vec<Message>) -> Self {
        messages.clone().into()
    }
}

//! What comes back, whole or in pieces.

use std::fmt;
use std::iter::FusedIterator;

use futures::StreamExt;
use tokenmill_chat::reply;

use crate::{Error, ErrorKind, Model, Result};

/// A finished reply. It displays as its text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The answer.
    pub text: String,
    /// What the model thought before it answered, without the markers around it.
    pub reasoning: String,
    /// The ids that were generated, the one that ended the reply included.
    pub tokens: Vec<u32>,
    /// Why it ended.
    pub finish: Finish,
    /// The length of the prompt, in tokens.
    pub prompt_tokens: usize,
    /// Those of them that came from the cache.
    pub cached_tokens: usize,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it, or it reached a stop string.
    Stop,
    /// It was cut off, by its token limit or the end of the context.
    Length,
}

/// The next piece of a reply, in whole characters. It displays as its text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// More of the answer. It may be empty.
    pub text: String,
    /// More of the reasoning, which comes before `text`. It may be empty.
    pub reasoning: String,
}

/// A reply that is being generated: an iterator that waits for each [`Delta`]. An error is its
/// last item. Dropping it cancels the work.
///
/// ```
/// use tokenmill::{Model, Request};
///
/// # let model = Model::load("tests/fixtures/llama/hf")?;
/// let mut stream = model.stream(Request::from("Hello").max_tokens(8))?;
/// let mut shown = String::new();
/// for delta in &mut stream {
///     shown += &delta?.text;
/// }
/// assert_eq!(shown, stream.into_reply()?.text);
/// # Ok::<(), tokenmill::Error>(())
/// ```
#[must_use = "dropping a stream cancels it"]
pub struct Stream {
    source: reply::Reply,
    text: String,
    reasoning: String,
    tokens: Vec<u32>,
    end: Option<Result<Finish>>,
    /// The engine must outlive its work.
    model: Model,
}

impl Stream {
    pub(super) fn new(source: reply::Reply, model: Model) -> Self {
        let (text, reasoning, tokens) = Default::default();
        Self { source, text, reasoning, tokens, end: None, model }
    }

    /// Waits for the rest, and gives the whole reply, with the pieces that were read already.
    pub fn into_reply(mut self) -> Result<Reply> {
        let finish = loop {
            match self.end.take() {
                Some(end) => break end?,
                None => drop(self.next()),
            }
        };
        let reply::Usage { prompt_tokens, cached_tokens, .. } = self.source.usage();
        let Self { text, reasoning, tokens, .. } = self;
        Ok(Reply { text, reasoning, tokens, finish, prompt_tokens, cached_tokens })
    }

    fn advance(&mut self) -> Result<Delta> {
        // Unlike the executors of tokio and futures, this one may run inside another.
        let delta = pollster::block_on(self.source.next())
            .ok_or_else(|| ErrorKind::Failed.because("the engine stopped"))?;
        let reply::Delta { text, reasoning, ids, finish, .. } = delta.map_err(Error::broken_off)?;
        self.text += &text;
        self.reasoning += &reasoning;
        self.tokens.extend(ids);
        self.end = finish.map(|finish| match finish {
            reply::Finish::Length => Ok(Finish::Length),
            reply::Finish::Stop | reply::Finish::ToolCalls => Ok(Finish::Stop),
        });
        Ok(Delta { text, reasoning })
    }
}

impl Iterator for Stream {
    type Item = Result<Delta>;

    fn next(&mut self) -> Option<Result<Delta>> {
        while self.end.is_none() {
            match self.advance() {
                Ok(delta) if delta.text.is_empty() && delta.reasoning.is_empty() => {}
                Ok(delta) => return Some(Ok(delta)),
                Err(error) => {
                    self.end = Some(Err(error.clone()));
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

impl FusedIterator for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { model, text, end, .. } = self;
        let mut fields = f.debug_struct("Stream");
        fields.field("model", model).field("text", text).field("end", end).finish_non_exhaustive()
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl fmt::Display for Delta {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

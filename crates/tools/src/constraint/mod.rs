//! Holds a reply to its tools, its answer grammar and its thinking budget while it is sampled.
//!
//! Thinking and free text are only watched for markers, which costs next to nothing. Everything
//! else is a chain of small grammars: a header, a call up to its arguments, one tool's arguments.
//! Each is compiled and cached by itself, so a tool costs the same however many others there are.

mod arguments;
mod closing;
mod course;
mod layouts;
mod members;
mod plan;
mod prose;
mod reply;
mod rules;
mod shapes;
mod strings;
mod values;

use std::sync::Arc;

use tokenmill_grammar::{Compiler, Grammar, GrammarError};
use tokenmill_sampling::Constraint;

use self::plan::Plan;
use self::reply::Reply;
use crate::{InvalidTool, Start, Syntax, Tool};

/// What a request asks of its reply.
#[derive(Clone, Copy)]
pub struct Demands<'a> {
    pub syntax: &'a Syntax,
    pub start: Start,
    /// Every tool that the prompt shows.
    pub tools: &'a [Tool],
    /// The indices of those that may be called. With none, no call can be opened.
    pub callable: &'a [usize],
    /// Whether the reply must be a call.
    pub required: bool,
    pub parallel: bool,
    /// For the text of a reply that is not a call.
    pub answer: Option<&'a Grammar>,
    pub max_thinking_tokens: Option<usize>,
    /// Written before the closing marker when thinking reaches its limit.
    pub stop_sentence: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Tool(#[from] InvalidTool),
    /// The answer's grammar, or the stop sentence.
    #[error(transparent)]
    Grammar(#[from] GrammarError),
}

/// `None` if any reply will do. This blocks while grammars that are not cached are compiled. The
/// reply may end with any of [`Syntax::end_tokens`].
pub fn build(
    compiler: &Compiler,
    demands: Demands,
) -> Result<Option<Box<dyn Constraint>>, BuildError> {
    let Demands { syntax, start, tools, answer, .. } = demands;
    let may_think = syntax.thinking.is_some() && start != Start::Answer;
    let is_limited = may_think && demands.max_thinking_tokens.is_some();
    if tools.is_empty() && !is_limited && (answer.is_none() || !may_think) {
        return Ok(answer.map(|grammar| compiler.compile(grammar)).transpose()?);
    }
    let mut reply = Reply::new(Arc::new(Plan::new(compiler, demands)?), start);
    // Forks find the first mask ready.
    reply.allowed().map_err(GrammarError::Invalid)?;
    Ok(Some(Box::new(reply)))
}

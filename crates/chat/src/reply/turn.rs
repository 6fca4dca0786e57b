//! What a reply may hold besides text, and the parser and the constraint that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokenmill_grammar::Compiler;
use tokenmill_sampling::Constraint;
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::constraint::{self, BuildError, Demands};
use tokenmill_tools::{Parser, Start, Syntax, Tool};

use super::error::GenerateError;
use super::request::{Request, ToolChoice};
use super::splitter::Splitter;

/// For a grammar to read a resumed answer, which takes a mask for each token.
const MAX_RESUME_TIME: Duration = Duration::from_secs(10);

/// The tools of a turn.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Offer {
    tools: Arc<[Tool]>,
    /// Indices into `tools`.
    callable: Vec<usize>,
    required: bool,
}

impl Offer {
    pub fn new(tools: &[Value], choice: &ToolChoice) -> Result<Self, GenerateError> {
        let tools = Tool::list(tools)?;
        let refuse = |problem| GenerateError::Conflict { field: "tool_choice", problem };
        let (names, required) = match choice {
            ToolChoice::Auto => (None, false),
            ToolChoice::Required => (None, true),
            ToolChoice::None => (Some(&[][..]), false),
            ToolChoice::Named(name) => (Some(std::slice::from_ref(name)), true),
            ToolChoice::Among { names, required } => (Some(&names[..]), *required),
        };
        let names = names.map(BTreeSet::from_iter);
        let is_callable =
            |&at: &usize| names.as_ref().is_none_or(|it| it.contains(&tools[at].name));
        let callable: Vec<_> = (0..tools.len()).filter(is_callable).collect();
        if let Some(mut names) = names.filter(|names| names.len() > callable.len()) {
            callable.iter().for_each(|&at| _ = names.remove(&tools[at].name));
            let unknown = names.first().map_or("", |name| name);
            return Err(refuse(format!("names `{unknown}`, which is not among the tools")));
        }
        if required && callable.is_empty() {
            return Err(refuse("requires a call, but there is no tool to call".into()));
        }
        Ok(Self { tools: tools.into(), callable, required })
    }
}

/// The model's turn after one prompt.
#[derive(Clone, PartialEq)]
pub(super) struct Turn {
    pub start: Start,
    pub offer: Offer,
    pub split: Split,
}

/// What is taken out of the text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Split {
    Nothing,
    /// Reasoning, and calls if a tool is callable.
    Offered,
    /// Reasoning, and calls of any tool.
    Everything,
}

impl Turn {
    pub fn splitter(
        &self,
        syntax: &Syntax,
        request: &Request,
        tokenizer: &Tokenizer,
    ) -> Option<Splitter> {
        let has_calls = self.split == Split::Everything || !self.offer.callable.is_empty();
        if self.split == Split::Nothing || (!has_calls && syntax.thinking.is_none()) {
            return None;
        }
        let tools = has_calls.then(|| Arc::clone(&self.offer.tools));
        let parser = Parser::new(syntax, tools, self.start)
            .with_answer_grammar(!request.is_free_text())
            .keeping_control_tokens(request.grammar.is_some());
        let splitter = Splitter::new(parser, syntax.format, self.offer.required);
        Some(splitter.after(&request.resumed, tokenizer))
    }

    /// The constraint, after the request's resumed tokens.
    pub fn constraint(
        &self,
        syntax: &Syntax,
        request: &Request,
        compiler: &Compiler,
    ) -> Result<Option<Arc<dyn Constraint>>, GenerateError> {
        let is_named = matches!(request.tool_use.choice, ToolChoice::Named(_));
        let demands = Demands {
            syntax,
            tools: &self.offer.tools,
            callable: &self.offer.callable,
            required: self.offer.required,
            parallel: request.tool_use.parallel && !is_named,
            answer: request.grammar.as_ref(),
            start: self.start,
            max_thinking_tokens: request.thinking.max_tokens,
            stop_sentence: request.thinking.stop_sentence.as_deref(),
        };
        let built = match &request.grammar {
            // A raw prompt outside thinking is in no turn that we know of.
            Some(grammar) if self.split == Split::Nothing && self.start != Start::Thinking => {
                Some(compiler.compile(grammar)?)
            }
            _ => constraint::build(compiler, demands).map_err(|error| match error {
                BuildError::Tool(invalid) => GenerateError::from(invalid),
                BuildError::Grammar(error) => error.into(),
            })?,
        };
        built.map(|constraint| resume(constraint, &request.resumed)).transpose()
    }
}

fn resume(
    mut constraint: Box<dyn Constraint>,
    resumed: &[u32],
) -> Result<Arc<dyn Constraint>, GenerateError> {
    let refuse = |problem| GenerateError::Conflict { field: "completion_token_ids", problem };
    let began = Instant::now();
    for &token in resumed {
        let accepted = constraint.accept(token);
        accepted.map_err(|cause| refuse(format!("does not fit the grammar: {cause}")))?;
        if began.elapsed() > MAX_RESUME_TIME {
            return Err(refuse("takes too long to match with the grammar".into()));
        }
    }
    // The engine's thread finds its first mask ready.
    constraint.allowed().map_err(|cause| refuse(format!("cannot be continued: {cause}")))?;
    Ok(constraint.into())
}

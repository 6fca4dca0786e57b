use std::fmt::Display;
use std::panic::AssertUnwindSafe;

/// Why a grammar was refused. The text is meant for the client that sent it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GrammarError {
    /// `path` is a JSON pointer to the schema that holds `keyword`, such as `#/properties/tags`.
    #[error("the schema keyword `{keyword}` at {path} {problem}")]
    Keyword { keyword: String, path: String, problem: String },
    /// Both count from 1, and columns are characters.
    #[error("grammar line {line}, column {column}: {problem}")]
    Syntax { line: usize, column: usize, problem: String },
    #[error("the grammar is too large: the limit is {limit} {what}")]
    TooLarge { limit: usize, what: &'static str },
    #[error("the grammar is too large: the limit is {limit} {what}")]
    TooDeep { limit: usize, what: &'static str },
    #[error("the grammar cannot be used: a rule or $ref leads back to itself with no way to end")]
    Endless,
    #[error("the grammar cannot be used: {0}")]
    Invalid(String),
}

pub(crate) type Result<T, E = GrammarError> = std::result::Result<T, E>;

impl GrammarError {
    pub(crate) fn invalid(problem: impl Display) -> Self {
        Self::Invalid(summary(problem))
    }

    pub(crate) fn syntax(source: &str, offset: usize, problem: impl Display) -> Self {
        let before = &source[..offset];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self::Syntax {
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            problem: summary(problem),
        }
    }
}

pub(crate) fn at_most(count: usize, limit: usize, what: &'static str) -> Result<()> {
    if count > limit { Err(GrammarError::TooLarge { limit, what }) } else { Ok(()) }
}

/// llguidance follows its messages with excerpts and backtraces, and may quote a whole grammar.
pub(crate) fn summary(problem: impl Display) -> String {
    format!("{problem:#}").lines().next().unwrap_or_default().chars().take(300).collect()
}

/// Turns a panic into an error, without printing it.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    llguidance::panic_utils::catch_unwind(AssertUnwindSafe(|| Ok(work())))
        .map_err(GrammarError::invalid)?
}

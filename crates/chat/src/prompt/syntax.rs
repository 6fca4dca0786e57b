//! Reads a template's source with minijinja's lexer, and writes it out again with changes.

use std::fmt::Write;
use std::ops::Range;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::PromptError;
use super::limits::CHECK_FILTER;

const MAX_SOURCE_BYTES: usize = 1 << 20;

/// Words that an operand follows, so that a `+` or `*` after them is not a binary operator.
const KEYWORDS: [&str; 9] = ["and", "or", "not", "in", "is", "if", "elif", "else", "set"];

pub fn config() -> Result<SyntaxConfig, minijinja::Error> {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()
}

/// A template's source, cut where its own text stands.
pub struct Source {
    parts: Vec<Part>,
}

enum Part {
    Code(String),
    /// Text outside any tag, as it is written.
    Text(String),
    /// The value of a string literal.
    Literal(String),
}

impl Source {
    pub fn parse(source: &str) -> Result<Self, PromptError> {
        if source.len() > MAX_SOURCE_BYTES {
            let problem = format!("it is longer than {MAX_SOURCE_BYTES} bytes");
            return Err(PromptError::InvalidTemplate(problem));
        }
        // Jinja reads every kind of line ending as a line feed.
        let source =
            source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
        let edits =
            edits(&source).map_err(|error| PromptError::InvalidTemplate(error.to_string()))?;
        let mut parts = Vec::new();
        let mut copied = 0;
        for (range, part) in edits {
            parts.extend([Part::Code(source[copied..range.start].into()), part]);
            copied = range.end;
        }
        parts.push(Part::Code(source[copied..].into()));
        Ok(Self { parts })
    }

    /// The text that the template itself can write: its literals and what is outside tags.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Code(_) => None,
            Part::Text(text) | Part::Literal(text) => Some(text.as_str()),
        })
    }

    /// The source, with each of its [`texts`](Self::texts) passed through `change`.
    pub fn write(&self, change: impl Fn(&str) -> String) -> String {
        let mut source = String::new();
        for part in &self.parts {
            match part {
                Part::Code(code) => source.push_str(code),
                Part::Text(text) => source.push_str(&change(text)),
                Part::Literal(text) => {
                    let escaped = change(text).replace('\\', r"\\").replace('"', "\\\"");
                    // Writing to a string cannot fail.
                    let _ = write!(source, "\"{}\"", escaped.replace('\n', r"\n"));
                }
            }
        }
        source
    }
}

/// The ranges of `source` to replace, in order. Besides finding the template's own text, this
/// turns `generation` blocks into plain scopes and routes values through the size check.
fn edits(source: &str) -> Result<Vec<(Range<usize>, Part)>, minijinja::Error> {
    let mut edits = Vec::new();
    let mut previous = Token::BlockEnd;
    let mut statement = "";
    let mut assigning = false;
    let mut depth = 0_usize;
    for token in tokenize(source, false, config()?) {
        let (token, span) = token?;
        let range = span.start_offset as usize..span.end_offset as usize;
        let (before, after) = (range.start..range.start, range.end..range.end);
        match &token {
            Token::TemplateData(text) => {
                // The span may include whitespace that the lexer trimmed from the text.
                if let Some(offset) = source[range.clone()].find(text) {
                    let start = range.start + offset;
                    edits.push((start..start + text.len(), Part::Text((*text).into())));
                }
            }
            Token::Str(text) => edits.push((range, Part::Literal((*text).into()))),
            Token::String(text) => edits.push((range, Part::Literal(text.to_string()))),
            Token::Ident(name) if matches!(previous, Token::BlockStart) => {
                statement = name;
                if let "generation" | "endgeneration" = statement {
                    edits.push((range, Part::Code(name.replace("generation", "with"))));
                }
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                depth = depth.saturating_sub(1);
            }
            Token::Assign if statement == "set" && depth == 0 && !assigning => {
                assigning = true;
                edits.push((after, Part::Code("(".into())));
            }
            Token::BlockEnd => {
                statement = "";
                if std::mem::take(&mut assigning) {
                    edits.push((before, Part::Code(format!(")|{CHECK_FILTER} "))));
                }
            }
            // A filter binds tighter than these, so it applies to the left operand alone.
            Token::Plus | Token::Tilde | Token::Mul if ends_operand(&previous) => {
                edits.push((before, Part::Code(format!("|{CHECK_FILTER} "))));
            }
            _ => {}
        }
        previous = token;
    }
    Ok(edits)
}

/// Whether the token ends an operand that could be a string or a list.
fn ends_operand(token: &Token) -> bool {
    match token {
        Token::Ident(name) => !KEYWORDS.contains(name),
        Token::Str(_) | Token::String(_) | Token::ParenClose | Token::BracketClose => true,
        _ => false,
    }
}

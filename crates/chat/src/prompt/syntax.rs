//! Reads a template's source with minijinja's lexer, and writes it out again with changes.

use std::collections::HashSet;
use std::fmt::Write;
use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::{PromptError, sandbox};

/// A variable that is always 1. The compiler evaluates constant expressions without any guard, so
/// each `*` becomes a product with this.
pub const ONE: &str = "_tokenmill_one";

pub fn config() -> Result<SyntaxConfig, minijinja::Error> {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()
}

/// A template's source, cut where its own text stands.
pub struct Source {
    parts: Vec<Part>,
    fields: HashSet<String>,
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
        // Jinja reads every kind of line ending as a line feed.
        let source =
            source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
        let tokens: Vec<_> = sandbox::isolated(|| tokenize(&source, false, config()?).collect())
            .map_err(|error| PromptError::InvalidTemplate(error.to_string()))?;
        sandbox::check_complexity(&tokens).map_err(PromptError::InvalidTemplate)?;
        let mut parts = Vec::new();
        let mut copied = 0;
        for (range, part) in edits(&source, &tokens) {
            parts.extend([Part::Code(source[copied..range.start].into()), part]);
            copied = range.end;
        }
        parts.push(Part::Code(source[copied..].into()));
        Ok(Self { parts, fields: fields(&tokens) })
    }

    /// The text that the template itself can write: its literals and what is outside tags.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Code(_) => None,
            Part::Text(text) | Part::Literal(text) => Some(text.as_str()),
        })
    }

    /// Whether the template has `.name` or the literal `'name'`.
    pub fn reads_field(&self, name: &str) -> bool {
        self.fields.contains(name)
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

fn fields(tokens: &[(Token, Span)]) -> HashSet<String> {
    let names = tokens.windows(2).filter_map(|pair| match (&pair[0].0, &pair[1].0) {
        (Token::Dot, Token::Ident(name)) | (_, Token::Str(name)) => Some((*name).to_owned()),
        _ => None,
    });
    names.collect()
}

/// The ranges of `source` to replace, in order. Besides finding the template's own text, this
/// turns `generation` blocks into plain scopes and puts [`ONE`] into products.
fn edits(source: &str, tokens: &[(Token, Span)]) -> Vec<(Range<usize>, Part)> {
    let mut edits = Vec::new();
    let mut starts_statement = false;
    for (token, span) in tokens {
        let range = span.start_offset as usize..span.end_offset as usize;
        match token {
            Token::TemplateData(text) => {
                // The span may include whitespace that the lexer trimmed from the text.
                if let Some(offset) = source[range.clone()].find(text) {
                    let start = range.start + offset;
                    edits.push((start..start + text.len(), Part::Text((*text).into())));
                }
            }
            Token::Str(text) => edits.extend(literal(source, range, text)),
            Token::String(text) => edits.extend(literal(source, range, text)),
            Token::Ident(name @ ("generation" | "endgeneration")) if starts_statement => {
                edits.push((range, Part::Code(name.replace("generation", "with"))));
            }
            Token::Mul => edits.push((range, Part::Code(format!("* {ONE} *")))),
            _ => {}
        }
        starts_statement = matches!(token, Token::BlockStart);
    }
    edits
}

/// A literal is written on one line, so its line breaks follow it to keep the lines of errors right.
fn literal(source: &str, range: Range<usize>, value: &str) -> [(Range<usize>, Part); 2] {
    let line_breaks = source[range.clone()].matches('\n').collect();
    [(range.clone(), Part::Literal(value.into())), (range.end..range.end, Part::Code(line_breaks))]
}

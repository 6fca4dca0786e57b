//! A client's Lark. llguidance parses it; this pass holds its schemas, patterns and tokens to the
//! same rules as everywhere else, and refuses what would exhaust the stack or memory.

use std::collections::HashMap;

use serde_json::Value;

use crate::error::{GrammarError, Result, at_most};
use crate::limits::{MAX_COUNT, MAX_SOURCE_BYTES, MAX_TERMINAL_SIZE};
use crate::schema::{self, Schemas};
use crate::vocabulary::Vocabulary;

/// llguidance recurses once for each of these on a path through the rules.
const MAX_RULES_AND_GROUPS: usize = 10_000;

/// llguidance compares each new terminal with all the others.
const MAX_LITERALS: usize = 20_000;

/// A mask can recurse this deep, on whichever thread asks for it.
const MAX_TERMINAL_DEPTH: usize = 1_000;

/// llguidance refuses deeper groups within one definition.
const MAX_GROUP_DEPTH: usize = 30;

/// `text` as a Lark string.
pub fn quote(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

/// Keeps every line where it was, so that llguidance's errors point to the right one.
pub fn rewrite(source: &str, vocabulary: &Vocabulary) -> Result<String> {
    let mut scanner = Scanner { source, ..Scanner::default() };
    let mut lark = String::new();
    while let Some(first) = scanner.rest().chars().next() {
        let start = scanner.offset;
        let replacement = scanner.scan(first, vocabulary)?;
        let written = &source[start..scanner.offset];
        lark += replacement.as_deref().unwrap_or(written);
        at_most(lark.len(), 4 * MAX_SOURCE_BYTES, "bytes once expanded")?;
    }
    let groups: usize = scanner.definitions.iter().map(|definition| definition.groups).sum();
    at_most(scanner.definitions.len() + groups, MAX_RULES_AND_GROUPS, "rules and groups")?;
    at_most(scanner.literals, MAX_LITERALS, "strings and patterns")?;
    check_expansion(&scanner.definitions)?;
    Ok(lark)
}

/// A rule, terminal or statement.
#[derive(Default)]
struct Definition<'a> {
    name: &'a str,
    size: usize,
    groups: usize,
    /// The terminals that it names.
    terminals: Vec<&'a str>,
    /// Whether it is compiled into one expression, as all but plain rules are.
    is_expanded: bool,
}

#[derive(Default)]
struct Scanner<'a> {
    source: &'a str,
    offset: usize,
    mid_line: bool,
    definitions: Vec<Definition<'a>>,
    literals: usize,
    schemas: Schemas,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        &self.source[self.offset..]
    }

    fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|character| !fits(character)).unwrap_or(rest.len());
        self.offset += length;
        &rest[..length]
    }

    /// Takes one word or sign, and returns what replaces it, if anything does.
    fn scan(&mut self, first: char, vocabulary: &Vocabulary) -> Result<Option<String>> {
        let (source, start) = (self.source, self.offset);
        let fail = |problem: String| GrammarError::syntax(source, start, problem);
        if first == '#' || self.rest().starts_with("//") {
            self.take_while(|character| character != '\n');
            return Ok(None);
        }
        if first.is_whitespace() {
            self.mid_line &= !self.take_while(char::is_whitespace).contains('\n');
            return Ok(None);
        }
        let starts_line = !std::mem::replace(&mut self.mid_line, true);
        if starts_line && first != '|' || self.definitions.is_empty() {
            self.definitions.push(Definition::default());
        }
        let (mut word, mut replacement) = ("", None);
        match first {
            '"' => drop(self.delimited('"').map_err(fail)?),
            '/' => replacement = Some(self.pattern().map_err(fail)?),
            '<' => {
                self.take_while(|character| character != '>' && !character.is_whitespace());
                self.offset += usize::from(self.rest().starts_with('>'));
                let written = &source[start..self.offset];
                self.literals += 1;
                replacement = Some(vocabulary.token_reference(written, false).map_err(fail)?);
            }
            '%' => replacement = self.directive()?,
            '0'..='9' => {
                let digits = self.take_while(|character| character.is_ascii_alphanumeric());
                let too_many = digits.parse::<f64>().is_ok_and(|count| count > MAX_COUNT as f64);
                if too_many {
                    return Err(fail(format!("a count may be at most {MAX_COUNT}")));
                }
            }
            'a'..='z' | 'A'..='Z' | '_' => {
                // As in llguidance, a change of case starts another name.
                let upper = is_terminal(self.rest());
                word = self.take_while(|character| match character {
                    'a'..='z' => !upper,
                    'A'..='Z' => upper,
                    _ => matches!(character, '0'..='9' | '_' | '-'),
                });
            }
            _ => self.offset += first.len_utf8(),
        }
        if let Some(definition) = self.definitions.last_mut() {
            definition.is_expanded |= matches!(first, '~' | '=') || word == "lazy";
            definition.is_expanded |= starts_line && (first == '%' || is_terminal(word));
            definition.groups += usize::from(matches!(first, '(' | '[' | '~'));
            definition.size += if matches!(first, '"' | '/') { self.offset - start } else { 0 };
            if starts_line && first != '|' {
                definition.name = word;
            } else if is_terminal(word) {
                definition.terminals.push(word);
            }
        }
        Ok(replacement)
    }

    fn delimited(&mut self, delimiter: char) -> Result<&'a str, String> {
        let body = &self.rest()[1..];
        let mut escaped = false;
        let length = body.find(|character| {
            let closes = character == delimiter && !escaped;
            escaped = character == '\\' && !escaped;
            closes
        });
        let length = length.ok_or_else(|| format!("this {delimiter} is never closed"))?;
        self.offset += length + 2;
        self.literals += 1;
        Ok(&body[..length])
    }

    fn pattern(&mut self) -> Result<String, String> {
        let body = self.delimited('/')?;
        let pattern = match self.take_while(|flag| "imslux".contains(flag)) {
            "" => body.to_owned(),
            flags => format!("(?{flags}){body}"),
        };
        let pattern = self
            .schemas
            .patterns
            .rewrite(&pattern)
            .map_err(|problem| format!("the pattern {problem}"))?;
        Ok(format!("/{pattern}/ "))
    }

    fn directive(&mut self) -> Result<Option<String>> {
        let start = self.offset;
        let fail = |problem: String| GrammarError::syntax(self.source, start, problem);
        let supported = ["%json", "%ignore", "%import", "%if"];
        let Some(name) = supported.into_iter().find(|name| self.rest().starts_with(name)) else {
            return Err(fail(format!("the supported directives are {}", supported.join(", "))));
        };
        if name != "%json" {
            self.offset += name.len();
            return Ok(None);
        }
        let json = &self.rest()[name.len()..];
        let mut values = serde_json::Deserializer::from_str(json).into_iter::<Value>();
        let value =
            values.next().transpose().map_err(|error| fail(format!("bad JSON: {error}")))?;
        let value = value.ok_or_else(|| fail("%json needs a schema".into()))?;
        let schema = self.schemas.rewrite(schema::shallow(&value)?)?;
        let newlines = "\n".repeat(json[..values.byte_offset()].matches('\n').count());
        self.offset += name.len() + values.byte_offset();
        Ok(Some(format!("%json {newlines}{schema}")))
    }
}

fn is_terminal(name: &str) -> bool {
    name.strip_prefix('_').unwrap_or(name).starts_with(|first: char| first.is_ascii_uppercase())
}

/// A terminal is copied into each one that names it, so a few lines can double it many times.
fn check_expansion(definitions: &[Definition]) -> Result<()> {
    let mut expansion = Expansion {
        unmeasured: definitions.iter().map(|definition| (definition.name, definition)).collect(),
        measured: HashMap::new(),
    };
    for definition in definitions.iter().filter(|definition| definition.is_expanded) {
        let (size, depth) = expansion.measure(definition);
        at_most(size, MAX_TERMINAL_SIZE, "bytes in an expanded terminal")?;
        at_most(depth, MAX_TERMINAL_DEPTH, "levels of terminals and groups")?;
    }
    Ok(())
}

struct Expansion<'a> {
    unmeasured: HashMap<&'a str, &'a Definition<'a>>,
    measured: HashMap<&'a str, (usize, usize)>,
}

impl<'a> Expansion<'a> {
    /// The size and the depth, with every terminal written out.
    fn measure(&mut self, definition: &Definition<'a>) -> (usize, usize) {
        let (mut size, mut depth) = (definition.size, 0);
        for name in &definition.terminals {
            if let Some(terminal) = self.unmeasured.remove(name) {
                let measures = self.measure(terminal);
                self.measured.insert(name, measures);
            }
            // The rest are imported, or are undefined or circular, which llguidance reports.
            let (inner_size, inner_depth) = self.measured.get(name).copied().unwrap_or((1, 1));
            size = size.saturating_add(inner_size);
            depth = depth.max(inner_depth);
        }
        (size, depth + 1 + definition.groups.min(MAX_GROUP_DEPTH))
    }
}

use std::collections::HashMap;
use std::fmt::Display;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::{Id, Node, Tree};
use crate::error::{GrammarError, Result, at_most};
use crate::limits::MAX_COUNT;
use crate::vocabulary::Vocabulary;

const MAX_NESTING: usize = 200;
const MAX_NODES: usize = 200_000;
const MAX_TOKEN_REFERENCES: usize = 1_000;

pub fn is_gbnf(source: &str) -> bool {
    starts_rule(skip_space(source))
}

pub fn parse(source: &str, root: &str, vocabulary: &Vocabulary) -> Result<Tree> {
    let mut parser = Parser {
        source,
        rest: skip_space(source),
        vocabulary,
        nodes: Vec::new(),
        rules: HashMap::new(),
        token_references: 0,
    };
    while !parser.rest.is_empty() {
        parser.rule()?;
    }
    let undefined = parser.rules.iter().filter(|(_, rule)| !rule.is_defined);
    if let Some((name, rule)) = undefined.min_by_key(|(_, rule)| rule.first_use) {
        let problem = format!("the rule `{name}` is not defined");
        return Err(GrammarError::syntax(source, rule.first_use, problem));
    }
    let root = parser
        .rules
        .get(root)
        .ok_or_else(|| GrammarError::invalid(format_args!("it has no `{root}` rule")))?;
    Ok(Tree { root: root.node, nodes: parser.nodes })
}

/// Line breaks are space too: a rule ends where the next `name ::=` starts.
fn skip_space(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        if !text.starts_with('#') {
            return text;
        }
        text = text.trim_start_matches(|character| character != '\n' && character != '\r');
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    text.split_at(text.len() - rest.len())
}

fn starts_rule(text: &str) -> bool {
    let (name, rest) = split_name(text);
    !name.is_empty() && skip_space(rest).starts_with("::=")
}

struct Rule {
    node: Id,
    first_use: usize,
    is_defined: bool,
}

struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    vocabulary: &'a Vocabulary,
    nodes: Vec<Node>,
    rules: HashMap<&'a str, Rule>,
    token_references: usize,
}

impl<'a> Parser<'a> {
    fn offset(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    fn error_at(&self, offset: usize, problem: impl Display) -> GrammarError {
        GrammarError::syntax(self.source, offset, problem)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// Also skips the space after the sign.
    fn eat_sign(&mut self, sign: &str) -> bool {
        self.rest.strip_prefix(sign).map(|rest| self.rest = skip_space(rest)).is_some()
    }

    fn add(&mut self, node: Node) -> Result<Id> {
        self.nodes.push(node);
        at_most(self.nodes.len(), MAX_NODES, "characters and operators")?;
        Ok(self.nodes.len() - 1)
    }

    /// As in llama.cpp, a later definition replaces an earlier one.
    fn rule(&mut self) -> Result<()> {
        if !starts_rule(self.rest) {
            let found = self.rest.chars().next().unwrap_or_default();
            return Err(self.error_at(self.offset(), format_args!("unexpected {found:?}")));
        }
        let rule = self.named()?;
        rule.is_defined = true;
        let node = rule.node;
        self.rest = skip_space(self.rest);
        self.eat_sign("::=");
        self.nodes[node] = Node::Choice(self.alternatives(0)?);
        Ok(())
    }

    fn named(&mut self) -> Result<&mut Rule> {
        let first_use = self.offset();
        let (name, rest) = split_name(self.rest);
        self.rest = rest;
        let node = match self.rules.get(name) {
            Some(rule) => rule.node,
            None => self.add(Node::Choice(Vec::new()))?,
        };
        Ok(self.rules.entry(name).or_insert(Rule { node, first_use, is_defined: false }))
    }

    fn alternatives(&mut self, depth: usize) -> Result<Vec<Id>> {
        at_most(depth, MAX_NESTING, "levels of parentheses")?;
        let mut options = Vec::new();
        loop {
            let mut items = Vec::new();
            while let Some(atom) = self.atom(depth)? {
                self.rest = skip_space(self.rest);
                items.push(self.repetitions(atom)?);
            }
            options.push(if let [only] = items[..] {
                only
            } else {
                self.add(Node::Sequence(items))?
            });
            if !self.eat_sign("|") {
                return Ok(options);
            }
        }
    }

    fn atom(&mut self, depth: usize) -> Result<Option<Id>> {
        let start = self.offset();
        let node = if self.eat("\"") {
            let mut characters = Vec::new();
            while !self.eat("\"") {
                let code = self.character(start)?;
                characters.push(self.class(&[(code, code)], false, start)?);
            }
            Node::Sequence(characters)
        } else if self.eat("[") {
            return self.bracketed(start).map(Some);
        } else if self.eat(".") {
            return self.class(&[], true, start).map(Some);
        } else if self.eat_sign("(") {
            let options = self.alternatives(depth + 1)?;
            if !self.eat(")") {
                return Err(self.error_at(start, "this ( is never closed"));
            }
            Node::Choice(options)
        } else if self.rest.starts_with('<') || self.rest.starts_with("!<") {
            self.token(start)?
        } else if split_name(self.rest).0.is_empty() || starts_rule(self.rest) {
            return Ok(None);
        } else {
            return Ok(Some(self.named()?.node));
        };
        self.add(node).map(Some)
    }

    fn token(&mut self, start: usize) -> Result<Node> {
        self.token_references += 1;
        at_most(self.token_references, MAX_TOKEN_REFERENCES, "references to tokens")?;
        let negated = self.eat("!");
        let end =
            self.rest.find('>').ok_or_else(|| self.error_at(start, "this < is never closed"))?;
        let (written, rest) = self.rest.split_at(end + 1);
        self.rest = rest;
        let lark = self.vocabulary.token_reference(written, negated);
        lark.map(Node::Token).map_err(|problem| self.error_at(start, problem))
    }

    fn bracketed(&mut self, start: usize) -> Result<Id> {
        let negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let range_start = self.offset();
            let first = self.character(start)?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range { self.character(start)? } else { first };
            if last < first {
                return Err(self.error_at(range_start, "this range runs backwards"));
            }
            ranges.push((first, last));
        }
        self.class(&ranges, negated, start)
    }

    /// Ranges may take in surrogates and numbers beyond Unicode, which no text holds.
    fn class(&mut self, ranges: &[(u32, u32)], negated: bool, start: usize) -> Result<Id> {
        let parts = ranges.iter().flat_map(|&(first, last)| {
            [(first, last.min(0xD7FF)), (first.max(0xE000), last.min(char::MAX.into()))]
        });
        let mut class = ClassUnicode::new(parts.filter(|(first, last)| first <= last).filter_map(
            |(first, last)| {
                Some(ClassUnicodeRange::new(char::from_u32(first)?, char::from_u32(last)?))
            },
        ));
        if negated {
            let mut all = ClassUnicode::new([ClassUnicodeRange::new('\0', char::MAX)]);
            all.difference(&class);
            class = all;
        }
        if class.ranges().is_empty() {
            return Err(self.error_at(start, "no character matches this"));
        }
        self.add(Node::Class(class))
    }

    /// One character of the string or class that opened at `opening`.
    fn character(&mut self, opening: usize) -> Result<u32> {
        let start = self.offset();
        let is_escape = self.eat("\\");
        let Some(character) = self.rest.chars().next() else {
            let sign = &self.source[opening..=opening];
            return Err(self.error_at(opening, format_args!("this {sign} is never closed")));
        };
        self.rest = &self.rest[character.len_utf8()..];
        let digits = match character {
            _ if !is_escape || character.is_ascii_punctuation() => return Ok(character.into()),
            'n' => return Ok('\n'.into()),
            'r' => return Ok('\r'.into()),
            't' => return Ok('\t'.into()),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return Err(self.error_at(start, format_args!("unknown escape \\{character}"))),
        };
        let hex = self.rest.get(..digits).filter(|hex| !hex.starts_with('+'));
        let code = hex.and_then(|hex| u32::from_str_radix(hex, 16).ok()).ok_or_else(|| {
            self.error_at(start, format_args!("\\{character} needs {digits} hexadecimal digits"))
        })?;
        self.rest = &self.rest[digits..];
        Ok(code)
    }

    fn repetitions(&mut self, mut item: Id) -> Result<Id> {
        loop {
            let start = self.offset();
            let (min, max) = if self.eat_sign("*") {
                (0, None)
            } else if self.eat_sign("+") {
                (1, None)
            } else if self.eat_sign("?") {
                (0, Some(1))
            } else if self.eat_sign("{") {
                let min = self.count()?;
                let max = if self.eat_sign(",") { self.count()? } else { min };
                match min {
                    Some(min) if self.eat_sign("}") && max.is_none_or(|max| min <= max) => {
                        (min, max)
                    }
                    _ => {
                        return Err(self.error_at(start, "expected {m}, {m,} or {m,n} with m <= n"));
                    }
                }
            } else {
                return Ok(item);
            };
            let is_nothing = max == Some(0);
            item = self.add(if is_nothing {
                Node::Sequence(Vec::new())
            } else {
                Node::Repeat { item, min, max }
            })?;
        }
    }

    fn count(&mut self) -> Result<Option<u32>> {
        let rest = self.rest.trim_start_matches(|character: char| character.is_ascii_digit());
        let digits = &self.rest[..self.rest.len() - rest.len()];
        let count = digits.parse().ok().filter(|&count| count as usize <= MAX_COUNT);
        if count.is_none() && !digits.is_empty() {
            return Err(
                self.error_at(self.offset(), format_args!("a count may be at most {MAX_COUNT}"))
            );
        }
        self.rest = skip_space(rest);
        Ok(count)
    }
}

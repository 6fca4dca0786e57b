//! Arguments such as `<parameter=k>\nv\n</parameter>`, whose types come from the tool's schema.

use serde_json::Value;

use super::attempt::Progress;
use super::json::{self, Nesting};
use super::kinds::Kinds;
use super::lexer::Symbol;

#[derive(Clone)]
pub struct Tags {
    open: &'static str,
    after_key: &'static str,
    close: &'static str,
    end: &'static str,
    has_arguments: bool,
    state: State,
    /// The tag or key so far, or in a value what may be the start of its closing tag.
    pending: String,
}

#[derive(Clone)]
enum State {
    Tag,
    Key,
    BeforeValue(Kinds),
    Value {
        value: Untyped,
        close: &'static str,
        /// The line break after the opening tag may also be the one before the closing tag.
        skips_break: bool,
    },
}

impl Tags {
    pub fn new(
        open: &'static str,
        after_key: &'static str,
        close: &'static str,
        end: &'static str,
    ) -> Self {
        let (after_key, close, pending) = (after_key.trim_end(), close.trim_end(), String::new());
        Self { open, after_key, close, end, has_arguments: false, state: State::Tag, pending }
    }

    pub fn read(&mut self, symbol: Symbol, schema: Option<&Value>, json: &mut String) -> Progress {
        match (&self.state, symbol) {
            (State::Tag, Symbol::Character(character)) => return self.read_tag(character, json),
            (State::Key, Symbol::Character(character)) if character != '\n' => {
                self.pending.push(character);
                if let Some(key) = self.pending.strip_suffix(self.after_key) {
                    json.push(if self.has_arguments { ',' } else { '{' });
                    json::string(key, json);
                    json.push(':');
                    self.state = State::BeforeValue(Kinds::of_argument(schema, key));
                    self.has_arguments = true;
                    self.pending.clear();
                }
            }
            (State::Tag | State::Key, _) => return Progress::Failed,
            _ => symbol.characters().for_each(|character| self.read_value(character, json)),
        }
        Progress::Open
    }

    fn read_tag(&mut self, character: char, json: &mut String) -> Progress {
        if self.pending.is_empty() && character.is_ascii_whitespace() {
            return Progress::Open;
        }
        self.pending.push(character);
        if self.pending == self.end {
            json.push_str(if self.has_arguments { "}" } else { "{}" });
            return Progress::Done;
        } else if self.pending == self.open {
            self.state = State::Key;
            self.pending.clear();
        } else if ![self.open, self.end].iter().any(|tag| tag.starts_with(&self.pending)) {
            self.pending.pop();
            return Progress::Failed;
        }
        Progress::Open
    }

    fn read_value(&mut self, character: char, json: &mut String) {
        if let State::BeforeValue(kinds) = self.state {
            // A value that starts on its tag's line may also end on the closing tag's.
            let skips_break = character == '\n';
            let close = if skips_break { self.close } else { self.close.trim_start() };
            self.state = State::Value { value: Untyped::new(kinds), close, skips_break };
        }
        let State::Value { value, close, skips_break } = &mut self.state else { return };
        self.pending.push(character);
        while !close.starts_with(&self.pending) {
            let first = self.pending.remove(0);
            if !std::mem::take(skips_break) {
                value.push(first, json);
            }
        }
        if self.pending == *close {
            value.finish(json);
            self.state = State::Tag;
            self.pending.clear();
        }
    }

    /// Adds the rest of an open value to `json`, and returns a tag that was left unfinished.
    pub fn break_off(&mut self, json: &mut String) -> String {
        let pending = std::mem::take(&mut self.pending);
        match &mut self.state {
            State::Tag | State::BeforeValue(_) => pending,
            State::Key => [self.open, &pending].concat(),
            State::Value { value, skips_break, .. } => {
                pending.chars().skip(usize::from(*skips_break)).for_each(|it| value.push(it, json));
                value.break_off(json);
                String::new()
            }
        }
    }
}

/// A value's text, which is held only while its type is in doubt.
#[derive(Clone)]
struct Untyped {
    kinds: Kinds,
    reading: Reading,
    held: String,
}

#[derive(Clone)]
enum Reading {
    Blank,
    MaybeScalar,
    MaybeNested(Nesting),
    String,
    Json,
}

impl Untyped {
    fn new(kinds: Kinds) -> Self {
        Self { kinds, reading: Reading::Blank, held: String::new() }
    }

    fn push(&mut self, character: char, json: &mut String) {
        let is_space = character.is_ascii_whitespace();
        let is_string = match &mut self.reading {
            Reading::String => return json::escape(character, json),
            Reading::Json => return json.push(character),
            Reading::Blank if self.kinds == Kinds::STRING => true,
            Reading::Blank if is_space => false,
            Reading::Blank => return self.begin(character, json),
            Reading::MaybeScalar => {
                let is_in_constant = |(text, _): &(&str, _)| text.contains(character);
                let is_in_number = character.is_ascii_digit() || "+-.E".contains(character);
                !(is_space || is_in_number || json::CONSTANTS.iter().any(is_in_constant))
            }
            Reading::MaybeNested(nesting) => {
                let is_beyond = nesting.is_closed() && !is_space;
                nesting.read(character);
                is_beyond
            }
        };
        self.held.push(character);
        if is_string {
            self.become_string(json);
        }
    }

    fn begin(&mut self, first: char, json: &mut String) {
        let kind = Kinds::starting_with(first);
        let may_be_string = self.kinds.overlaps(Kinds::STRING);
        self.held.push(first);
        if kind == Kinds::STRING || (may_be_string && !self.kinds.overlaps(kind)) {
            self.become_string(json);
        } else if !matches!(first, '{' | '[') {
            self.reading = Reading::MaybeScalar;
        } else if may_be_string || !self.kinds.overlaps(kind) {
            let mut nesting = Nesting::default();
            nesting.read(first);
            self.reading = Reading::MaybeNested(nesting);
        } else {
            json.push(first);
            self.reading = Reading::Json;
        }
    }

    fn become_string(&mut self, json: &mut String) {
        json::open_string(&self.held, json);
        self.reading = Reading::String;
    }

    fn finish(&mut self, json: &mut String) {
        let fits = |literal: &&str| {
            !self.kinds.overlaps(Kinds::STRING) || self.kinds.includes(Kinds::of_literal(literal))
        };
        match self.reading {
            Reading::String => json.push('"'),
            Reading::Json => {}
            _ => match json::literal(&self.held).filter(fits) {
                Some(literal) => json.push_str(literal),
                None => json::string(&self.held, json),
            },
        }
    }

    fn break_off(&mut self, json: &mut String) {
        if !matches!(self.reading, Reading::String | Reading::Json) {
            json.push_str(&self.held);
        }
    }
}

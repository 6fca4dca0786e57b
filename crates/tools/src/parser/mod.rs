//! Splits a reply into reasoning, text and calls as its tokens arrive.
//!
//! Each character is looked at once and by itself, so the result cannot depend on where tokens
//! end, and the time is linear.

mod arguments;
mod attempt;
mod bare_keys;
mod json;
mod kinds;
mod lexer;
mod prose;
mod tags;

use std::sync::Arc;

use self::attempt::{Attempt, Goal, Progress};
use self::lexer::{Lexer, Symbol};
use self::prose::Prose;
use crate::format::{Layout, Part, Placement};
use crate::{Start, Syntax, Tool};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Reasoning(String),
    Text(String),
    /// A call begins, with this tool's name.
    Call(String),
    /// More of the latest call's arguments, as JSON.
    Arguments(String),
    /// The latest call's arguments are whole. A call that is cut off or breaks off has none.
    CallEnd,
}

#[derive(Clone)]
pub struct Parser {
    syntax: Syntax,
    tools: Option<Arc<[Tool]>>,
    keeps_control_tokens: bool,
    has_answer_grammar: bool,
    lexer: Lexer,
    place: Start,
    prose: Prose,
    /// The layouts that the latest symbols may still turn out to be.
    attempts: Vec<Attempt>,
    /// What they have read, which is prose after all if none of them holds.
    held: String,
    stage: Stage,
    has_called: bool,
}

/// How much of the attempted call has been given out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Nothing,
    Name,
    Arguments,
}

impl Parser {
    /// With `tools` of `None` nothing is a call. Otherwise a marked call may name any tool.
    pub fn new(syntax: &Syntax, tools: Option<Arc<[Tool]>>, start: Start) -> Self {
        let mut parser = Self {
            syntax: syntax.clone(),
            tools,
            keeps_control_tokens: false,
            has_answer_grammar: false,
            lexer: Lexer::default(),
            place: start,
            prose: Prose::default(),
            attempts: Vec::new(),
            held: String::new(),
            stage: Stage::Nothing,
            has_called: false,
        };
        parser.enter(start);
        parser
    }

    /// Shows control tokens that are no marker of the syntax as text, where they would be left out.
    pub fn keeping_control_tokens(self, keeps_control_tokens: bool) -> Self {
        Self { keeps_control_tokens, ..self }
    }

    /// Says that a grammar holds the answer, so that markers within it are its text.
    pub fn with_answer_grammar(self, has_answer_grammar: bool) -> Self {
        Self { has_answer_grammar, ..self }
    }

    /// Whether the next token would be part of the thinking.
    pub fn is_thinking(&self) -> bool {
        self.place == Start::Thinking && self.stage == Stage::Nothing
    }

    /// Reads the next text: whole characters, or the text of one control token. The new pieces are
    /// appended to `pieces`, or joined to its last one.
    pub fn push(&mut self, text: &str, is_control: bool, pieces: &mut Vec<Piece>) {
        let mut symbols = Vec::new();
        let markers = self.syntax.markers();
        if let Some(marker) = markers.iter().find(|marker| is_control && marker.text == text) {
            self.lexer.flush(&mut symbols);
            symbols.push(Symbol::Marker(marker.text));
        } else if !is_control || self.keeps_control_tokens {
            self.lexer.push(text, markers, &mut symbols);
        }
        symbols.into_iter().for_each(|symbol| self.read(symbol, pieces));
    }

    /// Ends the reply and gives out what was held back. An open call stays as it is.
    pub fn finish(&mut self, pieces: &mut Vec<Piece>) {
        let mut symbols = Vec::new();
        self.lexer.flush(&mut symbols);
        symbols.into_iter().for_each(|symbol| self.read(symbol, pieces));
        let is_only_syntax = self.stage == Stage::Arguments;
        if is_only_syntax {
            self.held.clear();
        }
        self.give_up(pieces);
        self.prose.finish(self.has_called, pieces);
    }

    fn read(&mut self, symbol: Symbol, pieces: &mut Vec<Piece>) {
        if !self.attempts.is_empty() {
            if self.advance(symbol, pieces) {
                return;
            }
            let last = self.syntax.format.layouts[0].last();
            let closes_call = self.stage != Stage::Nothing
                && matches!(symbol, Symbol::Marker(text) if last == Some(&Part::Marker(text)));
            self.give_up(pieces);
            if closes_call {
                return;
            }
        }
        let is_in_answer = self.place != Start::Thinking && !self.prose.is_blank();
        if self.has_answer_grammar && is_in_answer && self.syntax.format.channels().is_none() {
            return symbol.characters().for_each(|character| self.prose.push(character, pieces));
        }
        self.attempts = self.candidates(symbol);
        if !self.advance(symbol, pieces) {
            self.attempts.clear();
            self.read_prose(symbol, pieces);
        }
    }

    /// The layouts that may begin here.
    fn candidates(&self, symbol: Symbol) -> Vec<Attempt> {
        let format = self.syntax.format;
        let is_marker = matches!(symbol, Symbol::Marker(_));
        let is_first = self.place != Start::Thinking && self.prose.is_blank();
        if !is_marker && (!is_first || symbol.is_space()) {
            return Vec::new();
        }
        let mut attempts = Vec::new();
        let may_call = match format.placement {
            Placement::Marked => is_marker,
            Placement::Bare => is_first,
            Placement::Channels(_) => is_marker || self.place == Start::Turn,
        };
        if may_call && self.tools.is_some() {
            attempts.extend(self.calls(format.opening));
        }
        let mut header =
            |layout, place| attempts.push(Attempt::new(&[], layout, Goal::Enter(place)));
        if let Some(thinking) = self.syntax.thinking
            && (is_first || format.channels().is_some())
        {
            header(thinking.open, Start::Thinking);
        }
        if let Some(channels) = format.channels() {
            header(channels.start, Start::Turn);
            for layout in [channels.answer, channels.preamble, channels.json_answer] {
                header(layout, Start::Answer);
            }
        }
        attempts
    }

    fn calls(&self, lead: Layout) -> impl Iterator<Item = Attempt> + use<> {
        let layouts = self.syntax.format.layouts.iter().chain(self.syntax.format.slips);
        layouts.map(move |layout| Attempt::new(lead, layout, Goal::Call))
    }

    /// Gives the symbol to every attempt. If none takes it, they all stay, to be given up.
    fn advance(&mut self, symbol: Symbol, pieces: &mut Vec<Piece>) -> bool {
        let tools = self.tools.as_deref().unwrap_or_default();
        for attempt in &mut self.attempts {
            attempt.read(symbol, self.syntax.format, tools);
        }
        if self.attempts.iter().all(|attempt| attempt.progress == Progress::Failed) {
            return false;
        }
        self.attempts.retain(|attempt| attempt.progress != Progress::Failed);
        symbol.write(&mut self.held);
        if let Some(done) = self.attempts.iter().position(|it| it.progress == Progress::Done) {
            self.attempts = vec![self.attempts.swap_remove(done)];
        }
        self.report_call(pieces);
        if self.attempts[0].progress == Progress::Done {
            let goal = self.attempts.remove(0).goal;
            self.held.clear();
            self.stage = Stage::Nothing;
            self.reach(goal);
        }
        true
    }

    fn report_call(&mut self, pieces: &mut Vec<Piece>) {
        if self.stage == Stage::Nothing {
            let Some(name) = self.attempts.iter().find_map(Attempt::certain_call) else { return };
            self.prose.interrupt();
            pieces.push(Piece::Call(name.into()));
            self.attempts.retain(|attempt| attempt.certain_call().is_some());
            self.stage = Stage::Name;
            self.has_called = true;
        }
        if self.stage == Stage::Name {
            // The attempts that are left differ only in what follows the arguments.
            append(pieces, Piece::Arguments, &self.attempts[0].json);
            self.attempts.iter_mut().for_each(|attempt| attempt.json.clear());
            self.held.clear();
            if self.attempts[0].has_whole_arguments() {
                pieces.push(Piece::CallEnd);
                self.stage = Stage::Arguments;
            }
        } else if self.attempts.iter().all(Attempt::is_between_parts) {
            self.held.clear();
        }
    }

    fn reach(&mut self, goal: Goal) {
        let format = self.syntax.format;
        match (goal, format.separator) {
            (Goal::Enter(place), _) => {
                self.prose.interrupt();
                self.enter(place);
            }
            (Goal::Call, Some(separator)) if !format.closing.is_empty() => {
                self.attempts.extend(self.calls(separator));
                self.attempts.push(Attempt::new(&[], format.closing, Goal::ListEnd));
            }
            (Goal::Call, _) if format.channels().is_some() => self.enter(Start::Turn),
            (Goal::Call | Goal::ListEnd, _) => {}
        }
    }

    /// What the attempts have read and not given out becomes prose.
    fn give_up(&mut self, pieces: &mut Vec<Piece>) {
        let mut held = std::mem::take(&mut self.held);
        if let (Stage::Name, Some(attempt)) = (self.stage, self.attempts.first_mut()) {
            held = attempt.break_off();
            append(pieces, Piece::Arguments, &attempt.json);
        }
        self.attempts.clear();
        self.stage = Stage::Nothing;
        held.chars().for_each(|character| self.prose.push(character, pieces));
    }

    fn read_prose(&mut self, symbol: Symbol, pieces: &mut Vec<Piece>) {
        let format = self.syntax.format;
        let closes = |text| self.syntax.thinking.is_some_and(|thinking| thinking.close == text);
        match symbol {
            Symbol::Marker(text) if format.channels().is_some_and(|it| it.end == text) => {
                self.prose.flush(pieces);
                self.enter(Start::Turn);
            }
            Symbol::Marker(text) if self.place == Start::Thinking && closes(text) => {
                self.prose.interrupt();
                self.enter(Start::Answer);
                self.prose.skip_breaks(self.pads_thinking());
            }
            Symbol::Marker(text) if format.ends.contains(&text) => {}
            _ => symbol.characters().for_each(|character| self.prose.push(character, pieces)),
        }
    }

    fn enter(&mut self, place: Start) {
        self.place = place;
        self.prose = match place {
            Start::Thinking => Prose::reasoning(self.pads_thinking()),
            _ if self.tools.is_none() => Prose::text(0),
            _ => Prose::text(self.syntax.format.gap.len()),
        };
    }

    fn pads_thinking(&self) -> bool {
        self.syntax.thinking.is_some_and(|thinking| !thinking.padding[0].is_empty())
    }
}

/// Adds `text` as a piece of this kind, or to the last piece if that is of the same kind.
fn append(pieces: &mut Vec<Piece>, kind: fn(String) -> Piece, text: &str) {
    use Piece::{Arguments, Reasoning, Text};
    match (pieces.last_mut(), kind(String::new())) {
        _ if text.is_empty() => {}
        (Some(Reasoning(last)), Reasoning(_))
        | (Some(Text(last)), Text(_))
        | (Some(Arguments(last)), Arguments(_)) => last.push_str(text),
        _ => pieces.push(kind(text.into())),
    }
}

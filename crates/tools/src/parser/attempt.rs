//! Follows one layout of the table, a symbol at a time.

use super::arguments::Reader;
use super::lexer::Symbol;
use crate::format::{Format, Layout, Part, Placement};
use crate::tool::{MAX_NAME_BYTES, is_name_character};
use crate::{Start, Tool};

/// What a layout means once it is whole.
#[derive(Clone, Copy)]
pub enum Goal {
    Call,
    ListEnd,
    Enter(Start),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Open,
    Done,
    Failed,
}

#[derive(Clone)]
pub struct Attempt {
    pub goal: Goal,
    pub progress: Progress,
    /// Arguments that have not been given out.
    pub json: String,
    lead: Layout,
    layout: Layout,
    /// The current part, counted through `lead` and then `layout`.
    index: usize,
    /// The bytes of it that have been read.
    offset: usize,
    name: String,
    has_name: bool,
    tool: Option<usize>,
    arguments: Arguments,
}

#[derive(Clone)]
enum Arguments {
    Awaited,
    Open(Reader),
    Whole,
}

impl Attempt {
    pub fn new(lead: Layout, layout: Layout, goal: Goal) -> Self {
        Self {
            goal,
            progress: Progress::Open,
            json: String::new(),
            lead,
            layout,
            index: 0,
            offset: 0,
            name: String::new(),
            has_name: false,
            tool: None,
            arguments: Arguments::Awaited,
        }
    }

    /// The tool's name, once the arguments have begun too.
    pub fn certain_call(&self) -> Option<&str> {
        (self.has_name && !matches!(self.arguments, Arguments::Awaited)).then_some(&self.name)
    }

    pub fn has_whole_arguments(&self) -> bool {
        matches!(self.arguments, Arguments::Whole)
    }

    pub fn is_between_parts(&self) -> bool {
        self.offset == 0
    }

    /// Adds the rest of an open value to `json`, and returns what was read but is no argument.
    pub fn break_off(&mut self) -> String {
        match &mut self.arguments {
            Arguments::Open(reader) => reader.break_off(&mut self.json),
            Arguments::Awaited | Arguments::Whole => String::new(),
        }
    }

    pub fn read(&mut self, symbol: Symbol, format: &Format, tools: &[Tool]) {
        if !self.take(symbol, format, tools) {
            self.progress = Progress::Failed;
        } else if self.part().is_none() {
            self.progress = Progress::Done;
            if self.has_name && matches!(self.arguments, Arguments::Awaited) {
                self.json.push_str("{}");
                self.arguments = Arguments::Whole;
            }
        }
    }

    fn part(&self) -> Option<Part> {
        self.lead.iter().chain(self.layout).nth(self.index).copied()
    }

    fn next_part(&mut self) {
        self.index += 1;
        self.offset = 0;
        if matches!(self.part(), Some(Part::Text(text)) if text.trim().is_empty()) {
            self.next_part();
        }
    }

    fn take(&mut self, symbol: Symbol, format: &Format, tools: &[Tool]) -> bool {
        match (self.part(), symbol) {
            (Some(Part::Arguments), _) => return self.take_argument(symbol, format, tools),
            (Some(part @ (Part::Name | Part::Id)), Symbol::Character(character))
                if is_name_character(character) && self.offset < MAX_NAME_BYTES =>
            {
                self.name.extend((part == Part::Name).then_some(character));
                self.offset += 1;
            }
            (Some(part @ (Part::Name | Part::Id)), _) if self.offset > 0 => {
                if part == Part::Name {
                    self.tool = tools.iter().position(|tool| tool.name == self.name);
                    self.has_name = self.tool.is_some() || format.placement != Placement::Bare;
                }
                self.next_part();
                return self.has_name && self.take(symbol, format, tools);
            }
            _ if symbol.is_space() => {}
            (Some(Part::Marker(expected)), Symbol::Marker(text)) if text == expected => {
                self.next_part();
            }
            (Some(Part::Text(text)), Symbol::Character(character)) => {
                let Some(rest) = text[self.offset..].trim_start().strip_prefix(character) else {
                    return false;
                };
                self.offset = text.len() - rest.len();
                if rest.trim().is_empty() {
                    self.next_part();
                }
            }
            _ => return false,
        }
        true
    }

    fn take_argument(&mut self, symbol: Symbol, format: &Format, tools: &[Tool]) -> bool {
        if let Arguments::Awaited = self.arguments {
            let Some(reader) = Reader::starting_with(symbol, format.notation) else {
                return symbol.is_space();
            };
            self.arguments = Arguments::Open(reader);
        }
        let Arguments::Open(reader) = &mut self.arguments else { return false };
        let schema = self.tool.map(|index| &tools[index].parameters);
        let progress = reader.read(symbol, schema, &mut self.json);
        if progress == Progress::Done {
            self.arguments = Arguments::Whole;
            self.next_part();
        }
        progress != Progress::Failed
    }
}

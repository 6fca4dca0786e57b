//! A call's arguments in any notation, as JSON fragments.

use serde_json::Value;

use super::attempt::Progress;
use super::bare_keys::BareKeys;
use super::json::Nesting;
use super::lexer::Symbol;
use super::tags::Tags;
use crate::format::Notation;

#[derive(Clone)]
pub enum Reader {
    Json(Nesting),
    Tags(Tags),
    BareKeys(BareKeys),
}

impl Reader {
    /// A reader that has yet to read `symbol`, if arguments can begin with it.
    pub fn starting_with(symbol: Symbol, notation: Notation) -> Option<Self> {
        let Symbol::Character(first) = symbol else { return None };
        match notation {
            Notation::Json => (first == '{').then(|| Self::Json(Nesting::default())),
            Notation::Tags { open, after_key, close, end } => {
                open.starts_with(first).then(|| Self::Tags(Tags::new(open, after_key, close, end)))
            }
            Notation::BareKeys { quote } => {
                (first == '{').then(|| Self::BareKeys(BareKeys::new(quote)))
            }
        }
    }

    /// A symbol that fails has not been read.
    pub fn read(&mut self, symbol: Symbol, schema: Option<&Value>, json: &mut String) -> Progress {
        match self {
            // JSON is passed on as it was written, valid or not.
            Self::Json(nesting) => {
                if matches!(symbol, Symbol::Marker(_)) && !nesting.is_in_string() {
                    return Progress::Failed;
                }
                symbol.characters().for_each(|character| nesting.read(character));
                symbol.write(json);
                if nesting.is_closed() { Progress::Done } else { Progress::Open }
            }
            Self::Tags(tags) => tags.read(symbol, schema, json),
            Self::BareKeys(keys) => keys.read(symbol, json),
        }
    }

    /// Adds the rest of an open value to `json`, and returns what was read but is no argument.
    pub fn break_off(&mut self, json: &mut String) -> String {
        match self {
            Self::Json(_) => String::new(),
            Self::Tags(tags) => tags.break_off(json),
            Self::BareKeys(keys) => {
                keys.break_off(json);
                String::new()
            }
        }
    }
}

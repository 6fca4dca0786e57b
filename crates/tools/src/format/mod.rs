//! What describes a call syntax. One table of them drives the parser and the grammar for calls.

mod table;

use Part::{Arguments, Id, Marker, Name, Text};
pub(crate) use table::ANALYSIS_CHANNEL;
pub use table::{FORMATS, GENERIC, THINK_BRACKETS, THINK_TAGS, THOUGHT_CHANNEL};

/// A stretch of what a model writes around a call or its thinking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A control token, an ordinary added token or several tokens, depending on the vocabulary.
    Marker(&'static str),
    /// Spaced as the template spaces it. The parser takes any spacing.
    Text(&'static str),
    Name,
    /// Nine letters or digits. The parser skips them, since a model's own ids repeat.
    Id,
    Arguments,
}

pub type Layout = &'static [Part];

/// How a call's arguments are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// A JSON object.
    Json,
    /// For each argument `open`, key, `after_key`, value and `close`; then `end`. A string is
    /// written as it is and ends at the first `close.trim_end()`. Any other value is JSON, or
    /// Python's `True`, `False` or `None`.
    Tags { open: &'static str, after_key: &'static str, close: &'static str, end: &'static str },
    /// A JSON object without spaces, with bare keys at every depth, and with each string written as
    /// it is between two `quote` markers.
    BareKeys { quote: &'static str },
}

/// Where in a reply a call may stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Anywhere, even inside thinking. Its first part is a marker.
    Marked,
    /// Only at the start of the answer, and only if it names an offered tool.
    Bare,
    /// As one message of several.
    Channels(Channels),
}

/// A reply made of messages, each either thinking, a call, or text under one of these headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channels {
    /// Begins every message but the first, for which the prompt has written it.
    pub start: Layout,
    /// The header of text that the reply ends with.
    pub answer: Layout,
    /// The header of text that comes before a call.
    pub preamble: Layout,
    /// The header that the model gives an answer in JSON.
    pub json_answer: Layout,
    /// The marker that ends a message and not the reply.
    pub end: &'static str,
}

/// How a model writes calls: `opening`, a layout, any further ones after `separator`, `closing`.
#[derive(Debug, PartialEq, Eq)]
pub struct Format {
    pub name: &'static str,
    pub placement: Placement,
    /// The most that the template puts between the answer's text and the first call.
    pub gap: &'static str,
    pub opening: Layout,
    /// The ways in which the model writes one call. The first is the template's.
    pub layouts: &'static [Layout],
    /// Slips that the parser takes and the grammar does not allow.
    pub slips: &'static [Layout],
    /// `None` if a turn holds only one call.
    pub separator: Option<Layout>,
    pub closing: Layout,
    pub notation: Notation,
    /// Markers that end a reply, though the model's files may not say so.
    pub ends: &'static [&'static str],
    /// Whether the template refuses any id but nine letters or digits.
    pub short_ids: bool,
}

/// How a model sets its thinking apart.
#[derive(Debug, PartialEq, Eq)]
pub struct Thinking {
    pub open: Layout,
    /// The marker that ends it.
    pub close: &'static str,
    /// What the template puts before and after `close`. If the first is not empty, line breaks
    /// around the thinking belong to the markers.
    pub padding: [&'static str; 2],
}

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.into_iter().find(|format| format.name == name)
    }

    /// Whether the prompt must be rewritten by [`generic::rewrite`](crate::generic::rewrite).
    pub fn is_generic(&self) -> bool {
        self.name == GENERIC.name
    }

    pub fn channels(&self) -> Option<&Channels> {
        match &self.placement {
            Placement::Channels(channels) => Some(channels),
            Placement::Marked | Placement::Bare => None,
        }
    }

    /// A new id that the template takes back.
    pub fn call_id(&self) -> String {
        let (prefix, length) = if self.short_ids { ("", 9) } else { ("call_", 24) };
        prefix.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(length)).collect()
    }
}

/// A layout as text, with these in its three blanks.
pub fn spell(layout: &[Part], name: &str, id: &str, arguments: &str) -> String {
    let texts = layout.iter().map(|part| match part {
        Marker(text) | Text(text) => *text,
        Name => name,
        Id => id,
        Arguments => arguments,
    });
    texts.collect()
}

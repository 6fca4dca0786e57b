//! The table of call syntaxes, which drives both the parser and the grammar that enforces a call.

use Part::{Arguments, Id, Marker, Name, Text};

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

const CALL: Part = Marker("<tool_call>");
const CALL_END: Part = Marker("</tool_call>");
const NAME_FIRST: Part = Text("\n{\"name\": \"");
const THEN_ARGUMENTS: Part = Text("\", \"arguments\": ");
const THEN_PARAMETERS: Part = Text("\", \"parameters\": ");

const TAGGED_JSON: Format = Format {
    name: "hermes",
    placement: Placement::Marked,
    gap: "\n",
    opening: &[],
    layouts: &[&[CALL, NAME_FIRST, Name, THEN_ARGUMENTS, Arguments, Text("}\n"), CALL_END]],
    slips: &[
        &[CALL, NAME_FIRST, Name, THEN_PARAMETERS, Arguments, Text("}"), CALL_END],
        &[CALL, NAME_FIRST, Name, Text("\"}"), CALL_END],
        &[
            CALL,
            Text("{\"arguments\":"),
            Arguments,
            Text(",\"name\":\""),
            Name,
            Text("\"}"),
            CALL_END,
        ],
    ],
    separator: Some(&[Text("\n")]),
    closing: &[],
    notation: Notation::Json,
    ends: &[],
    short_ids: false,
};

/// Qwen 2.5 and 3, Hermes, Granite 4.
pub static HERMES: Format = TAGGED_JSON;

/// For a template that knows no tools, or writes calls in no other row's way.
pub static GENERIC: Format = Format { name: "generic", ..TAGGED_JSON };

/// Qwen3-Coder, Qwen 3.5, Nemotron 3.
pub static QWEN_XML: Format = Format {
    name: "qwen-xml",
    gap: "\n\n",
    layouts: &[&[CALL, Text("\n<function="), Name, Text(">\n"), Arguments, Text("\n"), CALL_END]],
    slips: &[],
    notation: Notation::Tags {
        open: "<parameter=",
        after_key: ">\n",
        close: "\n</parameter>\n",
        end: "</function>",
    },
    ..TAGGED_JSON
};

/// Gemma 4.
pub static GEMMA: Format = Format {
    name: "gemma",
    placement: Placement::Marked,
    gap: "",
    opening: &[],
    layouts: &[&[Marker("<|tool_call>"), Text("call:"), Name, Arguments, Marker("<tool_call|>")]],
    slips: &[],
    separator: Some(&[]),
    closing: &[],
    notation: Notation::BareKeys { quote: "<|\"|>" },
    ends: &["<|tool_response>"],
    short_ids: false,
};

const CHANNEL: Part = Marker("<|channel|>");
const MESSAGE: Part = Marker("<|message|>");
const CONSTRAIN: Part = Marker("<|constrain|>");
const TO: Part = Text(" to=functions.");
const COMMENTARY: Part = Text("commentary");
const JSON: Part = Text("json");
const SPACE: Part = Text(" ");

/// gpt-oss. A call's last token is `<|call|>`, which ends the reply.
pub static HARMONY: Format = Format {
    name: "harmony",
    placement: Placement::Channels(Channels {
        start: &[Marker("<|start|>"), Text("assistant")],
        answer: &[CHANNEL, Text("final"), MESSAGE],
        preamble: &[CHANNEL, COMMENTARY, MESSAGE],
        json_answer: &[CHANNEL, Text("final "), CONSTRAIN, JSON, MESSAGE],
        end: "<|end|>",
    }),
    gap: "",
    opening: &[],
    layouts: &[
        &[TO, Name, CHANNEL, COMMENTARY, SPACE, JSON, MESSAGE, Arguments],
        &[TO, Name, CHANNEL, COMMENTARY, SPACE, CONSTRAIN, JSON, MESSAGE, Arguments],
        &[CHANNEL, COMMENTARY, TO, Name, SPACE, CONSTRAIN, JSON, MESSAGE, Arguments],
        &[CHANNEL, COMMENTARY, TO, Name, SPACE, JSON, MESSAGE, Arguments],
    ],
    slips: &[
        &[TO, Name, CHANNEL, COMMENTARY, MESSAGE, Arguments],
        &[CHANNEL, COMMENTARY, TO, Name, MESSAGE, Arguments],
        &[CHANNEL, Text("analysis"), TO, Name, CONSTRAIN, JSON, MESSAGE, Arguments],
        &[CHANNEL, Text("analysis"), TO, Name, Text("code"), MESSAGE, Arguments],
    ],
    separator: None,
    closing: &[],
    notation: Notation::Json,
    ends: &["<|call|>", "<|return|>"],
    short_ids: false,
};

const CALLS: Part = Marker("[TOOL_CALLS]");
const ARGS: Part = Marker("[ARGS]");
const OBJECT: Part = Text("{\"name\": \"");

/// Mistral Nemo.
pub static MISTRAL_LIST: Format = Format {
    name: "mistral-list",
    placement: Placement::Marked,
    gap: "",
    opening: &[CALLS, Text("[")],
    layouts: &[
        &[OBJECT, Name, THEN_ARGUMENTS, Arguments, Text(", \"id\": \""), Id, Text("\"}")],
        &[OBJECT, Name, THEN_ARGUMENTS, Arguments, Text("}")],
    ],
    slips: &[],
    separator: Some(&[Text(", ")]),
    closing: &[Text("]")],
    notation: Notation::Json,
    ends: &[],
    short_ids: true,
};

const NAMED_JSON: Format = Format {
    name: "mistral",
    placement: Placement::Marked,
    gap: "",
    opening: &[],
    layouts: &[&[CALLS, Name, ARGS, Arguments]],
    slips: &[],
    separator: Some(&[]),
    closing: &[],
    notation: Notation::Json,
    ends: &[],
    short_ids: true,
};

/// Ministral 3, Devstral.
pub static MISTRAL: Format = NAMED_JSON;

/// Mistral Small 3.2.
pub static MISTRAL_IDS: Format = Format {
    name: "mistral-ids",
    layouts: &[
        &[CALLS, Name, Marker("[CALL_ID]"), Id, ARGS, Arguments],
        &[CALLS, Name, ARGS, Arguments],
    ],
    ..NAMED_JSON
};

const PYTHON_TAG: Part = Marker("<|python_tag|>");
const TYPED_OBJECT: Part = Text("{\"type\": \"function\", \"name\": \"");

/// Llama 3.1 to 3.3.
pub static LLAMA: Format = Format {
    name: "llama",
    placement: Placement::Bare,
    gap: "",
    opening: &[],
    layouts: &[
        &[OBJECT, Name, THEN_PARAMETERS, Arguments, Text("}")],
        &[TYPED_OBJECT, Name, THEN_PARAMETERS, Arguments, Text("}")],
        &[PYTHON_TAG, OBJECT, Name, THEN_PARAMETERS, Arguments, Text("}")],
        &[PYTHON_TAG, TYPED_OBJECT, Name, THEN_PARAMETERS, Arguments, Text("}")],
    ],
    slips: &[],
    separator: None,
    closing: &[],
    notation: Notation::Json,
    ends: &["<|eom_id|>"],
    short_ids: false,
};

pub static FORMATS: [&Format; 9] =
    [&HERMES, &QWEN_XML, &GEMMA, &HARMONY, &MISTRAL_LIST, &MISTRAL, &MISTRAL_IDS, &LLAMA, &GENERIC];

pub static THINK_TAGS: Thinking =
    Thinking { open: &[Marker("<think>")], close: "</think>", padding: ["\n", "\n\n"] };

pub static THINK_BRACKETS: Thinking =
    Thinking { open: &[Marker("[THINK]")], close: "[/THINK]", padding: ["", ""] };

pub static THOUGHT_CHANNEL: Thinking = Thinking {
    open: &[Marker("<|channel>"), Text("thought\n")],
    close: "<channel|>",
    padding: ["\n", ""],
};

/// The thinking of [`HARMONY`], and of no other format.
pub static ANALYSIS_CHANNEL: Thinking =
    Thinking { open: &[CHANNEL, Text("analysis"), MESSAGE], close: "<|end|>", padding: ["", ""] };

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

//! Every way of writing calls and thinking that is known. A new family of models is a row here.

use super::Part::{self, Arguments, Id, Marker, Name, Text};
use super::{Channels, Format, Notation, Placement, Thinking};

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
static HERMES: Format = TAGGED_JSON;

/// For a template that knows no tools, or writes calls in no other row's way.
pub static GENERIC: Format = Format { name: "generic", ..TAGGED_JSON };

/// Qwen3-Coder, Qwen 3.5, Nemotron 3.
static QWEN_XML: Format = Format {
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
static GEMMA: Format = Format {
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
static HARMONY: Format = Format {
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
static MISTRAL_LIST: Format = Format {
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
static MISTRAL: Format = NAMED_JSON;

/// Mistral Small 3.2.
static MISTRAL_IDS: Format = Format {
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
static LLAMA: Format = Format {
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
pub(crate) static ANALYSIS_CHANNEL: Thinking =
    Thinking { open: &[CHANNEL, Text("analysis"), MESSAGE], close: "<|end|>", padding: ["", ""] };

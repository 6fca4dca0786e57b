//! Parameters that other servers define and this one does not serve.
//!
//! Ignoring one would silently change the result, so it is refused unless its value asks for
//! nothing. To serve one, declare it in a wire type and delete its row.

use serde_json::Value;

use crate::error::ApiError;
use crate::parameters::Parameters;

/// The values, besides null, with which a parameter changes nothing.
enum Neutral {
    /// An empty string, list or object.
    Empty,
    /// Any of these, written as JSON.
    OneOf(&'static [&'static str]),
}
use Neutral::{Empty, OneOf};

const NULL: Neutral = OneOf(&[]);
const FALSE: Neutral = OneOf(&["false"]);
const TRUE: Neutral = OneOf(&["true"]);
const ZERO: Neutral = OneOf(&["0"]);
const ONE: Neutral = OneOf(&["1"]);
const NO_TOOL: Neutral = OneOf(&[r#""none""#, r#""auto""#]);

const TABLE: &[(&str, Neutral)] = &[
    // Served on one route only.
    ("add_generation_prompt", TRUE),
    ("chat_template", NULL),
    ("chat_template_kwargs", Empty),
    ("continue_final_message", FALSE),
    ("disable_chat_template", FALSE),
    ("echo", FALSE),
    ("enable_thinking", NULL),
    ("function_call", NO_TOOL),
    ("functions", Empty),
    ("mm_processor_kwargs", Empty),
    ("normalize", TRUE),
    ("reasoning_effort", NULL),
    ("suffix", Empty),
    ("tool_choice", NO_TOOL),
    ("tools", Empty),
    ("top_logprobs", ZERO),
    // vllm-router adds these to every request.
    ("include_reasoning", TRUE),
    ("no_stop_trim", FALSE),
    ("return_hidden_states", FALSE),
    ("separate_reasoning", TRUE),
    ("stream_reasoning", TRUE),
    // vLLM's and llama.cpp's own.
    ("add_special_tokens", NULL),
    ("allowed_token_ids", NULL),
    ("embed_dtype", OneOf(&[r#""float32""#])),
    ("endianness", OneOf(&[r#""native""#, r#""little""#])),
    ("mirostat", ZERO),
    ("skip_special_tokens", TRUE),
    ("structured_outputs", Empty),
    ("truncate_prompt_tokens", NULL),
    ("truncation_side", NULL),
    ("typical_p", ONE),
    ("use_activation", NULL),
    ("use_beam_search", FALSE),
    // Cohere's rerank.
    ("max_chunks_per_doc", NULL),
    ("max_tokens_per_doc", NULL),
    ("rank_fields", OneOf(&["[]", r#"["text"]"#])),
    // Hugging Face's Text Embeddings Inference.
    ("prompt_name", Empty),
    ("raw_scores", FALSE),
    // Generated media, and OpenAI's hosted features.
    ("audio", NULL),
    ("modalities", OneOf(&[r#"["text"]"#])),
    ("moderation", NULL),
    ("verbosity", OneOf(&[r#""medium""#])),
    ("web_search_options", NULL),
];

impl Neutral {
    fn admits(&self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null) => true,
            (Empty, Value::String(text)) => text.is_empty(),
            (Empty, Value::Array(items)) => items.is_empty(),
            (Empty, Value::Object(fields)) => fields.is_empty(),
            (Empty, _) => false,
            (OneOf(texts), _) => (texts.iter())
                .any(|text| serde_json::from_str(text).is_ok_and(|neutral| same(value, &neutral))),
        }
    }
}

/// Equality under which 1.0 is 1.
fn same(value: &Value, neutral: &Value) -> bool {
    value == neutral || value.as_f64().is_some_and(|number| neutral.as_f64() == Some(number))
}

fn row(name: &str) -> Option<&'static Neutral> {
    TABLE.iter().find(|(known, _)| *known == name).map(|(_, neutral)| neutral)
}

/// Refuses the first parameter that is not `served` and asks for something. Returns the names that
/// the table does not know either.
pub fn check(
    parameters: &Parameters,
    served: impl Fn(&str) -> bool,
) -> Result<Vec<&str>, ApiError> {
    let mut unknown = Vec::new();
    for (name, value) in parameters.iter().filter(|(name, _)| !served(name)) {
        match row(name) {
            Some(neutral) if neutral.admits(value) => {}
            Some(_) => return Err(ApiError::unsupported(name, format_args!("`{name}`"))),
            None => unknown.push(name.as_str()),
        }
    }
    Ok(unknown)
}

/// FastDeploy reads parameters from a chat request's `metadata`, where OpenAI's clients put labels.
/// Labels are strings, so a string is taken for one.
pub fn check_metadata(
    metadata: &Parameters,
    served: impl Fn(&str) -> bool,
) -> Result<(), ApiError> {
    for (name, value) in metadata.iter().filter(|(name, _)| !served(name)) {
        let asks_for_something = row(name).is_some_and(|neutral| !neutral.admits(value));
        if name == "raw_request" || (asks_for_something && !value.is_string()) {
            let param = format!("metadata.{name}");
            return Err(ApiError::unsupported(&param, format_args!("`{name}` inside `metadata`")));
        }
    }
    Ok(())
}

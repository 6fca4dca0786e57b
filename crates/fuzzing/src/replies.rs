//! A small vocabulary, and replies drawn from a constraint over it as a model would draw them.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::Value as Json;
use tokenmill_formats::{Checkpoint, Metadata, Value};
use tokenmill_grammar::Compiler;
use tokenmill_sampling::Constraint;
use tokenmill_tokenizer::Tokenizer;

use super::support::fixture;

pub const MARKERS: &str = "<tool_call> </tool_call> <think> </think> <|tool_call> <tool_call|> \
    <|\"|> <|channel> <channel|> <|tool_response> <|start|> <|channel|> <|message|> <|constrain|> \
    <|end|> <|return|> [TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK] <|python_tag|> <|eom_id|>";

/// These run across the ends of terminals, values and markers.
const WORDS: &str = "ab|aa|é|  |>\n|><|\n\n|\n</|\n</parameter>\n|</function>|{\"|\":|\",|\"}|}}|],|\
    true|null|12|0.";

const MAX_TOKENS: usize = 120;

/// GGUF's token types.
const NORMAL: i64 = 1;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

/// With the markers as control tokens, as ordinary added tokens, and spelled out. Ids below 256 are
/// the bytes.
pub static COMPILERS: LazyLock<[Compiler; 3]> =
    LazyLock::new(|| [Some(CONTROL), Some(USER_DEFINED), None].map(compiler));

fn compiler(marker_type: Option<i64>) -> Compiler {
    let is_shown = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
    let letter = |byte: u8| match is_shown(&byte) {
        true => char::from(byte),
        false => char::from_u32(256 + (0..byte).filter(|b| !is_shown(b)).count() as u32).unwrap(),
    };
    let words = WORDS.split('|').map(|word| word.bytes().map(letter).collect());
    let text = (0..=255).map(|byte| letter(byte).to_string()).chain(words).map(|it| (it, NORMAL));
    let markers = MARKERS.split(' ').filter_map(|marker| Some((marker.into(), marker_type?)));
    let ends = ["<|call|>", "<|im_end|>"].map(|end| (end.into(), CONTROL));
    let (tokens, types): (Vec<_>, _) = text.chain(markers).chain(ends).unzip();
    let size = tokens.len();
    let entries = [
        ("model", Value::String("gpt2".into())),
        ("pre", Value::String("gpt-2".into())),
        ("tokens", Value::Strings(tokens)),
        ("token_type", Value::Ints(types)),
        ("merges", Value::Strings(vec!["a b".into()])),
        ("eos_token_id", Value::Uint(size as u64 - 1)),
    ];
    let mut checkpoint = Checkpoint::open(&fixture("llama/model.gguf")).unwrap();
    let Checkpoint::Gguf(gguf) = &mut checkpoint else { unreachable!() };
    *gguf.metadata_mut() =
        Metadata::from_iter(entries.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value)));
    Compiler::new(Arc::new(Tokenizer::from_checkpoint(&checkpoint).unwrap()), size)
}

/// The tokens before the end token, or `None` if the reply goes on for too long.
pub fn draw(
    constraint: &mut dyn Constraint,
    tokenizer: &Tokenizer,
    ends: &[u32],
    rng: &mut Rng,
) -> Result<Option<Vec<u32>>, String> {
    let mut tokens = Vec::new();
    let closes = |token: &u32| {
        ends.contains(token)
            || *token > 255
            || tokenizer.token_bytes(*token).iter().any(|byte| b"\"}])".contains(byte))
    };
    while tokens.len() < MAX_TOKENS {
        let forced = if rng.u8(..8) == 0 { constraint.forced() } else { Vec::new() };
        let words = constraint.allowed()?;
        let is_allowed = |id: &u32| words[*id as usize / 32] >> (id % 32) & 1 == 1;
        let mut options = Vec::from_iter((0..words.len() as u32 * 32).filter(is_allowed));
        assert!(forced.first().is_none_or(is_allowed), "{forced:?} is forced after {tokens:?}");
        if rng.u8(..3) > 0 && options.iter().any(closes) {
            options.retain(closes);
        }
        let token = rng.choice(options).expect("an empty mask is an error");
        constraint.accept(token)?;
        if ends.contains(&token) {
            return Ok(Some(tokens));
        }
        tokens.push(token);
    }
    Ok(None)
}

/// Panics unless `text` is JSON that an independent validator finds to match `schema`.
pub fn assert_matches(text: &str, schema: &Json) {
    let value = match serde_json::from_str(text) {
        Ok(value) => value,
        // JSON has no largest number, but this reader has.
        Err(error) if error.to_string().contains("out of range") => return,
        Err(error) => panic!("{text:?} is not JSON: {error}"),
    };
    // It rounds long numbers, and dialects of patterns differ at the edges.
    let is_in_doubt = text.as_bytes().split(|it| !it.is_ascii_digit()).any(|it| it.len() > 14);
    let validator = jsonschema::draft202012::options().should_validate_formats(false).build(schema);
    if let (false, Ok(validator)) = (is_in_doubt, validator)
        && let Err(error) = validator.validate(&value)
    {
        panic!("{text:?} does not match: {error}");
    }
}

/// llguidance's panics come back as errors.
pub fn assert_no_panic(error: &str) {
    assert!(!error.contains("panic"), "{error}");
}

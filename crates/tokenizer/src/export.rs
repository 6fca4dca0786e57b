//! Describes a folder's vocabulary under the keys that a GGUF file of it would have.

use tokenizers::ModelWrapper;
use tokenmill_formats::{Metadata, Value};

use crate::gguf::{MODEL, ROLES, SCORES, TOKENS, TYPES};
use crate::pipeline::Model;
use crate::spelling::{SPACE_MARK, Spelling, fallback_byte};
use crate::tokenizer::Description;
use crate::wordpiece::CONTINUATION;

const NORMAL: i64 = 1;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
const UNUSED: i64 = 5;
const BYTE: i64 = 6;

/// Texts, types, roles and Unigram's scores. It is not enough to build a tokenizer from.
pub fn metadata(description: &Description) -> Metadata {
    let Description { steps, tokens, spelling, framing, named, .. } = description;
    let (mut texts, mut types): (Vec<_>, Vec<_>) =
        tokens.iter().map(|text| entry(text, *spelling)).unzip();
    for (id, token) in &steps.added {
        (texts[*id as usize], types[*id as usize]) = match spelling {
            _ if token.special => (token.content.clone(), CONTROL),
            Spelling::SentencePiece => (token.content.replace(SPACE_MARK, " "), USER_DEFINED),
            _ => (token.content.clone(), USER_DEFINED),
        };
    }
    let scores = match &steps.model {
        Model::Library(model) => match &**model {
            ModelWrapper::Unigram(model) => Some(model.iter().map(|(_, score)| *score).collect()),
            _ => None,
        },
        Model::SentencePiece(_) => None,
    };
    let family = match spelling {
        Spelling::WordPiece => "bert",
        _ if scores.is_some() => "t5",
        Spelling::SentencePiece => "llama",
        Spelling::ByteLevel | Spelling::Plain => "gpt2",
    };
    let adds_space = description.strips_leading_space && *spelling != Spelling::WordPiece;
    let mut metadata = Metadata::from_iter([
        (MODEL, Value::String(family.into())),
        (TOKENS, Value::Strings(texts)),
        (TYPES, Value::Ints(types)),
        (SCORES, Value::Floats(scores.unwrap_or_default())),
        ("tokenizer.ggml.add_space_prefix", Value::Bool(adds_space)),
    ]);
    let mut name_token = |role: &str, id: u32| {
        metadata.insert(format!("tokenizer.ggml.{role}_token_id"), Value::Uint(id.into()));
    };
    let (first, last) = (framing.single.before.first(), framing.single.after.last());
    // BERT's folders have no BOS or EOS by name, and their frames stand in.
    for (role, id) in [("bos", first), ("eos", last)] {
        id.into_iter().for_each(|id| name_token(role, *id));
    }
    for (name, id) in named {
        let role = ROLES.iter().find(|(known, _)| known == name);
        role.into_iter().for_each(|(_, role)| name_token(role, *id));
    }
    metadata.insert("tokenizer.ggml.add_bos_token", Value::Bool(first.is_some()));
    metadata.insert("tokenizer.ggml.add_eos_token", Value::Bool(last.is_some()));
    let separators = framing.pair.as_ref().map_or(0, |pair| pair.between.len());
    metadata.insert("tokenizer.ggml.add_sep_token", Value::Bool(last.is_some() && separators > 1));
    metadata
}

fn entry(text: &str, spelling: Spelling) -> (String, i64) {
    match (spelling, text.strip_prefix(CONTINUATION)) {
        _ if text.is_empty() => (String::new(), UNUSED),
        (Spelling::SentencePiece, _) if fallback_byte(text).is_some() => (text.into(), BYTE),
        (Spelling::WordPiece, Some(rest)) => (rest.into(), NORMAL),
        (Spelling::WordPiece, None) => (format!("{SPACE_MARK}{text}"), NORMAL),
        _ => (text.into(), NORMAL),
    }
}

//! Builds a tokenizer from GGUF metadata.

mod decoders;
mod encoders;
mod framing;
mod markers;
mod patterns;

use tokenmill_formats::Metadata;

use crate::error::{Result, TokenizerError};
use crate::infill::InfillTokens;
use crate::spelling::Spelling;
use crate::tokenizer::{Description, MAX_VOCABULARY};
use patterns::Rules;

pub const MODEL: &str = "tokenizer.ggml.model";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
const MERGES: &str = "tokenizer.ggml.merges";

/// A token's name in templates, and its name in GGUF (which does spell "seperator" so).
pub const ROLES: [(&str, &str); 7] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
    ("cls_token", "cls"),
    ("sep_token", "seperator"),
    ("mask_token", "mask"),
];

enum Family {
    ByteLevel,
    MergedPieces,
    SentencePiece,
    Unigram,
    WordPiece,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal,
    Control,
    UserDefined,
    Unused,
    Byte,
}

struct Vocabulary<'a> {
    metadata: &'a Metadata,
    tokens: &'a [String],
    kinds: Vec<Kind>,
}

pub fn describe(metadata: &Metadata) -> Result<Description> {
    let name = required(MODEL, metadata.string(MODEL)?)?;
    let family = match name {
        "bert" => Family::WordPiece,
        "gemma4" => Family::MergedPieces,
        "gpt2" => Family::ByteLevel,
        "llama" => Family::SentencePiece,
        "t5" => Family::Unigram,
        _ => {
            let supported = "bert, gemma4, gpt2, llama, t5".into();
            return Err(TokenizerError::Unsupported { key: MODEL, name: name.into(), supported });
        }
    };
    let mut vocabulary = Vocabulary::read(metadata)?;
    let mut named = Vec::new();
    for (name, role) in ROLES {
        named.extend(vocabulary.id(role)?.map(|id| (name.to_owned(), id)));
    }
    vocabulary.restore_control(&named);

    let adds_space = vocabulary.flag("add_space_prefix")?.unwrap_or(name != "gemma4");
    let mut tokens = vocabulary.tokens.to_vec();
    let (steps, framing, spelling) = match family {
        Family::ByteLevel => {
            let rules = Rules::named(required(patterns::KEY, metadata.string(patterns::KEY)?)?)?;
            let framing = vocabulary.framing(rules.adds_bos, false)?;
            (vocabulary.byte_level(rules)?, framing, Spelling::ByteLevel)
        }
        Family::SentencePiece => {
            let framing = vocabulary.framing(true, false)?;
            (vocabulary.sentencepiece(adds_space)?, framing, Spelling::SentencePiece)
        }
        Family::MergedPieces => {
            let framing = vocabulary.framing(true, false)?;
            (vocabulary.merged_pieces(adds_space)?, framing, Spelling::SentencePiece)
        }
        Family::Unigram => {
            let framing = vocabulary.framing(true, true)?;
            (vocabulary.unigram(adds_space)?, framing, Spelling::SentencePiece)
        }
        Family::WordPiece => {
            let framing = vocabulary.bert_framing()?;
            (vocabulary.wordpiece(&mut tokens)?, framing, Spelling::WordPiece)
        }
    };
    Ok(Description {
        steps,
        tokens,
        spelling,
        strips_leading_space: spelling == Spelling::WordPiece
            || (spelling == Spelling::SentencePiece && adds_space),
        framing,
        named,
        end_tokens: vocabulary.end_tokens()?,
        infill: vocabulary.infill()?,
    })
}

fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| TokenizerError::invalid(key, "missing from the file"))
}

fn check_length(key: &str, entries: usize, tokens: usize) -> Result<()> {
    if entries == tokens {
        return Ok(());
    }
    Err(TokenizerError::invalid(key, format!("{entries} entries for {tokens} tokens")))
}

impl<'a> Vocabulary<'a> {
    fn read(metadata: &'a Metadata) -> Result<Self> {
        let tokens = required(TOKENS, metadata.strings(TOKENS)?)?;
        if !(1..=MAX_VOCABULARY).contains(&tokens.len()) {
            let problem = format!("{} tokens; expected 1 to {MAX_VOCABULARY}", tokens.len());
            return Err(TokenizerError::invalid(TOKENS, problem));
        }
        let types = required(TYPES, metadata.ints(TYPES)?)?;
        check_length(TYPES, types.len(), tokens.len())?;
        let kinds = types.into_iter().map(|code| match code {
            0 | 1 => Ok(Kind::Normal),
            2 | 3 => Ok(Kind::Control),
            4 => Ok(Kind::UserDefined),
            5 => Ok(Kind::Unused),
            6 => Ok(Kind::Byte),
            _ => Err(TokenizerError::invalid(TYPES, format!("{code} is not a token type"))),
        });
        Ok(Self { metadata, tokens, kinds: kinds.collect::<Result<_>>()? })
    }

    fn id(&self, role: &str) -> Result<Option<u32>> {
        let key = format!("tokenizer.ggml.{role}_token_id");
        match self.metadata.uint(&key)? {
            // Converters have written -1 as an unsigned number to mean "none".
            None | Some(0xFFFF_FFFF) => Ok(None),
            Some(id) if id < self.tokens.len() as u64 => Ok(Some(id as u32)),
            Some(id) => {
                let problem = format!("id {id} is not among the {} tokens", self.tokens.len());
                Err(TokenizerError::invalid(&key, problem))
            }
        }
    }

    fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.metadata.bool(&format!("tokenizer.ggml.{name}"))?)
    }

    fn scores(&self) -> Result<Vec<f32>> {
        let scores = required(SCORES, self.metadata.floats(SCORES)?)?;
        check_length(SCORES, scores.len(), self.tokens.len())?;
        Ok(scores)
    }

    fn entries(&self) -> impl Iterator<Item = (u32, &'a str, Kind)> {
        (0..).zip(self.tokens).zip(&self.kinds).map(|((id, text), &kind)| (id, text.as_str(), kind))
    }

    /// Each of these has a newer and an older key.
    fn infill(&self) -> Result<Option<InfillTokens>> {
        let id = |newer, older| Ok::<_, TokenizerError>(self.id(newer)?.or(self.id(older)?));
        Ok(match (id("fim_pre", "prefix")?, id("fim_suf", "suffix")?, id("fim_mid", "middle")?) {
            (Some(prefix), Some(suffix), Some(middle)) => {
                Some(InfillTokens { prefix, suffix, middle })
            }
            _ => None,
        })
    }
}

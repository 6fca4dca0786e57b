//! Builds a vocabulary from GGUF's keys, which a folder's tokenizer supplies too.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokenmill_formats::{Checkpoint, Metadata, Value};
use tokenmill_grammar::Compiler;
use tokenmill_tokenizer::Tokenizer;

use super::roles::Roles;
use super::{Entry, LLAMA_TOKEN_NULL, Table, llama_token, llama_vocab};
use crate::boundary::c_string;
use crate::constants::*;

const TOKENS: &str = "tokenizer.ggml.tokens";
const TYPES: &str = "tokenizer.ggml.token_type";
const CONTROL_TYPE: i64 = 3;

/// Tokenizers whose detokenizing removes the space before punctuation.
#[rustfmt::skip]
const TIDYING: [&str; 12] = [
    "dbrx", "falcon3", "gpt-2", "llama-bpe", "llama-v3", "llama3", "minerva-7b", "phi-2",
    "pixtral", "refact", "smaug-bpe", "starcoder",
];

impl llama_vocab {
    /// `logits` is the number of rows that a folder's model has, which may differ from the number
    /// of tokens. A folder's keys are returned, since no file holds them.
    pub fn read(checkpoint: &mut Checkpoint, logits: Option<usize>) -> Result<(Self, Metadata)> {
        let (tokenizer, table, keys) = match checkpoint {
            Checkpoint::Folder(folder) => {
                let (tokenizer, keys) = Tokenizer::with_metadata(folder)?;
                let mut listing = Listing::read(&keys, false, logits)?;
                listing.roles.endings.extend(tokenizer.end_tokens().iter().map(|&id| id as i32));
                let table = listing.finish(&keys, &tokenizer)?;
                (tokenizer, table, keys)
            }
            Checkpoint::Gguf(file) => {
                let listing = Listing::read(file.metadata(), true, logits)?;
                listing.mark_control_tokens(file.metadata_mut())?;
                let tokenizer = Tokenizer::from_checkpoint(checkpoint)?;
                let Checkpoint::Gguf(file) = checkpoint else { unreachable!("matched above") };
                let table = listing.finish(file.metadata(), &tokenizer)?;
                (tokenizer, table, Metadata::default())
            }
        };
        let tokenizer = Arc::new(tokenizer);
        let grammars = Arc::new(Compiler::new(tokenizer.clone(), table.entries.len()));
        Ok((Self { tokenizer, grammars, table: Arc::new(table) }, keys))
    }
}

/// What is known before the tokenizer is built.
struct Listing {
    family: String,
    texts: Vec<String>,
    attributes: Vec<i32>,
    roles: Roles,
}

impl Listing {
    fn read(keys: &Metadata, is_gguf: bool, logits: Option<usize>) -> Result<Self> {
        let family = keys.string("tokenizer.ggml.model")?.unwrap_or_default().to_owned();
        let texts = keys.strings(TOKENS)?.with_context(|| format!("the file has no {TOKENS}"))?;
        let mut texts = texts.to_vec();
        let types = keys.ints(TYPES)?.unwrap_or_default();
        let mut attributes: Vec<_> = types.into_iter().map(attribute_of).collect();
        let size = logits.unwrap_or(texts.len());
        texts.truncate(size);
        texts.extend((texts.len()..size).map(|id| format!("[PAD{id}]")));
        attributes.resize(size, LLAMA_TOKEN_ATTR_UNUSED);
        let roles = Roles::find(keys, is_gguf.then_some(&family), &texts, &mut attributes)?;

        let name = keys.string("general.name").ok().flatten().unwrap_or_default().to_lowercase();
        let is_phi3 = name.contains("phi-3") || name.contains("phi3");
        for (text, attribute) in texts.iter().zip(&mut attributes) {
            if *attribute & LLAMA_TOKEN_ATTR_CONTROL != 0 && text.contains("unused") {
                *attribute |= LLAMA_TOKEN_ATTR_UNUSED;
            }
            let is_whole = *attribute & (super::HIDDEN | LLAMA_TOKEN_ATTR_USER_DEFINED) != 0;
            if is_phi3 && is_whole && !["<unk>", "<s>", "<|endoftext|>"].contains(&text.as_str()) {
                *attribute |= LLAMA_TOKEN_ATTR_RSTRIP;
            }
        }
        Ok(Self { family, texts, attributes, roles })
    }

    /// Tells the tokenizer of the control tokens that only their text gave away.
    fn mark_control_tokens(&self, keys: &mut Metadata) -> Result<()> {
        let Some(mut types) = keys.ints(TYPES)? else { return Ok(()) };
        for (code, attribute) in types.iter_mut().zip(&self.attributes) {
            if attribute & LLAMA_TOKEN_ATTR_CONTROL != 0 {
                *code = CONTROL_TYPE;
            }
        }
        keys.insert(TYPES, Value::Ints(types));
        Ok(())
    }

    fn finish(self, keys: &Metadata, tokenizer: &Tokenizer) -> Result<Table> {
        let Self { family, texts, attributes, roles } = self;
        let kind = match family.as_str() {
            "llama" => LLAMA_VOCAB_TYPE_SPM,
            "bert" => LLAMA_VOCAB_TYPE_WPM,
            "t5" => LLAMA_VOCAB_TYPE_UGM,
            _ => LLAMA_VOCAB_TYPE_BPE,
        };
        let [is_spm, is_wpm, is_ugm] =
            [LLAMA_VOCAB_TYPE_SPM, LLAMA_VOCAB_TYPE_WPM, LLAMA_VOCAB_TYPE_UGM].map(|k| k == kind);
        let scores = keys.floats("tokenizer.ggml.scores")?.unwrap_or_default();
        let mut always_parsed = HashSet::new();
        let mut byte_tokens = vec![None; 256];
        let mut entries = Vec::with_capacity(texts.len());
        for (id, (text, attribute)) in (0..).zip(texts.into_iter().zip(attributes)) {
            let has = |flags| attribute & flags != 0;
            let piece: Box<[u8]> = if has(super::HIDDEN | LLAMA_TOKEN_ATTR_USER_DEFINED) {
                text.as_bytes().into()
            } else if is_wpm && has(LLAMA_TOKEN_ATTR_NORMAL) {
                text.replace('\u{2581}', " ").into_bytes().into()
            } else if has(LLAMA_TOKEN_ATTR_NORMAL | LLAMA_TOKEN_ATTR_BYTE) {
                tokenizer.token_bytes(id).into()
            } else {
                Box::default()
            };
            if let (true, &[byte]) = (has(LLAMA_TOKEN_ATTR_BYTE), &*piece) {
                byte_tokens[usize::from(byte)] = Some(id as llama_token);
            }
            if has(LLAMA_TOKEN_ATTR_USER_DEFINED) && !has(super::HIDDEN) {
                always_parsed.insert(text.clone());
            }
            let score = scores.get(id as usize).copied().unwrap_or(0.0);
            entries.push(Entry { text: c_string(text), piece, score, attribute });
        }

        let flag = |name: &str, usual: bool| {
            anyhow::Ok(keys.bool(&format!("tokenizer.ggml.{name}"))?.unwrap_or(usual))
        };
        let newline = match kind {
            LLAMA_VOCAB_TYPE_SPM => byte_tokens[usize::from(b'\n')],
            LLAMA_VOCAB_TYPE_WPM => None,
            _ => tokenizer.encode("\n", false)?.first().map(|&id| id as llama_token),
        };
        let usually_adds_bos = !is_ugm && !tokenizer.leading_tokens().is_empty();
        let splitting = keys.string("tokenizer.ggml.pre")?.unwrap_or_default();
        let suppressed = keys.ints("tokenizer.ggml.suppress_tokens")?.unwrap_or_default();
        let exists = |id: &i64| (0..entries.len() as i64).contains(id);
        Ok(Table {
            kind,
            // llama.cpp falls back on the family's usual padding, whatever the file says.
            newline: newline.unwrap_or(if is_wpm || is_ugm { 0 } else { LLAMA_TOKEN_NULL }),
            // Gemma 4 cannot do without, and early files say otherwise.
            adds_bos: flag("add_bos_token", usually_adds_bos || is_spm)? || family == "gemma4",
            adds_eos: flag("add_eos_token", is_ugm)?,
            adds_sep: flag("add_sep_token", is_wpm)?,
            adds_space: flag("add_space_prefix", is_spm)?,
            tidies_spaces: is_wpm
                || family == "gemma4"
                || (family == "gpt2" && TIDYING.contains(&splitting)),
            suppressed: suppressed.into_iter().filter(exists).map(|id| id as i32).collect(),
            byte_tokens: byte_tokens.into_iter().collect(),
            always_parsed,
            roles,
            entries,
        })
    }
}

/// From the token types of GGUF.
fn attribute_of(code: i64) -> i32 {
    match code {
        1 => LLAMA_TOKEN_ATTR_NORMAL,
        2 => LLAMA_TOKEN_ATTR_UNKNOWN,
        CONTROL_TYPE => LLAMA_TOKEN_ATTR_CONTROL,
        4 => LLAMA_TOKEN_ATTR_USER_DEFINED,
        5 => LLAMA_TOKEN_ATTR_UNUSED,
        6 => LLAMA_TOKEN_ATTR_BYTE,
        _ => LLAMA_TOKEN_ATTR_UNDEFINED,
    }
}

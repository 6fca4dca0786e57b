//! A vocabulary as llama.cpp presents one.

mod aliases;
mod getters;
mod read;
mod roles;
mod text;

use std::collections::HashSet;
use std::ffi::CString;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokenmill_grammar::Compiler;
use tokenmill_tokenizer::Tokenizer;

use crate::boundary::Subject;
use crate::constants::{LLAMA_TOKEN_ATTR_CONTROL, LLAMA_TOKEN_ATTR_UNKNOWN};
use roles::Roles;

pub type llama_token = i32;

pub const LLAMA_TOKEN_NULL: llama_token = -1;

/// Tokens that are parsed and printed only on request.
const HIDDEN: i32 = LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN;

/// A model's vocabulary. It lives as long as its model, and threads may share it.
#[derive(Clone)]
pub struct llama_vocab {
    pub tokenizer: Arc<Tokenizer>,
    /// One for each model, so that its trie of tokens is built once.
    pub grammars: Arc<Compiler>,
    table: Arc<Table>,
}

struct Table {
    kind: i32,
    entries: Vec<Entry>,
    roles: Roles,
    newline: llama_token,
    adds_bos: bool,
    adds_eos: bool,
    adds_sep: bool,
    adds_space: bool,
    tidies_spaces: bool,
    suppressed: Vec<llama_token>,
    /// The token of each byte, if all have one.
    byte_tokens: Option<Vec<llama_token>>,
    /// The text of each user-defined token.
    always_parsed: HashSet<String>,
}

struct Entry {
    text: CString,
    piece: Box<[u8]>,
    score: f32,
    attribute: i32,
}

impl Entry {
    fn shown(&self, special: bool) -> &[u8] {
        if special || self.attribute & HIDDEN == 0 { &self.piece } else { &[] }
    }
}

impl llama_vocab {
    /// The length of a row of logits.
    pub fn size(&self) -> usize {
        self.table.entries.len()
    }

    pub fn eos(&self) -> llama_token {
        self.table.roles.eos
    }

    pub fn eot(&self) -> llama_token {
        self.table.roles.eot
    }

    pub fn is_eog(&self, token: llama_token) -> bool {
        self.table.roles.endings.contains(&token)
    }

    /// Empty for an unknown id, and for a control token unless `special`.
    pub fn piece(&self, token: llama_token, special: bool) -> &[u8] {
        self.entry(token).map_or(&[], |entry| entry.shown(special))
    }

    fn entry(&self, token: llama_token) -> Result<&Entry> {
        let entry = usize::try_from(token).ok().and_then(|id| self.table.entries.get(id));
        entry.with_context(|| format!("token {token} is not among the {} tokens", self.size()))
    }
}

impl Subject for llama_vocab {
    const NAME: &str = "vocab";
}

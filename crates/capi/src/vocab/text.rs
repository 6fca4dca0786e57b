//! Text to tokens and back.

use std::ffi::c_char;

use anyhow::Result;

use super::{LLAMA_TOKEN_NULL, llama_token, llama_vocab};
use crate::boundary::{copy_all, slice, with};
use crate::constants::LLAMA_VOCAB_TYPE_WPM;

/// No vocabulary has this character, so one with byte tokens spells it out in those.
const STAND_IN: &str = "\u{10FFFF}";

impl llama_vocab {
    /// Bytes that are not UTF-8 become byte tokens, or U+FFFD in a vocabulary that has none.
    pub fn tokenize(
        &self,
        text: &[u8],
        add_special: bool,
        parse_special: bool,
    ) -> Result<Vec<llama_token>> {
        let encode = |text: &str| {
            let allows = |marker: &str| parse_special || self.table.always_parsed.contains(marker);
            let ids = self.tokenizer.encode_allowing(text, allows)?;
            Ok(ids.into_iter().map(|id| id as llama_token).collect())
        };
        let tokens = match (str::from_utf8(text), &self.table.byte_tokens) {
            (Ok(text), _) => encode(text)?,
            (Err(_), Some(byte_tokens)) => encode_bytes(text, byte_tokens, encode)?,
            (Err(_), None) => {
                let replaced = text.utf8_chunks().map(|chunk| {
                    chunk.valid().to_owned() + &"\u{FFFD}".repeat(chunk.invalid().len())
                });
                encode(&replaced.collect::<String>())?
            }
        };
        let [first, last] = self.framing(add_special);
        Ok(first.into_iter().chain(tokens).chain(last).collect())
    }

    /// What `add_special` puts before and after a text.
    pub fn framing(&self, add_special: bool) -> [Option<llama_token>; 2] {
        let (table, roles) = (&self.table, &self.table.roles);
        match table.kind {
            LLAMA_VOCAB_TYPE_WPM => [Some(roles.bos), Some(roles.sep)],
            _ => [table.adds_bos.then_some(roles.bos), table.adds_eos.then_some(roles.eos)],
        }
        .map(|id| id.filter(|&id| add_special && id != LLAMA_TOKEN_NULL))
    }

    fn detokenize(
        &self,
        mut tokens: &[llama_token],
        remove_special: bool,
        unparse_special: bool,
    ) -> Result<Vec<u8>> {
        let table = &self.table;
        let mut strips_space = table.adds_space;
        if remove_special && table.adds_bos && tokens.first() == Some(&table.roles.bos) {
            (tokens, strips_space) = (&tokens[1..], false);
        }
        if remove_special && table.adds_eos {
            tokens = tokens.strip_suffix(&[table.roles.eos]).unwrap_or(tokens);
        }
        let mut text = Vec::new();
        for (index, &token) in tokens.iter().enumerate() {
            let piece = self.entry(token)?.shown(unparse_special);
            text.extend(strip_spaces(piece, usize::from(index == 0 && strips_space)));
        }
        Ok(if table.tidies_spaces { tidy_spaces(text) } else { text })
    }
}

/// Sends a stand-in through the tokenizer for each run of stray bytes, and swaps them back in.
fn encode_bytes(
    text: &[u8],
    byte_tokens: &[llama_token],
    encode: impl Fn(&str) -> Result<Vec<llama_token>>,
) -> Result<Vec<llama_token>> {
    let spell =
        |bytes: &[u8]| -> Vec<_> { bytes.iter().map(|&b| byte_tokens[b as usize]).collect() };
    let (mut marked, mut originals) = (String::new(), Vec::new());
    for chunk in text.utf8_chunks() {
        marked.push_str(chunk.valid());
        originals.extend(chunk.valid().matches(STAND_IN).map(str::as_bytes));
        if !chunk.invalid().is_empty() {
            marked.push_str(STAND_IN);
            originals.push(chunk.invalid());
        }
    }
    let (stand_in, mut originals) = (spell(STAND_IN.as_bytes()), originals.into_iter());
    let (encoded, mut tokens) = (encode(&marked)?, Vec::new());
    let mut rest = encoded.as_slice();
    while let Some((&first, others)) = rest.split_first() {
        if let Some(after) = rest.strip_prefix(stand_in.as_slice()) {
            tokens.extend(spell(originals.next().unwrap_or_default()));
            rest = after;
        } else {
            tokens.push(first);
            rest = others;
        }
    }
    Ok(tokens)
}

fn strip_spaces(piece: &[u8], most: usize) -> &[u8] {
    &piece[piece.iter().take(most).take_while(|&&byte| byte == b' ').count()..]
}

/// The clean-up that transformers once applied to all text, as llama.cpp keeps it.
fn tidy_spaces(mut text: Vec<u8>) -> Vec<u8> {
    let passes: [&[&str]; 3] =
        [&[" ?", " !", " .", " ,"], &[" ' "], &[" 's", " 'm", " 're", " 've"]];
    for patterns in passes {
        let (mut rest, mut tidy) = (text.as_slice(), Vec::with_capacity(text.len()));
        while let Some(&first) = rest.first() {
            let found = patterns.iter().find(|pattern| rest.starts_with(pattern.as_bytes()));
            match found {
                Some(pattern) => tidy.extend(pattern.trim().bytes()),
                None => tidy.push(first),
            }
            rest = &rest[found.map_or(1, |pattern| pattern.len())..];
        }
        text = tidy;
    }
    text
}

/// Returns the number of tokens, minus that if they do not fit, or -1 after an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_tokenize(
    vocab: *const llama_vocab,
    text: *const c_char,
    text_len: i32,
    tokens: *mut llama_token,
    n_tokens_max: i32,
    add_special: bool,
    parse_special: bool,
) -> i32 {
    // Not INT32_MIN: Python would allocate a buffer of that size for its second try.
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_tokenize", vocab, -1, |vocab| {
            let text = slice(text.cast(), text_len, "text")?;
            copy_all(&vocab.tokenize(text, add_special, parse_special)?, tokens, n_tokens_max)
        })
    }
}

/// Writes a token's bytes, less `lstrip` leading spaces. Returns their count, or minus that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_to_piece(
    vocab: *const llama_vocab,
    token: llama_token,
    buf: *mut c_char,
    length: i32,
    lstrip: i32,
    special: bool,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_token_to_piece", vocab, 0, |vocab| {
            let piece = vocab.entry(token)?.shown(special);
            copy_all(strip_spaces(piece, lstrip.max(0) as usize), buf.cast(), length)
        })
    }
}

/// Returns the number of bytes, minus that if they do not fit, or -1 after an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_detokenize(
    vocab: *const llama_vocab,
    tokens: *const llama_token,
    n_tokens: i32,
    text: *mut c_char,
    text_len_max: i32,
    remove_special: bool,
    unparse_special: bool,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_detokenize", vocab, -1, |vocab| {
            let tokens = slice(tokens, n_tokens, "tokens")?;
            let bytes = vocab.detokenize(tokens, remove_special, unparse_special)?;
            copy_all(&bytes, text.cast(), text_len_max)
        })
    }
}

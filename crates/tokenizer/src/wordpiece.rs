//! BERT's WordPiece: its vocabulary, and a short way through the pipeline for ASCII text.
//!
//! The general steps track where each character came from and allocate several times per word.
//! BERT's treat the text on each side of a space separately, and on printable ASCII they only
//! lowercase and split at punctuation.

use std::collections::HashMap;
use std::ops::Range;

use tokenizers::models::bpe::Vocab;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{Model as _, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Result};

use crate::pipeline::{Model, Steps};

/// Marks a piece that continues a word.
pub const CONTINUATION: &str = "##";

/// `pieces` are in the order of their ids.
pub fn model(pieces: impl Iterator<Item = String>, unknown: &str) -> Result<WordPiece> {
    let vocab: Vocab = pieces.zip(0..).collect();
    if !vocab.contains_key(unknown) {
        return Err(format!("{unknown:?}, the token for unknown words, is missing").into());
    }
    WordPiece::builder().vocab(vocab).unk_token(unknown.into()).build()
}

pub struct AsciiWords {
    starts: HashMap<Box<[u8]>, u32>,
    continuations: HashMap<Box<[u8]>, u32>,
    longest_piece: usize,
    longest_word: usize,
    unknown: u32,
    lowercase: bool,
}

impl AsciiWords {
    /// `None` unless the steps are BERT's.
    pub fn new(steps: &Steps) -> Option<Self> {
        let Steps {
            added,
            normalizer: Some(NormalizerWrapper::BertNormalizer(normalizer)),
            pre_tokenizer: Some(PreTokenizerWrapper::BertPreTokenizer(_)),
            model: Model::Library(model),
        } = steps
        else {
            return None;
        };
        let ModelWrapper::WordPiece(model) = &**model else { return None };
        let prefix = model.continuing_subword_prefix.as_str();
        // The general steps look for added tokens in normalized text, and guard the control tokens
        // that a word can spell.
        let is_within_reach = |id| {
            model.id_to_token(id).is_some_and(|text| {
                let text = text.strip_prefix(prefix).unwrap_or(&text);
                text.len() == 1 || text.bytes().all(|byte| byte.is_ascii_alphanumeric())
            })
        };
        if added.iter().any(|(id, token)| token.normalized || is_within_reach(*id)) {
            return None;
        }
        let (mut starts, mut continuations) = (HashMap::<Box<[u8]>, _>::new(), HashMap::new());
        for (text, id) in model.get_vocab().into_iter().filter(|(text, _)| text.is_ascii()) {
            continuations
                .extend(text.strip_prefix(prefix).map(|rest| (rest.as_bytes().into(), id)));
            starts.insert(text.into_bytes().into(), id);
        }
        Some(Self {
            longest_piece: starts.keys().map(|piece| piece.len()).max()?,
            starts,
            continuations,
            longest_word: model.max_input_chars_per_word,
            unknown: model.token_to_id(&model.unk_token)?,
            lowercase: normalizer.lowercase,
        })
    }

    /// Tokenizes `range` of `text`. Each run between spaces that is not all printable ASCII is
    /// left to `general`.
    pub fn encode(
        &self,
        text: &str,
        range: Range<usize>,
        ids: &mut Vec<u32>,
        general: impl Fn(Range<usize>, &mut Vec<u32>) -> Result<()>,
    ) -> Result<()> {
        let (mut start, mut word) = (range.start, Vec::new());
        // BERT deletes the other ASCII spaces, such as the form feed, which joins their neighbours.
        let is_space = |byte: &u8| matches!(byte, b' ' | b'\t' | b'\n' | b'\r');
        for run in text.as_bytes()[range].split(is_space) {
            if run.iter().all(u8::is_ascii_graphic) {
                for &byte in run {
                    if byte.is_ascii_alphanumeric() {
                        word.push(if self.lowercase { byte.to_ascii_lowercase() } else { byte });
                    } else {
                        self.encode_word(&word, ids);
                        self.encode_word(&[byte], ids);
                        word.clear();
                    }
                }
                self.encode_word(&word, ids);
                word.clear();
            } else {
                general(start..start + run.len(), ids)?;
            }
            start += run.len() + 1;
        }
        Ok(())
    }

    /// Takes the longest piece each time. A word that this fails on is unknown as a whole.
    fn encode_word(&self, word: &[u8], ids: &mut Vec<u32>) {
        if word.len() > self.longest_word {
            return ids.push(self.unknown);
        }
        let (before, mut rest, mut pieces) = (ids.len(), word, &self.starts);
        while !rest.is_empty() {
            let mut lengths = (1..=rest.len().min(self.longest_piece)).rev();
            let found = lengths.find_map(|length| Some((length, *pieces.get(&rest[..length])?)));
            let Some((length, id)) = found else {
                ids.truncate(before);
                return ids.push(self.unknown);
            };
            ids.push(id);
            (rest, pieces) = (&rest[length..], &self.continuations);
        }
    }
}

//! For decoders: BPE over bytes, which GGUF calls `gpt2`, SentencePiece, which it calls `llama`,
//! and `gemma4`, which has SentencePiece's spelling and a list of merges.

use tokenizers::models::bpe::{BPE, BpeBuilder, Vocab};
use tokenizers::normalizers::{NFC, Prepend, Sequence};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};

use super::patterns::Rules;
use super::{Kind, MERGES, MODEL, TOKENS, Vocabulary, required};
use crate::error::{Result, TokenizerError};
use crate::pipeline::{Model, Steps};
use crate::preparation;
use crate::sentencepiece::SentencePiece;
use crate::spelling::{SPACE_MARK, fallback_byte};

impl Vocabulary<'_> {
    fn bpe(&self, options: BpeBuilder) -> Result<Model> {
        let vocab: Vocab = self.entries().map(|(id, text, _)| (text.to_owned(), id)).collect();
        let longest = self.tokens.iter().map(String::len).max().unwrap_or(0);
        let merges = required(MERGES, self.metadata.strings(MERGES)?)?.iter().map(|merge| {
            // The builder checks the rest, but panics on a pair longer than any token.
            let pair = merge.split_once(' ').filter(|_| merge.len() <= longest + 1);
            pair.map(|(left, right)| (left.to_owned(), right.to_owned())).ok_or_else(|| {
                TokenizerError::invalid(
                    MERGES,
                    format!("{merge:?} is not a pair that forms a token"),
                )
            })
        });
        let model = options
            .vocab_and_merges(vocab, merges.collect::<Result<_>>()?)
            .build()
            .map_err(|error| TokenizerError::invalid(MERGES, error))?;
        Ok(Model::Library(Box::new(model.into())))
    }

    pub(super) fn byte_level(&self, rules: &Rules) -> Result<Steps> {
        let composes = self.flag("normalizer.nfc")?.unwrap_or(rules.composes_unicode);
        Ok(Steps {
            added: self.added(),
            normalizer: composes.then(|| NFC.into()),
            pre_tokenizer: Some(rules.pre_tokenizer()?),
            model: self.bpe(BPE::builder().ignore_merges(rules.whole_words))?,
        })
    }

    pub(super) fn merged_pieces(&self, adds_space: bool) -> Result<Steps> {
        let mut options = BPE::builder().byte_fallback(true);
        if let Some(unknown) = self.id("unknown")? {
            options = options.unk_token(self.tokens[unknown as usize].clone()).fuse_unk(true);
        }
        self.with_marked_spaces(self.bpe(options)?, adds_space)
    }

    pub(super) fn sentencepiece(&self, adds_space: bool) -> Result<Steps> {
        let scores = self.scores()?;
        let mut pieces = Vec::new();
        let mut bytes = vec![None; 256];
        for ((id, text, kind), score) in self.entries().zip(scores) {
            match (kind, fallback_byte(text)) {
                (Kind::Control | Kind::Unused, _) => {}
                (_, Some(byte)) => bytes[usize::from(byte)] = Some(id),
                (Kind::Byte, None) => {
                    let problem = format!("{text:?} is marked as a byte but does not name one");
                    return Err(TokenizerError::invalid(TOKENS, problem));
                }
                (Kind::Normal | Kind::UserDefined, None) => pieces.push((text, id, score)),
            }
        }
        let model = SentencePiece::new(pieces, bytes, self.id("unknown")?);
        self.with_marked_spaces(Model::SentencePiece(model), adds_space)
    }

    fn with_marked_spaces(&self, model: Model, adds_space: bool) -> Result<Steps> {
        let mark = preparation::space_marks().map_err(|e| TokenizerError::invalid(MODEL, e))?;
        let (normalizer, pre_tokenizer) = if !adds_space {
            (mark, None)
        } else if self.has_control("[INST]") {
            // Mistral's templates write the space after a marker themselves.
            (mark, Some(Metaspace::new('\u{2581}', PrependScheme::First, false).into()))
        } else {
            (Sequence::new(vec![Prepend::new(SPACE_MARK.into()).into(), mark]).into(), None)
        };
        let added = self.added_to_sentencepiece()?;
        Ok(Steps { added, normalizer: Some(normalizer), pre_tokenizer, model })
    }
}

//! For encoders: WordPiece, which GGUF calls `bert`, and Unigram, which it calls `t5`.

use tokenizers::models::unigram::Unigram;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{BertNormalizer, NFC, Replace, Sequence, Strip};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::{AddedToken, NormalizerWrapper};

use super::{Kind, MODEL, TOKENS, Vocabulary, required};
use crate::error::{Result, TokenizerError};
use crate::pipeline::{Model, Steps};
use crate::preparation;
use crate::spelling::SPACE_MARK;
use crate::wordpiece::{self, CONTINUATION};

const CHARACTER_MAP: &str = "tokenizer.ggml.precompiled_charsmap";

impl Vocabulary<'_> {
    /// The id of the first of `roles` that the file names, or else of the token's usual text.
    pub(super) fn control(&mut self, roles: &[&str], usual: &str) -> Result<u32> {
        let mut found = None;
        for role in roles {
            found = found.or(self.id(role)?);
        }
        let found = found.or_else(|| Some(self.entries().find(|entry| entry.1 == usual)?.0));
        let id = required(&format!("tokenizer.ggml.{}_token_id", roles[0]), found)?;
        self.kinds[id as usize] = Kind::Control;
        Ok(id)
    }

    fn normalizer(&self, mut steps: Vec<NormalizerWrapper>) -> Result<Option<NormalizerWrapper>> {
        if self.flag("normalizer.nfc")? == Some(true) {
            steps.insert(0, NFC.into());
        }
        Ok(if steps.len() > 1 { Some(Sequence::new(steps).into()) } else { steps.pop() })
    }

    /// Rewrites `tokens` as BERT spells them. GGUF marks the pieces that start a word instead of
    /// those that continue one.
    pub(super) fn wordpiece(&mut self, tokens: &mut Vec<String>) -> Result<Steps> {
        let unknown = self.control(&["unknown"], "[UNK]")?;
        let respell = |(_, text, kind): (_, &str, _)| match text.strip_prefix(SPACE_MARK) {
            _ if kind == Kind::Control => text.to_owned(),
            Some(start) => start.to_owned(),
            // Older converters left every token in brackets unmarked.
            None if text.starts_with('[') && text.ends_with(']') => text.to_owned(),
            None => format!("{CONTINUATION}{text}"),
        };
        *tokens = self.entries().map(respell).collect();
        let model = wordpiece::model(tokens.iter().cloned(), &tokens[unknown as usize])
            .map_err(|error| TokenizerError::invalid(TOKENS, error))?;
        let added = self
            .added()
            .into_iter()
            .map(|(id, token)| (id, AddedToken::from(tokens[id as usize].as_str(), token.special)));
        let lowercase = self.flag("normalizer.lowercase")?.unwrap_or(true);
        let strips_accents = self.flag("normalizer.strip_accents")?;
        let normalizer = BertNormalizer::new(true, true, strips_accents, lowercase);
        Ok(Steps {
            added: added.collect(),
            normalizer: self.normalizer(vec![normalizer.into()])?,
            pre_tokenizer: Some(BertPreTokenizer.into()),
            model: Model::Library(Box::new(model.into())),
        })
    }

    pub(super) fn unigram(&mut self, adds_space: bool) -> Result<Steps> {
        let unknown = self.control(&["unknown"], "<unk>")?;
        let scores = self.scores()?;
        // Padding keeps its place, but must neither match nor lower the score of unknown text.
        let pieces = self.entries().zip(scores).map(|((_, text, kind), score)| match kind {
            Kind::Unused => (String::new(), 0.0),
            _ => (text.to_owned(), f64::from(score)),
        });
        let has_bytes = self.kinds.contains(&Kind::Byte);
        let model = Unigram::from(pieces.collect(), Some(unknown as usize), has_bytes)
            .map_err(|error| TokenizerError::invalid(TOKENS, error))?;

        let mut normalizers = Vec::from_iter(self.character_map()?);
        let collapses = self.flag("remove_extra_whitespaces")?.unwrap_or(false);
        let pre_tokenizer = if collapses && adds_space {
            preparation::marked_words(true)
        } else {
            if collapses {
                let collapse = Replace::new(ReplacePattern::Regex(r"\s+".into()), " ")
                    .map_err(|error| TokenizerError::invalid(MODEL, error))?;
                normalizers.extend([collapse.into(), Strip::new(true, true).into()]);
            }
            preparation::marked_spaces(adds_space)
        };
        Ok(Steps {
            added: self.added(),
            normalizer: self.normalizer(normalizers)?,
            pre_tokenizer: Some(pre_tokenizer),
            model: Model::Library(Box::new(model.into())),
        })
    }

    fn character_map(&self) -> Result<Option<NormalizerWrapper>> {
        let numbers = self.metadata.ints(CHARACTER_MAP)?.unwrap_or_default();
        // Writers use signed and unsigned bytes.
        let bytes: Vec<_> = numbers.into_iter().map(|number| number as u8).collect();
        preparation::character_map(&bytes)
            .map_err(|error| TokenizerError::invalid(CHARACTER_MAP, error))
    }
}

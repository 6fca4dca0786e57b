//! The steps from text to ids: added tokens, normalizer, pre-tokenizer, model.

use std::collections::HashSet;
use std::ops::Range;

use tokenizers::normalizer::Range::Normalized;
use tokenizers::{
    AddedToken, Model as _, ModelWrapper, NormalizedString, Normalizer, NormalizerWrapper,
    PreTokenizedString, PreTokenizer, PreTokenizerWrapper, Result,
};

use crate::added::AddedTokens;
use crate::preparation::Preparation;
use crate::sentencepiece::SentencePiece;
use crate::windows;
use crate::wordpiece::AsciiWords;

/// What turns one word into ids.
pub enum Model {
    Library(Box<ModelWrapper>),
    SentencePiece(SentencePiece),
}

/// The steps as a model's files give them.
pub struct Steps {
    /// Those that are `special` are the control tokens.
    pub added: Vec<(u32, AddedToken)>,
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    pub model: Model,
}

/// Where a text stands. Some tokenizers put a space before one that starts a document.
#[derive(Clone, Copy)]
pub enum Position {
    Start,
    Middle,
}

pub struct Pipeline {
    raw_tokens: AddedTokens,
    normalized_tokens: AddedTokens,
    for_start: Preparation,
    for_middle: Preparation,
    model: Model,
    ascii_words: Option<AsciiWords>,
    control: HashSet<u32>,
    /// What the model gives for a character that it lacks.
    unknown: Option<u32>,
}

impl Pipeline {
    pub fn new(steps: Steps) -> Result<Self> {
        let ascii_words = AsciiWords::new(&steps);
        let Steps { added, normalizer, pre_tokenizer, mut model } = steps;
        // BPE would cache words once for each thread, and keep them after the model has gone.
        if let Model::Library(model) = &mut model
            && let ModelWrapper::BPE(bpe) = &mut **model
        {
            bpe.resize_cache(0);
        }
        let control = added.iter().filter(|(_, token)| token.special).map(|(id, _)| *id).collect();
        let (mut normalized, raw): (Vec<_>, _) =
            added.into_iter().partition(|(_, token)| token.normalized);
        if let Some(normalizer) = &normalizer {
            for (_, token) in &mut normalized {
                let mut content = NormalizedString::from(token.content.as_str());
                normalizer.normalize(&mut content)?;
                token.content = content.get().to_owned();
            }
        }
        let unknown = match &model {
            Model::Library(model) => model.tokenize("\u{10FFFF}").ok(),
            Model::SentencePiece(_) => None,
        };
        let preparation = Preparation { normalizer, pre_tokenizer };
        Ok(Self {
            raw_tokens: AddedTokens::new(raw)?,
            normalized_tokens: AddedTokens::new(normalized)?,
            for_start: preparation.clone(),
            for_middle: preparation.without_leading_space(),
            model,
            ascii_words,
            control,
            unknown: unknown.and_then(|tokens| Some(tokens.first()?.id)),
        })
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.control.contains(&id)
    }

    /// `trusted` says whether a control token may be read from a byte range of `text`.
    pub fn encode(
        &self,
        text: &str,
        position: Position,
        trusted: impl Fn(Range<usize>) -> bool,
    ) -> Result<Vec<u32>> {
        let preparation = match position {
            Position::Start => &self.for_start,
            Position::Middle => &self.for_middle,
        };
        let mut ids = Vec::new();
        let stretch =
            |range, ids: &mut _| self.encode_stretch(preparation, text, range, &trusted, ids);
        let general = |range, ids: &mut _| windows::encode(text, range, ids, stretch);
        for (range, id) in self.raw_tokens.split(text, &trusted) {
            match (id, &self.ascii_words) {
                (Some(id), _) => ids.push(id),
                (None, Some(words)) => words.encode(text, range, &mut ids, general)?,
                (None, None) => general(range, &mut ids)?,
            }
        }
        Ok(ids)
    }

    fn encode_stretch(
        &self,
        preparation: &Preparation,
        text: &str,
        range: Range<usize>,
        trusted: impl Fn(Range<usize>) -> bool,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        // A pre-tokenizer may treat the start of the text specially, and tells it by an offset of
        // zero. Cutting the stretch out from behind the previous character gives it another offset.
        let lead = text[..range.start].chars().next_back().map_or(0, char::len_utf8);
        let with_lead = NormalizedString::from(&text[range.start - lead..range.end]);
        let mut stretch =
            if lead == 0 { with_lead } else { slice(&with_lead, lead..with_lead.len())? };
        if let Some(normalizer) = &preparation.normalizer {
            normalizer.normalize(&mut stretch)?;
        }
        let trusted = |part: &NormalizedString, found: Range<usize>| {
            part.convert_offsets(Normalized(found)).is_some_and(|found| {
                let end = range.start - lead + part.offsets_original().0 + found.end;
                // The normalized form of a token can include the space before it.
                let spelled = part.get_original().get(found).map(str::trim_start);
                spelled.is_some_and(|spelled| trusted(end - spelled.len()..end))
            })
        };
        let pieces = self.normalized_tokens.split(stretch.get(), |found| trusted(&stretch, found));
        for (piece, id) in pieces {
            if let Some(id) = id {
                ids.push(id);
                continue;
            }
            let mut words = PreTokenizedString::from(slice(&stretch, piece)?);
            if let Some(pre_tokenizer) = &preparation.pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut words)?;
            }
            // Of the ways to visit words, only this one shows where their characters came from.
            words.split(|_, word| {
                match &self.model {
                    Model::Library(model) => {
                        self.encode_word(model, word.get(), &|found| trusted(&word, found), ids)?;
                    }
                    Model::SentencePiece(model) => model.tokenize(word.get(), ids),
                }
                Ok(None::<NormalizedString>)
            })?;
        }
        Ok(())
    }

    /// Control tokens are often in the model's own vocabulary too, where merges or a whole-word
    /// lookup can reach them. Unless it is trusted, such a token is spelled out with smaller ones.
    fn encode_word(
        &self,
        model: &ModelWrapper,
        word: &str,
        trusted: &dyn Fn(Range<usize>) -> bool,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        for token in model.tokenize(word)? {
            let place = token.offsets.0..token.offsets.1;
            let is_unknown = Some(token.id) == self.unknown
                && word.get(place.clone()) != model.id_to_token(token.id).as_deref();
            if !self.is_control(token.id) || is_unknown || trusted(place) {
                ids.push(token.id);
                continue;
            }
            let Some((second, _)) = token.value.char_indices().nth(1) else {
                return Err(format!("{:?} exists only as a control token", token.value).into());
            };
            self.encode_word(model, &token.value[..second], &|_| false, ids)?;
            self.encode_word(model, &token.value[second..], &|_| false, ids)?;
        }
        Ok(())
    }
}

fn slice(text: &NormalizedString, range: Range<usize>) -> Result<NormalizedString> {
    text.slice(Normalized(range)).ok_or_else(|| "an added token splits a character".into())
}

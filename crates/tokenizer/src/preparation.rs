//! The steps that prepare text for the model.

use tokenizers::normalizers::{Precompiled, Replace};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper, Result};

use crate::spelling::SPACE_MARK;

#[derive(Clone)]
pub struct Preparation {
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
}

impl Preparation {
    /// The same steps, except that none puts a space before the text.
    pub fn without_leading_space(mut self) -> Self {
        self.normalizer.iter_mut().for_each(disarm_normalizer);
        // Once the spaces are dropped, the one put before each word is all that separates them.
        self.pre_tokenizer
            .iter_mut()
            .filter(|step| !drops_spaces(step))
            .for_each(disarm_pre_tokenizer);
        self
    }
}

/// Writes each space as SentencePiece's mark.
pub fn space_marks() -> Result<NormalizerWrapper> {
    Ok(Replace::new(" ", SPACE_MARK)?.into())
}

/// SentencePiece's compiled table of replacements, unless it is empty.
pub fn character_map(bytes: &[u8]) -> Result<Option<NormalizerWrapper>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    // The library allocates what the first four bytes say before it checks them.
    let fits = bytes.split_first_chunk().is_some_and(|(size, rest)| {
        (4..=rest.len()).contains(&(u32::from_le_bytes(*size) as usize))
    });
    match fits.then(|| Precompiled::from(bytes)) {
        Some(Ok(map)) => Ok(Some(map.into())),
        _ => Err("the character map is cut short or damaged".into()),
    }
}

/// Starts a word at each space, which becomes SentencePiece's mark.
pub fn marked_spaces(adds_space: bool) -> PreTokenizerWrapper {
    let scheme = if adds_space { PrependScheme::Always } else { PrependScheme::Never };
    Metaspace::new('\u{2581}', scheme, true).into()
}

/// XLM-RoBERTa's way: drops the spaces, and then marks each word.
pub fn marked_words(adds_space: bool) -> PreTokenizerWrapper {
    Sequence::new(vec![WhitespaceSplit.into(), marked_spaces(adds_space)]).into()
}

/// Whether the first step splits words at spaces and drops those.
fn drops_spaces(step: &PreTokenizerWrapper) -> bool {
    match step {
        PreTokenizerWrapper::Sequence(steps) => steps.as_ref().first().is_some_and(drops_spaces),
        PreTokenizerWrapper::WhitespaceSplit(_) => true,
        _ => false,
    }
}

fn disarm_normalizer(step: &mut NormalizerWrapper) {
    match step {
        NormalizerWrapper::Sequence(steps) => steps.as_mut().iter_mut().for_each(disarm_normalizer),
        NormalizerWrapper::Prepend(_) => {
            *step = tokenizers::normalizers::Sequence::new(Vec::new()).into();
        }
        _ => {}
    }
}

fn disarm_pre_tokenizer(step: &mut PreTokenizerWrapper) {
    match step {
        PreTokenizerWrapper::Sequence(steps) => {
            steps.as_mut().iter_mut().for_each(disarm_pre_tokenizer);
        }
        PreTokenizerWrapper::Metaspace(step) => step.set_prepend_scheme(PrependScheme::Never),
        PreTokenizerWrapper::ByteLevel(step) => step.add_prefix_space = false,
        _ => {}
    }
}

//! The steps that prepare text for the model.

use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper};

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

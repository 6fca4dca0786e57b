//! The steps that prepare text for the model.

use tokenizers::pre_tokenizers::metaspace::PrependScheme;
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
        self.pre_tokenizer.iter_mut().for_each(disarm_pre_tokenizer);
        self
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

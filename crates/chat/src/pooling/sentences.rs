//! What a model's sentence-transformers files do to text before it is tokenized.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, MatchKind};
use tokenmill_formats::SentenceFiles;
use tokenmill_tokenizer::{Tokenizer, TokenizerError};

pub(crate) struct Sentences {
    pub normalize: bool,
    prompt: Option<String>,
    /// If text is lowered, the control markers, which are found first and keep their case.
    lowering: Option<AhoCorasick>,
}

/// Whether the text of a control token becomes its id.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Markers {
    Trusted,
    Text,
}

impl Sentences {
    pub fn new(files: Option<SentenceFiles>, tokenizer: &Tokenizer) -> Self {
        let Some(files) = files else {
            return Self { normalize: true, prompt: None, lowering: None };
        };
        let lowering = files.lowercase.then(|| {
            let mut builder = AhoCorasick::builder();
            let built =
                builder.match_kind(MatchKind::LeftmostLongest).build(tokenizer.control_markers());
            built.expect("a vocabulary's markers are far within the automaton's limits")
        });
        let prompt = files.default_prompt.filter(|prompt| !prompt.is_empty());
        Self { normalize: files.normalize, prompt, lowering }
    }

    pub(super) fn prompt(&self) -> Option<&str> {
        self.prompt.as_deref()
    }

    /// Tokenizes `prompt`, which is always trusted, and `text` as one string. It adds no tokens.
    pub(super) fn encode(
        &self,
        prompt: &str,
        text: &str,
        markers: Markers,
        tokenizer: &Tokenizer,
    ) -> Result<Vec<u32>, TokenizerError> {
        let whole =
            if prompt.is_empty() { Cow::from(text) } else { [prompt, text].concat().into() };
        let trusted = 0..if markers == Markers::Trusted { whole.len() } else { prompt.len() };
        let Some(finder) = &self.lowering else {
            return tokenizer.encode_trusting(&whole, &[trusted]);
        };
        // A character at a time, as the tokenizers library does: a final sigma is not special.
        let lower =
            |text: &str, out: &mut String| out.extend(text.chars().flat_map(char::to_lowercase));
        let (mut lowered, mut kept, mut done) = (String::with_capacity(whole.len()), Vec::new(), 0);
        for found in finder.find_iter(&whole[trusted]) {
            lower(&whole[done..found.start()], &mut lowered);
            kept.push(lowered.len()..lowered.len() + found.len());
            lowered += &whole[found.range()];
            done = found.end();
        }
        lower(&whole[done..], &mut lowered);
        tokenizer.encode_trusting(&lowered, &kept)
    }
}

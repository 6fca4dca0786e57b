//! From each form of a prompt to its tokens.

use std::sync::Arc;

use tokenmill_engine::SubmitError;
use tokenmill_tokenizer::Tokenizer;

use super::error::GenerateError;
use super::request::Prompt;
use crate::prompt::{ChatTemplate, EncodedPrompt, Ending, fill_in_the_middle};

pub(super) struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
    pub template: Option<&'a ChatTemplate>,
    /// Appended to every prompt.
    pub resumed: &'a [u32],
    pub context: usize,
}

pub(super) struct Encoded {
    pub tokens: Arc<[u32]>,
    /// The text that the tokens came from, if any.
    pub source: Option<String>,
    /// Whether the reply is a text of its own, rather than the prompt's continuation.
    pub starts_message: bool,
    /// Texts that end a turn in the template's format.
    pub stops: Vec<String>,
}

impl Encoder<'_> {
    pub fn encode(&self, prompt: Prompt) -> Result<Encoded, GenerateError> {
        let (mut starts_message, mut stops) = (false, Vec::new());
        let (mut tokens, source) = match prompt {
            Prompt::Conversation(conversation) => {
                let template = self.template.ok_or(GenerateError::NoTemplate)?;
                let rendered = template.render(&conversation)?;
                self.check_size(rendered.text())?;
                starts_message =
                    conversation.ending != Ending::ContinueFinalMessage && self.resumed.is_empty();
                stops.extend(template.stops().iter().map(|stop| self.matchable(stop)));
                let EncodedPrompt { text, tokens } = rendered.encode(self.tokenizer)?;
                (tokens, Some(text))
            }
            Prompt::Text(text) => {
                self.check_size(&text)?;
                (self.tokenizer.encode(&text, true)?, Some(text))
            }
            Prompt::Tokens(tokens) => (tokens, None),
            Prompt::Infill { prefix, suffix } => {
                self.check_size(&prefix)?;
                self.check_size(&suffix)?;
                match fill_in_the_middle(&prefix, &suffix, self.tokenizer)? {
                    Some(EncodedPrompt { text, tokens }) => (tokens, Some(text)),
                    // With nothing to lead up to, any model can fill the gap.
                    None if suffix.is_empty() => return self.encode(Prompt::Text(prefix)),
                    None => return Err(GenerateError::NoInfill),
                }
            }
        };
        tokens.extend(self.resumed);
        // The engine checks this too, but only after the other prompts have been paid for.
        if tokens.len() > self.context {
            return Err(SubmitError::TooLong { tokens: tokens.len(), context: self.context }.into());
        }
        let source = source.map(|text| text + &*String::from_utf8_lossy(&self.resumed_bytes()));
        Ok(Encoded { tokens: tokens.into(), source, starts_message, stops })
    }

    pub fn resumed_bytes(&self) -> Vec<u8> {
        self.resumed.iter().flat_map(|&id| self.tokenizer.token_bytes(id)).copied().collect()
    }

    /// A control token gives no text, so only its own spelling matches it, with no line break after.
    fn matchable(&self, stop: &str) -> String {
        let mut markers = self.tokenizer.control_markers().iter();
        markers.find(|marker| *marker == stop.trim()).map_or(stop, String::as_str).into()
    }

    /// Spares the time and memory of tokenizing megabytes that cannot fit.
    fn check_size(&self, text: &str) -> Result<(), GenerateError> {
        let (tokens, context) = (self.tokenizer.min_tokens(text), self.context);
        if tokens > context { Err(GenerateError::FarTooLong { tokens, context }) } else { Ok(()) }
    }
}

//! From each form of a prompt to its tokens.

use std::sync::Arc;

use tokenmill_engine::SubmitError;
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::{Start, Syntax};

use super::dialect::Dialect;
use super::error::GenerateError;
use super::media::{self, Expander, Layout};
use super::request::{Prompt, RawReply, Request};
use super::turn::{Offer, Split, Turn};
use crate::prompt::{Conversation, EncodedPrompt, Ending, fill_in_the_middle};

pub(super) struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
    pub dialect: &'a Dialect,
    pub request: &'a Request,
    pub media: Option<&'a tokenmill_media::Encoder>,
    pub context: usize,
}

pub(super) struct Encoded {
    pub tokens: Arc<[u32]>,
    /// The lengths just after each control token, which is how templates end a message.
    pub message_ends: Arc<[usize]>,
    pub layout: Layout,
    /// The text that the tokens came from, if any.
    pub source: Option<String>,
    /// Whether the reply is a text of its own, rather than the prompt's continuation.
    pub starts_message: bool,
    /// Texts that end a turn in the template's format.
    pub stops: Vec<String>,
    pub turn: Turn,
}

impl Encoder<'_> {
    pub fn encode(&self, prompt: Prompt) -> Result<Encoded, GenerateError> {
        let resumed = &self.request.resumed;
        let (mut starts_message, mut stops, mut turn) = (false, Vec::new(), None);
        let mut layout = Layout::default();
        let (mut tokens, source) = match prompt {
            Prompt::Conversation(conversation) => {
                starts_message =
                    conversation.ending != Ending::ContinueFinalMessage && resumed.is_empty();
                let ends = self.dialect.template.iter().flat_map(|template| template.stops());
                stops.extend(ends.map(|stop| self.matchable(stop)));
                let (EncodedPrompt { text, tokens }, its_layout, its_turn) =
                    self.converse(conversation)?;
                (layout, turn) = (its_layout, Some(its_turn));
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
        // The engine checks this too, but only after the other prompts and the media have been paid for.
        let length = tokens.len() + resumed.len();
        if length + usize::from(self.request.max_tokens != Some(0)) > self.context {
            return Err(SubmitError::TooLong { tokens: length, context: self.context }.into());
        }
        let turn = turn.map_or_else(|| self.raw_turn(&tokens), Ok)?;
        tokens.extend(resumed);
        let source = source.map(|text| text + &*String::from_utf8_lossy(&self.bytes(resumed)));
        let controls = (1..).zip(&tokens).filter(|(_, token)| self.tokenizer.is_control(**token));
        let message_ends =
            controls.map(|(len, _)| len).filter(|&len| !layout.cuts_media(len)).collect();
        Ok(Encoded {
            tokens: tokens.into(),
            message_ends,
            layout,
            source,
            starts_message,
            stops,
            turn,
        })
    }

    pub fn bytes(&self, tokens: &[u32]) -> Vec<u8> {
        tokens.iter().flat_map(|&id| self.tokenizer.token_bytes(id)).copied().collect()
    }

    pub fn syntax(&self) -> &Syntax {
        &self.dialect.detection(self.tokenizer).syntax
    }

    fn converse(
        &self,
        mut conversation: Conversation,
    ) -> Result<(EncodedPrompt, Layout, Turn), GenerateError> {
        let offer = Offer::new(&conversation.tools, &self.request.tool_use.choice)?;
        media::prepare(self.media, &mut conversation)?;
        let (ending, files) = (conversation.ending, conversation.media.clone());
        let settings = std::mem::take(&mut conversation.media_settings);
        let rendered = self.dialect.render(conversation, self.tokenizer)?;
        self.check_size(rendered.text())?;
        let start = match ending {
            Ending::ContinueFinalMessage => {
                self.syntax().start_within(rendered.text(), self.tokenizer)
            }
            Ending::GenerationPrompt | Ending::Closed => self.syntax().start(rendered.text()),
        };
        let (tokenizer, context) = (self.tokenizer, self.context);
        let (prompt, layout) = match self.media.filter(|_| !files.is_empty()) {
            Some(encoder) => Expander { encoder, tokenizer, settings: &settings, context }
                .expand(&rendered, &files)?,
            None => (rendered.encode(tokenizer)?, Layout::default()),
        };
        Ok((prompt, layout, Turn { start, offer, split: Split::Offered }))
    }

    /// A raw prompt may end inside thinking. Otherwise it is taken to end where a turn starts.
    fn raw_turn(&self, tokens: &[u32]) -> Result<Turn, GenerateError> {
        let (tools, split) = match &self.request.raw_reply {
            RawReply::Whole => (&[][..], Split::Nothing),
            RawReply::Split => (&[][..], Split::Everything),
            RawReply::Turn { tools } => (&tools[..], Split::Offered),
        };
        let offer = Offer::new(tools, &self.request.tool_use.choice)?;
        let (syntax, bytes) = (self.syntax(), self.bytes(tokens));
        let text = String::from_utf8_lossy(&bytes);
        let start = match syntax.start_within(&text, self.tokenizer) {
            Start::Answer => syntax.start(&text),
            start => start,
        };
        Ok(Turn { start, offer, split })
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

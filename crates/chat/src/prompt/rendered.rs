//! What a template made of a conversation.

use std::ops::Range;

use tokenmill_tokenizer::Tokenizer;

use super::PromptError;
use super::media::Place;
use super::python_text::is_space;

/// Appended to a message to find its end in the rendering. The space shows whether the template
/// trims it. Transformers uses the same text.
pub(super) const END_OF_MESSAGE: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// A conversation as text, which remembers where the template wrote control markers.
#[derive(Clone, Debug, Default)]
pub struct RenderedPrompt {
    pub(super) text: String,
    pub(super) markers: Vec<Range<usize>>,
    pub(super) media: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodedPrompt {
    pub text: String,
    pub tokens: Vec<u32>,
}

impl RenderedPrompt {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where each of the conversation's media belongs, ascending.
    pub(crate) fn media(&self) -> &[Place] {
        &self.media
    }

    /// Appends text in which every control marker counts.
    pub(crate) fn push_trusted(&mut self, text: &str) {
        self.markers.push(self.text.len()..self.text.len() + text.len());
        self.text += text;
    }

    /// Appends these bytes of `other`, with the markers among them.
    pub(crate) fn push_part_of(&mut self, other: &Self, part: Range<usize>) {
        let first = other.markers.partition_point(|marker| marker.start < part.start);
        let inside = other.markers[first..].iter().take_while(|marker| marker.end <= part.end);
        let moved = |at| at - part.start + self.text.len();
        self.markers.extend(inside.map(|marker| moved(marker.start)..moved(marker.end)));
        self.text += &other.text[part];
    }

    /// Nothing is added to the text: a template that wants BOS writes it.
    pub fn encode(self, tokenizer: &Tokenizer) -> Result<EncodedPrompt, PromptError> {
        let tokens = tokenizer.encode_trusting(&self.text, &self.markers)?;
        Ok(EncodedPrompt { text: self.text, tokens })
    }

    /// Removes what follows the final message, which has this `content` and [`END_OF_MESSAGE`].
    pub(super) fn cut_after(mut self, content: &str) -> Result<Self, PromptError> {
        let end = self.text.rfind(END_OF_MESSAGE.trim_end());
        let Some(mut end) = end.filter(|_| self.text.contains(content.trim_matches(is_space)))
        else {
            let problem = "it changes or leaves out the final message, which cannot be continued";
            return Err(PromptError::Render(problem.into()));
        };
        if !self.text[end..].starts_with(END_OF_MESSAGE) {
            end = self.text[..end].trim_end_matches(is_space).len();
        }
        self.text.truncate(end);
        self.markers.retain(|marker| marker.end <= end);
        self.media.retain(|(place, _)| place.end <= end);
        Ok(self)
    }
}

//! The turns of a conversation.

use std::sync::Arc;

use tokenmill_chat::prompt::{self, Conversation, Media, Modality};

/// One turn of a conversation. Its text never becomes a control token.
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    role: &'static str,
    text: String,
    media: Vec<Media>,
}

impl Message {
    /// Instructions for the model.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new("system", text.into())
    }

    /// What the user says.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new("user", text.into())
    }

    /// What the model said earlier.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new("assistant", text.into())
    }

    /// Adds the contents of a PNG, JPEG, WebP or GIF file. Media come before the text, in order.
    pub fn image(self, file: impl Into<Vec<u8>>) -> Self {
        self.attach(Modality::Image, file.into())
    }

    /// Adds the contents of a WAV, MP3 or FLAC file. Media come before the text, in order.
    pub fn audio(self, file: impl Into<Vec<u8>>) -> Self {
        self.attach(Modality::Audio, file.into())
    }

    fn new(role: &'static str, text: String) -> Self {
        Self { role, text, media: Vec::new() }
    }

    fn attach(mut self, modality: Modality, file: Vec<u8>) -> Self {
        self.media.push(Media::new(modality, file, ""));
        self
    }
}

pub(super) fn conversation(messages: Vec<Message>) -> Conversation {
    let mut conversation = Conversation::default();
    for (index, Message { role, text, media }) in messages.into_iter().enumerate() {
        let mut content = String::new();
        for (place, Media { modality, bytes, .. }) in media.iter().enumerate() {
            // A new stand-in, since a message and its clone may be in one conversation.
            let name = format!("file {place} of message {index}");
            let file = Media::new(*modality, Arc::clone(bytes), name);
            content += file.stand_in();
            conversation.media.push(file);
        }
        conversation.messages.push(prompt::Message::new(role, content + &text));
    }
    conversation
}

//! Turns a conversation into tokens with the model's chat template.
//!
//! The text is the same as that of transformers' `apply_chat_template`. So are the tokens, except
//! that only the template can write a control token; `markers` explains how.

mod conversation;
mod error;
mod history;
mod infill;
mod jinja;
mod markers;
mod markup;
mod media;
mod named;
mod python_json;
mod python_text;
mod rendered;
mod sandbox;
mod sources;
mod syntax;
mod template;

pub use conversation::{Conversation, Ending, Message};
pub use error::PromptError;
pub use infill::fill_in_the_middle;
pub use media::Media;
pub use rendered::{EncodedPrompt, RenderedPrompt};
pub use sources::Sources as TemplateSources;
pub use template::ChatTemplate;
pub use tokenmill_media::Modality;

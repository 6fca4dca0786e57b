use tokenmill_formats::FormatError;
use tokenmill_tokenizer::TokenizerError;

/// Why a template could not be loaded, or a conversation could not be turned into tokens.
#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("the chat template is invalid: {0}")]
    InvalidTemplate(String),
    #[error("there is no chat format named {name:?}; known formats: {known}")]
    UnknownFormat { name: String, known: String },
    /// The template called `raise_exception` with this message.
    #[error("the chat template refuses this conversation: {0}")]
    Refused(String),
    #[error("the chat template failed on this conversation: {0}")]
    Render(String),
    #[error("the conversation is invalid: {0}")]
    InvalidConversation(String),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
}

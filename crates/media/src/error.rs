pub(crate) type Result<T> = std::result::Result<T, MediaError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MediaError {
    /// The file is damaged, too large, or of a kind that the model or this machine cannot take.
    #[error("{0}")]
    Invalid(String),
    /// A request's processor setting is unknown or out of range.
    #[error("mm_processor_kwargs: {0}")]
    Option(String),
    /// The model's processor files or vocabulary cannot be used.
    #[error("{0}")]
    Model(String),
    #[error("{0}")]
    Internal(String),
}

impl MediaError {
    /// Whether the request is at fault.
    pub fn is_clients(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::Option(_))
    }
}

impl From<tokenmill_formats::FormatError> for MediaError {
    fn from(error: tokenmill_formats::FormatError) -> Self {
        Self::Model(error.to_string())
    }
}

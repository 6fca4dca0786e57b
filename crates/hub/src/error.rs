use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error(
        "cannot open `{model}`: {cause}. Name a GGUF file, a safetensors folder, `org/repo` or \
         `org/repo:Q4_K_M`"
    )]
    Path { model: String, cause: io::Error },
    /// `models/llama` may be a mistyped path just as well as a repository, so this says both.
    #[error("`{model}` is not a local file or folder, and {cause}")]
    Fetch { model: String, cause: FetchError },
    #[error("there is no home folder, and so no cache. Set HF_HOME")]
    NoCache,
    #[error("cannot read the cache at {}: {cause}. Check HF_HUB_CACHE and HF_HOME", path.display())]
    UnreadableCache { path: PathBuf, cause: io::Error },
}

impl HubError {
    /// Whether a slip in the name would explain it.
    pub fn may_be_misspelt(&self) -> bool {
        use FetchError::{Denied, Network, NotFound, Offline};
        match self {
            Self::Path { cause, .. } => cause.kind() == io::ErrorKind::NotFound,
            Self::Fetch { cause, .. } => {
                matches!(cause, Denied(_) | Network(_) | NotFound | Offline(_))
            }
            _ => false,
        }
    }
}

/// Why a repository gave no model.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(
        "the hub cannot be reached ({0}). Check the network, HF_ENDPOINT and any proxy; running \
         the command again resumes a download"
    )]
    Network(String),
    #[error(
        "the hub refused it (HTTP {0}). Check the name; for a private or gated model, accept its \
         terms on the hub and set HF_TOKEN to a valid token"
    )]
    Denied(u16),
    #[error("that repository is gated. Accept its terms at {page}, and {}", if *has_token {
        "check that HF_TOKEN is that account's and may read gated repositories"
    } else {
        "set HF_TOKEN to a token of that account"
    })]
    Gated { page: String, has_token: bool },
    #[error("the hub does not have it (HTTP 404). Check the name")]
    NotFound,
    #[error("the hub's answer cannot be used: {0}")]
    BadAnswer(String),
    #[error("`{0}` is not an http or https address. Check HF_ENDPOINT")]
    BadUrl(String),
    #[error("the hub token has characters that no token has. Check HF_TOKEN and the token file")]
    BadToken,
    #[error("the download of {0} does not match its size and checksum. Try again later")]
    Corrupt(String),
    #[error("the cache at {} has no complete copy. Unset HF_HUB_OFFLINE to download it", .0.display())]
    Offline(PathBuf),
    #[error("there is no home folder to download it to. Set HF_HOME")]
    NoCache,
    #[error("{} cannot be written: {cause}. Free some space or set HF_HOME", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    #[error("that repository has no safetensors or GGUF model. Look for a conversion to either")]
    NoModel,
    #[error("that repository's model cannot be used: {0}")]
    Unusable(String),
    #[error("that repository lacks {0}, which the model needs")]
    MissingFile(String),
    #[error("that repository has no GGUF files. Leave out `:{0}`; --quant quantises while loading")]
    NoGguf(String),
    #[error("that repository has no `{tag}`. Choose from: {}", choices.join(", "))]
    UnknownTag { tag: String, choices: Vec<String> },
    #[error("several of that repository's models fit. Choose from: {}", choices.join(", "))]
    Ambiguous { choices: Vec<String> },
}

impl FetchError {
    pub(crate) fn cache(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Cache { path: path.into(), cause }
    }

    pub(crate) fn network(cause: impl ToString) -> Self {
        Self::Network(cause.to_string())
    }
}

//! Names of repositories, of models, and of the files that a server offers.

use std::path::Path;

use crate::cache::FOLDER_PREFIX;
use crate::gguf;

/// `org/repo` or `org/repo:tag`.
pub(crate) struct RepoName<'a> {
    pub id: &'a str,
    pub tag: Option<&'a str>,
    /// Whether its adapter is wanted, rather than its model.
    pub is_adapter: bool,
}

impl<'a> RepoName<'a> {
    /// `None` for what can only be a path.
    pub fn parse(model: &'a str) -> Option<Self> {
        let (id, tag) = model.split_once(':').map_or((model, None), |(id, tag)| (id, Some(tag)));
        let (org, repo) = id.split_once('/')?;
        let valid = |part: &str| {
            (1..=96).contains(&part.len())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !part.starts_with(['.', '-'])
                && !part.contains("--")
        };
        let is_file = tag.is_none() && (repo.ends_with(".gguf") || repo.ends_with(".safetensors"));
        (valid(org) && valid(repo) && !is_file).then_some(Self { id, tag, is_adapter: false })
    }
}

/// A GGUF file's stem, a folder's name, or for a folder in the cache its repository's name.
pub(crate) fn alias(path: &Path) -> String {
    let name_of = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    if !path.is_dir() {
        let name = name_of(path).unwrap_or_default();
        return gguf::stem(&name).unwrap_or(&name).to_owned();
    }
    let repository = || {
        let snapshots = path.parent().filter(|parent| parent.ends_with("snapshots"))?;
        let folder = name_of(snapshots.parent()?)?;
        Some(folder.strip_prefix(FOLDER_PREFIX)?.rsplit("--").next()?.to_owned())
    };
    repository()
        .or_else(|| name_of(path))
        .or_else(|| name_of(&path.canonicalize().ok()?))
        .unwrap_or("model".into())
}

/// Whether a file name from a server stays below the folder that it is joined to, on every system.
pub(crate) fn is_safe_path(name: &str) -> bool {
    !name.contains(|c: char| c.is_control() || c == '\\' || c == ':')
        && name.split('/').all(|part| !part.trim_matches(['.', ' ']).is_empty())
}

/// Whether a commit or an ETag from a server can name a file.
pub(crate) fn is_safe_id(id: &str) -> bool {
    (1..=128).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

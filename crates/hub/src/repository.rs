//! Brings a repository's model into the cache, or falls back on the copy that is there.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use crate::cache::{self, Cache};
use crate::client::{Client, Listing};
use crate::download::download;
use crate::name::RepoName;
use crate::select::{assemble, read_json};
use crate::settings::Settings;
use crate::{Check, FetchError, Progress, gguf};

/// How long a check for updates may delay a model that is already here.
const UPDATE_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn fetch(
    repo: &RepoName,
    settings: &Settings,
    progress: &dyn Progress,
) -> Result<PathBuf, FetchError> {
    let root = settings.cache.as_ref().ok_or(FetchError::NoCache)?;
    let cache = Cache::new(root, repo.id);
    let cached = find_cached(repo, &cache).map(|copy| copy.map(|copy| copy.path));
    if settings.offline {
        return cached?.ok_or_else(|| FetchError::Offline(root.clone()));
    }

    let client = Client::new(settings, repo.id, progress);
    let install = |listing| install(repo, &listing, &cache, &client, settings.check);
    let Ok(Some(cached)) = cached else {
        return client.retry(|| client.listing(None)).and_then(install);
    };
    let cause = match client.listing(Some(UPDATE_CHECK_TIMEOUT)).and_then(install) {
        // What happens to be cached must not settle an unclear name while the hub can list the choices.
        result @ (Ok(_) | Err(FetchError::Ambiguous { .. })) => return result,
        Err(FetchError::Network(cause)) => format!("the hub cannot be reached ({cause})"),
        Err(error) => error.to_string(),
    };
    progress.note(&format!("using the cached copy of {}: {cause}", repo.id));
    Ok(cached)
}

/// One that is in the cache already is preferred.
pub(crate) fn find_projector(
    repo: &RepoName,
    settings: &Settings,
) -> Result<Option<String>, FetchError> {
    let cache = Cache::new(settings.cache.as_ref().ok_or(FetchError::NoCache)?, repo.id);
    let mut snapshots = cache.snapshots().into_iter();
    let cached = snapshots.find_map(|snapshot| gguf::projector(&cache::files(&snapshot)));
    if settings.offline {
        return Ok(cached);
    }
    let client = Client::new(settings, repo.id, &());
    match cached {
        None => Ok(gguf::projector(&client.retry(|| client.listing(None))?.files)),
        cached => Ok(cached),
    }
}

/// A model whose files are all in the cache.
pub(crate) struct Complete {
    pub path: PathBuf,
    pub bytes: u64,
}

pub(crate) fn find_cached(repo: &RepoName, cache: &Cache) -> Result<Option<Complete>, FetchError> {
    for snapshot in cache.snapshots() {
        let bytes = Cell::new(0);
        let count = |file: &str| {
            bytes.set(bytes.get() + cache::size(&snapshot.join(file)));
            Ok(())
        };
        match assemble(repo, &cache::files(&snapshot), &snapshot, count) {
            Ok(path) => return Ok(Some(Complete { path, bytes: bytes.get() })),
            Err(error @ FetchError::Ambiguous { .. }) => return Err(error),
            Err(_) => {}
        }
    }
    Ok(None)
}

fn install(
    repo: &RepoName,
    Listing { commit, files }: &Listing,
    cache: &Cache,
    client: &Client,
    check: Check,
) -> Result<PathBuf, FetchError> {
    let snapshot = cache.snapshot(commit);
    let path = assemble(repo, files, &snapshot, |file| {
        if snapshot.join(file).is_file() {
            return Ok(());
        }
        if !repo.is_adapter
            && file.ends_with(".safetensors")
            && let Some(config) = read_json(&snapshot.join("config.json"))
        {
            check(&config).map_err(FetchError::Unusable)?;
        }
        let remote = client.retry(|| client.describe(commit, file))?;
        let waiting = || client.progress.note(&format!("waiting for another download of {file}"));
        let _lock = cache.lock_blob(&remote.etag, file, waiting)?;
        let blob = cache.blob(&remote.etag);
        if !blob.metadata().is_ok_and(|metadata| metadata.len() == remote.size) {
            download(client, &remote, &blob)?;
        }
        cache.link(commit, file, &remote.etag)
    })?;
    cache.set_main(commit)?;
    Ok(path)
}

//! Brings a repository's model into the cache, or falls back on the copy that is there.

use std::path::PathBuf;
use std::time::Duration;

use crate::cache::{self, Cache};
use crate::client::{Client, Listing};
use crate::download::download;
use crate::name::RepoName;
use crate::select::{assemble, read_json};
use crate::settings::Settings;
use crate::{Check, FetchError, Progress};

/// How long a check for updates may delay a model that is already here.
const UPDATE_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn fetch(
    repo: &RepoName,
    settings: &Settings,
    progress: &dyn Progress,
) -> Result<PathBuf, FetchError> {
    let root = settings.cache.as_ref().ok_or(FetchError::NoCache)?;
    let cache = Cache::new(root, repo.id);
    let cached = find_cached(repo, &cache);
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

fn find_cached(repo: &RepoName, cache: &Cache) -> Result<Option<PathBuf>, FetchError> {
    for snapshot in cache.snapshots() {
        let result = assemble(repo, &cache::files(&snapshot), &snapshot, |_| Ok(()));
        if matches!(result, Ok(_) | Err(FetchError::Ambiguous { .. })) {
            return result.map(Some);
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
        let _lock = cache.lock(&remote.etag, waiting)?;
        let blob = cache.blob(&remote.etag);
        if !blob.metadata().is_ok_and(|metadata| metadata.len() == remote.size) {
            download(client, &remote, &blob)?;
        }
        cache.link(commit, file, &remote.etag)
    })?;
    cache.set_main(commit)?;
    Ok(path)
}

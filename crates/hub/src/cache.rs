//! One repository's folder in the Hugging Face cache:
//!
//! ```text
//! models--org--repo/blobs/ETAG               contents
//! models--org--repo/snapshots/COMMIT/FILE    a link to its blob
//! models--org--repo/refs/main                the commit
//! .locks/models--org--repo/ETAG.lock         held while that blob is written, and names its file
//! ```

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::FetchError;
use crate::name::is_safe_path;

const MAX_FOLDER_DEPTH: usize = 16;
const MAX_NAME_BYTES: u64 = 4096;
pub(crate) const FOLDER_PREFIX: &str = "models--";

pub(crate) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

pub(crate) struct Partial {
    /// Unknown if another program began it.
    pub file: Option<String>,
    pub bytes: u64,
}

impl Cache {
    pub fn new(root: &Path, repo: &str) -> Self {
        let name = format!("{FOLDER_PREFIX}{}", repo.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    /// The main branch's snapshot, then the others from new to old.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        let main = self.main().map(|commit| self.snapshot(&commit));
        let mut all: Vec<_> = entries(&self.folder.join("snapshots")).collect();
        all.sort_by_cached_key(|path| {
            let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
            Reverse((Some(path) == main.as_ref(), modified))
        });
        all
    }

    fn main(&self) -> Option<String> {
        Some(fs::read_to_string(self.folder.join("refs/main")).ok()?.trim().to_owned())
    }

    pub fn set_main(&self, commit: &str) -> Result<(), FetchError> {
        if self.main().as_deref() == Some(commit) {
            return Ok(());
        }
        let _lock = self.lock("main", || ())?;
        let (draft, path) = (self.folder.join("main.incomplete"), self.folder.join("refs/main"));
        create_parent(&path)
            .and_then(|()| fs::write(&draft, commit))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(FetchError::cache(&path))
    }

    /// The downloads that were begun and not ended.
    pub fn partials(&self) -> Vec<Partial> {
        let partial = |path: PathBuf| {
            // Some versions of `huggingface_hub` put a random word between the two.
            let name = path.file_name()?.to_str()?.strip_suffix(".incomplete")?;
            let etag = name.split('.').next().filter(|etag| !self.blob(etag).is_file())?;
            let lock = File::open(self.lock_path(etag));
            let file = lock.and_then(|lock| io::read_to_string(lock.take(MAX_NAME_BYTES)));
            Some(Partial { file: file.ok().filter(|file| is_safe_path(file)), bytes: size(&path) })
        };
        entries(&self.folder.join("blobs")).filter_map(partial).collect()
    }

    /// Keeps other processes away from the blob of `file` until the result is dropped.
    pub fn lock_blob(
        &self,
        etag: &str,
        file: &str,
        before_waiting: impl FnOnce(),
    ) -> Result<File, FetchError> {
        let mut lock = self.lock(etag, before_waiting)?;
        // Nothing else in the cache says what a partial blob is, but the download does not need it.
        let _ = lock.set_len(0).and_then(|()| lock.write_all(file.as_bytes()));
        Ok(lock)
    }

    fn lock_path(&self, name: &str) -> PathBuf {
        self.locks.join(format!("{name}.lock"))
    }

    fn lock(&self, name: &str, before_waiting: impl FnOnce()) -> Result<File, FetchError> {
        let path = self.lock_path(name);
        let lock = || {
            create_parent(&path)?;
            let file = File::options().write(true).create(true).truncate(false).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    before_waiting();
                    file.lock()?;
                }
                // Some network file systems have no locks; refusing would make them unusable.
                Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {}
                other => other?,
            }
            Ok(file)
        };
        lock().map_err(FetchError::cache(&path))
    }

    /// Makes a blob appear in a snapshot. The link is relative, so that the cache can be moved.
    pub fn link(&self, commit: &str, file: &str, etag: &str) -> Result<(), FetchError> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;

        let path = self.snapshot(commit).join(file);
        if path.is_file() {
            return Ok(());
        }
        let up = std::iter::repeat_n("..", file.split('/').count() + 1);
        let target: PathBuf = up.chain(["blobs", etag]).collect();
        let link = || {
            create_parent(&path)?;
            if path.is_symlink() {
                fs::remove_file(&path)?;
            }
            // Windows allows symbolic links only in developer mode, and exFAT has no links at all.
            symlink(target, &path)
                .or_else(|_| fs::hard_link(self.blob(etag), &path))
                .or_else(|_| fs::rename(self.blob(etag), &path))
        };
        link().map_err(FetchError::cache(&path))
    }
}

/// The files of a snapshot whose contents are there, named as on the hub.
pub(crate) fn files(snapshot: &Path) -> BTreeSet<String> {
    let mut files = BTreeSet::new();
    let mut folders = vec![(snapshot.to_owned(), String::new())];
    while let Some((folder, prefix)) = folders.pop() {
        for path in entries(&folder) {
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };
            let name = format!("{prefix}{name}");
            if path.is_file() {
                files.insert(name);
            } else if !path.is_symlink() && name.matches('/').count() < MAX_FOLDER_DEPTH {
                folders.push((path, name + "/"));
            }
        }
    }
    files
}

/// 0 for what cannot be read.
pub(crate) fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

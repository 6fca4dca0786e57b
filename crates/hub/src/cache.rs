//! One repository's folder in the Hugging Face cache:
//!
//! ```text
//! models--org--repo/blobs/ETAG               contents
//! models--org--repo/snapshots/COMMIT/FILE    a link to its blob
//! models--org--repo/refs/main                the commit
//! .locks/models--org--repo/ETAG.lock         held while that blob is written
//! ```

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::FetchError;

const MAX_FOLDER_DEPTH: usize = 16;

pub(crate) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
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

    /// Keeps other processes away from a blob until the result is dropped.
    pub fn lock(&self, etag: &str, before_waiting: impl FnOnce()) -> Result<File, FetchError> {
        let path = self.locks.join(format!("{etag}.lock"));
        let lock = || {
            create_parent(&path)?;
            let file = File::create(&path)?;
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
            } else if name.matches('/').count() < MAX_FOLDER_DEPTH {
                folders.push((path, name + "/"));
            }
        }
    }
    files
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

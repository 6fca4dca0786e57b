//! A folder of entries, kept under a size cap.
//!
//! No file is touched while the catalogue is locked, so a slow write never holds up a lookup.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use super::entry::{self, Fingerprint};
use crate::prefix::{Digest, Key, Tree};

const ENTRY: &str = "page";
const UNFINISHED: &str = "partial";

/// Hex digits that begin the name of every file of ours.
const NAME_LEN: usize = 64;

/// An entry of another model or version. It counts toward the cap and leaves in its turn.
struct Foreign {
    last_used: u64,
    bytes: u64,
    path: PathBuf,
}

#[derive(Default)]
pub(super) struct Catalogue {
    /// Each entry's size.
    pub tree: Tree<u64>,
    /// Most recently used first.
    foreign: Vec<Foreign>,
    bytes: u64,
}

pub(super) struct Store {
    folder: PathBuf,
    max_bytes: u64,
    fingerprint: Fingerprint,
    catalogue: Mutex<Catalogue>,
}

impl Store {
    pub fn open(folder: &Path, max_bytes: u64, fingerprint: Fingerprint) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let store =
            Self { folder: folder.into(), max_bytes, fingerprint, catalogue: Mutex::default() };
        for file in fs::read_dir(folder)? {
            // A file that cannot be looked at is one that will not be used.
            let _ = store.adopt(file?.path());
        }
        store.catalogue().foreign.sort_by_key(|file| std::cmp::Reverse(file.last_used));
        store.make_room(0, None);
        Ok(store)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn catalogue(&self) -> MutexGuard<'_, Catalogue> {
        self.catalogue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hands an entry's page to `take`. An entry that is damaged, or that `take` refuses, is removed.
    pub fn load(&self, digest: Digest, page_limit: u64, take: impl FnOnce(&[u8]) -> bool) -> bool {
        let mut bytes = Vec::new();
        let read = File::open(self.path(digest)).and_then(|file| {
            bytes.reserve(file.metadata()?.len().min(page_limit) as usize);
            file.take(page_limit + entry::OVERHEAD as u64).read_to_end(&mut bytes)
        });
        if let Err(error) = &read
            && error.kind() != io::ErrorKind::NotFound
        {
            // The entry may be sound, as when the process is out of file handles.
            tracing::warn!("cannot read from the disk cache: {error}; computing the page again");
            return false;
        }
        let loaded =
            read.is_ok() && entry::read_page(&bytes, &self.fingerprint, digest).is_some_and(take);
        // One that the writer has evicted or replaced since it was found is no cause for alarm.
        if !loaded && self.remove(digest) {
            tracing::warn!("an entry of the disk cache is damaged or gone; computing it again");
        }
        loaded
    }

    /// Writes an entry unless it could not be reached, or only its own prefix could make room.
    pub fn save(&self, key: Key, is_first: bool, page: &[u8]) -> io::Result<()> {
        let bytes = (page.len() + entry::OVERHEAD) as u64;
        let catalogue = self.catalogue();
        let is_wanted = (is_first || catalogue.tree.contains(key.parent))
            && catalogue.tree.covering(key.parent, &key.tokens).is_none();
        let shorter = catalogue.tree.superseded_by(&key);
        drop(catalogue);
        if !is_wanted || bytes > self.max_bytes {
            return Ok(());
        }
        if !self.make_room(bytes, Some(key.parent)) {
            return Ok(());
        }
        let path = self.path(key.digest());
        let unfinished = path.with_extension(format!("{}.{UNFINISHED}", std::process::id()));
        // Nothing is synced: after a power cut the checksum turns a torn entry into a miss.
        let written = private_file(&unfinished)
            .and_then(|mut file| entry::write(&mut file, &self.fingerprint, &key, page))
            .and_then(|()| fs::rename(&unfinished, &path));
        if written.is_err() {
            delete(&unfinished);
            return written;
        }
        self.catalogue().add(key, bytes, stamp(SystemTime::now()));
        // Only now, so that neither a kill nor a full disk loses what it held.
        shorter.into_iter().for_each(|shorter| _ = self.remove(shorter));
        Ok(())
    }

    /// Marks an entry as used now, in a way that outlasts the process.
    pub fn touch(&self, digest: Digest) {
        let now = SystemTime::now();
        self.catalogue().tree.touch(digest, stamp(now));
        // At worst the entry leaves earlier than it should.
        let _ = File::options()
            .write(true)
            .open(self.path(digest))
            .and_then(|file| file.set_modified(now));
    }

    fn path(&self, digest: Digest) -> PathBuf {
        let name = blake3::keyed_hash(&self.fingerprint, &digest.0).to_hex();
        self.folder.join(name.as_str()).with_extension(ENTRY)
    }

    /// Catalogues a file that an earlier run left. Files with other names are never touched.
    fn adopt(&self, path: PathBuf) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.split('.').next().unwrap_or_default();
        let metadata = fs::symlink_metadata(&path)?;
        if !metadata.is_file()
            || stem.len() != NAME_LEN
            || !stem.bytes().all(|c| c.is_ascii_hexdigit())
        {
            return Ok(());
        }
        match path.extension().and_then(|extension| extension.to_str()) {
            Some(ENTRY) => {}
            Some(UNFINISHED) => return fs::remove_file(path),
            _ => return Ok(()),
        }
        let mut header = Vec::new();
        File::open(&path)?.take(entry::HEADER_BYTES as u64).read_to_end(&mut header)?;
        let key = entry::read_key(&header, &self.fingerprint);
        let (bytes, last_used) = (metadata.len(), stamp(metadata.modified()?));
        let mut catalogue = self.catalogue();
        match key.filter(|key| self.path(key.digest()) == path) {
            Some(key) => catalogue.add(key, bytes, last_used),
            None => {
                catalogue.bytes += bytes;
                catalogue.foreign.push(Foreign { last_used, bytes, path });
            }
        }
        Ok(())
    }

    /// Removes the least recently used entries, other than `spared`, until `bytes` more fit.
    fn make_room(&self, bytes: u64, spared: Option<Digest>) -> bool {
        loop {
            let mut catalogue = self.catalogue();
            if catalogue.bytes + bytes <= self.max_bytes {
                return true;
            }
            let leaves = catalogue.tree.leaves().map(|(last_used, digest, _)| (last_used, digest));
            let own = leaves.into_iter().find(|&(_, digest)| Some(digest) != spared);
            let is_older = |file: &mut Foreign| own.is_none_or(|(used, _)| file.last_used <= used);
            let foreign = catalogue.foreign.pop_if(is_older);
            catalogue.bytes -= foreign.as_ref().map_or(0, |file| file.bytes);
            drop(catalogue);
            match (foreign, own) {
                (Some(file), _) => delete(&file.path),
                (None, Some((_, digest))) => _ = self.remove(digest),
                (None, None) => return false,
            }
        }
    }

    /// False if it had left already.
    fn remove(&self, digest: Digest) -> bool {
        let mut catalogue = self.catalogue();
        let Some(bytes) = catalogue.tree.remove(digest) else { return false };
        catalogue.bytes -= bytes;
        drop(catalogue);
        delete(&self.path(digest));
        true
    }
}

impl Catalogue {
    fn add(&mut self, key: Key, bytes: u64, last_used: u64) {
        self.bytes += bytes;
        self.tree.insert(key, bytes, last_used);
    }
}

/// Entries hold users' prompts.
fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// The file may be gone already, and if it cannot be removed there is nothing else to try.
fn delete(path: &Path) {
    let _ = fs::remove_file(path);
}

fn stamp(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_entry_that_somebody_else_removed_is_worth_a_warning() {
        let (folder, log) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        let _logging = tracing::subscriber::set_default(logger);
        let store = Store::open(folder.path(), 1 << 20, [1; 32]).unwrap();
        let [short, long] = [&[1][..], &[1, 2]].map(|tokens| Key::new(Digest::root(None), tokens));
        for key in [&short, &long] {
            store.save(key.clone(), true, b"page").unwrap();
        }
        let warnings_after = |key: &Key| {
            assert!(!store.load(key.digest(), 4, |_| true));
            fs::read_to_string(log.path()).unwrap().lines().count()
        };
        assert_eq!(warnings_after(&short), 0);
        fs::remove_file(store.path(long.digest())).unwrap();
        assert_eq!(warnings_after(&long), 1);
    }
}

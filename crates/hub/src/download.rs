//! Downloads one blob: resumed, checked, and renamed into place only when whole.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::FetchError;
use crate::cache::create_parent;
use crate::client::{Client, RemoteFile};

const BUFFER_BYTES: usize = 1 << 18;

/// The caller holds the blob's lock.
pub(crate) fn download(
    client: &Client,
    remote: &RemoteFile,
    blob: &Path,
) -> Result<(), FetchError> {
    let path = blob.with_extension("incomplete");
    // The bytes of an earlier run may be the damaged ones, so a mismatch earns a fresh try.
    for _ in 0..2 {
        let mut partial = Partial::open(&path, remote).map_err(FetchError::cache(&path))?;
        partial.complete(client)?;
        if partial.checksum.matches(remote) {
            partial.file.sync_all().map_err(FetchError::cache(&path))?;
            drop(partial.file);
            return fs::rename(&path, blob).map_err(FetchError::cache(blob));
        }
        drop(partial.file);
        fs::remove_file(&path).map_err(FetchError::cache(&path))?;
        client.progress.note(&format!("discarding a damaged download of {}", remote.name));
    }
    Err(FetchError::Corrupt(remote.name.into()))
}

struct Partial<'a> {
    remote: &'a RemoteFile<'a>,
    path: PathBuf,
    file: File,
    checksum: Checksum,
}

impl<'a> Partial<'a> {
    fn open(path: &Path, remote: &'a RemoteFile) -> io::Result<Self> {
        create_parent(path)?;
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut checksum = Checksum::new(remote);
        // This also moves to the end of the file.
        io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, &file), &mut checksum)?;
        Ok(Self { remote, path: path.into(), file, checksum })
    }

    /// Only failures that gain no ground count against the retries, so a long download over a poor
    /// connection still finishes.
    fn complete(&mut self, client: &Client) -> Result<(), FetchError> {
        while self.checksum.length < self.remote.size {
            let furthest = self.checksum.length;
            client.retry(|| match self.transfer(client) {
                Ok(()) | Err(FetchError::Network(_)) if self.checksum.length > furthest => Ok(()),
                Ok(()) => Err(FetchError::network("the connection closed early")),
                Err(error) => Err(error),
            })?;
        }
        Ok(())
    }

    fn transfer(&mut self, client: &Client) -> Result<(), FetchError> {
        let (start, body) = client.open(self.remote, self.checksum.length)?;
        if start < self.checksum.length {
            self.file = File::create(&self.path).map_err(FetchError::cache(&self.path))?;
            self.checksum = Checksum::new(self.remote);
        }
        client.progress.start(self.remote.name, start, self.remote.size);
        // One byte too many is enough to fail the check, and an endless body cannot fill the disk.
        let result = self.append(body.take((self.remote.size - start).saturating_add(1)), client);
        client.progress.finish();
        result
    }

    fn append(&mut self, mut body: impl Read, client: &Client) -> Result<(), FetchError> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let count = body.read(&mut buffer).map_err(FetchError::network)?;
            if count == 0 {
                return Ok(());
            }
            self.file.write_all(&buffer[..count]).map_err(FetchError::cache(&self.path))?;
            self.checksum.update(&buffer[..count]);
            client.progress.advance(self.checksum.length);
        }
    }
}

struct Checksum {
    length: u64,
    /// `None` for an ETag that is no hash known here; then only the size is checked.
    hash: Option<Context>,
}

impl Checksum {
    fn new(remote: &RemoteFile) -> Self {
        let hash = match remote.etag.len() {
            64 => Some(Context::new(&SHA256)),
            40 => {
                let mut git_object = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
                git_object.update(format!("blob {}\0", remote.size).as_bytes());
                Some(git_object)
            }
            _ => None,
        };
        Self { length: 0, hash }
    }

    fn update(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        if let Some(hash) = &mut self.hash {
            hash.update(bytes);
        }
    }

    fn matches(self, remote: &RemoteFile) -> bool {
        let is_etag =
            |hash: Context| hex(hash.finish().as_ref()).eq_ignore_ascii_case(&remote.etag);
        self.length == remote.size && self.hash.is_none_or(is_etag)
    }
}

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

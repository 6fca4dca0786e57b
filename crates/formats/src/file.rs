//! Opening model files, and recognising what failed downloads leave in their place.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{FormatError, Result};

/// An open regular file that any number of threads can read at once.
#[derive(Debug)]
pub(crate) struct ModelFile {
    file: File,
    path: PathBuf,
    len: u64,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let io_error = |cause| FormatError::io(path, cause);
        // Checked first, because opening a pipe would wait for a writer.
        let metadata = fs::metadata(path).map_err(io_error)?;
        if !metadata.is_file() {
            return Err(FormatError::invalid(path, "this is not a regular file"));
        }
        let file = File::open(path).map_err(io_error)?;
        Ok(Self { file, path: path.to_owned(), len: metadata.len() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn invalid(&self, problem: impl Into<String>) -> FormatError {
        FormatError::invalid(&self.path, problem)
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        read_exact_at(&self.file, offset, out).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.invalid("the file shrank after it was opened"),
            _ => FormatError::io(&self.path, cause),
        })
    }

    /// The first bytes of the file, enough to tell its kind.
    pub fn start(&self) -> Result<Vec<u8>> {
        let mut start = vec![0; self.len.min(64) as usize];
        self.read_at(0, &mut start)?;
        Ok(start)
    }

    /// Fails if this is an empty file, a Git LFS pointer or a web page.
    pub fn refuse_placeholder(&self) -> Result<()> {
        let start = self.start()?.to_ascii_lowercase();
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
        let problem = if start.is_empty() {
            "the file is empty; download it again"
        } else if text.starts_with(b"version https://git-lfs") {
            "this is a Git LFS pointer, not the file itself; run `git lfs pull`"
        } else if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") {
            "this is an HTML page, not the file itself; download it from its direct link"
        } else {
            return Ok(());
        };
        Err(self.invalid(problem))
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, mut offset: u64, mut out: &mut [u8]) -> io::Result<()> {
    while !out.is_empty() {
        match std::os::windows::fs::FileExt::seek_read(file, out, offset) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                out = &mut out[count..];
                offset += count as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokenmill_formats::{Checkpoint, Metadata, Tensor};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// A scratch folder with the files of a fixture folder whose names start with `prefix`.
pub fn copy_of(folder: &str, prefix: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture(folder)).unwrap().map(Result::unwrap) {
        if entry.file_name().to_str().unwrap().starts_with(prefix) {
            fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
    }
    copy
}

pub fn open(path: impl AsRef<Path>) -> Checkpoint {
    Checkpoint::open(path.as_ref()).unwrap()
}

pub fn metadata(checkpoint: &Checkpoint) -> &Metadata {
    let Checkpoint::Gguf(gguf) = checkpoint else { panic!("not a GGUF file") };
    gguf.metadata()
}

pub fn tensor(checkpoint: &Checkpoint, name: &str) -> Tensor {
    checkpoint.tensor(name).unwrap().unwrap()
}

pub fn bytes_of(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.byte_len()];
    tensor.read_at(0, &mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn assert_mentions(error: impl ToString, phrases: &[&str]) {
    let message = error.to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{message:?} does not mention {phrase:?}");
    }
}

#[track_caller]
pub fn assert_refused(path: impl AsRef<Path>, phrases: &[&str]) {
    assert_mentions(Checkpoint::open(path.as_ref()).unwrap_err(), phrases);
}

/// Writes GGUF headers field by field, so that any of them can be wrong.
#[derive(Clone)]
pub struct GgufBytes(pub Vec<u8>);

impl GgufBytes {
    pub fn new(tensor_count: u64, key_count: u64) -> Self {
        Self(b"GGUF".to_vec()).u32(3).u64(tensor_count).u64(key_count)
    }

    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn u32(self, number: u32) -> Self {
        self.raw(&number.to_le_bytes())
    }

    pub fn u64(self, number: u64) -> Self {
        self.raw(&number.to_le_bytes())
    }

    pub fn string(self, text: &str) -> Self {
        self.u64(text.len() as u64).raw(text.as_bytes())
    }

    pub fn u32_key(self, key: &str, number: u32) -> Self {
        self.string(key).u32(4).u32(number)
    }

    pub fn array_key(self, key: &str, item_type: u32, len: u64) -> Self {
        self.string(key).u32(9).u32(item_type).u64(len)
    }

    /// `sizes` is innermost first, as in the file.
    pub fn tensor(self, name: &str, sizes: &[u64], type_id: u32, offset: u64) -> Self {
        let start = self.string(name).u32(sizes.len() as u32);
        sizes.iter().fold(start, |bytes, &size| bytes.u64(size)).u32(type_id).u64(offset)
    }

    /// Pads to the default alignment and appends `len` zeros.
    pub fn data(mut self, len: usize) -> Self {
        self.0.resize(self.0.len().next_multiple_of(32) + len, 0);
        self
    }

    pub fn save(&self, folder: &TempDir, name: &str) -> PathBuf {
        let path = folder.path().join(name);
        fs::write(&path, &self.0).unwrap();
        path
    }
}

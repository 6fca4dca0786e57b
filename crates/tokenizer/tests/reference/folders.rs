//! Model folders around the tokenizers that `make.py` recorded. The chat crate's tests use it too.

use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

pub static REFERENCE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("tokenizers.json")).unwrap());

pub struct TestFolder(TempDir);

impl TestFolder {
    pub fn new(name: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let recorded = &REFERENCE["folders"][name];
        let tokenizer = &REFERENCE["tokenizers"][recorded["tokenizer"].as_str().unwrap()];
        folder.write("tokenizer.json", tokenizer.to_string());
        for (file, content) in recorded["files"].as_object().unwrap() {
            folder.write(file, content.to_string());
        }
        folder.write("model.safetensors", b"\x02\0\0\0\0\0\0\0{}");
        folder
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::open(self.0.path()).unwrap()
    }

    pub fn tokenizer(&self) -> Tokenizer {
        Tokenizer::from_checkpoint(&self.checkpoint()).unwrap()
    }
}

pub fn ids(list: &Value) -> Vec<u32> {
    serde_json::from_value(list.clone()).unwrap()
}

pub fn decode(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    String::from_utf8(ids.iter().flat_map(|&id| tokenizer.token_bytes(id)).copied().collect())
        .unwrap()
}

/// Up to `most` random choices among `parts`, joined.
pub fn random_text(random: &mut fastrand::Rng, parts: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| parts[random.usize(..parts.len())]).collect()
}

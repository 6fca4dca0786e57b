//! Files and models that several targets use.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::Value;
use tokenmill_cpu::Cpu;

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

pub fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

/// At any depth, and sorted.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}

pub fn cpu() -> Arc<Cpu> {
    static CPU: LazyLock<Arc<Cpu>> = LazyLock::new(|| Arc::new(Cpu::new(1)));
    Arc::clone(&CPU)
}

pub fn bytes(value: Value) -> Vec<u8> {
    value.to_string().into()
}

/// The same input makes the same choices, so a finding can be repeated.
pub fn rng_for(input: &[u8]) -> fastrand::Rng {
    let seed = *blake3::hash(input).as_bytes().first_chunk().unwrap();
    fastrand::Rng::with_seed(u64::from_le_bytes(seed))
}

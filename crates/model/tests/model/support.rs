use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;
use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{LoadError, LoadOptions, Model};

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(path)
}

pub fn load(path: &Path, cpu: Cpu, options: &LoadOptions) -> Result<Arc<Model>, LoadError> {
    Model::load(&Checkpoint::open(path)?, Arc::new(cpu), options).map(Arc::new)
}

/// A copy of a fixture's folder, with one setting in one of its JSON files replaced.
pub fn edited(family: &str, file: &str, key: &str, value: Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    copy(&fixture(family).join("hf"), folder.path());
    let path = folder.path().join(file);
    let mut settings: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let mut place = &mut settings;
    for key in key.split('.') {
        place = match key.parse::<usize>() {
            Ok(index) => &mut place[index],
            Err(_) => &mut place[key],
        };
    }
    *place = value;
    fs::write(path, settings.to_string()).unwrap();
    folder
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

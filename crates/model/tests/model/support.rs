use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;
use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{Backend, CacheType, Devices, LoadError, LoadOptions, Model, Outline, Part};

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(path)
}

pub fn load(path: &Path, cpu: Cpu, options: &LoadOptions) -> Result<Arc<Model>, LoadError> {
    Model::load(&Checkpoint::open(path)?, Arc::new(cpu), options).map(Arc::new)
}

/// Loads a fixture onto the devices that a test is about.
pub type Loader<'a> = &'a dyn Fn(&str, &LoadOptions) -> Arc<Model>;

pub fn on<B: Backend + 'static>(backend: B) -> impl Fn(&str, &LoadOptions) -> Arc<Model> {
    split(vec![Arc::new(backend)], |_| 0)
}

/// `place` says which of the back ends gets a part.
pub fn split(
    backends: Vec<Arc<dyn Backend>>,
    place: impl Fn(Part) -> usize,
) -> impl Fn(&str, &LoadOptions) -> Arc<Model> {
    move |path, options| {
        let checkpoint = Checkpoint::open(&fixture(path)).unwrap();
        let parts = Outline::read(&checkpoint, options).unwrap().parts(CacheType::F16);
        let places = parts.iter().map(|size| (size.part, place(size.part)));
        Arc::new(Model::load(&checkpoint, Devices::new(backends.clone(), places), options).unwrap())
    }
}

/// Of two back ends, so that hardly any part follows one on the same.
pub fn alternating(part: Part) -> usize {
    match part {
        Part::Input => 1,
        Part::Layer(index) => index % 2,
        Part::Experts(index) => 1 - index % 2,
        Part::Output => 0,
    }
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

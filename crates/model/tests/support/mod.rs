use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{LoadError, LoadOptions, Model};

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(path)
}

pub fn load(path: &Path, cpu: Cpu, options: &LoadOptions) -> Result<Arc<Model>, LoadError> {
    Model::load(&Checkpoint::open(path)?, Arc::new(cpu), options).map(Arc::new)
}

//! `--disk-cache`.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::HumanBytes;
use tokenmill_engine::SharedDiskCache;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{CacheType, Context, Footprint, Model};

use crate::terminal::warn;
use crate::values::size;

/// They decide what a picture or sound becomes, and a prompt's keys name only its file and size.
const PROCESSOR_FILES: [&str; 3] =
    ["processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"];

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Disk cache")]
pub struct DiskArgs {
    /// Keep computed prompts in this folder, to reuse them after a restart
    #[arg(long, value_name = "DIR")]
    disk_cache: Option<PathBuf>,
    /// The most that the folder's entries take together
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = size)]
    #[arg(requires = "disk_cache")]
    disk_cache_size: u64,
}

/// A folder that exists.
pub struct Folder<'a> {
    path: &'a Path,
    max_bytes: u64,
}

impl DiskArgs {
    /// For an encoder.
    pub fn refuse(&self) -> Result<()> {
        ensure!(
            self.disk_cache.is_none(),
            "--disk-cache keeps a model's cache, and an encoder has none. Leave it out for this model"
        );
        Ok(())
    }

    /// Needs no model, so a wrong path can be reported before a long download.
    pub fn make_folder(&self) -> Result<Option<Folder<'_>>> {
        let Some(path) = &self.disk_cache else { return Ok(None) };
        let Err(error) = fs::create_dir_all(path) else {
            return Ok(Some(Folder { path, max_bytes: self.disk_cache_size }));
        };
        let path = path.display();
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                warn(format_args!("no disk cache, since {path} cannot be made: {error}"));
                Ok(None)
            }
            ErrorKind::AlreadyExists => bail!("--disk-cache {path} is not a folder. Name a folder"),
            _ => bail!("--disk-cache {path} cannot be made a folder: {error}. Name another"),
        }
    }
}

impl Folder<'_> {
    /// Refuses a size that no entry fits in.
    pub fn check(&self, footprint: Footprint) -> Result<()> {
        let page_bytes = footprint.page_bytes.iter().sum::<usize>() as u64;
        ensure!(
            self.max_bytes > page_bytes,
            "--disk-cache-size is {}, and one entry takes over {}. Raise it",
            HumanBytes(self.max_bytes),
            HumanBytes(page_bytes),
        );
        Ok(())
    }

    pub fn open(&self, fingerprint: [u8; 32]) -> Result<SharedDiskCache> {
        SharedDiskCache::open(self.path, self.max_bytes, fingerprint)
            .with_context(|| format!("cannot open --disk-cache {}", self.path.display()))
    }
}

/// Reads all of `checkpoint`, to tell this model's pages from those of any other.
pub fn fingerprint(
    model: &Arc<Model>,
    checkpoint: &Checkpoint,
    mmproj: Option<&Checkpoint>,
    cache_type: CacheType,
) -> Result<[u8; 32]> {
    let context = Context::with_capacity(Arc::clone(model), [1; 3], cache_type)?;
    let mut fingerprint = context.fingerprint(checkpoint).context("cannot hash the weights")?;
    for path in mmproj.iter().flat_map(|mmproj| mmproj.weight_files()) {
        let mut hasher = blake3::Hasher::new_keyed(&fingerprint);
        hasher.update_reader(File::open(path)?).context("cannot hash --mmproj")?;
        fingerprint = hasher.finalize().into();
    }
    if let Checkpoint::Folder(folder) = mmproj.unwrap_or(checkpoint) {
        for file in PROCESSOR_FILES {
            // A model whose settings cannot be read takes no media.
            if let Ok(Some(settings)) = folder.json(file) {
                let named = format!("{file} {settings}");
                fingerprint = blake3::keyed_hash(&fingerprint, named.as_bytes()).into();
            }
        }
    }
    Ok(fingerprint)
}

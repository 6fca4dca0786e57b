//! Telling whether pages that were computed elsewhere are the ones that would be computed here.

use std::fs::File;
use std::io;

use tokenmill_formats::Checkpoint;

use crate::{Batch, Context, PageKind};

impl Context {
    /// A hash of all that a page depends on besides its tokens: the weights and settings in
    /// `checkpoint`, which must be the model's own, the load options, the cache type, the
    /// kernels and which device has each part. It reads every weight file.
    pub fn fingerprint(&self, checkpoint: &Checkpoint) -> io::Result<[u8; 32]> {
        let mut hasher = blake3::Hasher::new();
        let setup = (self.model.devices.identity(), &self.model.options, self.cache_type);
        hasher.update(format!("{} {setup:?}", env!("CARGO_PKG_VERSION")).as_bytes());
        if let Checkpoint::Folder(folder) = checkpoint {
            hasher.update(folder.config().to_string().as_bytes());
        }
        for path in checkpoint.weight_files() {
            hasher.update_reader(File::open(path)?)?;
        }
        hasher.update(&self.sample_page().map_err(io::Error::other)?);
        Ok(hasher.finalize().into())
    }

    /// A few real rows catch what no name does, such as another system's sines.
    fn sample_page(&self) -> Result<Vec<u8>, crate::StepError> {
        let mut context = Self::with_capacity(self.model.clone(), [1; 3], self.cache_type)?;
        let mut batch = Batch::default();
        let last_token = self.model.info().vocab_size as u32 - 1;
        batch.push(context.memory().create(&[], 0), 1000, &[0, last_token / 2, last_token], 0);
        context.step(&batch)?;
        let pages = PageKind::ALL.into_iter().map(|kind| context.save_page(kind, 0));
        Ok(pages.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

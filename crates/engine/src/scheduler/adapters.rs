//! Tasks with an adapter, and keeping their pages apart from those of other tasks.
//!
//! A plain adapter changes every row, so it has a root of its own in the prefix index. An activated
//! one keeps the model's root, and the index sees its tokens disguised from the trigger on. It thus
//! shares what comes before, to the token.

use std::sync::Arc;

use tokenmill_model::{Adapter, Batch};

use crate::Job;
use crate::prefix::Digest;

/// No real token has this bit.
const DISGUISED: u32 = 1 << 31;

pub(super) struct Adaptation {
    adapter: Arc<Adapter>,
    /// The first position that it changes.
    pub start: usize,
    /// The task's tokens as the index sees them, if the adapter is an activated one.
    keys: Option<Vec<u32>>,
}

impl Adaptation {
    pub fn new(job: &Job) -> Option<Self> {
        let adapter = job.adapter.clone()?;
        let start = adapter.start(&job.prompt)?;
        let keys = (!adapter.trigger().is_empty()).then(|| job.prompt[..start].to_vec());
        let mut adaptation = Self { adapter, start, keys };
        job.prompt[start..].iter().for_each(|&token| adaptation.push(token));
        Some(adaptation)
    }

    /// `base` is the root that the task would have without an adapter.
    pub fn root(&self, base: Digest) -> Digest {
        match self.keys {
            Some(_) => base,
            None => Digest(blake3::keyed_hash(self.adapter.digest(), &base.0).into()),
        }
    }

    pub fn keys(&self) -> Option<&[u32]> {
        self.keys.as_deref()
    }

    /// Each disguised token carries 31 further bits of the adapter's hash.
    pub fn push(&mut self, token: u32) {
        let Some(keys) = &mut self.keys else { return };
        let word = (keys.len() - self.start) % 8;
        let mask = u32::from_le_bytes(self.adapter.digest().as_chunks().0[word]);
        keys.push((token ^ mask) | DISGUISED);
    }

    /// For the span that the task has just added.
    pub fn apply(&self, batch: &mut Batch) {
        batch.adapt(&self.adapter, 1.0, self.start);
    }
}

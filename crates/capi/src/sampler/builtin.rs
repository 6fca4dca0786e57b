//! One of our own stages, as the state of a sampler.

use std::ffi::CStr;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokenmill_sampling::stages::Stage;

use super::{LLAMA_DEFAULT_SEED, llama_token_data_array};
use crate::vocab::llama_token;

/// What a chain needs to know about a member, to skip work or to run it inside decode.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Greedy,
    TopK(usize),
    /// Its result does not depend on the tokens that were accepted.
    Forgetful,
    /// It does, so inside decode it can run only on a sequence's first output.
    Penalties,
    /// Runs only when a token is asked for.
    Late,
}

type Make = dyn Fn(u64) -> Box<dyn Stage> + Send + Sync;

pub(super) struct Builtin {
    pub name: &'static CStr,
    pub role: Role,
    /// `None` when its parameters turn it off.
    stage: Option<Box<dyn Stage>>,
    /// With the seed that was asked for. Stages without random numbers have none.
    make: Option<(Arc<Make>, Option<u32>)>,
    pub seed: Option<u32>,
}

impl Builtin {
    pub fn off(name: &'static CStr) -> Self {
        Self { name, role: Role::Forgetful, stage: None, make: None, seed: None }
    }

    pub fn new(name: &'static CStr, role: Role, fresh: impl Stage + 'static) -> Self {
        Self::made(name, role, Arc::new(move |_| fresh.fork()), None)
    }

    pub fn seeded<S: Stage + 'static>(
        name: &'static CStr,
        role: Role,
        seed: u32,
        make: impl Fn(u64) -> S + Send + Sync + 'static,
    ) -> Self {
        Self::made(name, role, Arc::new(move |seed| Box::new(make(seed))), Some(seed))
    }

    fn made(name: &'static CStr, role: Role, make: Arc<Make>, seed: Option<u32>) -> Self {
        let mut builtin = Self { role, make: Some((make, seed)), ..Self::off(name) };
        builtin.reset();
        builtin
    }

    pub fn is_off(&self) -> bool {
        self.stage.is_none()
    }

    pub fn reset(&mut self) {
        let Some((make, asked)) = &self.make else { return };
        self.seed = asked.map(|seed| match seed {
            LLAMA_DEFAULT_SEED => RandomState::new().hash_one(0) as u32 % LLAMA_DEFAULT_SEED,
            seed => seed,
        });
        self.stage = Some(make(self.seed.unwrap_or(0).into()));
    }

    /// The array's `data` must hold `size` items.
    pub unsafe fn apply(&mut self, array: &mut llama_token_data_array) -> Result<()> {
        let Some(stage) = &mut self.stage else { return Ok(()) };
        // SAFETY: the caller vouches for the array.
        let mut list = unsafe { array.list() }?;
        ensure!(!list.entries.is_empty(), "there are no candidates");
        stage.apply(&mut list)?;
        array.update(&list);
        Ok(())
    }

    pub fn accept(&mut self, token: llama_token) -> Result<()> {
        Ok(self.stage.as_mut().map_or(Ok(()), |stage| stage.accept(token.cast_unsigned()))?)
    }

    pub fn rewind(&mut self) {
        self.stage.iter_mut().for_each(|stage| stage.rewind());
    }
}

impl Clone for Builtin {
    fn clone(&self) -> Self {
        let stage = self.stage.as_ref().map(|stage| stage.fork());
        Self { stage, make: self.make.clone(), ..*self }
    }
}

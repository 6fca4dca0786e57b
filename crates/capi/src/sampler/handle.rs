//! What every sampler can do: ours directly, the caller's through their table.

use std::ptr::{self, null_mut};

use anyhow::{Context, Result, bail, ensure};

use super::builtin::Builtin;
use super::chain::Chain;
use super::dispatch::{OURS, llama_sampler_free, llama_sampler_init};
use super::{llama_sampler, llama_sampler_i, llama_token_data_array};
use crate::boundary::{guard, into_handle, object};
use crate::vocab::llama_token;

pub(super) enum Own {
    Stage(Builtin),
    Chain(Chain),
}

impl Own {
    pub fn into_sampler(self) -> *mut llama_sampler {
        into_handle(llama_sampler { iface: &OURS, ctx: into_handle(self).cast() })
    }
}

pub(super) enum Kind<'a> {
    Stage(&'a mut Builtin),
    Chain(&'a Chain),
    Foreign(&'a llama_sampler_i),
}

/// A pointer to a sampler that is null or live.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Handle(*mut llama_sampler);

impl Handle {
    /// The sampler must outlive every use of the handle, and only one thread may use it at a time.
    pub unsafe fn new(sampler: *const llama_sampler) -> Self {
        Self(sampler.cast_mut())
    }

    pub fn pointer(self) -> *mut llama_sampler {
        self.0
    }

    pub fn kind<'a>(self) -> Result<Kind<'a>> {
        // SAFETY: the sampler is live, and with our table its `ctx` is an `Own`. A stage calls
        // nobody while it is borrowed. A chain's members may call back, so it is only ever shared.
        unsafe {
            let sampler = object(self.0, "the sampler")?;
            if !ptr::eq(sampler.iface, &OURS) {
                return Ok(Kind::Foreign(object(sampler.iface, "the sampler's iface")?));
            }
            let own = sampler.ctx.cast::<Own>();
            if let Own::Chain(chain) = object(own, "the sampler's ctx")? {
                return Ok(Kind::Chain(chain));
            }
            let Own::Stage(stage) = &mut *own else { unreachable!("it is not a chain") };
            Ok(Kind::Stage(stage))
        }
    }

    pub fn chain<'a>(self) -> Result<&'a Chain> {
        match self.kind()? {
            Kind::Chain(chain) => Ok(chain),
            _ => bail!("the sampler is not a chain"),
        }
    }

    /// The array's `data` must hold `size` items.
    pub unsafe fn apply(self, array: &mut llama_token_data_array) -> Result<()> {
        // SAFETY: the sampler is live, and the caller vouches for the array.
        unsafe {
            match self.kind()? {
                Kind::Stage(stage) => stage.apply(array)?,
                Kind::Chain(chain) => chain.apply(&chain.members(), array)?,
                Kind::Foreign(table) => {
                    table.apply.context("the sampler has no apply")?(self.0, array)
                }
            }
        }
        Ok(())
    }

    pub fn accept(self, token: llama_token) -> Result<()> {
        match self.kind()? {
            Kind::Stage(stage) => stage.accept(token)?,
            Kind::Chain(chain) => chain.accept(token)?,
            Kind::Foreign(table) => {
                // SAFETY: the caller's function gets its own live sampler, here and below.
                table.accept.iter().for_each(|accept| unsafe { accept(self.0, token) })
            }
        }
        Ok(())
    }

    pub fn reset(self) -> Result<()> {
        match self.kind()? {
            Kind::Stage(stage) => stage.reset(),
            Kind::Chain(chain) => chain.members().into_iter().try_for_each(Self::reset)?,
            // SAFETY: as in `accept`.
            Kind::Foreign(table) => table.reset.iter().for_each(|reset| unsafe { reset(self.0) }),
        }
        Ok(())
    }

    pub fn duplicate(self) -> Result<Self> {
        let copy = match self.kind()? {
            Kind::Stage(stage) => Own::Stage(stage.clone()).into_sampler(),
            Kind::Chain(chain) => Own::Chain(chain.duplicate()?).into_sampler(),
            // SAFETY: as in `accept`.
            Kind::Foreign(table) => unsafe {
                match table.clone {
                    Some(clone) => clone(self.0),
                    None if (*self.0).ctx.is_null() => llama_sampler_init(table, null_mut()),
                    None => null_mut(),
                }
            },
        };
        ensure!(!copy.is_null(), "a sampler of the caller's cannot be cloned");
        Ok(Self(copy))
    }

    /// Whether [`Self::copy_from`] can work.
    fn is_like(self, other: Self) -> bool {
        match (self.kind(), other.kind()) {
            (Ok(Kind::Stage(a)), Ok(Kind::Stage(b))) => a.name == b.name,
            (Ok(Kind::Chain(a)), Ok(Kind::Chain(b))) => {
                let (a, b) = (a.members(), b.members());
                a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| a == b || a.is_like(b))
            }
            (Ok(Kind::Foreign(a)), Ok(Kind::Foreign(b))) => ptr::eq(a, b),
            _ => false,
        }
    }

    pub fn copy_from(self, source: Self) -> Result<()> {
        if self == source {
            return Ok(());
        }
        ensure!(self.is_like(source), "the samplers are of different kinds");
        match (self.kind()?, source.kind()?) {
            (Kind::Stage(to), Kind::Stage(from)) => to.clone_from(from),
            (Kind::Chain(to), Kind::Chain(from)) => {
                to.totals.set(from.totals.get());
                let mut pairs = to.members().into_iter().zip(from.members());
                pairs.try_for_each(|(to, from)| to.copy_from(from))?;
            }
            // SAFETY: as in `accept`.
            (Kind::Foreign(llama_sampler_i { copy_state: Some(copy), .. }), _) => unsafe {
                copy(source.0, self.0)
            },
            _ => {
                let copy = source.duplicate()?;
                // SAFETY: both are live and have one table. The copy leaves with the old state.
                unsafe {
                    ptr::swap(&raw mut (*self.0).ctx, &raw mut (*copy.0).ctx);
                    llama_sampler_free(copy.0);
                }
            }
        }
        Ok(())
    }

    pub fn seed(self) -> Option<u32> {
        match self.kind().ok()? {
            Kind::Stage(stage) => stage.seed,
            Kind::Chain(chain) => chain.members().into_iter().rev().find_map(Self::seed),
            Kind::Foreign(_) => None,
        }
    }
}

/// Runs the body of the exported `function` on `sampler`, which must be null or live.
pub(super) unsafe fn with_sampler<T>(
    function: &str,
    sampler: *const llama_sampler,
    failure: T,
    body: impl FnOnce(Handle) -> Result<T>,
) -> T {
    // SAFETY: the caller's sampler outlives the call.
    guard(function, failure, || body(unsafe { Handle::new(sampler) }))
}

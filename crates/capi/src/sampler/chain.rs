//! A chain: samplers that run in turn, and the time that they take.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::dispatch::llama_sampler_free;
use super::handle::{Handle, Own, with_sampler};
use super::{llama_sampler, llama_token_data_array};
use crate::log;
use crate::vocab::llama_token;

#[repr(C)]
pub struct llama_sampler_chain_params {
    /// Whether to leave the time unmeasured.
    pub no_perf: bool,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct llama_perf_sampler_data {
    pub t_sample_ms: f64,
    /// The number of accepted tokens.
    pub n_sample: i32,
}

pub(super) struct Chain {
    members: RefCell<Vec<Handle>>,
    is_timed: bool,
    pub totals: Cell<llama_perf_sampler_data>,
}

impl Chain {
    fn new(is_timed: bool) -> Self {
        Self { members: RefCell::default(), is_timed, totals: Cell::default() }
    }

    /// A copy, because a member of the caller's may look at the chain while it runs.
    pub fn members(&self) -> Vec<Handle> {
        self.members.borrow().clone()
    }

    /// Runs some of its members. The array's `data` must hold `size` items.
    pub unsafe fn apply(
        &self,
        members: &[Handle],
        array: &mut llama_token_data_array,
    ) -> Result<()> {
        // Python adds a grammar that was refused without looking. Going on would ignore it.
        let is_whole = members.iter().all(|member| !member.pointer().is_null());
        ensure!(is_whole, "the chain has a member that could not be made");
        // SAFETY: the caller vouches for the array.
        self.timed(|| members.iter().try_for_each(|member| unsafe { member.apply(array) }))
    }

    /// Every member hears of the token, even if one refuses it.
    pub fn accept(&self, token: llama_token) -> Result<()> {
        let mut totals = self.totals.get();
        totals.n_sample = totals.n_sample.saturating_add(1);
        self.totals.set(totals);
        let accept = |member: Handle| member.accept(token);
        let results: Vec<_> = self.timed(|| self.members().into_iter().map(accept).collect());
        results.into_iter().collect()
    }

    pub fn duplicate(&self) -> Result<Self> {
        let copy = Self::new(self.is_timed);
        for member in self.members() {
            copy.members.borrow_mut().push(member.duplicate()?);
        }
        Ok(copy)
    }

    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = self.is_timed.then(Instant::now);
        let result = work();
        let mut totals = self.totals.get();
        totals.t_sample_ms += began.map_or(0.0, |began| began.elapsed().as_secs_f64() * 1e3);
        self.totals.set(totals);
        result
    }

    fn member(&self, index: i32) -> Result<(usize, Handle)> {
        let members = self.members.borrow();
        let found = usize::try_from(index).ok().and_then(|at| Some((at, *members.get(at)?)));
        found.with_context(|| format!("a chain of {} has no member {index}", members.len()))
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        for member in self.members.take() {
            // SAFETY: the chain owns its members.
            unsafe { llama_sampler_free(member.pointer()) }
        }
    }
}

fn holds(outer: Handle, inner: Handle) -> bool {
    outer == inner
        || outer.chain().is_ok_and(|chain| chain.members().into_iter().any(|it| holds(it, inner)))
}

/// The time is not measured.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_chain_default_params() -> llama_sampler_chain_params {
    llama_sampler_chain_params { no_perf: true }
}

/// An empty chain.
#[unsafe(no_mangle)]
pub extern "C" fn llama_sampler_chain_init(
    params: llama_sampler_chain_params,
) -> *mut llama_sampler {
    Own::Chain(Chain::new(!params.no_perf)).into_sampler()
}

/// Appends `smpl`, which the chain then owns. With a null member, it fails until that is removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_chain_add(
    chain: *mut llama_sampler,
    smpl: *mut llama_sampler,
) {
    // SAFETY: the caller gives up a live sampler, or passes null.
    let member = unsafe { Handle::new(smpl) };
    let add = |chain: Handle| {
        let members = &chain.chain()?.members;
        let is_new = smpl.is_null() || !(holds(chain, member) || holds(member, chain));
        ensure!(is_new, "one of the two samplers already holds the other");
        members.borrow_mut().push(member);
        ensure!(!smpl.is_null(), "the sampler is null, so the chain cannot sample");
        Ok(())
    };
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_sampler_chain_add", chain, (), add) }
}

/// Member `i`, which the chain still owns, or null. -1 gives the sampler itself if it is a chain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_chain_get(
    chain: *mut llama_sampler,
    i: i32,
) -> *mut llama_sampler {
    let get = |sampler: Handle| match i {
        -1 => Ok(sampler.chain().map_or(null_mut(), |_| chain)),
        _ => Ok(sampler.chain()?.member(i)?.1.pointer()),
    };
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_sampler_chain_get", chain, null_mut(), get) }
}

/// The number of members.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_chain_n(chain: *const llama_sampler) -> c_int {
    let count = |chain: Handle| Ok(chain.chain()?.members.borrow().len().try_into()?);
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_sampler_chain_n", chain, 0, count) }
}

/// Takes member `i` out and hands it back to the caller, or gives null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_chain_remove(
    chain: *mut llama_sampler,
    i: i32,
) -> *mut llama_sampler {
    let remove = |chain: Handle| {
        let chain = chain.chain()?;
        let (index, _) = chain.member(i)?;
        Ok(chain.members.borrow_mut().remove(index).pointer())
    };
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_sampler_chain_remove", chain, null_mut(), remove) }
}

/// A chain's time and count of tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_perf_sampler(
    chain: *const llama_sampler,
) -> llama_perf_sampler_data {
    let totals = |chain: Handle| Ok(chain.chain()?.totals.get());
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_perf_sampler", chain, Default::default(), totals) }
}

/// Logs a chain's time and count of tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_perf_sampler_print(chain: *const llama_sampler) {
    let print = |chain: Handle| {
        let llama_perf_sampler_data { t_sample_ms, n_sample } = chain.chain()?.totals.get();
        log::info(format_args!("sampling: {t_sample_ms:.2} ms for {n_sample} tokens"));
        Ok(())
    };
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_perf_sampler_print", chain, (), print) }
}

/// Sets a chain's time and count of tokens to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_perf_sampler_reset(chain: *mut llama_sampler) {
    let reset = |chain: Handle| chain.chain().map(|chain| chain.totals.set(Default::default()));
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_perf_sampler_reset", chain, (), reset) }
}

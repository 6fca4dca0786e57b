//! Chains that are attached to sequences, and what they leave after running inside decode.

use std::collections::BTreeMap;
use std::ptr::null_mut;

use anyhow::{Result, bail, ensure};
use tokenmill_sampling::stages::List;

use super::builtin::Role;
use super::handle::{Handle, Kind};
use super::llama_sampler;
use super::sample::{Survivors, roles};
use crate::boundary::{guard, object_mut};
use crate::context::{llama_context, llama_seq_id, with_context};
use crate::vocab::{LLAMA_TOKEN_NULL, llama_token};

#[derive(Default)]
pub struct Attached {
    chains: BTreeMap<llama_seq_id, Handle>,
    /// By output of the last decode.
    rows: BTreeMap<usize, Row>,
}

struct Row {
    chain: Handle,
    /// The members that have run. Like `chain`, these are only compared.
    done: Vec<Handle>,
    survivors: Survivors,
    tokens: Vec<llama_token>,
    logits: Vec<f32>,
    probabilities: Vec<f32>,
}

impl Attached {
    /// Null detaches. The chain must live until it is detached or the last decode has run.
    pub(crate) unsafe fn attach(
        &mut self,
        seq_id: llama_seq_id,
        sampler: *mut llama_sampler,
    ) -> Result<()> {
        // SAFETY: the caller keeps it alive.
        let chain = unsafe { Handle::new(sampler) };
        if sampler.is_null() {
            self.chains.remove(&seq_id);
        } else if chain.chain().is_ok_and(|chain| !chain.members().is_empty()) {
            self.chains.insert(seq_id, chain);
        } else {
            bail!("only a chain that has members can be attached to a sequence");
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.chains.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.rows.clear();
    }

    /// Call it for each output, in order. If the chain fails, that is logged and the row has no result.
    pub(crate) fn run(&mut self, output: usize, seq_id: llama_seq_id, logits: &[f32]) {
        let Some(&chain) = self.chains.get(&seq_id) else { return };
        let is_first = !self.rows.values().any(|row| row.chain == chain);
        let row = guard("llama_decode: sampling", None, || Row::new(chain, is_first, logits));
        self.rows.extend(row.map(|row| (output, row)));
    }

    /// What decode left of `output` if `chain` ran on it, and which of its `members` have yet to run.
    pub(super) fn begun<'a>(
        &self,
        output: usize,
        chain: Handle,
        members: &'a [Handle],
    ) -> Option<(&Survivors, &'a [Handle])> {
        let row = self.rows.get(&output).filter(|row| row.chain == chain)?;
        Some((&row.survivors, members.strip_prefix(&row.done[..])?))
    }
}

impl Row {
    /// Runs the members up to the first that needs a token which may not be accepted yet. `None` if
    /// that leaves nothing to run.
    fn new(chain: Handle, is_first: bool, logits: &[f32]) -> Result<Option<Self>> {
        let mut done = chain.chain()?.members();
        let must_wait = |member: &Handle| match roles(&[*member])[..] {
            [Role::Late] => true,
            [Role::Penalties] => !is_first,
            _ => false,
        };
        done.truncate(done.iter().position(must_wait).unwrap_or(done.len()));
        for member in done.iter().filter(|_| is_first) {
            if let Kind::Stage(stage) = member.kind()? {
                stage.rewind();
            }
        }
        let best = match roles(&done)[..] {
            [] => return Ok(None),
            [Role::TopK(count), ..] => Some(count),
            _ => None,
        };
        let mut survivors = Survivors::of(logits, best)?.pass(chain, &done)?;
        List::new(&mut survivors.entries).normalise()?;
        let entries = || survivors.entries.iter();
        Ok(Some(Self {
            chain,
            done,
            tokens: entries().map(|entry| entry.token.cast_signed()).collect(),
            logits: entries().map(|entry| entry.logit).collect(),
            probabilities: entries().map(|entry| entry.probability).collect(),
            survivors,
        }))
    }
}

/// Reads what a chain left of output `i`. An output without a chain gives `none` and is no error.
unsafe fn read<T: Copy>(
    function: &str,
    ctx: *mut llama_context,
    i: i32,
    none: T,
    field: impl FnOnce(&mut Row) -> T,
) -> T {
    let body = |context: &mut llama_context| {
        let output = context.outputs.index(i)?;
        Ok(context.samplers.rows.get_mut(&output).map_or(none, field))
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, none, body) }
}

/// Runs the chain `smpl`, which stays the caller's, inside each decode of a sequence. Null detaches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_sampler(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
    smpl: *mut llama_sampler,
) -> bool {
    guard("llama_set_sampler", false, || {
        // SAFETY: the crate's contract.
        let context = unsafe { object_mut(ctx, "ctx") }?;
        let count = context.settings.limits.n_seq_max;
        let exists = usize::try_from(seq_id).is_ok_and(|sequence| sequence < count);
        ensure!(exists, "there is no sequence {seq_id}; n_seq_max is {count}");
        // SAFETY: the caller keeps the chain alive while it is attached.
        unsafe { context.samplers.attach(seq_id, smpl) }?;
        Ok(true)
    })
}

/// The token that an attached chain selected for output `i`, or `LLAMA_TOKEN_NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_sampled_token_ith(
    ctx: *mut llama_context,
    i: i32,
) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe {
        read("llama_get_sampled_token_ith", ctx, i, LLAMA_TOKEN_NULL, |row| {
            row.survivors.token.unwrap_or(LLAMA_TOKEN_NULL)
        })
    }
}

/// The tokens that survived an attached chain, until the next decode, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_sampled_candidates_ith(
    ctx: *mut llama_context,
    i: i32,
) -> *mut llama_token {
    // SAFETY: the crate's contract.
    unsafe {
        read("llama_get_sampled_candidates_ith", ctx, i, null_mut(), |row| row.tokens.as_mut_ptr())
    }
}

/// The length of `llama_get_sampled_candidates_ith`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_sampled_candidates_count_ith(
    ctx: *mut llama_context,
    i: i32,
) -> u32 {
    // SAFETY: the crate's contract.
    unsafe {
        read("llama_get_sampled_candidates_count_ith", ctx, i, 0, |row| row.tokens.len() as u32)
    }
}

/// The logits of those tokens, until the next decode, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_sampled_logits_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    // SAFETY: the crate's contract.
    unsafe {
        read("llama_get_sampled_logits_ith", ctx, i, null_mut(), |row| row.logits.as_mut_ptr())
    }
}

/// The length of `llama_get_sampled_logits_ith`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_sampled_logits_count_ith(
    ctx: *mut llama_context,
    i: i32,
) -> u32 {
    // SAFETY: the crate's contract.
    unsafe { read("llama_get_sampled_logits_count_ith", ctx, i, 0, |row| row.logits.len() as u32) }
}

/// The softmax of those logits, until the next decode, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_sampled_probs_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    // SAFETY: the crate's contract.
    unsafe {
        read("llama_get_sampled_probs_ith", ctx, i, null_mut(), |row| {
            row.probabilities.as_mut_ptr()
        })
    }
}

/// The length of `llama_get_sampled_probs_ith`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_sampled_probs_count_ith(ctx: *mut llama_context, i: i32) -> u32 {
    // SAFETY: the crate's contract.
    unsafe {
        read("llama_get_sampled_probs_count_ith", ctx, i, 0, |row| row.probabilities.len() as u32)
    }
}

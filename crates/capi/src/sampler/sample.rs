//! From a row of logits to a token.

use anyhow::{Context, Result, ensure};
use tokenmill_sampling::stages::{Entry, List};

use super::builtin::Role;
use super::handle::{Handle, Kind, with_sampler};
use super::{llama_sampler, llama_token_data_array};
use crate::boundary::{object, object_mut};
use crate::context::llama_context;
use crate::vocab::{LLAMA_TOKEN_NULL, llama_token};

/// Candidates on their way through a sampler.
#[derive(Clone)]
pub(super) struct Survivors {
    pub entries: Vec<Entry>,
    pub token: Option<llama_token>,
    sorted: bool,
}

impl Survivors {
    /// Every token in id order, or only the `best` ones.
    pub fn of(logits: &[f32], best: Option<usize>) -> Result<Self> {
        let mut entries = Vec::new();
        match best {
            Some(count) => Entry::fill_best(&mut entries, logits, count)?,
            None => Entry::fill(&mut entries, logits),
        }
        Ok(Self { entries, token: None, sorted: best.is_some() })
    }

    /// Runs `members` of `sampler` if that is a chain, and else the sampler itself.
    pub fn pass(mut self, sampler: Handle, members: &[Handle]) -> Result<Self> {
        let mut array = llama_token_data_array::over(&mut self.entries, self.sorted);
        // SAFETY: the array is over our entries, or what a member of the caller's made it point to.
        let List { entries, selected, sorted } = unsafe {
            match sampler.chain() {
                Ok(chain) => chain.apply(members, &mut array)?,
                Err(_) => sampler.apply(&mut array)?,
            }
            array.list()?
        };
        let token = selected.map(|index| entries[index].token.cast_signed());
        let count = entries.len();
        if entries.as_ptr() != self.entries.as_ptr() {
            self.entries = entries.to_vec();
        }
        self.entries.truncate(count);
        Ok(Self { token, sorted, ..self })
    }
}

/// The roles of the members that do something. The caller's own may do anything.
pub(super) fn roles(members: &[Handle]) -> Vec<Role> {
    let role = |member: &Handle| match member.kind() {
        Ok(Kind::Stage(stage)) => (!stage.is_off()).then_some(stage.role),
        _ => Some(Role::Late),
    };
    members.iter().filter_map(role).collect()
}

fn sample(sampler: Handle, context: &llama_context, row: i32) -> Result<llama_token> {
    let output = context.outputs.index(row)?;
    let logits = context.outputs.logits(output)?;
    let vocab_size = logits.len();
    let members = match sampler.kind()? {
        Kind::Chain(chain) => chain.members(),
        _ => vec![sampler],
    };
    let token = match context.samplers.begun(output, sampler, &members) {
        Some((Survivors { token: Some(token), .. }, _)) => Some(*token),
        Some((survivors, rest)) => survivors.clone().pass(sampler, rest)?.token,
        None => {
            // The usual chains start by dropping nearly everything, so that is never listed.
            let best = match roles(&members)[..] {
                [Role::Greedy] => Some(1),
                [Role::TopK(count), ..] => Some(count),
                _ => None,
            };
            let list = || Survivors::of(logits, best);
            let survivors = sampler.chain().map_or_else(|_| list(), |chain| chain.timed(list))?;
            survivors.pass(sampler, &members)?.token
        }
    };
    let token = token.context("no token was selected; end the chain with greedy or dist")?;
    ensure!(
        (token.cast_unsigned() as usize) < vocab_size,
        "{token} was selected and is not a token"
    );
    sampler.accept(token)?;
    Ok(token)
}

/// Samples from output `idx` of the last decode and accepts the token, or gives `LLAMA_TOKEN_NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_sample(
    smpl: *mut llama_sampler,
    ctx: *mut llama_context,
    idx: i32,
) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe {
        with_sampler("llama_sampler_sample", smpl, LLAMA_TOKEN_NULL, |sampler| {
            object_mut(ctx, "ctx")?.settle_logits()?;
            sample(sampler, object(ctx, "ctx")?, idx)
        })
    }
}

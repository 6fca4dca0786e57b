//! Saving and restoring a context's numbered sequences.

use anyhow::{Error, Result, ensure};
use tokenmill_model::{Saved, Scope, Selection, StateError};

use crate::constants::{
    LLAMA_STATE_SEQ_FLAGS_ON_DEVICE as ON_DEVICE,
    LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY as PARTIAL_ONLY,
};
use crate::context::{Cache, llama_context, llama_seq_id};
use crate::memory::Sequences;

/// What a call saves or restores.
#[derive(Clone, Copy)]
pub enum Part {
    Context,
    Sequence { seq: llama_seq_id, flags: u32 },
}

impl Part {
    fn scope(self, cache: &mut Cache) -> Result<Scope> {
        let Self::Sequence { seq, flags } = self else { return Ok(Scope::Context) };
        cache.sequences.id(seq).map_err(Error::msg)?;
        ensure!(flags & !(PARTIAL_ONLY | ON_DEVICE) == 0, "the flags {flags} are not known");
        // As in llama.cpp, a model with neither window nor recurrent state is saved whole.
        let is_partial = flags & PARTIAL_ONLY != 0 && !cache.core.memory().layout().is_plain();
        Ok(if is_partial { Scope::Partial } else { Scope::Sequence })
    }

    fn select<'a>(
        self,
        scope: Scope,
        table: &'a Sequences,
        tokens: &'a [i32],
    ) -> Result<Selection<'a>> {
        let seqs: Vec<_> = match self {
            Self::Context => table.all().filter(|&seq| !table.positions(seq).is_empty()).collect(),
            Self::Sequence { seq, .. } => vec![seq],
        };
        let describe = |seq| Ok((seq, table.id(seq).map_err(Error::msg)?, table.positions(seq)));
        let sequences = seqs.into_iter().map(describe).collect::<Result<_>>()?;
        Ok(Selection { scope, tokens, sequences })
    }
}

pub fn size(ctx: &mut llama_context, part: Part, tokens: &[i32]) -> Result<usize> {
    let cache = ctx.cache()?;
    let selection = part.select(part.scope(cache)?, &cache.sequences, tokens)?;
    Ok(cache.core.saved_len(&selection)?)
}

pub fn save(ctx: &mut llama_context, part: Part, tokens: &[i32], out: &mut [u8]) -> Result<usize> {
    let cache = ctx.cache()?;
    let selection = part.select(part.scope(cache)?, &cache.sequences, tokens)?;
    Ok(cache.core.save(&selection, &cache.identity, out)?)
}

pub fn open<'a>(ctx: &mut llama_context, bytes: &'a [u8]) -> Result<Saved<'a>> {
    let cache = ctx.cache()?;
    Ok(cache.core.open_saved(bytes, &cache.identity)?)
}

/// An error changes nothing.
pub fn restore(ctx: &mut llama_context, part: Part, saved: &Saved) -> Result<()> {
    let cache = ctx.cache()?;
    let scope = part.scope(cache)?;
    let Cache { core, sequences, .. } = cache;
    let is_expected =
        saved.scope == scope || (saved.scope, scope) == (Scope::Sequence, Scope::Partial);
    ensure!(is_expected, "the state is of {}, not of {}", name(saved.scope), name(scope));

    let (targets, replaced): (Vec<_>, _) = match part {
        Part::Context => (saved.sequences.iter().map(|it| it.label).collect(), sequences.all()),
        Part::Sequence { seq, .. } => (vec![seq], seq..seq + 1),
    };
    for (&seq, sequence) in targets.iter().zip(&saved.sequences) {
        sequences.id(seq).map_err(Error::msg)?;
        let (len, most) = (sequence.positions.len(), sequences.limits().n_ctx_seq);
        ensure!(len <= most, "the state has {len} tokens, and a sequence here holds {most}");
        let held = sequences.positions(seq);
        if saved.scope == Scope::Partial
            && held.iter().zip(&sequence.positions).any(|(a, b)| a != b)
        {
            return Err(StateError::NoPrefix(len).into());
        }
    }
    let old: Vec<_> = replaced.clone().filter_map(|seq| sequences.id(seq).ok()).collect();
    let new = core.restore(saved, &old)?;
    replaced.for_each(|seq| sequences.clear(core.memory(), seq));
    for ((seq, id), sequence) in targets.into_iter().zip(new).zip(&saved.sequences) {
        sequences.replace(core.memory(), seq, id, sequence.positions.clone());
    }
    Ok(())
}

fn name(scope: Scope) -> &'static str {
    match scope {
        Scope::Context => "a whole context",
        Scope::Sequence => "one sequence",
        Scope::Partial => "part of a sequence",
    }
}

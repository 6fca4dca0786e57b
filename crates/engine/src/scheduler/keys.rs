//! A task's rows as the prefix index and the disk cache see them.
//!
//! Text is its tokens, and a row of media is a hash of its whole span. A plain adapter changes every
//! row, so it has a root of its own. An activated one keeps the model's root and disguises the rows
//! from its trigger on. It thus shares what comes before, to the token.

use std::sync::Arc;

use tokenmill_model::MediaSpan;

use crate::Job;
use crate::prefix::{Digest, SEES_NEXT, Symbol, closed_len};

#[derive(Clone)]
pub(crate) struct Keys {
    /// Shared by the choices of a request until each draws a token.
    symbols: Arc<Vec<Symbol>>,
    /// What an activated adapter XORs its rows with.
    disguise: Symbol,
    /// The first row that the job's adapter changes.
    pub adapted_from: Option<usize>,
}

impl Keys {
    pub fn new(job: &Job) -> Self {
        let mut symbols = Vec::from_iter(job.prompt.iter().map(|&token| Symbol::from(token)));
        for span in job.media.iter() {
            let (symbol, rows) = (of_media(span, &job.prompt), &mut symbols[span.range()]);
            rows.fill(if span.is_causal { symbol } else { symbol | SEES_NEXT });
            rows[span.len - 1] = symbol;
        }
        let adapted_from = job.adapter.as_ref().and_then(|adapter| adapter.start(&job.prompt));
        let mut disguise = 0;
        if let (Some(adapter), Some(start)) = (&job.adapter, adapted_from)
            && !adapter.trigger().is_empty()
        {
            disguise = narrow(blake3::keyed_hash(adapter.digest(), &(start as u64).to_le_bytes()));
            let unchanged = closed_len(&symbols[..start]);
            symbols[unchanged..].iter_mut().for_each(|symbol| *symbol ^= disguise);
        }
        Self { symbols: Arc::new(symbols), disguise, adapted_from }
    }

    /// Whether two jobs are known, at no cost, to have the same keys.
    pub fn are_same(one: &Job, other: &Job) -> bool {
        Arc::ptr_eq(&one.prompt, &other.prompt)
            && Arc::ptr_eq(&one.media, &other.media)
            && one.adapter.as_ref().map(Arc::as_ptr) == other.adapter.as_ref().map(Arc::as_ptr)
    }

    pub fn root(job: &Job) -> Digest {
        let base = Digest::root(job.cache_salt.as_deref());
        let plain = job.adapter.as_ref().filter(|adapter| adapter.trigger().is_empty());
        plain.map_or(base, |adapter| Digest(blake3::keyed_hash(adapter.digest(), &base.0).into()))
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    pub fn push(&mut self, token: u32) {
        Arc::make_mut(&mut self.symbols).push(Symbol::from(token) ^ self.disguise);
    }
}

fn of_media(span: &MediaSpan, prompt: &[u32]) -> Symbol {
    let [rows, columns] = span.grid.unwrap_or_default();
    let shape = [span.len, rows, columns, span.is_causal.into()].map(|number| number as u64);
    let placeholders = prompt[span.range()].iter().map(|&token| u64::from(token));
    let bytes = Vec::from_iter(shape.into_iter().chain(placeholders).flat_map(u64::to_le_bytes));
    narrow(blake3::keyed_hash(&span.digest, &bytes))
}

fn narrow(hash: blake3::Hash) -> Symbol {
    Symbol::from_le_bytes(hash.as_bytes().as_chunks().0[0]) & !SEES_NEXT
}

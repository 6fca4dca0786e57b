//! The low level: sequences of tokens in, logits out.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::HumanBytes;
use tokenmill_model::{MAX_REVOCABLE, PAGE_TOKENS, SequenceId, StepError};

use super::step::Span;
use crate::ErrorKind::{Failed, InvalidInput, NoRoom, TooLong, Unsupported};
use crate::budget::UNKNOWN_MEMORY;
use crate::{Batch, Logits, Model, Result};

/// A cache of your own over a model's weights, for decoding methods that a
/// [`Request`](crate::Request) cannot express. It has no scheduler, template or sampler.
///
/// On the CPU, logits are the same, bit for bit, however tokens are divided among steps and whatever
/// else is in a batch.
///
/// ```
/// use tokenmill::{Batch, Model};
///
/// # let model = Model::load("tests/fixtures/llama/hf")?;
/// let prompt = model.tokenize("The water turns the wheel", true)?;
/// let (&last, start) = prompt.split_last().unwrap();
///
/// let mut context = model.context(256, 2)?;
/// let first = context.sequence()?;
/// let whole = context.step(Batch::new().push(first, &prompt, 1))?.last(first).unwrap().to_vec();
///
/// // A fork shares what is cached. This one takes the last token back, and gets it again.
/// let second = context.fork(first)?;
/// context.truncate(second, start.len())?;
/// let logits = context.step(Batch::new().push(first, &[7, 8], 0).push(second, &[last], 1))?;
/// assert_eq!(logits.last(second), Some(&whole[..]));
/// assert_eq!(context.len(first)?, prompt.len() + 2);
/// # Ok::<(), tokenmill::Error>(())
/// ```
pub struct Context {
    core: tokenmill_model::Context,
    sequences: HashMap<Sequence, SequenceId>,
    max_sequences: usize,
    rows: tokenmill_model::Batch,
    /// Of the latest step, so that its logits need not borrow the batch.
    spans: Vec<Span>,
    model: Model,
}

/// Names a run of tokens in a [`Context`]. It is an error to use one after it was removed, or in
/// another context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sequence(u64);

impl Model {
    /// A [`Context`] with room for `tokens` in all, in up to `sequences` sequences. What forks
    /// share counts once. Its cache is apart from that of [`chat`](Self::chat), and on the CPU
    /// takes memory only as it fills.
    ///
    /// # Errors
    /// [`NoRoom`] if the full cache would exceed the free memory, and [`Unsupported`] if the model
    /// gives no logits.
    pub fn context(&self, tokens: usize, sequences: usize) -> Result<Context> {
        let (weights, cache_type) = (&self.0.weights, self.0.cache_type);
        Unsupported.unless(weights.info().abilities.generates, "this model gives no logits")?;
        let problem = "a context needs room for at least one token and one sequence";
        InvalidInput.unless(tokens > 0 && sequences > 0, problem)?;

        // Each sequence may have a page that is partly filled, and a copy of one that it shared.
        let pages = tokens.div_ceil(PAGE_TOKENS).saturating_add(sequences.saturating_mul(2));
        let capacity = [pages, pages, sequences];
        let sizes = weights.footprint(cache_type).page_bytes.into_iter().zip(capacity);
        let bytes = sizes.map(|(size, count)| (size as u64).saturating_mul(count as u64));
        let bytes = bytes.fold(0, u64::saturating_add);
        let free = tokenmill_platform::available_memory().unwrap_or(UNKNOWN_MEMORY);
        let (needs, has) = (HumanBytes(bytes), HumanBytes(free));
        NoRoom.unless(bytes <= free, format!("the context needs {needs}, and {has} is free"))?;

        let core =
            tokenmill_model::Context::with_capacity(Arc::clone(weights), capacity, cache_type);
        Ok(Context {
            core: core.map_err(|error| NoRoom.because(error))?,
            sequences: HashMap::new(),
            max_sequences: sequences,
            rows: tokenmill_model::Batch::default(),
            spans: Vec::new(),
            model: self.clone(),
        })
    }
}

impl Context {
    /// Starts an empty sequence.
    ///
    /// # Errors
    /// [`NoRoom`] if the context has all the sequences that it was made for.
    pub fn sequence(&mut self) -> Result<Sequence> {
        self.add(|memory| memory.create(&[], 0))
    }

    /// Starts a sequence with the tokens of another, which are not computed or stored again.
    ///
    /// # Errors
    /// [`NoRoom`] if the context has all the sequences that it was made for.
    pub fn fork(&mut self, sequence: Sequence) -> Result<Sequence> {
        let id = self.id(sequence)?;
        self.add(|memory| memory.fork(id))
    }

    /// Keeps at most the first `len` tokens of a sequence.
    ///
    /// # Errors
    /// [`Unsupported`] if the model no longer has what it would go on from; nothing changes then.
    /// Any sequence can be emptied. With recurrent layers up to 8 tokens of the latest step can be
    /// taken back, and with sliding windows up to 16. To return further, keep a fork.
    pub fn truncate(&mut self, sequence: Sequence, len: usize) -> Result<()> {
        let id = self.id(sequence)?;
        self.core.memory().truncate(id, len).map_err(|error| Unsupported.because(error))
    }

    /// Ends a sequence, and frees what no other shares.
    pub fn remove(&mut self, sequence: Sequence) -> Result<()> {
        let id = self.id(sequence)?;
        self.core.memory().remove(id);
        self.sequences.remove(&sequence);
        Ok(())
    }

    /// The number of tokens in a sequence.
    pub fn len(&self, sequence: Sequence) -> Result<usize> {
        Ok(self.core.len(self.id(sequence)?))
    }

    /// Appends the batch's tokens to their sequences, in one pass over the weights. Working memory
    /// grows with the batch, so give a long prompt a few hundred tokens at a time.
    ///
    /// # Errors
    /// [`NoRoom`] if the cache is full, [`TooLong`] if a sequence would exceed
    /// [`Model::context_length`], and [`InvalidInput`] for a malformed batch. No sequence has
    /// advanced then.
    pub fn step(&mut self, batch: &Batch) -> Result<Logits<'_>> {
        self.translate(batch)?;
        for span in self.rows.spans() {
            self.core.memory().keep_revocable(span.sequence, MAX_REVOCABLE);
        }
        let values = self.core.step(&self.rows).map_err(|error| match error {
            StepError::BadBatch(_) => InvalidInput.because(error),
            StepError::NoRoom(_) => NoRoom.because(
                "the context is full. Remove or truncate a sequence, or make a larger context",
            ),
            _ => Failed.because(error),
        })?;
        self.spans.clone_from(&batch.spans);
        Ok(Logits { values, spans: &self.spans, vocab_size: self.model.vocab_size() })
    }

    fn translate(&mut self, batch: &Batch) -> Result<()> {
        InvalidInput.unless(!batch.spans.is_empty(), "the batch is empty")?;
        self.rows.clear();
        let limit = self.model.context_length();
        for (index, span) in batch.spans.iter().enumerate() {
            let id = self.id(span.sequence)?;
            let past = self.core.len(id);
            let tokens = &batch.tokens[span.tokens.clone()];
            let (count, wanted) = (tokens.len(), span.logit_rows);
            InvalidInput.unless(count > 0, format_args!("span {index} has no tokens"))?;
            InvalidInput.unless(
                wanted <= count,
                format_args!("span {index} asks for {wanted} rows of logits from {count} tokens"),
            )?;
            let end = past + count;
            TooLong.unless(
                end <= limit,
                format_args!("span {index} ends at {end} tokens, and the limit is {limit}"),
            )?;
            self.rows.push(id, past, tokens, wanted);
        }
        Ok(())
    }

    fn add(
        &mut self,
        create: impl FnOnce(&mut tokenmill_model::Memory) -> SequenceId,
    ) -> Result<Sequence> {
        // The core uses its ids again, so one of those could name the wrong sequence.
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        let limit = self.max_sequences;
        NoRoom.unless(
            self.sequences.len() < limit,
            format_args!("the context has reached its limit of {limit} for sequences"),
        )?;
        let sequence = Sequence(ISSUED.fetch_add(1, Ordering::Relaxed));
        self.sequences.insert(sequence, create(self.core.memory()));
        Ok(sequence)
    }

    fn id(&self, sequence: Sequence) -> Result<SequenceId> {
        self.sequences.get(&sequence).copied().ok_or_else(|| {
            InvalidInput.because("the sequence was removed, or belongs to another context")
        })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Context");
        fields.field("model", &self.model).field("sequences", &self.sequences.len());
        fields.finish_non_exhaustive()
    }
}

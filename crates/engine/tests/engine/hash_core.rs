//! A stand-in for a model, whose logits depend on every slot and state that it may read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokenmill_engine::{
    Abilities, Batch, Core, CoreError, Layout, Memory, PAGE_TOKENS, Page, PageKind, Pooler, Pooling,
};
use tokenmill_model::{PoolingMode, SequenceId, StateSpan};

pub const VOCAB: usize = 24;

/// Computing this token panics.
pub const POISON: u32 = VOCAB as u32 - 1;

pub struct HashCore {
    memory: Memory,
    /// Each slot holds a hash of the prefix that ends there, as real keys depend on their prefix.
    /// A state is the sum of its settled rows' hashes, and then each revocable one's.
    pages: [Vec<[u64; PAGE_TOKENS]>; 3],
    logits: Vec<f32>,
    states: Vec<f32>,
    /// Then it refuses a span that is not a whole input.
    pub is_encoder: bool,
    /// The number of rows in each step so far.
    pub steps: Vec<usize>,
    /// Their sum, for when the core has been given away.
    pub rows: Arc<AtomicUsize>,
    pub most_logit_rows: usize,
    pub saved_pages: usize,
    mistakes: bool,
}

impl HashCore {
    pub fn new(pages: usize) -> Self {
        Self::with_layout(Layout::default(), [pages, 0, 0])
    }

    pub fn with_layout(layout: Layout, capacity: [usize; 3]) -> Self {
        Self {
            memory: Memory::with_layout(layout, capacity),
            pages: capacity.map(|pages| vec![[0; PAGE_TOKENS]; pages]),
            logits: Vec::new(),
            states: Vec::new(),
            is_encoder: false,
            steps: Vec::new(),
            rows: Arc::default(),
            most_logit_rows: 0,
            saved_pages: 0,
            mistakes: false,
        }
    }

    /// Agrees with the usual core about three times in four.
    pub fn sloppy(pages: usize) -> Self {
        Self::new(pages).with_mistakes()
    }

    pub fn with_mistakes(self) -> Self {
        Self { mistakes: true, ..self }
    }

    fn make_copies(&mut self) {
        for (kind, from, to) in self.memory.take_copies() {
            self.pages[kind as usize][to as usize] = self.pages[kind as usize][from as usize];
        }
    }

    fn slot(&mut self, kind: PageKind, sequence: SequenceId, slot: usize) -> &mut u64 {
        let (dropped, pages) = self.memory.pages(kind, sequence);
        let page = pages[slot / PAGE_TOKENS - dropped] as usize;
        &mut self.pages[kind as usize][page][slot % PAGE_TOKENS]
    }

    /// Stores a row. Windows and states repeat the full pages, and any difference changes the hash.
    fn row(
        &mut self,
        sequence: SequenceId,
        slot: usize,
        input: u64,
        recurrent: Option<u64>,
    ) -> u64 {
        let window = self.memory.layout().window;
        let sum = |kind, mut first: usize| {
            let ((dropped, pages), mut total) = (self.memory.pages(kind, sequence), 0u64);
            while first < slot {
                let page =
                    &self.pages[kind as usize][pages[first / PAGE_TOKENS - dropped] as usize];
                let len = (slot - first).min(PAGE_TOKENS - first % PAGE_TOKENS);
                total = total.wrapping_add(sum(&page[first % PAGE_TOKENS..][..len]));
                first += len;
            }
            total
        };
        let (past, first) =
            (sum(PageKind::Full, 0), (slot + 1).saturating_sub(window.unwrap_or(1)));
        let faults = (sum(PageKind::Full, first) ^ sum(PageKind::Window, first))
            | recurrent.map_or(0, |state| state ^ past);
        let hash = mix(past ^ faults.rotate_left(9), input);
        *self.slot(PageKind::Full, sequence, slot) = hash;
        if window.is_some() {
            *self.slot(PageKind::Window, sequence, slot) = hash;
        }
        hash
    }

    /// The settled sum and the kept rows. The state is spoilt until it is written again.
    fn take_state(&mut self, span: &StateSpan) -> Vec<u64> {
        let state = &mut self.pages[PageKind::State as usize][span.slot as usize];
        let state = std::mem::replace(state, [0xBAD; PAGE_TOKENS]);
        if span.is_new { vec![0] } else { state[..=span.kept].to_vec() }
    }
}

fn sum(hashes: &[u64]) -> u64 {
    hashes.iter().copied().fold(0, u64::wrapping_add)
}

/// Of a token at `slot`, rotated by `axes`, whose row is made of the embeddings `seen`.
pub fn input(token: u32, slot: usize, axes: [u32; 3], seen: &[f32]) -> u64 {
    let shifts = axes.map(|position| slot as u32 - position);
    let parts = shifts.into_iter().chain(seen.iter().map(|value| value.to_bits()));
    parts.fold(0u64, |all, part| all.wrapping_mul(1_000_003).wrapping_add(part.into())) << 8
        | u64::from(token)
}

/// Embeddings are one value wide.
fn input_of(batch: &Batch, row: usize) -> u64 {
    let embedded = batch.embedded();
    let run = embedded.mutual.iter().find(|run| run.contains(&row)).cloned();
    let run = run.unwrap_or(row..row + 1);
    let first = embedded.rows.binary_search(&(run.start as u32));
    let seen = first.map_or(&[][..], |first| &embedded.values[first..][..run.len()]);
    input(batch.tokens()[row], batch.positions()[row] as usize, batch.axes()[row], seen)
}

pub fn mix(state: u64, value: u64) -> u64 {
    fastrand::Rng::with_seed(state.rotate_left(7) ^ value).u64(..)
}

pub fn logits_after(state: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(state);
    (0..VOCAB as u32).map(|id| if id == POISON { -100.0 } else { rng.f32() * 4.0 }).collect()
}

impl Core for HashCore {
    fn vocab_size(&self) -> usize {
        VOCAB
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        self.make_copies();
        let mut states = Vec::new();
        for span in batch.spans() {
            assert!(!self.memory.is_torn(span.sequence), "a torn state");
            let span = self.memory.begin_state(span.sequence, span.rows.clone());
            states.push(span.map(|span| (self.take_state(&span), span)));
        }
        assert!(!batch.tokens().contains(&POISON), "poisoned");
        assert_eq!(batch.problem(), None);
        self.logits.clear();
        self.states.clear();
        for (span, mut recurrent) in batch.spans().iter().zip(states) {
            assert!(!self.is_encoder || self.memory.len(span.sequence) == 0, "a partial input");
            for (slot, row) in (self.memory.len(span.sequence)..).zip(span.rows.clone()) {
                assert_eq!(batch.positions()[row] as usize, slot);
                let before = recurrent.as_ref().map(|(rows, _)| sum(rows));
                let state = self.row(span.sequence, slot, input_of(batch, row), before);
                recurrent.iter_mut().for_each(|(rows, _)| rows.push(state));
                if batch.state_rows().contains(&(row as u32)) {
                    self.states.extend(logits_after(state));
                }
                if batch.logit_rows().contains(&(row as u32)) {
                    let errs = self.mistakes && state.is_multiple_of(4);
                    self.logits.extend(logits_after(state ^ u64::from(errs)));
                }
            }
            if let Some((rows, span)) = recurrent {
                let (settled, revocable) = rows.split_at(rows.len() - span.revocable);
                let state = &mut self.pages[PageKind::State as usize][span.slot as usize];
                state[0] = sum(settled);
                state[1..=revocable.len()].copy_from_slice(revocable);
            }
            self.memory.advance(span.sequence, span.rows.len());
        }
        self.steps.push(batch.tokens().len());
        self.rows.fetch_add(batch.tokens().len(), Relaxed);
        self.most_logit_rows = self.most_logit_rows.max(batch.logit_rows().len());
        Ok(&self.logits)
    }

    fn abilities(&self) -> Abilities {
        let is_encoder = self.is_encoder;
        Abilities { generates: !is_encoder, is_encoder, embedding_size: Some(VOCAB), labels: None }
    }

    fn pooler(&self, tokens: &[u32], pooling: Pooling) -> Option<Pooler> {
        Some(Pooler::new(pooling.head, &[PoolingMode::Mean], VOCAB, pooling.skipped..tokens.len()))
    }

    fn states(&mut self) -> Result<&[f32], CoreError> {
        Ok(&self.states)
    }

    fn save_page(&mut self, kind: PageKind, page: Page) -> Result<Vec<u8>, CoreError> {
        self.saved_pages += 1;
        self.make_copies();
        let slots = self.pages[kind as usize][page as usize];
        Ok(slots.iter().flat_map(|slot| slot.to_le_bytes()).collect())
    }

    fn restore_page(&mut self, kind: PageKind, page: Page, bytes: &[u8]) -> bool {
        self.make_copies();
        let slots: Vec<_> =
            bytes.as_chunks().0.iter().map(|slot| u64::from_le_bytes(*slot)).collect();
        slots.try_into().map(|slots| self.pages[kind as usize][page as usize] = slots).is_ok()
    }
}

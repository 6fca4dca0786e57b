//! A stand-in for a model whose logits depend on every token that its pages hold.

use tokenmill_engine::{Batch, Core, CoreError, Memory, PAGE_TOKENS};

pub const VOCAB: usize = 24;

/// Computing this token panics.
pub const POISON: u32 = VOCAB as u32 - 1;

pub struct HashCore {
    memory: Memory,
    /// Each slot holds a hash of the prefix that ends there, as real keys depend on their prefix.
    pages: Vec<[u64; PAGE_TOKENS]>,
    logits: Vec<f32>,
    /// The number of rows in each step so far.
    pub steps: Vec<usize>,
}

impl HashCore {
    pub fn new(pages: usize) -> Self {
        Self {
            memory: Memory::new(pages),
            pages: vec![[0; PAGE_TOKENS]; pages],
            logits: Vec::new(),
            steps: Vec::new(),
        }
    }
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
        for (from, to) in self.memory.take_copies() {
            self.pages[to as usize] = self.pages[from as usize];
        }
        assert!(!batch.tokens().contains(&POISON), "poisoned");
        self.logits.clear();
        for span in batch.spans() {
            let table = self.memory.page_table(span.sequence);
            for (slot, row) in (self.memory.len(span.sequence)..).zip(span.rows.clone()) {
                assert_eq!(batch.positions()[row] as usize, slot);
                let at = |slot: usize| (table[slot / PAGE_TOKENS] as usize, slot % PAGE_TOKENS);
                let past = (0..slot).map(at).map(|(page, offset)| self.pages[page][offset]);
                let state = mix(past.fold(0, u64::wrapping_add), batch.tokens()[row].into());
                self.pages[at(slot).0][at(slot).1] = state;
                if batch.logit_rows().contains(&(row as u32)) {
                    self.logits.extend(logits_after(state));
                }
            }
            self.memory.advance(span.sequence, span.rows.len());
        }
        self.steps.push(batch.tokens().len());
        Ok(&self.logits)
    }
}

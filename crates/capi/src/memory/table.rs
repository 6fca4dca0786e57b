//! The caller's numbered sequences: which core sequence each is, and the position of every slot.

use std::ops::Range;
use std::sync::Arc;

use tokenmill_backend::BackendError;
use tokenmill_model::{CacheType, Context, Memory, Model, PAGE_TOKENS, PageKind, SequenceId};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub n_ctx: usize,
    pub n_ctx_seq: usize,
    pub n_seq_max: usize,
    pub n_ubatch: usize,
    /// Rows that a recurrent state can take back.
    pub n_rs_seq: usize,
    /// Whether windowed layers keep what has left the window.
    pub swa_full: bool,
    /// M-RoPE, whose positions may repeat and jump.
    pub has_axes: bool,
    /// Whether the context is for the next-token head alone.
    pub is_head: bool,
}

struct Entry {
    id: SequenceId,
    /// On the first axis. They never descend.
    positions: Vec<i32>,
    /// A copy into it failed. The caller cannot have known, and must not continue it.
    lacks_prefix: bool,
}

pub(crate) struct Sequences {
    limits: Limits,
    entries: Vec<Entry>,
}

impl Sequences {
    /// A context with room for `n_ctx` tokens, however they are spread over the sequences.
    pub fn open(
        model: Arc<Model>,
        cache_type: CacheType,
        limits: Limits,
    ) -> Result<(Context, Self), BackendError> {
        let Limits { n_ctx, n_seq_max, swa_full, .. } = limits;
        // Each sequence wastes part of the page where it leaves another, and of its last.
        let pages = n_ctx.div_ceil(PAGE_TOKENS) + 2 * n_seq_max;
        // A restored window is a sequence's own even where its full pages are shared. Pages that
        // are never written take no memory.
        let window = model.footprint(cache_type).layout.window_pages().min(pages);
        let capacity = [pages, pages + n_seq_max * window, n_seq_max];
        let mut core = if limits.is_head {
            Context::for_head(model, pages, cache_type)?
        } else {
            Context::with_capacity(model, capacity, cache_type)?
        };
        let memory = core.memory();
        if swa_full {
            memory.keep_windows();
        }
        let entry = |_| Entry { id: memory.create(&[], 0), positions: vec![], lacks_prefix: false };
        let entries = (0..n_seq_max).map(entry).collect();
        Ok((core, Self { limits, entries }))
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn all(&self) -> Range<i32> {
        0..self.entries.len() as i32
    }

    /// The other methods take only numbers that this accepts.
    pub fn id(&self, seq: i32) -> Result<SequenceId, String> {
        let entry = usize::try_from(seq).ok().and_then(|seq| self.entries.get(seq));
        let count = self.entries.len();
        entry.map(|it| it.id).ok_or_else(|| format!("no sequence {seq}: n_seq_max is {count}"))
    }

    pub fn positions(&self, seq: i32) -> &[i32] {
        &self.entry(seq).positions
    }

    pub fn next_position(&self, seq: i32) -> i32 {
        self.positions(seq).last().map_or(0, |last| last.saturating_add(1))
    }

    /// Whether rows at these positions can continue the sequence.
    pub fn check(&self, seq: i32, positions: &[i32], is_embedding: bool) -> Result<(), String> {
        self.id(seq)?;
        let Entry { positions: held, lacks_prefix, .. } = self.entry(seq);
        if *lacks_prefix && positions.first().is_some_and(|&first| first != 0) {
            return Err(format!("sequence {seq} must start again at 0: a copy into it failed"));
        }
        let steps = match (self.limits.has_axes, is_embedding) {
            (false, _) => 1..=1,
            (true, false) => 1..=i32::MAX,
            (true, true) => 0..=i32::MAX,
        };
        let mut last = held.last().copied();
        for &position in positions {
            if position < 0 {
                return Err(format!("sequence {seq} has the negative position {position}"));
            }
            if let Some(last) = last.filter(|last| !steps.contains(&(position - last))) {
                return Err(format!("position {position} cannot follow {last} in sequence {seq}"));
            }
            last = Some(position);
        }
        Ok(())
    }

    /// Whether there are pages for each sequence to grow by so many rows. Only full ones run out.
    pub fn has_room(&self, memory: &Memory, growth: impl Iterator<Item = (i32, usize)>) -> bool {
        let growth = growth.map(|(seq, rows)| (self.entry(seq).id, rows));
        memory.full_pages_needed(growth) <= memory.pool(PageKind::Full).free_pages()
    }

    /// The core sequence, made ready for a step.
    pub fn begin(&self, memory: &mut Memory, seq: i32) -> SequenceId {
        memory.keep_revocable(self.entry(seq).id, self.limits.n_rs_seq);
        self.entry(seq).id
    }

    /// Records the rows that a step has appended.
    pub fn commit(&mut self, seq: i32, positions: &[i32]) {
        let entry = &mut self.entries[seq as usize];
        entry.positions.extend(positions);
        entry.lacks_prefix = false;
    }

    /// Whether the two are empty, or copies of each other.
    pub fn are_same(&self, memory: &Memory, first: i32, second: i32) -> bool {
        let [first, second] = [first, second].map(|seq| self.entry(seq));
        first.positions == second.positions
            && memory.common_len(first.id, second.id) == first.positions.len()
    }

    /// Makes `to` a copy of `from`, sharing its pages.
    pub fn mirror(&mut self, memory: &mut Memory, from: i32, to: i32) {
        let fork = memory.fork(self.entry(from).id);
        self.replace(memory, to, fork, self.positions(from).to_vec());
    }

    pub fn clear(&mut self, memory: &mut Memory, seq: i32) {
        let empty = memory.create(&[], 0);
        self.replace(memory, seq, empty, Vec::new());
    }

    pub fn clear_all(&mut self, memory: &mut Memory) {
        self.all().for_each(|seq| self.clear(memory, seq));
    }

    pub fn replace(&mut self, memory: &mut Memory, seq: i32, id: SequenceId, positions: Vec<i32>) {
        let entry = Entry { id, positions, lacks_prefix: false };
        memory.remove(std::mem::replace(&mut self.entries[seq as usize], entry).id);
    }

    /// Removes positions `[p0, p1)` from all of `seqs`, or from none.
    pub fn remove(
        &mut self,
        memory: &mut Memory,
        seqs: Range<i32>,
        range: [i32; 2],
    ) -> Result<(), String> {
        let mut cuts = Vec::new();
        for seq in seqs {
            let (slots, Entry { id, positions, .. }) = (self.slots(seq, range), self.entry(seq));
            if slots.end < positions.len() && !slots.is_empty() {
                return Err(format!("only the end of sequence {seq} can be removed"));
            }
            if !slots.is_empty() {
                memory.check_truncate(*id, slots.start).map_err(|error| error.to_string())?;
                cuts.push((seq, slots.start));
            } else if positions.is_empty() && range[0] <= 0 {
                cuts.push((seq, 0));
            }
        }
        cuts.into_iter().try_for_each(|(seq, len)| self.truncate(memory, seq, len))
    }

    /// Gives `to` the positions `[p0, p1)` of `from`. It must share those before them. After a
    /// failure it is empty.
    pub fn copy(
        &mut self,
        memory: &mut Memory,
        [from, to]: [i32; 2],
        range: [i32; 2],
    ) -> Result<(), String> {
        let slots = self.slots(from, range);
        if from == to || (slots.is_empty() && range[0] > 0) {
            return Ok(());
        }
        let result = if memory.common_len(self.entry(from).id, self.entry(to).id) < slots.start {
            Err(format!("sequence {to} lacks what precedes position {} in {from}", range[0]))
        } else {
            self.mirror(memory, from, to);
            self.truncate(memory, to, slots.end)
        };
        result.inspect_err(|_| {
            self.clear(memory, to);
            self.entries[to as usize].lacks_prefix = true;
        })
    }

    fn truncate(&mut self, memory: &mut Memory, seq: i32, len: usize) -> Result<(), String> {
        let entry = &mut self.entries[seq as usize];
        memory.truncate(entry.id, len).map_err(|error| error.to_string())?;
        entry.positions.truncate(len);
        entry.lacks_prefix = false;
        Ok(())
    }

    /// The slots at positions `[p0, p1)`, where a negative is an open end.
    fn slots(&self, seq: i32, [p0, p1]: [i32; 2]) -> Range<usize> {
        let positions = self.positions(seq);
        positions.partition_point(|&it| it < p0)..positions.partition_point(|&it| p1 < 0 || it < p1)
    }

    fn entry(&self, seq: i32) -> &Entry {
        &self.entries[seq as usize]
    }
}

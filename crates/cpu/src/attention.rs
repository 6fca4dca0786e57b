//! Dividing attention among threads.
//!
//! Each query takes a softmax over every segment of its context separately, and the results are
//! merged in order. Segments lie at fixed positions, so it makes no difference whether one thread
//! walks them all, as for a prompt, or several share them, as for one token in a long context.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;
use tokenmill_backend::{PAGE_TOKENS, Placement, Scoring};

use crate::Cpu;
use crate::cache::PagedCache;
use crate::kernels::{SEGMENT, Segment, partial_len};
use crate::pool::Disjoint;
use crate::rows::Rows;

/// Queries that pass over a segment while it is in the core's cache.
const UNIT_QUERIES: usize = 48;

/// Spans of at most this many rows share their segments among threads.
const SPLIT_ROWS: usize = 8;

const SEGMENT_PAGES: usize = SEGMENT / PAGE_TOKENS;

/// All the queries of some rows that read one key-value head, over some segments.
#[derive(Clone)]
struct Unit {
    span: usize,
    head: usize,
    rows: Range<usize>,
    segments: Range<usize>,
    /// Where the results wait for merging, if other units have the other segments.
    parked_at: Option<usize>,
}

#[derive(Default)]
struct Scratch {
    queries: Vec<f32>,
    visible: Vec<Range<usize>>,
    partials: Vec<f32>,
    merged: Vec<f32>,
}

#[derive(Default)]
pub(crate) struct Attention {
    units: Vec<Unit>,
    /// The wholes that `units` has in pieces.
    split: Vec<Unit>,
    parked: Vec<f32>,
    scratch: Vec<Mutex<Scratch>>,
}

/// What every unit of one call reads and writes.
struct Call<'a> {
    cpu: &'a Cpu,
    queries: &'a Rows,
    cache: &'a PagedCache,
    placement: &'a Placement,
    scoring: &'a Scoring,
    /// Query heads for each key-value head.
    group: usize,
    out: Disjoint<'a, f32>,
}

impl Attention {
    pub fn run(
        &mut self,
        cpu: &Cpu,
        queries: &Rows,
        cache: &PagedCache,
        placement: &Placement,
        scoring: &Scoring,
        out: &mut Rows,
    ) {
        out.reshape(queries.count(), queries.width());
        let group = queries.width() / cache.shape.head_size / cache.shape.heads;
        let out = Disjoint::new(out.values_mut());
        let call = Call { cpu, queries, cache, placement, scoring, group, out };
        self.divide(&call);
        self.scratch.resize_with(cpu.pool.threads(), Mutex::default);
        let parked = Disjoint::new(&mut self.parked);
        let lock =
            |thread: usize| self.scratch[thread].lock().unwrap_or_else(PoisonError::into_inner);

        cpu.pool.run(self.units.len(), |index, thread| {
            let (unit, scratch) = (&self.units[index], &mut *lock(thread));
            call.attend(unit, self.units.get(index + 1), scratch);
            match unit.parked_at {
                // SAFETY: `divide` gave each unit a place of its own.
                Some(at) => unsafe { parked.slice(at..at + scratch.merged.len()) }
                    .copy_from_slice(&scratch.merged),
                None => call.finish(unit, &scratch.merged),
            }
        });
        cpu.pool.run(self.split.len(), |index, _| {
            let unit = &self.split[index];
            let (at, len) = (unit.parked_at.unwrap_or(0), call.partials_len(unit));
            // SAFETY: these are the places of this unit's pieces alone.
            let pieces = unsafe { parked.slice(at..at + unit.segments.len() * len) };
            let (merged, later) = pieces.split_at_mut(len);
            later.chunks(len).for_each(|partials| merge(merged, partials, call.size()));
            call.finish(unit, merged);
        });
    }

    fn divide(&mut self, call: &Call) {
        self.units.clear();
        self.split.clear();
        let mut parked = 0;
        let unit_rows = UNIT_QUERIES.div_ceil(call.group);
        for (index, span) in call.placement.spans.iter().enumerate() {
            for head in 0..call.cache.shape.heads {
                for first in span.rows.clone().step_by(unit_rows) {
                    let rows = first..span.rows.end.min(first + unit_rows);
                    let slots = call.slots(index, &rows);
                    let segments = slots.start / SEGMENT..slots.end.div_ceil(SEGMENT);
                    let whole = Unit { span: index, head, rows, segments, parked_at: None };
                    if span.rows.len() > SPLIT_ROWS || whole.segments.len() == 1 {
                        self.units.push(whole);
                        continue;
                    }
                    self.split.push(Unit { parked_at: Some(parked), ..whole.clone() });
                    for segment in whole.segments.clone() {
                        let (segments, parked_at) = (segment..segment + 1, Some(parked));
                        self.units.push(Unit { segments, parked_at, ..whole.clone() });
                        parked += call.partials_len(&whole);
                    }
                }
            }
        }
        self.parked.resize(parked.max(self.parked.len()), 0.0);
    }
}

impl Call<'_> {
    fn size(&self) -> usize {
        self.cache.shape.padded_head_size()
    }

    fn partials_len(&self, unit: &Unit) -> usize {
        unit.rows.len() * self.group * partial_len(self.size())
    }

    /// Where each of a unit's queries, and its output, lies.
    fn places(&self, unit: &Unit) -> impl Iterator<Item = Range<usize>> {
        let (size, width) = (self.cache.shape.head_size, self.queries.width());
        let heads = unit.head * self.group..(unit.head + 1) * self.group;
        let starts = move |row| heads.clone().map(move |head| row * width + head * size);
        unit.rows.clone().flat_map(starts).map(move |start| start..start + size)
    }

    /// The slots that some rows of a span see.
    fn slots(&self, span: usize, rows: &Range<usize>) -> Range<usize> {
        let span = &self.placement.spans[span];
        let end = |row| span.past + row - span.rows.start + 1;
        let start = end(rows.start).saturating_sub(self.scoring.window.unwrap_or(usize::MAX));
        start..end(self.placement.last_seen(rows.end - 1))
    }

    fn pages(&self, unit: &Unit, segment: usize) -> SmallVec<[&[u8]; SEGMENT_PAGES]> {
        let span = &self.placement.spans[unit.span];
        let slots = within(self.slots(unit.span, &unit.rows), segment);
        let page = |first: usize| match first + PAGE_TOKENS > slots.start {
            true => {
                self.cache.head(self.placement.page(span, segment * SEGMENT + first), unit.head)
            }
            false => &[],
        };
        (0..slots.end).step_by(PAGE_TOKENS).map(page).collect()
    }

    /// Leaves the unit's partial results in `scratch.merged`.
    fn attend(&self, unit: &Unit, next: Option<&Unit>, scratch: &mut Scratch) {
        let Scratch { queries, visible, partials, merged } = scratch;
        let (size, len) = (self.size(), partial_len(self.size()));
        queries.clear();
        for place in self.places(unit) {
            queries.extend(
                self.queries.values()[place].iter().map(|value| value * self.scoring.scale),
            );
            queries.resize(queries.len().next_multiple_of(size), 0.0);
        }
        queries.chunks_mut(size).for_each(|query| self.cache.align_query(query));
        partials.resize(self.partials_len(unit), 0.0);
        merged.resize(partials.len(), 0.0);
        for segment in unit.segments.clone() {
            visible.clear();
            for row in unit.rows.clone() {
                let slots = within(self.slots(unit.span, &(row..row + 1)), segment);
                visible.extend(std::iter::repeat_n(slots, self.group));
            }
            let upcoming = match next {
                Some(next) if segment + 1 == unit.segments.end => {
                    self.pages(next, next.segments.start)
                }
                _ => self.pages(unit, segment + 1),
            };
            let pages = Segment {
                head_size: size,
                cache_type: Some(self.cache.cache_type),
                pages: &self.pages(unit, segment),
                upcoming: &upcoming,
            };
            // Rows may end before this segment or begin after it. A sum of zero tells `merge` so.
            let first = visible.partition_point(|slots| slots.end == 0);
            let end = visible.partition_point(|slots| slots.start < SEGMENT);
            let is_first = segment == unit.segments.start;
            let results = if is_first { &mut *merged } else { &mut *partials };
            results[..first * len].fill(0.0);
            results[end * len..].fill(0.0);
            let (queries, results) =
                (&queries[first * size..end * size], &mut results[first * len..end * len]);
            self.cpu.kernels.attend(&pages, queries, &visible[first..end], results);
            if !is_first {
                merge(merged, partials, size);
            }
        }
    }

    fn finish(&self, unit: &Unit, merged: &[f32]) {
        let sinks = self.scoring.sinks.as_ref().map(|sinks| sinks.get::<Vec<f32>>());
        for (place, partial) in self.places(unit).zip(merged.chunks(partial_len(self.size()))) {
            let sink = sinks.map(|sinks| sinks[place.start % self.queries.width() / place.len()]);
            // SAFETY: each query belongs to one unit, which is finished once.
            finish(partial, sink, unsafe { self.out.slice(place) });
        }
    }
}

/// The part of `slots` that lies in a segment, counted from its start.
fn within(slots: Range<usize>, segment: usize) -> Range<usize> {
    let inside = |slot: usize| slot.saturating_sub(segment * SEGMENT).min(SEGMENT);
    inside(slots.start)..inside(slots.end)
}

/// A query's output, from its result over all segments.
pub(crate) fn finish(merged: &[f32], sink: Option<f32>, out: &mut [f32]) {
    let (highest, total) = (merged[merged.len() - 2], merged[merged.len() - 1]);
    let scale = 1.0 / (total + sink.map_or(0.0, |sink| (sink - highest).exp()));
    out.iter_mut().zip(merged).for_each(|(out, value)| *out = value * scale);
}

/// Folds the next segment's results into those of the segments before it.
pub(crate) fn merge(merged: &mut [f32], partials: &[f32], size: usize) {
    let len = partial_len(size);
    for (old, new) in merged.chunks_mut(len).zip(partials.chunks(len)) {
        if new[size + 1] == 0.0 {
            continue;
        }
        if old[size + 1] == 0.0 {
            old.copy_from_slice(new);
            continue;
        }
        let fade = (-(old[size] - new[size]).abs()).exp();
        let (keep, add) = if new[size] > old[size] { (fade, 1.0) } else { (1.0, fade) };
        let highest = old[size].max(new[size]);
        old.iter_mut().zip(new).for_each(|(old, new)| *old = *old * keep + new * add);
        old[size] = highest;
    }
}

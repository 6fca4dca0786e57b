//! Attention of each row over its whole span, for encoders.
//!
//! A unit lays its head's keys and values out as pages of f32, a segment at a time, so that the
//! cache's kernel serves here too.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;
use tokenmill_backend::PAGE_TOKENS;

use crate::Cpu;
use crate::attention::{finish, merge};
use crate::kernels::{SEGMENT, Segment, partial_len};
use crate::pool::Disjoint;
use crate::rows::Rows;
use crate::turns::Seat;

/// Queries that share the cost of laying out a segment.
const UNIT_ROWS: usize = 256;

/// Units for each thread between two chances for another model to compute.
const WAVE_UNITS: usize = 64;

pub(crate) struct Heads<'a> {
    /// Queries, keys and values.
    pub rows: [&'a Rows; 3],
    pub size: usize,
    pub scale: f32,
}

struct Unit {
    span: Range<usize>,
    rows: Range<usize>,
    columns: Range<usize>,
}

#[derive(Default)]
struct Scratch {
    queries: Vec<f32>,
    visible: Vec<Range<usize>>,
    pages: Rows,
    partials: Vec<f32>,
    merged: Vec<f32>,
}

#[derive(Default)]
pub(crate) struct Within {
    units: Vec<Unit>,
    scratch: Vec<Mutex<Scratch>>,
}

impl Within {
    pub fn run(
        &mut self,
        cpu: &Cpu,
        seat: &mut Seat,
        heads: &Heads,
        spans: &[Range<usize>],
        out: &mut Rows,
    ) {
        let (count, width) = (heads.rows[0].count(), heads.rows[0].width());
        assert!(heads.rows.iter().all(|rows| (rows.count(), rows.width()) == (count, width)));
        assert!(spans.windows(2).all(|pair| pair[0].end <= pair[1].start), "spans ascend");
        self.units.clear();
        for column in (0..width).step_by(heads.size) {
            for span in spans {
                self.units.extend(span.clone().step_by(UNIT_ROWS).map(|first| Unit {
                    span: span.clone(),
                    rows: first..span.end.min(first + UNIT_ROWS),
                    columns: column..column + heads.size,
                }));
            }
        }
        out.reshape(count, width);
        let out = Disjoint::new(out.values_mut());
        self.scratch.resize_with(cpu.pool.threads(), Mutex::default);
        for wave in self.units.chunks(WAVE_UNITS * cpu.pool.threads()) {
            seat.take_turn();
            cpu.pool.run(wave.len(), |index, thread| {
                let unit = &wave[index];
                let mut scratch =
                    self.scratch[thread].lock().unwrap_or_else(PoisonError::into_inner);
                heads.attend(cpu, unit, &mut scratch);
                let partials = scratch.merged.chunks(partial_len(heads.padded_size()));
                for (row, partial) in unit.rows.clone().zip(partials) {
                    let start = row * width + unit.columns.start;
                    // SAFETY: each head of each row belongs to one unit.
                    finish(partial, None, unsafe { out.slice(start..start + heads.size) });
                }
            });
        }
    }
}

impl Heads<'_> {
    fn padded_size(&self) -> usize {
        self.size.next_multiple_of(16)
    }

    /// Leaves the unit's results in `scratch.merged`.
    fn attend(&self, cpu: &Cpu, unit: &Unit, scratch: &mut Scratch) {
        let Scratch { queries, visible, pages, partials, merged } = scratch;
        let size = self.padded_size();
        queries.clear();
        for row in unit.rows.clone() {
            let query = &self.rows[0].row(row)[unit.columns.clone()];
            queries.extend(query.iter().map(|value| value * self.scale));
            queries.resize(queries.len() + size - self.size, 0.0);
        }
        partials.resize(unit.rows.len() * partial_len(size), 0.0);
        merged.resize(partials.len(), 0.0);
        for first in unit.span.clone().step_by(SEGMENT) {
            let slots = first..unit.span.end.min(first + SEGMENT);
            visible.clear();
            visible.resize(unit.rows.len(), 0..slots.len());
            self.lay_out(slots, &unit.columns, pages);
            let pages: SmallVec<[&[u8]; SEGMENT / PAGE_TOKENS]> =
                (0..pages.count()).map(|page| bytemuck::cast_slice(pages.row(page))).collect();
            let segment =
                Segment { head_size: size, cache_type: None, pages: &pages, upcoming: &[] };
            if first == unit.span.start {
                cpu.kernels.attend(&segment, queries, visible, merged);
            } else {
                cpu.kernels.attend(&segment, queries, visible, partials);
                merge(merged, partials, size);
            }
        }
    }

    /// One page per row of `pages`, as [`crate::cache`] describes.
    fn lay_out(&self, slots: Range<usize>, columns: &Range<usize>, pages: &mut Rows) {
        let size = self.padded_size();
        pages.reshape(slots.len().div_ceil(PAGE_TOKENS), 2 * PAGE_TOKENS * size);
        if size > self.size {
            pages.values_mut().fill(0.0);
        }
        let pages = pages.values_mut().chunks_mut(2 * PAGE_TOKENS * size);
        for (page, first) in pages.zip(slots.clone().step_by(PAGE_TOKENS)) {
            let (keys, values) = page.split_at_mut(PAGE_TOKENS * size);
            let (keys, _) = keys.as_chunks_mut::<PAGE_TOKENS>();
            for (slot, row) in (0..PAGE_TOKENS).zip(first..slots.end) {
                let [key, value] = [1, 2].map(|part| &self.rows[part].row(row)[columns.clone()]);
                keys.iter_mut().zip(key).for_each(|(slots, &key)| slots[slot] = key);
                values[slot * size..][..self.size].copy_from_slice(value);
            }
        }
    }
}

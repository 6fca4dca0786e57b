//! Attention over pages, with an online softmax: one dispatch, and one more to merge split tiles.

use std::ops::Range;

use bytemuck::cast_slice;
use tokenmill_backend::{CacheShape, PAGE_TOKENS, Page, Placement, Scoring, Span};

use super::pages::{MAX_HEAD_SIZE, PAGES, PIECE, PageLayout, Pages, Params, Precision};
use super::tiles::{CHUNK, QUAD, Tile, causal_sight, divide, whole_tiles};
use crate::kernel::Kernel;
use crate::memory::{Floats, Scratch, with_headroom};
use crate::recorder::{Bind, Recorder, flat};
use crate::rows::Rows;

const SOFTMAX: &str = include_str!("shaders/softmax.wgsl");

/// A merging workgroup's pieces, and the lanes that share the parts of each.
const MERGE_PIECES: usize = 8;
const MERGE_LANES: u32 = 8;

/// `Sums` in `softmax.wgsl`: a piece, a total and a peak for each query of a quad.
const SUMS_BYTES: usize = QUAD * (PIECE + 2) * size_of::<f32>();

/// What one operation reads.
struct Call<'a> {
    queries: &'a Rows,
    pages: &'a Pages,
    placement: &'a Placement,
    /// The first slot that each row sees, and the end of those that it sees.
    seen: &'a [[u32; 2]],
    scale: f32,
    sinks: Option<&'a Floats>,
}

#[derive(Default)]
pub(crate) struct Attender {
    parked: Scratch,
    /// An encoder's keys and values. A row's slot is its number.
    laid_out: Option<Pages>,
}

impl Attender {
    pub fn attend(
        &mut self,
        rec: &mut Recorder,
        queries: &Rows,
        pages: &Pages,
        placement: &Placement,
        scoring: &Scoring,
        out: &mut Rows,
    ) {
        let seen = &causal_sight(placement, scoring.window);
        let (scale, sinks) = (scoring.scale, scoring.sinks.as_ref().map(|sinks| sinks.get()));
        Call { queries, pages, placement, seen, scale, sinks }.run(rec, &mut self.parked, out);
    }

    /// Lays the keys and values out as pages of f32, so that the cache's kernel serves here too.
    pub fn attend_within(
        &mut self,
        rec: &mut Recorder,
        [queries, keys, values]: [&Rows; 3],
        head_size: usize,
        spans: &[Range<usize>],
        scale: f32,
        out: &mut Rows,
    ) {
        out.reshape(rec, queries.count(), queries.width());
        let shape = CacheShape { heads: queries.width() / head_size, head_size };
        let layout = PageLayout { shape, precision: Precision::F32 };
        let count = queries.count().div_ceil(PAGE_TOKENS);
        if count == 0 {
            return;
        }
        let fits = |pages: &Pages| pages.layout == layout && pages.slots.count >= count;
        let roomy = with_headroom(count * layout.page_bytes()) / layout.page_bytes();
        let pages = self.laid_out.take().filter(fits).map_or_else(
            || Pages::new(rec.device(), layout, roomy, "an encoder's keys and values"),
            Ok,
        );
        let pages = match pages {
            Ok(pages) => self.laid_out.insert(pages),
            Err(error) => return rec.fail(error),
        };

        let mut seen = vec![[0; 2]; queries.count()];
        let mut placement = Placement { pages: (0..count as Page).collect(), ..Default::default() };
        for rows in spans.iter().cloned() {
            seen[rows.clone()].fill([rows.start as u32, rows.end as u32]);
            let past = rows.start;
            placement.spans.push(Span { rows, past, pages: 0..count, dropped_pages: 0 });
        }
        pages.store(rec, keys, values, &placement);
        let call = Call { queries, pages, placement: &placement, seen: &seen, scale, sinks: None };
        call.run(rec, &mut self.parked, out);
    }
}

impl Call<'_> {
    fn run(&self, rec: &mut Recorder, parked: &mut Scratch, out: &mut Rows) {
        let Self { queries, pages: Pages { layout, slots }, placement, seen, .. } = *self;
        assert!(seen.len() <= queries.count(), "every row of a span has its queries");
        out.reshape(rec, queries.count(), queries.width());
        let CacheShape { heads, head_size } = layout.shape;
        let group = queries.width() / head_size / heads;
        // A second quad halves the loads, if there are queries for it and room for them.
        let has_many = placement.spans.iter().any(|span| span.rows.len() * group > QUAD);
        let quads = if has_many && 2 * head_size <= MAX_HEAD_SIZE { 2 } else { 1 };
        let wholes = whole_tiles(placement, seen, group, quads * QUAD);
        if wholes.is_empty() {
            return;
        }
        let shards = slots.shards_of(placement.pages.iter().copied());
        let division = divide(&wholes, heads, shards.len() > 1);
        let tile_sums = heads * quads * layout.pieces();
        let parked_bytes = division.parked * tile_sums * SUMS_BYTES;
        parked.reserve(rec, parked_bytes.max(SUMS_BYTES));

        let [tasks, seen, page_table] =
            [cast_slice(&division.tiles), seen.as_flattened(), &placement.pages]
                .map(|words| rec.table(words));
        let params = |index: usize| Params {
            tasks,
            task_count: division.tiles.len() as u32,
            group: group as u32,
            seen,
            page_table,
            scale: self.scale,
            has_sinks: self.sinks.is_some().into(),
            is_first_shard: (index == 0).into(),
            is_last_shard: (index + 1 == shards.len()).into(),
            ..layout.params(&shards[index])
        };
        let main = include_str!("shaders/attend.wgsl");
        let attend = Kernel {
            name: "attend",
            parts: &[PAGES, layout.precision.shader(), SOFTMAX, main],
            constants: &[("QUADS", quads as u32), ("THREADS", CHUNK as u32)],
        };
        let sinks = || self.sinks.map_or(Bind::Unused, Floats::read);
        // Tiles of one span read the same pages, which are counted for each.
        let stored = wholes.iter().map(Tile::slots).sum::<usize>() * slots.slot_bytes / PAGE_TOKENS;
        let bytes = stored / shards.len() + 2 * queries.bytes() + parked_bytes;
        for (index, shard) in shards.iter().enumerate() {
            let binds = [sinks(), parked.write(), out.write(), queries.read(), shard.memory.read()];
            rec.dispatch(
                &attend,
                &params(index),
                &binds,
                flat(division.tiles.len() * heads),
                bytes,
            );
        }
        if division.split.is_empty() {
            return;
        }

        let merge = Kernel {
            name: "merge",
            parts: &[PAGES, SOFTMAX, include_str!("shaders/merge.wgsl")],
            constants: &[
                ("QUADS", quads as u32),
                ("PIECES", MERGE_PIECES as u32),
                ("LANES", MERGE_LANES),
            ],
        };
        let tasks = rec.table(cast_slice(&division.split));
        let params = Params { tasks, task_count: division.split.len() as u32, ..params(0) };
        let groups = flat((division.split.len() * tile_sums).div_ceil(MERGE_PIECES));
        rec.dispatch(
            &merge,
            &params,
            &[sinks(), parked.write(), out.write()],
            groups,
            parked_bytes,
        );
    }
}

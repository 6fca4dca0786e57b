//! Dividing attention among workgroups.
//!
//! The queries that read one key-value head are counted through all rows, and cut into tiles of one
//! or two quads. If those are too few to fill a GPU, as for one token in a long context, a tile's
//! slots are split into parts, whose results are parked and then merged.

use bytemuck::{Pod, Zeroable};
use tokenmill_backend::{PAGE_TOKENS, Placement};

use crate::runs::runs;

pub(super) const QUAD: usize = 4;

/// Slots that a workgroup scores at once.
pub(super) const CHUNK: usize = 128;

/// Enough to keep every core of a large GPU busy.
const WANTED_WORKGROUPS: usize = 1024;

/// Fewer slots would not repay the merging.
const SHORTEST_PART: usize = 2 * CHUNK;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tile {
    first_query: u32,
    queries: u32,
    /// Where the sequence's page table would start if it had dropped no page. It may wrap.
    pages: u32,
    first_slot: u32,
    end_slot: u32,
    /// Where its sums wait for another shard, or for its other parts.
    parked_at: u32,
    parts: u32,
}

impl Tile {
    pub fn slots(&self) -> usize {
        (self.end_slot - self.first_slot) as usize
    }
}

/// The first slot that each row sees, and the end of those that it sees.
pub(super) fn causal_sight(placement: &Placement, window: Option<usize>) -> Vec<[u32; 2]> {
    let mut seen = vec![[0; 2]; placement.spans.iter().map(|it| it.rows.end).max().unwrap_or(0)];
    for span in &placement.spans {
        let end = |row| span.past + row - span.rows.start + 1;
        for row in span.rows.clone() {
            let first = end(row).saturating_sub(window.unwrap_or(usize::MAX));
            seen[row] = [first, end(placement.last_seen(row))].map(|slot| slot as u32);
        }
    }
    seen
}

/// Tiles of at most `size` queries, each with all its slots.
pub(super) fn whole_tiles(
    placement: &Placement,
    seen: &[[u32; 2]],
    group: usize,
    size: usize,
) -> Vec<Tile> {
    let mut tiles = Vec::new();
    for span in &placement.spans {
        let queries = span.rows.start * group..span.rows.end * group;
        tiles.extend(runs(queries, size).map(|queries| Tile {
            first_query: queries.start as u32,
            queries: queries.len() as u32,
            pages: span.pages.start.wrapping_sub(span.dropped_pages) as u32,
            first_slot: seen[queries.start / group][0],
            end_slot: seen[(queries.end - 1) / group][1],
            parked_at: 0,
            parts: 1,
        }));
    }
    tiles
}

#[derive(Default)]
pub(super) struct Division {
    /// Each has a workgroup for every head.
    pub tiles: Vec<Tile>,
    /// The wholes that `tiles` has in parts.
    pub split: Vec<Tile>,
    /// How many of `tiles` park their sums.
    pub parked: usize,
}

/// `parks_all` gives every tile a place, for a pass over several shards.
pub(super) fn divide(wholes: &[Tile], heads: usize, parks_all: bool) -> Division {
    let work = heads * wholes.iter().map(Tile::slots).sum::<usize>();
    let longest = (work / WANTED_WORKGROUPS).max(SHORTEST_PART).next_multiple_of(CHUNK);
    let mut division = Division::default();
    for whole in wholes {
        // Parts meet between pages.
        let start = whole.first_slot as usize / PAGE_TOKENS * PAGE_TOKENS;
        let parts = runs(start..whole.end_slot as usize, longest);
        let whole = Tile { parked_at: division.parked as u32, parts: parts.len() as u32, ..*whole };
        division.tiles.extend(parts.zip(whole.parked_at..).map(|(slots, parked_at)| Tile {
            first_slot: whole.first_slot.max(slots.start as u32),
            end_slot: slots.end as u32,
            parked_at,
            ..whole
        }));
        if whole.parts > 1 {
            division.split.push(whole);
        }
        if whole.parts > 1 || parks_all {
            division.parked += whole.parts as usize;
        }
    }
    division
}

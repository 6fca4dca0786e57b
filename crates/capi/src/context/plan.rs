//! Sorting a batch's rows, which may come in any order, into spans and steps.

use std::ops::Range;

use anyhow::{Error, Result, ensure};
use tokenmill_model::{Memory, NoRoom, SequenceId};

use super::{Cache, Rows};

/// Rows that continue the same sequences. They are computed once, for the first.
pub(super) struct Run {
    /// Ascending.
    pub sequences: Vec<i32>,
    pub rows: Vec<usize>,
    pub positions: Vec<i32>,
    /// How many runs of the batch it follows.
    depth: usize,
}

/// Some of a run's rows: a span of one step.
pub(super) type Piece<'a> = (&'a Run, Range<usize>);

pub(super) struct Plan {
    /// By depth.
    runs: Vec<Run>,
    /// The batch's rows of each sequence.
    pub members: Vec<Vec<usize>>,
}

impl Plan {
    /// Refuses rows that cannot continue their sequences.
    pub fn new(rows: &Rows, count: usize, cache: &mut Cache) -> Result<Self> {
        let (table, memory) = (&cache.sequences, &*cache.core.memory());
        let (mut runs, mut positions) = (Vec::<Run>::new(), Vec::with_capacity(count));
        let mut members = vec![Vec::new(); table.all().len()];
        let mut latest_run: Vec<Option<usize>> = vec![None; members.len()];
        let mut sequences = Vec::new();
        for row in 0..count {
            rows.sequences(row).clone_into(&mut sequences);
            sequences.sort_unstable();
            sequences.dedup();
            sequences.iter().try_for_each(|&seq| table.id(seq).map(drop)).map_err(Error::msg)?;
            let (first, before) = (sequences[0], latest_run[sequences[0] as usize]);
            for &other in &sequences[1..] {
                ensure!(
                    latest_run[other as usize] == before
                        && (before.is_some() || table.are_same(memory, first, other)),
                    "row {row} is in sequences {first} and {other}, which differ before it"
                );
            }
            let position = match (rows.positions.get(row), members[first as usize].last()) {
                (Some(&given), _) => given,
                (None, Some(&previous)) => i32::saturating_add(positions[previous], 1),
                (None, None) => table.next_position(first),
            };
            let index = before.filter(|&it| runs[it].sequences == sequences).unwrap_or(runs.len());
            if index == runs.len() {
                let depth = before.map_or(0, |before| runs[before].depth + 1);
                runs.push(Run {
                    sequences: sequences.clone(),
                    rows: vec![],
                    positions: vec![],
                    depth,
                });
            }
            runs[index].rows.push(row);
            runs[index].positions.push(position);
            positions.push(position);
            for &seq in &sequences {
                latest_run[seq as usize] = Some(index);
                members[seq as usize].push(row);
            }
        }
        for (seq, own) in table.all().zip(&members).filter(|(_, own)| !own.is_empty()) {
            let own = Vec::from_iter(own.iter().map(|&row| positions[row]));
            table.check(seq, &own, rows.tokens.is_empty()).map_err(Error::msg)?;
        }
        runs.sort_by_key(|run| run.depth);
        Ok(Self { runs, members })
    }

    /// Whether all of its `steps` will find room.
    pub fn fits(&self, steps: &[Vec<Piece>], cache: &mut Cache) -> bool {
        let (table, memory) = (&cache.sequences, &*cache.core.memory());
        let most = table.limits().n_ctx_seq;
        let mut members = table.all().zip(&self.members);
        if members.any(|(seq, rows)| table.positions(seq).len() + rows.len() > most) {
            return false;
        }
        if self.branches() {
            let ids = table.all().filter_map(|seq| table.id(seq).ok()).collect();
            return rehearse(steps, memory.clone(), ids).is_ok();
        }
        table.has_room(memory, self.runs.iter().map(|run| (run.sequences[0], run.rows.len())))
    }

    /// Whether some sequence has several runs.
    pub fn branches(&self) -> bool {
        self.runs.last().is_some_and(|run| run.depth > 0)
    }

    /// Steps of up to `most` rows. A run that must stay whole may make a longer one.
    pub fn steps(&self, most: usize, keeps_whole: bool) -> Vec<Vec<Piece<'_>>> {
        let mut steps: Vec<Vec<Piece>> = Vec::new();
        for level in self.runs.chunk_by(|one, next| one.depth == next.depth) {
            let mut room = 0;
            for run in level {
                let (mut start, len) = (0, run.rows.len());
                while start < len {
                    if room == 0 || keeps_whole && room < len {
                        steps.push(Vec::new());
                        room = most;
                    }
                    let end = if keeps_whole { len } else { len.min(start + room) };
                    let last = steps.len() - 1;
                    steps[last].push((run, start..end));
                    (room, start) = (room.saturating_sub(end - start), end);
                }
            }
        }
        steps
    }
}

/// Takes the steps' pages from a copy of the memory, since what a branch needs depends on where
/// the rows before it end.
fn rehearse(
    steps: &[Vec<Piece>],
    mut memory: Memory,
    mut ids: Vec<SequenceId>,
) -> Result<(), NoRoom> {
    for step in steps {
        for (run, part) in step {
            memory.reserve(ids[run.sequences[0] as usize], part.len())?;
        }
        for (run, part) in step {
            let first = ids[run.sequences[0] as usize];
            memory.advance(first, part.len());
            for &other in &run.sequences[1..] {
                let fork = memory.fork(first);
                memory.remove(std::mem::replace(&mut ids[other as usize], fork));
            }
        }
    }
    Ok(())
}

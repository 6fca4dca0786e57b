//! Taking snapshots, from which a model with windows or recurrent layers can go on later.

use std::ops::Range;

use tokenmill_model::{PageKind, Prefix};

use super::Scheduler;
use crate::Core;
use crate::prefix::common_len;

impl<C: Core> Scheduler<C> {
    /// Moves a running task to `prefix`, if that is longer than what it has.
    pub(super) fn skip_ahead(&mut self, index: usize, prefix: Prefix) {
        let (task, memory) = (&mut self.tasks[index], self.core.memory());
        if let Some(shorter) = task.sequence.filter(|&own| memory.len(own) < prefix.len) {
            task.sequence = Some(memory.resume(prefix));
            memory.remove(shorter);
        }
    }

    /// How many of a running task's next `rows` it computes at once. A state exists only where a
    /// step ends, so they end at the first stop.
    pub(super) fn rows_until_stop(&mut self, index: usize, rows: usize) -> usize {
        let memory = self.core.memory();
        let Some(sequence) = self.tasks[index].sequence else { return rows };
        if !memory.layout().is_recurrent {
            return rows;
        }
        let start = memory.len(sequence);
        let (mut shared, mut is_followed) = (self.shared_lengths(index, start), false);
        shared.sort_unstable();
        let task = &mut self.tasks[index];
        for len in shared {
            if task.stops.would_serve(len) {
                is_followed = true;
                if len <= start + rows {
                    task.stops.branch_at(len);
                }
            }
        }
        task.is_followed = is_followed;
        task.stops.within(&(start..start + rows)).next().map_or(rows, |stop| stop - start)
    }

    /// For a task that has just computed and published `rows` of its prompt.
    pub(super) fn take_snapshots(&mut self, index: usize, rows: &Range<usize>) {
        let (task, memory) = (&self.tasks[index], self.core.memory());
        let Some(sequence) = task.sequence.filter(|_| !memory.layout().is_plain()) else { return };
        let rows = rows.start..rows.end.min(memory.len(sequence));
        let stops: Vec<_> = task.stops.within(&rows).collect();
        if task.is_followed || !stops.is_empty() {
            self.publish_state(index);
        }
        stops.into_iter().for_each(|stop| self.snapshot(index, stop));
    }

    pub(super) fn publish_state(&mut self, index: usize) {
        let (task, memory) = (&self.tasks[index], self.core.memory());
        if let Some(sequence) = task.sequence {
            let keys = &task.keys()[..memory.len(sequence)];
            self.index.publish_state(task.root, keys, sequence, memory);
        }
    }

    /// Keeps, in memory and on disk, what has been published for going on after `len` tokens.
    pub(super) fn snapshot(&mut self, index: usize, len: usize) {
        let task = &mut self.tasks[index];
        if self.core.memory().layout().is_plain() {
            return;
        }
        task.stops.latest = len;
        let keys = &task.keys()[..len];
        self.index.snapshot(task.root, keys);
        if let Some(disk) = &mut self.options.disk_cache {
            // A snapshot is of no use without the partly filled page that it ends in.
            disk.offer(task.root, keys, task.offered_pages, self.index.tree(PageKind::Full));
            disk.offer_snapshot(&self.index.path(task.root, keys));
        }
    }

    /// How much of this task each prompt that has yet to pass `start` could reuse, if that is more.
    fn shared_lengths(&mut self, index: usize, start: usize) -> Vec<usize> {
        let (own, memory) = (&self.tasks[index], self.core.memory());
        let (before, ahead) = own.keys().split_at(start);
        let followers = self.tasks.iter().enumerate().filter(|&(other, task)| {
            other != index
                && task.root == own.root
                && task.generated() == 0
                && task.sequence.is_none_or(|sequence| memory.len(sequence) <= start)
        });
        let rests = followers.filter_map(|(_, task)| task.reusable().strip_prefix(before));
        rests.map(|rest| start + common_len(rest, ahead)).filter(|&len| len > start).collect()
    }
}

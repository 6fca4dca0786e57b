//! Bringing a task's prefix back from the disk cache.

use std::time::Instant;

use super::Scheduler;
use crate::Core;

impl<C: Core> Scheduler<C> {
    /// Reads what the index lacks of a prefix that is longer than a running task's. Reading holds
    /// up the step as prefill would, so it stops at `deadline` and gives false if it should go on in
    /// the next.
    pub(super) fn restore(&mut self, index: usize, deadline: Instant) -> bool {
        let (task, memory) = (&mut self.tasks[index], self.core.memory());
        let (Some(disk), Some(sequence)) = (&self.options.disk_cache, task.sequence) else {
            return true;
        };
        let before = memory.len(sequence);
        let (known, entries) = disk.find(memory.layout(), task.root, task.reusable(), before);
        // Nothing that was used since is evicted for it, so two tasks never undo each other's work.
        let since = task.restoring_since.take().unwrap_or_else(|| self.index.tick());
        let mut lacking = Vec::new();
        for (kind, key, matched) in entries {
            match self.index.tree(kind).covering(key.parent, &key.tokens[..matched]) {
                Some(step) => self.index.touch(kind, step.digest),
                None => lacking.push((kind, key)),
            }
        }
        for (kind, key) in lacking {
            if self.has_restored && Instant::now() > deadline {
                task.restoring_since = Some(since);
                break;
            }
            let Some(page) = self.index.take_page(kind, &key, since, self.core.memory()) else {
                break;
            };
            if !disk.restore(kind, &key, page, &mut self.core) {
                self.core.memory().pool_mut(kind).discard(page);
                break;
            }
            let digest = self.index.insert(kind, key, page, self.core.memory());
            self.index.touch(kind, digest);
            self.has_restored = true;
        }
        let is_done = task.restoring_since.is_none();
        if known > before {
            let prefix = self.index.find(task.root, task.reusable()).prefix();
            self.stats.restored_tokens += prefix.len.saturating_sub(before) as u64;
            task.stops.latest = task.stops.latest.max(prefix.len);
            self.skip_ahead(index, prefix);
            self.tasks[index].stops.branch_at(known);
        }
        is_done
    }
}

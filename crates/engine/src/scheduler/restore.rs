//! Bringing a task's prefix in from another engine or the disk cache, and copying it out for one.

use std::time::Instant;

use super::Scheduler;
use crate::Core;
use crate::disk::{Found, PageSource};
use crate::transfer::{Import, Transfer};

impl<C: Core> Scheduler<C> {
    /// Reads what the index lacks of a prefix that is longer than a running task's. Reading holds
    /// up the step as prefill would, so it stops at `deadline` and gives false if it should go on in
    /// the next.
    pub(super) fn restore(&mut self, index: usize, deadline: Instant) -> bool {
        if let Some(Transfer::Import(import)) = self.tasks[index].transfer.clone() {
            if !self.restore_from(Some(&import), index, deadline) {
                return false;
            }
            let task = &mut self.tasks[index];
            import.release(self.core.memory().layout(), task.root, task.reusable());
            task.transfer = None;
        }
        self.restore_from(None, index, deadline)
    }

    /// Fills a task's export, once its whole prompt has been computed and published.
    pub(super) fn export(&mut self, index: usize) {
        let task = &self.tasks[index];
        if let (Some(Transfer::Export(export)), Some(sequence)) = (&task.transfer, task.sequence)
            && self.core.memory().len(sequence) >= task.prompt_len()
        {
            // The other engine needs the last row's logits, so it computes that row.
            let hit = self.index.find(task.root, &task.keys()[..task.prompt_len() - 1]);
            export.fill(&hit, &mut self.core);
            self.tasks[index].transfer = None;
        }
    }

    /// Without an import, from the disk cache.
    fn restore_from(&mut self, import: Option<&Import>, index: usize, deadline: Instant) -> bool {
        let (task, memory) = (&mut self.tasks[index], self.core.memory());
        let disk = self.options.disk_cache.as_ref().map(|disk| disk as &dyn PageSource);
        let source = import.map(|import| import as &dyn PageSource).or(disk);
        let (Some(source), Some(sequence)) = (source, task.sequence) else { return true };
        let before = memory.len(sequence);
        let Found { len, known, entries } =
            source.find(memory.layout(), task.root, task.reusable());
        // Nothing that was used since is evicted for it, so two tasks never undo each other's work.
        let since = task.restoring_since.take().unwrap_or_else(|| self.index.tick());
        let mut lacking = Vec::new();
        for (kind, key, matched) in entries.into_iter().filter(|_| len > before) {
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
            if !source.restore(kind, &key, page, &mut self.core) {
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
            let gained = prefix.len.saturating_sub(before);
            match import {
                Some(import) => import.count_received(gained),
                None => self.stats.restored_tokens += gained as u64,
            }
            task.stops.latest = task.stops.latest.max(prefix.len);
            self.skip_ahead(index, prefix);
            self.tasks[index].stops.branch_at(known);
        }
        is_done
    }
}

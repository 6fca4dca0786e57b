//! Bringing a task's prefix back from the disk cache.

use std::time::Instant;

use tokenmill_model::PAGE_TOKENS;

use super::Scheduler;
use crate::Core;

impl<C: Core> Scheduler<C> {
    /// Reads the pages that the disk has beyond those of a running task. Reading holds up the step
    /// as prefill would, so it stops at `deadline` and gives false if it should go on in the next.
    pub(super) fn restore(&mut self, index: usize, deadline: Instant) -> bool {
        let task = &self.tasks[index];
        let (Some(disk), Some(mut current)) = (&self.options.disk_cache, task.sequence) else {
            return true;
        };
        let before = self.core.memory().len(current);
        let entries = disk.find(task.root, task.reusable()).into_iter().enumerate();
        let mut is_done = true;
        for (page, (entry, slots)) in
            entries.filter(|(page, (_, slots))| page * PAGE_TOKENS + slots > before)
        {
            if self.has_restored && Instant::now() > deadline {
                is_done = false;
                break;
            }
            // A fork, so that the task keeps its own last page if the entry turns out damaged.
            let memory = self.core.memory();
            let longer = memory.fork(current);
            memory.truncate(longer, page * PAGE_TOKENS);
            let has_room = self.index.reserve(longer, slots, memory);
            let place = memory.page_table(longer).last().copied().filter(|_| has_room);
            let is_restored = place.is_some_and(|place| disk.restore(entry, place, &mut self.core));
            let memory = self.core.memory();
            if !is_restored {
                memory.remove(longer);
                break;
            }
            memory.advance(longer, slots);
            self.stats.restored_tokens += (memory.len(longer) - memory.len(current)) as u64;
            memory.remove(std::mem::replace(&mut current, longer));
            self.has_restored = true;
        }
        self.tasks[index].sequence = Some(current);
        if self.core.memory().len(current) > before {
            self.publish(index, true);
        }
        is_done
    }
}

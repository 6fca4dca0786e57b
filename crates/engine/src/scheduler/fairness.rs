//! Whose turn it is, and who makes way for whom.

use tokenmill_model::{PAGE_TOKENS, SequenceId};

use super::Scheduler;
use super::task::{Rank, Task};
use crate::Core;

/// Starts of better priority that the longest-waiting task sits through before it joins them.
const PATIENCE: usize = 64;

/// The greater of two running tasks is the first to be preempted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    priority: i64,
    /// How many jobs of its submission are running.
    running: usize,
}

impl<C: Core> Scheduler<C> {
    /// A new submission's jobs take the turns from this one on, so it takes turns with a large one
    /// instead of queueing behind it. Jobs that started out of turn do not move the queue's head.
    pub(super) fn next_turn(&self, priority: i64) -> u64 {
        let is_in_line = |task: &&Task| {
            task.rank.priority == priority
                && task.overtaken < PATIENCE
                && !task.has_started()
                && task.is_ready()
        };
        let turns = self.tasks.iter().filter(is_in_line).map(|task| task.rank.turn);
        1 + turns.fold(self.latest_turn, u64::min)
    }

    /// Whether a waiting task is stuck behind one that found no room.
    pub(super) fn is_held_back(&self, index: usize) -> bool {
        self.congestion.is_some_and(|worst| !self.may_displace(index, worst))
    }

    /// Starts a waiting task on `sequence`, if need be by preempting others. False if it must wait.
    pub(super) fn start(&mut self, index: usize, sequence: SequenceId) -> bool {
        let rank = self.tasks[index].rank;
        while let Some((standing, worst)) = self.worst_running()
            && !self.has_room(index, sequence)
        {
            if !self.may_displace(index, standing) {
                self.congestion = Some(standing);
                return false;
            }
            self.preempt(worst);
            // Or it would come straight back and take the room again.
            let displaced = &mut self.tasks[worst].rank;
            if displaced.priority == rank.priority {
                displaced.turn = displaced.turn.max(rank.turn + 1);
            }
        }
        self.tasks[index].sequence = Some(sequence);
        *self.running_by_submission.entry(self.tasks[index].submission).or_default() += 1;
        self.latest_turn = self.latest_turn.max(rank.turn);
        self.starts.push(rank);
        true
    }

    /// Counts the plan's starts against the oldest task of worse priority that it leaves out,
    /// whether that one waits for room or for prompt rows.
    pub(super) fn note_overtaking(&mut self) {
        while let Some(Rank { priority, turn }) = self.starts.pop() {
            let passed = (0..self.tasks.len()).filter(|&index| {
                let task = &self.tasks[index];
                task.rank.priority > priority && task.is_ready() && !self.is_planned(index)
            });
            if let Some(oldest) = passed.min_by_key(|&index| self.tasks[index].rank.turn) {
                let task = &mut self.tasks[oldest];
                task.overtaken += 1;
                if task.overtaken >= PATIENCE {
                    task.rank = Rank { priority, turn: turn.min(task.rank.turn) };
                }
            }
        }
    }

    /// The running task to preempt first: of equals, the latest.
    pub(super) fn worst_running(&self) -> Option<(Standing, usize)> {
        let running = (0..self.tasks.len()).filter(|&index| self.tasks[index].sequence.is_some());
        running.map(|index| (self.standing(index), index)).max()
    }

    pub(super) fn preempt(&mut self, index: usize) {
        self.stats.preemptions += 1;
        self.plan.retain(|work| work.task != index);
        self.suspend(index);
    }

    /// Between equal priorities only if it evens things out, so that no place goes back and forth.
    fn may_displace(&self, index: usize, other: Standing) -> bool {
        let own = self.standing(index);
        other > Standing { running: own.running + 1, ..own }
    }

    fn standing(&self, index: usize) -> Standing {
        let task = &self.tasks[index];
        let running = self.running_by_submission.get(&task.submission).copied().unwrap_or(0);
        Standing { priority: task.rank.priority, running }
    }

    /// Room for the rest of every started prompt and of this one, and a page to grow into for each.
    fn has_room(&mut self, index: usize, sequence: SequenceId) -> bool {
        let (has_place, memory) = (self.running() < self.options.max_running, self.core.memory());
        let running = self.tasks.iter().filter_map(|task| Some((task, task.sequence?)));
        let growth = running.chain([(&self.tasks[index], sequence)]).map(|(task, sequence)| {
            (sequence, task.tokens.len() - memory.len(sequence) + PAGE_TOKENS)
        });
        has_place && memory.has_room(growth)
    }
}

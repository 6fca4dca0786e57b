//! Choosing the rows of a step, and finding pages for them.
//!
//! Every running reply gets its next token. A budget of prompt rows then goes to the oldest prompts
//! on even steps and to the shortest on odd ones, so neither kind can shut the other out.

use std::time::Instant;

use super::{Scheduler, Work};
use crate::Core;
use crate::core::MAX_EXTRA_LOGIT_ROWS;
use crate::prefix::{SEES_NEXT, closed_len, common_len};

impl<C: Core> Scheduler<C> {
    pub(super) fn plan(&mut self) {
        self.plan.clear();
        self.shortest_first = !self.shortest_first;
        self.has_restored = false;
        for index in 0..self.tasks.len() {
            let task = &self.tasks[index];
            if task.generated() > 0 && task.is_ready() && self.remaining(index) == Some(1) {
                self.add_work(index, 1);
            }
        }
        if !self.plan_prefill() && !self.plan.is_empty() {
            self.speculate();
        }
        self.note_overtaking();
    }

    /// True if any prompt was served.
    fn plan_prefill(&mut self) -> bool {
        let mut budget = self.options.max_prefill;
        if !self.plan.is_empty() {
            budget = budget.min(self.pace.rows_within(self.options.prefill_pause));
        }
        let (full_budget, deadline) = (budget, Instant::now() + self.options.prefill_pause);
        let mut scored_budget = MAX_EXTRA_LOGIT_ROWS;
        let mut order: Vec<usize> = (0..self.tasks.len())
            .filter(|&index| !self.is_planned(index) && self.tasks[index].is_ready())
            .collect();
        if self.shortest_first && self.congestion.is_none() {
            order.sort_by_cached_key(|&index| {
                let left = self.remaining(index).unwrap_or(self.tasks[index].tokens.len());
                (self.tasks[index].rank.priority, left)
            });
        }
        self.congestion = None;
        for index in order {
            let task = &self.tasks[index];
            let scoring = task.is_scoring();
            let allowed = match task.tokens.len() {
                // One that is longer than any budget gets a step to itself.
                whole if task.is_indivisible() && budget == full_budget => whole,
                whole if task.is_indivisible() && whole > budget => 0,
                _ if scoring => budget.min(scored_budget),
                _ => budget,
            };
            if allowed == 0 || !self.prepare(index) || !self.restore(index, deadline) {
                continue;
            }
            let sequence = self.tasks[index].sequence.expect("prepared tasks are running");
            let room = self.core.memory().window_room(sequence);
            // The window pages that an earlier prompt has taken come back after this step.
            if room == 0 && budget < full_budget {
                continue;
            }
            let rows = allowed.min(room.max(1)).min(self.remaining(index).unwrap_or(0));
            let rows = self.rows_until_stop(index, rows);
            // A run that is longer than any budget gets a step to itself.
            let most = if budget == full_budget { usize::MAX } else { allowed };
            let rows = self.whole_runs(index, rows);
            if rows <= most && self.add_work(index, rows) {
                budget = budget.saturating_sub(rows);
                scored_budget = scored_budget.saturating_sub(if scoring { rows } else { 0 });
            }
        }
        budget < full_budget || self.has_restored
    }

    /// Rows that see each other are computed together, so a task's next `rows` stop before such a
    /// run or, if they start with it, go on to its end.
    fn whole_runs(&mut self, index: usize, rows: usize) -> usize {
        let task = &self.tasks[index];
        let Some(sequence) = task.sequence else { return rows };
        let ahead = &task.keys()[self.core.memory().len(sequence)..];
        match closed_len(&ahead[..rows]) {
            0 => 1 + ahead.iter().take_while(|&&symbol| symbol & SEES_NEXT != 0).count(),
            rows => rows,
        }
    }

    /// Gives a task the longest cached prefix, starting it if it waits. False if it cannot or
    /// should not compute in this step.
    fn prepare(&mut self, index: usize) -> bool {
        let task = &self.tasks[index];
        if task.sequence.is_none() && self.is_held_back(index) {
            return false;
        }
        let hit = self.index.find(task.root, task.reusable());
        let memory = self.core.memory();
        let computed = task.sequence.map(|sequence| memory.len(sequence));
        let is_recurrent = memory.layout().is_recurrent;
        if self.is_being_computed(index, hit.len.max(computed.unwrap_or(0)), is_recurrent) {
            return false;
        }
        let (len, known, prefix) = (hit.len, hit.known, hit.prefix());
        if computed.is_some() {
            self.skip_ahead(index, prefix);
            return true;
        }
        let sequence = self.core.memory().resume(prefix);
        if !self.start(index, sequence) {
            self.core.memory().remove(sequence);
            return false;
        }
        // A chat that goes on keeps its earlier snapshots alive, above all its system prompt's.
        let passed: Vec<_> = self.tasks[index].stops.within(&(0..len)).chain([len]).collect();
        passed.into_iter().for_each(|stop| self.snapshot(index, stop));
        self.tasks[index].stops.branch_at(known);
        true
    }

    /// Whether another task computes, in this very step, the row that this one needs next, and
    /// will leave it a place to go on from.
    fn is_being_computed(&self, index: usize, next: usize, is_recurrent: bool) -> bool {
        let task = &self.tasks[index];
        self.plan.iter().any(|work| {
            let other = &self.tasks[work.task];
            work.rows.contains(&next) && other.root == task.root && other.generated() == 0 && {
                let shared = common_len(other.keys(), task.reusable());
                shared > next && (!is_recurrent || other.stops.would_serve(shared))
            }
        })
    }

    /// Plans a running task's next rows, unless it has to give up its own pages.
    fn add_work(&mut self, index: usize, rows: usize) -> bool {
        while let Some(sequence) = self.tasks[index].sequence {
            let memory = self.core.memory();
            if self.index.reserve(sequence, rows, memory) {
                let start = memory.len(sequence);
                self.plan.push(Work { task: index, rows: start..start + rows });
                return true;
            }
            match self.worst_running() {
                Some((_, worst)) if self.running() > 1 => self.preempt(worst),
                // Alone, it lacks only the room to copy a page that it shares with the index.
                _ => {
                    self.clear_cache();
                    assert!(self.core.memory().reserve(sequence, rows).is_ok(), "a context fits");
                }
            }
        }
        false
    }

    pub(super) fn is_planned(&self, index: usize) -> bool {
        self.tasks[index].sequence.is_some() && self.plan.iter().any(|work| work.task == index)
    }

    /// Tokens that a running task has yet to compute.
    fn remaining(&mut self, index: usize) -> Option<usize> {
        let task = &self.tasks[index];
        Some(task.tokens.len() - self.core.memory().len(task.sequence?))
    }
}

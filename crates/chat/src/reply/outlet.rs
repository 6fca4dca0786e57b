//! Where deltas wait: to be merged with later ones, or for the best candidates to be known.

use std::collections::VecDeque;

use super::delta::Delta;
use super::request::Request;

pub(super) struct Outlet {
    /// For each candidate, its deltas that have not left, joined.
    held: Vec<Delta>,
    logprob_sums: Vec<f64>,
    ready: VecDeque<Delta>,
    tokens_per_delta: usize,
    /// Per prompt.
    pub candidates: usize,
    /// Per prompt.
    choices: usize,
}

impl Outlet {
    pub fn new(request: &Request, prompts: usize) -> Self {
        let candidates = request.candidates() as usize;
        Self {
            held: (0..prompts * candidates).map(Delta::empty).collect(),
            logprob_sums: vec![0.0; prompts * candidates],
            ready: VecDeque::new(),
            tokens_per_delta: request.tokens_per_delta,
            candidates,
            choices: request.choices as usize,
        }
    }

    /// Over all prompts.
    pub fn choice_count(&self) -> usize {
        self.held.len() / self.candidates * self.choices
    }

    pub fn add_logprob(&mut self, candidate: usize, logprob: f32) {
        self.logprob_sums[candidate] += f64::from(logprob);
    }

    /// Takes a delta whose `choice` is a candidate's index.
    pub fn push(&mut self, delta: Delta) {
        let (index, is_last) = (delta.choice, delta.finish.is_some());
        self.held[index].append(delta);
        if self.candidates == self.choices {
            if is_last || self.held[index].ids.len() >= self.tokens_per_delta {
                self.release(index, index);
            }
        } else if is_last {
            self.release_best(index / self.candidates);
        }
    }

    pub fn pop(&mut self) -> Option<Delta> {
        self.ready.pop_front()
    }

    /// Does nothing until all of the prompt's candidates have finished.
    fn release_best(&mut self, prompt: usize) {
        let mut ranked: Vec<_> = (prompt * self.candidates..).take(self.candidates).collect();
        if ranked.iter().any(|&index| self.held[index].finish.is_none()) {
            return;
        }
        let mean =
            |index: usize| self.logprob_sums[index] / self.held[index].ids.len().max(1) as f64;
        ranked.sort_by(|&one, &other| mean(other).total_cmp(&mean(one)));
        for (place, &index) in ranked[..self.choices].iter().enumerate() {
            self.release(index, prompt * self.choices + place);
        }
    }

    fn release(&mut self, candidate: usize, choice: usize) {
        let delta = std::mem::replace(&mut self.held[candidate], Delta::empty(candidate));
        self.ready.push_back(Delta { choice, ..delta });
    }
}

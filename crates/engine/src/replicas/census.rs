//! Placing many submissions at once. Looking at all the others for each would take quadratic time,
//! under a lock that every step needs, so they are counted once and the counts follow each move.

use std::collections::HashMap;

use super::fleet::State;
use super::order::{Order, Stage};
use super::placement::{Load, Survey};
use crate::scheduler::places_for;

/// A submission as the census found it. It must leave the counts as it entered them, though its
/// jobs go on meanwhile.
#[derive(Clone, Copy, Default)]
pub(super) struct Sighting {
    jobs: usize,
    is_in_prompt: bool,
}

impl Sighting {
    fn of(order: &Order) -> Self {
        Self { jobs: order.lease.open_jobs(), is_in_prompt: order.lease.is_in_prompt() }
    }
}

struct Census {
    /// The open submissions that have each page.
    users: HashMap<u64, usize>,
    replicas: Vec<Tally>,
}

#[derive(Default)]
struct Tally {
    load: Load,
    /// The prompts that have yet to compute each page.
    lacking: HashMap<u64, usize>,
    places: usize,
    places_taken: usize,
}

impl Census {
    fn take(state: &mut State) -> Self {
        let tallies = state.replicas.iter().map(|replica| Tally {
            places: replica.spec.places,
            places_taken: replica.places_taken,
            ..Tally::default()
        });
        let mut census = Self { users: HashMap::new(), replicas: tallies.collect() };
        for (index, replica) in state.replicas.iter_mut().enumerate() {
            for order in &mut replica.orders {
                order.sighting = Sighting::of(order);
                census.count(order, index, usize::saturating_add);
            }
        }
        census
    }

    /// `change` adds the order or subtracts it.
    fn count(&mut self, order: &Order, replica: usize, change: fn(usize, usize) -> usize) {
        let Sighting { jobs: jobs @ 1.., is_in_prompt } = order.sighting else { return };
        let step = |count: &mut usize, by| *count = change(*count, by);
        let (tally, pages) = (&mut self.replicas[replica], order.trail.hashes());
        step(&mut tally.load.jobs, jobs);
        if order.stage != Stage::Reported {
            step(&mut tally.places_taken, places_for(jobs, tally.places));
        }
        pages.iter().for_each(|&page| step(self.users.entry(page).or_default(), 1));
        if is_in_prompt {
            let lacking = &pages[order.found_pages..];
            step(&mut tally.load.prompt_pages, lacking.len());
            lacking.iter().for_each(|&page| step(tally.lacking.entry(page).or_default(), 1));
        }
    }

    fn survey(&self, order: &Order) -> Survey {
        let pages = order.trail.hashes();
        let load = |Tally { load, lacking, .. }: &Tally| {
            let shared: usize = pages.iter().filter_map(|page| lacking.get(page)).sum();
            Load { prompt_pages: load.prompt_pages.saturating_sub(shared), ..*load }
        };
        Survey {
            users: pages.iter().map(|page| self.users.get(page).copied().unwrap_or(0)).collect(),
            loads: self.replicas.iter().map(load).collect(),
        }
    }

    fn has_room(&self, replica: usize) -> bool {
        self.replicas[replica].places_taken < self.replicas[replica].places
    }
}

impl State {
    /// Places anew the submissions of which no job has started. Gives the jobs that moved.
    pub fn reallocate(&mut self) -> usize {
        let (takers, mut census, mut moved) = (self.takers(), Census::take(self), 0);
        for home in 0..self.replicas.len() {
            for order in std::mem::take(&mut self.replicas[home].orders) {
                let mut among = takers.clone();
                among.retain(|&index| index == home || census.has_room(index));
                if among.is_empty() || !order.lease.is_open() || order.lease.has_started() {
                    self.replicas[home].orders.push(order);
                    continue;
                }
                // One at a time, so that none moves unless it gains by that.
                census.count(&order, home, usize::saturating_sub);
                let index = self.choose(&order, &among, Some(home), || census.survey(&order));
                if index == home {
                    census.count(&order, home, usize::saturating_add);
                    self.replicas[home].orders.push(order);
                } else {
                    moved += order.sighting.jobs;
                    census.count(self.assign(order, index), index, usize::saturating_add);
                }
            }
        }
        moved
    }

    /// Places orders that no replica lists. Gives their jobs.
    pub(super) fn place_all(&mut self, orders: Vec<Order>, among: &[usize]) -> usize {
        let (mut census, mut jobs) = (Census::take(self), 0);
        for mut order in orders {
            order.sighting = Sighting::of(&order);
            jobs += order.sighting.jobs;
            let index = self.choose(&order, among, None, || census.survey(&order));
            census.count(self.assign(order, index), index, usize::saturating_add);
        }
        jobs
    }
}

//! What becomes of a replica's submissions as it fails, stays down and comes back.

use std::time::{Duration, Instant};

use super::Health;
use super::fleet::State;
use super::order::{Order, Stage};
use super::shadow::Shadow;

/// The longest wait between restarts. A replica that has served for this long starts afresh.
const MAX_DELAY: Duration = Duration::from_secs(60);

impl State {
    /// Takes a replica out of service, leaving it in the state `next`. Its submissions go on
    /// elsewhere, but for one that is found to be the cause.
    pub(super) fn fail(&mut self, index: usize, next: Health, reason: &str) {
        tracing::error!("replica {index} has failed: {reason}");
        let replica = &mut self.replicas[index];
        if replica.healthy_since.elapsed() >= MAX_DELAY {
            replica.failures_in_a_row = 0;
        }
        replica.failures_in_a_row += 1;
        replica.earlier = replica.earlier + std::mem::take(&mut replica.reported).totals();
        (replica.health, replica.places_taken, replica.shadow) = (next, 0, Shadow::default());

        let mut orders = std::mem::take(&mut replica.orders);
        // A failure outside a step may be due to anything that the scheduler had.
        let in_step = Vec::from_iter(orders.iter().map(|order| order.lease.is_in_step()));
        let is_known = in_step.contains(&true);
        let is_suspect = |(order, is_in_step): (&Order, bool)| {
            is_in_step || (!is_known && order.stage != Stage::Sent && order.lease.is_open())
        };
        let suspects = Vec::from_iter(orders.iter().zip(in_step).map(is_suspect));
        let is_alone = suspects.iter().filter(|&&is_suspect| is_suspect).count() == 1;
        for (order, is_suspect) in orders.iter_mut().zip(suspects) {
            if is_suspect && order.suspect(is_alone) {
                order.lease.fail(&format!("replicas keep failing on this request: {reason}"));
            }
        }
        self.replicas[index].rescued_jobs += self.rehome(orders, reason) as u64;
    }

    /// For a restart that has failed or hangs. The next one waits longer.
    pub(super) fn fail_restart(&mut self, index: usize, reason: &str) {
        self.replicas[index].failures_in_a_row += 1;
        self.give_up_waiting(index, reason);
    }

    /// For a replica that will not be back soon.
    pub(super) fn give_up_waiting(&mut self, index: usize, reason: &str) {
        tracing::error!("replica {index} is down: {reason}");
        let replica = &mut self.replicas[index];
        replica.health = Health::Down;
        let orders = std::mem::take(&mut replica.orders);
        self.rehome(orders, reason);
    }

    /// It also takes over what waits for other replicas to restart.
    pub(super) fn recover(&mut self, index: usize) {
        tracing::warn!("replica {index} has been restarted");
        let replica = &mut self.replicas[index];
        (replica.health, replica.healthy_since) = (Health::Healthy, Instant::now());
        replica.restarts += 1;
        replica.vitals.silent_rounds = Some(0);
        let others = self.replicas.iter_mut().filter(|it| it.health != Health::Healthy);
        for order in Vec::from_iter(others.flat_map(|replica| replica.orders.drain(..))) {
            self.assign(order, index);
        }
    }

    /// The wait before the next attempt at a restart.
    pub(super) fn restart_delay(&self, index: usize) -> Duration {
        let doublings = self.replicas[index].failures_in_a_row.checked_sub(2);
        let delay =
            |doublings| self.options.restart_delay.saturating_mul(2u32.saturating_pow(doublings));
        doublings.map_or(Duration::ZERO, delay).min(MAX_DELAY)
    }

    /// They were accepted, so no queue is too full for them. Gives the jobs that found a place.
    fn rehome(&mut self, mut orders: Vec<Order>, reason: &str) -> usize {
        let among = self.candidates();
        orders.retain(|order| order.lease.is_open());
        if among.is_empty() {
            let reason = format!("no replica is left to serve it: {reason}");
            orders.iter().for_each(|order| _ = order.lease.fail(&reason));
            return 0;
        }
        self.place_all(orders, &among)
    }
}

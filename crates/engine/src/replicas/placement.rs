//! Choosing a replica for a submission.
//!
//! Each replica has a price in prompt tokens: those that the submission would have to compute there,
//! and the work that it would share the replica with. The cheapest wins.

use tokenmill_model::PAGE_TOKENS;

use super::fleet::State;
use super::order::{Order, Stage};
use super::replica::Replica;
use super::{Health, Placement};

/// The price of a page that the replica lacks. It is more than the page's tokens, since computing
/// them again adds work, while sharing a replica only shifts it.
const LACKING_PAGE: usize = 4 * PAGE_TOKENS;

/// The price of sharing steps with one more job.
const RUNNING_JOB: usize = 256;

/// What is added for each job beyond those that can run at once.
const WAITING_JOB: usize = 1024;

/// What the other open submissions mean for the price of one.
pub(super) struct Survey {
    /// How many of them have each of its pages.
    pub users: Vec<usize>,
    /// One for each replica.
    pub loads: Vec<Load>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub jobs: usize,
    /// Still to be computed. Those that the submission shares would be waited for anywhere, and do
    /// not count.
    pub prompt_pages: usize,
}

impl State {
    /// The healthy replicas that are active.
    pub(super) fn takers(&self) -> Vec<usize> {
        self.those(Health::Healthy).take(self.active).collect()
    }

    /// Those, or else the ones that are worth waiting for.
    pub(super) fn candidates(&self) -> Vec<usize> {
        let takers = self.takers();
        if takers.is_empty() { self.those(Health::Restarting).collect() } else { takers }
    }

    fn those(&self, health: Health) -> impl Iterator<Item = usize> {
        (0..self.replicas.len()).filter(move |&index| self.replicas[index].health == health)
    }

    /// `home` is where the order waits now, if anywhere. It stays there unless another is better.
    pub(super) fn choose(
        &self,
        order: &Order,
        among: &[usize],
        home: Option<usize>,
        survey: impl FnOnce() -> Survey,
    ) -> usize {
        let preferred = order.preference().filter(|replica| among.contains(replica));
        if let Some(replica) = preferred.or((among.len() == 1).then(|| among[0])) {
            return replica;
        }
        let takes_turns = self.options.placement == Placement::RoundRobin && home.is_none();
        let Survey { users, loads } = survey();
        let cheapest = among.iter().copied().min_by_key(|&index| {
            let (replica, is_home) = (&self.replicas[index], home == Some(index));
            let found =
                if is_home { order.found_pages } else { replica.shadow.found_pages(&order.trail) };
            let pages = users[found..].iter().copied().map(page_price);
            let price = || pages.sum::<usize>() + crowding(replica, loads[index]);
            ((!takes_turns).then(price), !is_home, replica.last_chosen)
        });
        cheapest.expect("there is a replica to choose")
    }

    /// Sends the order, which no replica lists, to this one.
    pub(super) fn assign(&mut self, mut order: Order, index: usize) -> &Order {
        self.placements += 1;
        let replica = &mut self.replicas[index];
        replica.last_chosen = self.placements;
        (order.lease, order.stage) = (order.lease.pass_to(index), Stage::Sent);
        order.found_pages = replica.shadow.found_pages(&order.trail);
        replica.shadow.add(&order.trail, replica.spec.pages);
        replica.orders.push(order);
        replica.wake();
        &replica.orders[replica.orders.len() - 1]
    }

    /// Looks at every other submission.
    pub(super) fn survey(&self, order: &Order) -> Survey {
        let (mut shared, mut loads) = (Vec::new(), vec![Load::default(); self.replicas.len()]);
        for (replica, load) in self.replicas.iter().zip(&mut loads) {
            for other in &replica.orders {
                let jobs @ 1.. = other.lease.open_jobs() else { continue };
                let common = other.trail.common_pages(&order.trail);
                shared.push(common);
                load.jobs += jobs;
                if other.lease.is_in_prompt() {
                    load.prompt_pages += other.trail.pages() - other.found_pages.max(common);
                }
            }
        }
        shared.sort_unstable();
        let users = |page| shared.len() - shared.partition_point(|&pages| pages <= page);
        Survey { users: (0..order.trail.pages()).map(users).collect(), loads }
    }
}

/// A page that other submissions are using will be wanted again, so a second copy soon pays.
/// A system prompt thus spreads, while a conversation stays where it is.
fn page_price(other_users: usize) -> usize {
    LACKING_PAGE.div_ceil((other_users + 1).saturating_pow(3))
}

/// The price of the work that `replica` has already.
fn crowding(replica: &Replica, Load { jobs, prompt_pages }: Load) -> usize {
    let waiting = (jobs + 1).saturating_sub(replica.spec.max_running);
    jobs * RUNNING_JOB + waiting * WAITING_JOB + prompt_pages * PAGE_TOKENS
}

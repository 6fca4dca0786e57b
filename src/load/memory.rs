//! A budget that holds on every device, and what it takes of each.

use std::fmt;

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use tokenmill_devices::{Share, Site};
use tokenmill_model::Footprint;

use super::plan::Plan;
use crate::budget::{Allowance, Budget, Demand, Room};
use crate::terminal::note;

/// What of a model lies in the CPU's memory. That includes the share of an integrated GPU.
#[derive(Clone, Copy)]
pub(super) struct OnHost {
    pub weight_bytes: u64,
    /// Of one replica.
    pub footprints: [Footprint; 2],
}

/// The weights that lie in GPUs' own memory.
pub(super) fn bytes_apart(sites: &[Site]) -> u64 {
    sites.iter().map(Site::bytes_apart).sum()
}

impl OnHost {
    /// `weight_bytes` and `footprints` are those on all devices together.
    pub fn new(weight_bytes: u64, mut footprints: [Footprint; 2], sites: &[Site]) -> Self {
        // Every site leaves the CPU the same parts.
        for share in sites.iter().take(1).flat_map(Site::apart) {
            for (all, own) in footprints.iter_mut().zip(share.footprints) {
                (0..3).for_each(|kind| all.page_bytes[kind] -= own.page_bytes[kind]);
            }
        }
        Self { weight_bytes: weight_bytes.saturating_sub(bytes_apart(sites)), footprints }
    }
}

/// Each GPU's share with the number of its replicas, which take the sites in turn.
fn shares(sites: &[Site], replicas: usize) -> impl Iterator<Item = (&Share, usize)> {
    sites.iter().enumerate().flat_map(move |(index, site)| {
        site.shares.iter().map(move |share| (share, (replicas - index).div_ceil(sites.len())))
    })
}

fn fixed_bytes(share: &Share, replicas: usize) -> u64 {
    share.weight_bytes + share.working_bytes * replicas as u64
}

fn cache_bytes(share: &Share, replicas: usize, budget: Budget) -> u64 {
    Budget { replicas, ..budget }.bytes(share.footprints).iter().sum()
}

/// A GPU that holds the weights, but not the caches of all its replicas.
#[derive(Debug)]
pub(super) struct TooSmall(String);

impl fmt::Display for TooSmall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is too small", self.0)
    }
}

/// The budget, given what is `free` beside the weights. It is reserved on the GPUs.
pub(super) fn settle(
    &Plan { demand, host, .. }: &Plan,
    sites: &[Site],
    allowance: Option<Allowance>,
    free: Option<u64>,
) -> Result<Budget> {
    let on_host = Demand { footprints: host.footprints, ..demand };
    let room = match allowance {
        Some(allowance) => Room::shared(allowance, host.weight_bytes, on_host)?,
        None => Room::alone(free),
    };
    let is_sized = demand.cache_bytes.is_some();
    let bound =
        |demand, room| Budget::new(Demand { cache_bytes: None, has_media: false, ..demand }, room);
    let mut budget = if is_sized && bytes_apart(sites) > 0 {
        Budget::new(demand, Room::alone(None))?.within(bound(on_host, room.whole())?)
    } else {
        Budget::new(on_host, room)?
    };
    for (share, replicas) in shares(sites, demand.replicas) {
        let demand = Demand { footprints: share.footprints, replicas, ..demand };
        let free = share.room.saturating_sub(fixed_bytes(share, replicas));
        let room = Room::on_gpu(free, share.card.is_on_host(), demand);
        let own = bound(demand, if is_sized { room.whole() } else { room });
        budget = budget.within(own.with_context(|| TooSmall(share.card.to_string()))?);
    }
    for (share, replicas) in shares(sites, demand.replicas) {
        share.reserve(fixed_bytes(share, replicas) + cache_bytes(share, replicas, budget));
    }
    if demand.context.is_none() && budget.context < demand.trained_context {
        let caches = match demand.replicas {
            1 => "the cache fits".into(),
            replicas => format!("the caches of {replicas} replicas fit"),
        };
        note(format_args!(
            "note: the context is {} tokens, not the model's {}, so that {caches} in {}",
            budget.context, demand.trained_context, budget.source,
        ));
    }
    Ok(budget)
}

/// A line for each GPU.
pub(super) fn describe(sites: &[Site], budget: Budget) -> Vec<String> {
    let line = |(share, replicas): (&Share, usize)| {
        format!(
            "Memory of {}: {} of weights, {} of cache and about {} to work in, of {}",
            share.card,
            HumanBytes(share.weight_bytes),
            HumanBytes(cache_bytes(share, replicas, budget)),
            HumanBytes(share.working_bytes * replicas as u64),
            HumanBytes(share.room),
        )
    };
    shares(sites, budget.replicas).map(line).collect()
}

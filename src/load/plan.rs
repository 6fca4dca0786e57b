//! What a model asks of the memory, and how the outcome reads. It needs sizes, and no weights.

use indicatif::HumanBytes;
use tokenmill_devices::Site;
use tokenmill_model::{CacheType, Footprint, ModelInfo};

use super::media::Media;
use super::memory::{self, OnHost};
use super::{Files, Processor};
use crate::budget::{Allowance, Budget, Demand, UNKNOWN_MEMORY};

/// Those of one copy of the weights, whether it has been loaded or only outlined.
pub(super) struct Sizes {
    pub model: ModelInfo,
    pub draft_bytes: Option<u64>,
    pub adapter_bytes: u64,
    /// Of the model's cache and the draft model's.
    pub footprints: [Footprint; 2],
    pub copies: usize,
}

pub(super) struct Plan {
    pub demand: Demand,
    pub host: OnHost,
    /// On all devices together, with the encoder's.
    pub weight_bytes: u64,
    sizes: Sizes,
    cache_type: CacheType,
    /// The encoder's weights and working memory.
    media_bytes: Option<[u64; 2]>,
}

impl Plan {
    /// Also fits the limits of `media` to the allowance, or to what is free beside the weights.
    pub fn new(
        files: &Files,
        sizes: Sizes,
        media: Option<&mut Media>,
        processor: &Processor,
        (allowance, free): (Option<Allowance>, Option<u64>),
    ) -> Self {
        let (args, ModelInfo { trained_context, max_context, .. }) = (files.args, &sizes.model);
        let demand = Demand {
            context: args.context(*max_context),
            cache_bytes: args.cache_memory,
            trained_context: *trained_context,
            max_context: *max_context,
            footprints: sizes.footprints,
            has_media: media.is_some(),
            replicas: processor.replicas.unwrap_or(sizes.copies),
        };
        let beside = sizes.draft_bytes.unwrap_or(0) + sizes.adapter_bytes;
        let tower = media.as_ref().map_or(0, |media| media.info.weight_bytes as u64);
        let weight_bytes = (sizes.model.weight_bytes as u64 + beside) * sizes.copies as u64 + tower;
        let mut host = OnHost::new(weight_bytes, demand.footprints, files.sites());
        let media_bytes = media.map(|media| {
            let taken = host.weight_bytes.saturating_add(args.cache_memory.unwrap_or(0));
            let left = allowance.map(|allowance| allowance.for_media(taken));
            media.fit(left.or(free.map(|free| free / 2)).unwrap_or(UNKNOWN_MEMORY));
            // Like weights, this is there before the cache gets its share.
            host.weight_bytes += media.working_bytes();
            [tower, media.working_bytes()]
        });
        Self { demand, host, weight_bytes, sizes, cache_type: args.cache_type.into(), media_bytes }
    }

    /// On all devices together, once it is full.
    pub fn cache_bytes(&self, budget: Budget) -> u64 {
        budget.bytes(self.demand.footprints).iter().sum()
    }

    /// A line for all devices together, and one for each GPU.
    pub fn describe(&self, budget: Budget, sites: &[Site]) -> Vec<String> {
        let (weights, cache) = (self.weights(), self.cache(budget));
        let media = self.media_bytes.map_or(String::new(), |[weights, working]| {
            format!(
                "; for media, {} of weights, up to {} of cache and up to {} to work in",
                HumanBytes(weights),
                HumanBytes(budget.media_bytes),
                HumanBytes(working),
            )
        });
        let whole = match self.sizes.model.abilities.is_encoder {
            true => format!("Memory: {weights}; an encoder has no cache"),
            false => format!("Memory: {weights}, and {cache}{media}"),
        };
        [whole].into_iter().chain(memory::describe(sites, budget)).collect()
    }

    fn weights(&self) -> String {
        let Sizes { ref model, draft_bytes, adapter_bytes, copies, .. } = self.sizes;
        let kinds = [
            (Some(model.weight_bytes as u64), "weights"),
            (Some(adapter_bytes).filter(|&bytes| bytes > 0), "adapters"),
            (draft_bytes, "draft weights"),
        ];
        let kinds = kinds.into_iter().filter_map(|(bytes, name)| {
            Some(format!("{} of {name}", times(copies, HumanBytes(bytes?))))
        });
        Vec::from_iter(kinds).join(", ")
    }

    fn cache(&self, budget: Budget) -> String {
        let footprints = self.demand.footprints;
        let [_, windows, states] = budget.bytes(footprints);
        let [own, drafts] = footprints.map(|footprint| budget.capacity(footprint)[2]);
        let count = own.max(drafts) * budget.replicas;
        let pools = [(windows, "windows".into()), (states, format!("{count} recurrent states"))];
        let pools = pools.iter().filter(|(bytes, _)| *bytes > 0);
        let pools = pools.map(|(bytes, name)| format!("{} for {name}", HumanBytes(*bytes)));
        let pools = Vec::from_iter(pools).join(" and ");
        format!(
            "up to {} of {} cache for {} tokens ({}){}{pools}",
            HumanBytes(self.cache_bytes(budget)),
            format!("{:?}", self.cache_type).to_lowercase(),
            times(budget.replicas, budget.cache_tokens),
            budget.source,
            if pools.is_empty() { "" } else { ", including " },
        )
    }
}

fn times(count: usize, each: impl std::fmt::Display) -> String {
    if count == 1 { each.to_string() } else { format!("{count} x {each}") }
}

//! Loading every copy of a model's weights, and handing them to its replicas.

use std::sync::Arc;

use anyhow::{Context, Error, Result};
use indicatif::HumanBytes;
use tokenmill_devices::is_device_failure;
use tokenmill_engine::{EngineOptions, ReplicaOptions};
use tokenmill_model::ModelInfo;

use super::files::Parts;
use super::home::{Home, Place, Recipe, Weights};
use super::memory::{self, OnHost, TooSmall};
use super::replica::{PageSharing, Replica};
use super::{Files, Loaded, Processor};
use crate::budget::{Allowance, Demand, UNKNOWN_MEMORY};
use crate::disk;
use crate::terminal::warn;

impl Files<'_> {
    pub fn load(mut self, processor: &Processor, allowance: Option<Allowance>) -> Result<Loaded> {
        self.place(processor)?;
        let is_gpus_fault = |error: &Error| error.is::<TooSmall>() || is_device_failure(&**error);
        match self.assemble(processor, allowance) {
            Err(error) if self.may_leave_gpus() && is_gpus_fault(&error) => {
                warn(format_args!("the CPU computes, since the GPU failed: {error:#}"));
                self.sites = Some(Vec::new());
                if let Some(allowance) = allowance {
                    self.expected_bytes(processor, allowance)?;
                }
                self.assemble(processor, allowance)
            }
            outcome => outcome,
        }
    }

    fn may_leave_gpus(&self) -> bool {
        !self.sites().is_empty() && self.args.devices.may_fall_back()
    }

    fn recipe(&self, first: &Weights) -> Recipe {
        Recipe {
            model: Arc::clone(&self.checkpoint),
            options: self.options(),
            draft: first.draft.as_ref().map(|draft| draft.with_model(None)),
            draft_model: self.draft.clone(),
            adapters: self.adapters.iter().map(|files| Arc::clone(&files.checkpoint)).collect(),
            mmproj: self.mmproj.clone(),
        }
    }

    fn read_copies(
        &self,
        processor: &Processor,
        allowance: Option<Allowance>,
    ) -> Result<(Vec<Weights>, Parts)> {
        // An allowance has been held against the weights already.
        let free = tokenmill_platform::available_memory().filter(|_| allowance.is_none());
        let memory = allowance.map(|allowance| allowance.total).or(free);
        let places = self.places(processor, memory);
        let is_short = self.sites().is_empty() && places.len() < processor.homes().len();
        let (first, parts) = self.read(&places[0], free)?;
        let (recipe, mut copies) = (self.recipe(&first), vec![first]);
        for place in places.into_iter().skip(1) {
            let copy = recipe.load(place, false);
            copies.push(copy.with_context(|| format!("cannot load a copy of {}", self.source))?);
        }
        if let Some(memory) = memory.filter(|_| is_short) {
            warn(format_args!(
                "all replicas read the first NUMA node's weights, which is slower, since a copy \
                 for each node would leave the cache too little of {}",
                HumanBytes(memory)
            ));
        }
        Ok((copies, parts))
    }

    fn assemble(&self, processor: &Processor, allowance: Option<Allowance>) -> Result<Loaded> {
        let (copies, Parts { tokenizer, template, sampling, sentence_files, mut media }) =
            self.read_copies(processor, allowance)?;
        let (args, count) = (self.args, copies.len());
        let cache_type = args.cache_type.into();
        let ModelInfo { trained_context, max_context, .. } = *copies[0].model.info();
        let demand = Demand {
            context: args.context(max_context),
            cache_bytes: args.cache_memory,
            trained_context,
            max_context,
            footprints: copies[0].footprints(cache_type),
            has_media: media.is_some(),
            replicas: processor.replicas.unwrap_or(count),
        };
        let weight_bytes = copies.iter().map(Weights::bytes).sum();
        let mut host = OnHost::new(weight_bytes, demand.footprints, self.sites());
        if let Some(media) = &mut media {
            let taken = host.weight_bytes.saturating_add(args.cache_memory.unwrap_or(0));
            let left = allowance.map(|allowance| allowance.for_media(taken));
            media.fit(
                left.or_else(|| Some(tokenmill_platform::available_memory()? / 2))
                    .unwrap_or(UNKNOWN_MEMORY),
            );
            // Like weights, this is there before the cache gets its share.
            host.weight_bytes += media.working_bytes();
        }
        let budget = memory::settle(demand, host, self.sites(), allowance)?;

        let are_alike = copies.iter().all(|copy| copy.identity() == copies[0].identity());
        let replicas = self.hand_out(copies, processor, demand.replicas, budget.context);
        let first = replicas[0].home.weights()?;
        let sharing = self.page_sharing(&first, are_alike)?;
        let names = self.adapters.iter().map(|files| files.name().map(String::from));
        let draft = first.draft.as_ref().and_then(|draft| draft.model.as_ref());
        let EngineOptions { max_running, max_waiting, .. } = EngineOptions::default();
        Ok(Loaded {
            model: Arc::clone(&first.model),
            threads: processor.threads,
            kernels: match &replicas[..] {
                [replica] => replica.description.clone(),
                replicas => format!("{} replicas", replicas.len()),
            },
            budget,
            cache_type,
            max_running,
            max_waiting,
            supervision: ReplicaOptions::default(),
            sampling,
            sentence_files,
            host,
            demand,
            replicas,
            copies: count,
            draft_bytes: draft.map(|model| model.info().weight_bytes as u64),
            sharing,
            adapters: names.zip(first.adapters.iter().cloned()).collect(),
            media,
            tokenizer,
            template,
            template_settings: self.extras.template.settings(),
            sites: self.sites().into(),
            name: self.name.clone(),
        })
    }

    /// Replicas take the copies on GPUs in turn. On the CPU each has the one near it, or the first.
    fn hand_out(
        &self,
        copies: Vec<Weights>,
        processor: &Processor,
        replicas: usize,
        context: usize,
    ) -> Vec<Replica> {
        let (recipe, may_fall_back) = (Arc::new(self.recipe(&copies[0])), self.may_leave_gpus());
        let homes = Vec::from_iter(copies.into_iter().map(|copy| {
            (copy.place.clone(), Arc::new(Home::new(copy, context, &recipe, may_fall_back)))
        }));
        let replica = |index: usize| {
            let cores = processor.cores(index);
            let (description, home) = match &homes[index % homes.len()] {
                (Place { site: Some(site), .. }, home) => (site.to_string(), home),
                _ => {
                    let near =
                        homes.iter().find(|(place, _)| place.cores.shares_memory_with(cores));
                    (cores.to_string(), &near.unwrap_or(&homes[0]).1)
                }
            };
            Replica::new(cores.clone(), Arc::clone(home), description)
        };
        (0..replicas).map(replica).collect()
    }

    fn page_sharing(&self, first: &Weights, are_alike: bool) -> Result<PageSharing> {
        let (model, cache_type) = (&first.model, self.args.cache_type.into());
        let transfers_pages = self.transfers_pages && model.info().abilities.generates;
        if !transfers_pages && self.folder.is_none() {
            return Ok(PageSharing::default());
        }
        if !are_alike {
            warn("only the replicas whose GPUs are like the first's store and transfer pages");
        }
        self.folder.iter().try_for_each(|folder| folder.check(model.footprint(cache_type)))?;
        let fingerprint =
            disk::fingerprint(model, &self.checkpoint, self.mmproj.as_deref(), cache_type)?;
        Ok(PageSharing {
            identity: first.identity(),
            disk_cache: self.folder.as_ref().map(|folder| folder.open(fingerprint)).transpose()?,
            fingerprint: transfers_pages.then_some(fingerprint),
        })
    }
}

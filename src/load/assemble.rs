//! Loading every copy of a model's weights, and handing them to its replicas.

use std::sync::Arc;

use anyhow::{Context, Error, Result};
use indicatif::HumanBytes;
use tokenmill_devices::is_device_failure;
use tokenmill_engine::{EngineOptions, ReplicaOptions};

use super::disk;
use super::files::Parts;
use super::home::{Home, Place, Recipe, Weights};
use super::memory::{self, TooSmall};
use super::plan::{Plan, Sizes};
use super::replica::{PageSharing, Replica};
use super::{Files, Loaded, Processor};
use crate::budget::Allowance;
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
        let draft = copies[0].draft.as_ref().and_then(|draft| draft.model.as_ref());
        let sizes = Sizes {
            model: copies[0].model.info().clone(),
            draft_bytes: draft.map(|model| model.info().weight_bytes as u64),
            adapter_bytes: copies[0].adapters.iter().map(|it| it.weight_bytes() as u64).sum(),
            footprints: copies[0].footprints(self.args.cache_type.into()),
            copies: copies.len(),
        };
        let free = tokenmill_platform::available_memory();
        let plan = Plan::new(self, sizes, media.as_mut(), processor, (allowance, free));
        let budget = memory::settle(&plan, self.sites(), allowance, free)?;

        let are_alike = copies.iter().all(|copy| copy.identity() == copies[0].identity());
        let replicas = self.hand_out(copies, processor, budget.replicas, budget.context);
        let first = replicas[0].home.weights()?;
        let sharing = self.page_sharing(&first, are_alike)?;
        let names = self.adapters.iter().map(|files| files.name().map(String::from));
        let EngineOptions { max_running, max_waiting, .. } = EngineOptions::default();
        Ok(Loaded {
            model: Arc::clone(&first.model),
            threads: processor.threads,
            kernels: match &replicas[..] {
                [replica] => replica.description.clone(),
                replicas => format!("{} replicas", replicas.len()),
            },
            budget,
            cache_type: self.args.cache_type.into(),
            max_running,
            max_waiting,
            supervision: ReplicaOptions::default(),
            sampling,
            sentence_files,
            plan,
            replicas,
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

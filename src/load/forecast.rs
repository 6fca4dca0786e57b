//! What loading a model would give, found by the steps of a load but with outlines for weights.

use anyhow::Result;
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_model::{ModelInfo, Outline};
use tokenmill_tokenizer::Tokenizer;

use super::media::Media;
use super::plan::{Plan, Sizes};
use super::{Files, Processor, memory};
use crate::budget::Allowance;

pub struct Forecast {
    pub name: String,
    pub info: ModelInfo,
    pub tokenizer: Tokenizer,
    pub template: Option<ChatTemplate>,
    pub media: Option<Media>,
    /// With a draft model's and an encoder's.
    pub weight_bytes: u64,
    /// `--ctx`, or else the trained context.
    pub context: usize,
    /// Of the smallest cache that holds that context.
    pub cache_bytes: u64,
    /// The lines on the device and the memory, or why the load would fail on this machine now.
    pub plan: Result<Vec<String>>,
}

impl Files<'_> {
    /// For one copy of the weights, with no adapters.
    pub fn forecast(
        &mut self,
        processor: &Processor,
        allowance: Option<Allowance>,
    ) -> Result<Forecast> {
        let (options, cache_type) = (self.options(), self.args.cache_type.into());
        let read = || -> Result<_> {
            let outline = Outline::read(&self.checkpoint, &options)?;
            let tokenizer = Tokenizer::from_checkpoint(&self.checkpoint)?;
            Ok((outline, self.extras.template.read(&self.checkpoint, &tokenizer)?, tokenizer))
        };
        let (outline, template, tokenizer) =
            read().map_err(|error| self.source.cannot_load(error))?;
        let info = outline.info.clone();
        if !info.abilities.generates {
            self.extras.refuse_draft()?;
        }
        let draft = self.extras.draft.outline(self.draft.as_deref(), &tokenizer, &options)?;
        let served = (&info, &tokenizer);
        let media =
            self.extras.media.load(self.tower_files(), served, &options, || Ok(Some(())))?;
        let mut media = media.map(|((), media)| media);
        let footprints = [Some(&outline), draft.as_ref()];
        let sizes = Sizes {
            model: info.clone(),
            draft_bytes: draft.as_ref().map(|draft| draft.info.weight_bytes as u64),
            adapter_bytes: 0,
            footprints: footprints
                .map(|it| it.map(|it| it.footprint(cache_type)).unwrap_or_default()),
            copies: 1,
        };

        let free = tokenmill_platform::available_memory();
        let placed = self.place(processor).and_then(|()| match allowance {
            Some(allowance) => self.expected_bytes(processor, allowance).and(self.check(None)),
            None => self.check(free),
        });
        let left = free.map(|free| free.saturating_sub(self.bytes_with(None, 1)));
        let plan = Plan::new(self, sizes, media.as_mut(), processor, (allowance, left));
        plan.demand.check_context()?;
        let context = plan.demand.context.unwrap_or(info.trained_context);
        let lines = placed.and_then(|()| {
            let budget = memory::settle(&plan, self.sites(), allowance, left)?;
            let device = match self.sites().first() {
                Some(site) => site.to_string(),
                None => processor.cores(0).to_string(),
            };
            let first = format!("Context {}, {device}", budget.context);
            Ok([vec![first], plan.describe(budget, self.sites())].concat())
        });
        Ok(Forecast {
            name: self.name.clone(),
            info,
            tokenizer,
            template,
            media,
            weight_bytes: plan.weight_bytes,
            context,
            cache_bytes: plan.demand.bytes_for(context, 0),
            plan: lines,
        })
    }
}

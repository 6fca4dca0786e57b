//! The flags that say how to load a model.

use anyhow::Result;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{CacheType, is_encoder};

use super::adapters::{self, AdapterArgs};
use super::disk::DiskArgs;
use super::draft::DraftArgs;
use super::media::MediaArgs;
use super::placing::DeviceArgs;
use super::template::TemplateArgs;
use crate::terminal::warn;
use crate::values::{at_least_one, size};

pub const MODEL_HELP: &str = "A GGUF file, a safetensors folder, org/repo or org/repo:Q4_K_M";

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Loading")]
// Clap leaves the group of a struct empty if it flattens another.
#[group(args = ["threads", "ctx", "quant", "cache_memory", "cache_type"])]
pub struct LoadArgs {
    /// Threads for the kernels [default: the physical cores that the process may use]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub threads: Option<usize>,
    /// Most tokens in a prompt and its reply together [default: what the model was trained for]
    #[arg(long, value_name = "TOKENS", value_parser = at_least_one)]
    pub ctx: Option<usize>,
    /// Whether a `ctx` beyond the trained context is lowered, rather than refused.
    #[arg(skip)]
    pub may_lower_ctx: bool,
    /// Quantise the weights while loading [default: keep their precision]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    pub quant: Option<Quant>,
    /// Most memory for keys and values, such as 24MiB or 2GB [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub cache_memory: Option<u64>,
    /// How keys and values are stored; int8 holds nearly twice the tokens, less exactly
    #[arg(long, value_name = "TYPE", ignore_case = true, default_value = "f16")]
    pub(super) cache_type: CacheFormat,
    #[command(flatten)]
    pub devices: DeviceArgs,
}

/// Flags for real text. They would do nothing for the random prompts of `bench`.
#[derive(Default, clap::Args)]
pub struct Extras {
    #[command(flatten)]
    pub template: TemplateArgs,
    #[command(flatten)]
    pub(super) disk: DiskArgs,
    #[command(flatten)]
    pub draft: DraftArgs,
    #[command(flatten)]
    pub adapters: AdapterArgs,
    #[command(flatten)]
    pub media: MediaArgs,
    /// Whether `draft` was set for several models at once. If so, one that it cannot help skips it.
    #[arg(skip)]
    pub shares_draft: bool,
    /// The same for `disk_cache`.
    #[arg(skip)]
    pub shares_disk_cache: bool,
}

impl Extras {
    /// Finds what would fail a load, but downloads nothing. `files` are the model's, if at hand.
    pub fn check(&self, files: Option<&Checkpoint>) -> Result<()> {
        self.template.check(files)?;
        files.map_or(Ok(()), |files| self.check_kind(files))?;
        let adapters = self.adapters.open_local()?;
        files.map_or(Ok(()), |files| adapters::check(&adapters, files))?;
        self.media.check()?;
        self.draft.check()
    }

    /// Refuses the flags that can do nothing for this kind of model.
    pub(super) fn check_kind(&self, files: &Checkpoint) -> Result<()> {
        if is_encoder(files) {
            self.refuse_draft()?;
            if !self.shares_disk_cache {
                self.disk.refuse()?;
            }
        }
        if self.shares_draft { Ok(()) } else { self.draft.check_head(files) }
    }

    /// For a model that generates nothing.
    pub(super) fn refuse_draft(&self) -> Result<()> {
        if self.shares_draft { Ok(()) } else { self.draft.refuse() }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum CacheFormat {
    #[default]
    F16,
    Int8,
}

impl From<CacheFormat> for CacheType {
    fn from(format: CacheFormat) -> Self {
        match format {
            CacheFormat::F16 => Self::F16,
            CacheFormat::Int8 => Self::Int8,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Quant {
    #[value(name = "q8_0")]
    Q8_0,
    #[value(name = "q4_0")]
    Q4_0,
}

impl From<Quant> for WeightType {
    fn from(quant: Quant) -> Self {
        match quant {
            Quant::Q8_0 => Self::Q8_0,
            Quant::Q4_0 => Self::Q4_0,
        }
    }
}

impl LoadArgs {
    pub(super) fn context(&self, trained: usize) -> Option<usize> {
        match self.ctx {
            Some(asked) if asked > trained && self.may_lower_ctx => {
                warn(format_args!(
                    "n_ctx {asked} is lowered to {trained}, which the model was trained for"
                ));
                Some(trained)
            }
            asked => asked,
        }
    }
}

//! `tokenmill bench`.

mod local;
mod remote;

use std::time::Instant;

use anyhow::{Context, Result};

use super::report::Format;
use crate::load::{LoadArgs, MODEL_HELP};
use crate::values::at_least_one;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(
        required_unless_present = "url",
        help = format!("{MODEL_HELP}. With --url, a model's id [default: the server's first]")
    )]
    model: Option<String>,
    /// Tokens in each prompt
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = at_least_one)]
    prompt_tokens: usize,
    /// Tokens to generate for each prompt
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = at_least_one)]
    output_tokens: usize,
    /// Requests that run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = at_least_one)]
    users: usize,
    /// Repetitions; the speeds are their medians
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = at_least_one)]
    #[arg(conflicts_with = "url")]
    rounds: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::RemoteArgs,
    #[command(flatten)]
    load: LoadArgs,
}

pub fn bench(args: &Args, started: Instant) -> Result<()> {
    match &args.remote.url {
        Some(url) => remote::bench(url, args),
        None => local::bench(args.model.as_ref().context("name a model")?, args, started),
    }
}

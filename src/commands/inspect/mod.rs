//! `tokenmill inspect`.

mod facts;
mod table;

use anyhow::{Context, Result};

use self::facts::Facts;
use super::report::Format;
use crate::budget::Sharing;
use crate::load::{
    DraftArgs, Extras, Files, LoadArgs, MODEL_HELP, MediaArgs, Processor, TemplateArgs,
};
use crate::source::Source;
use crate::terminal::print;
use crate::values::size;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: String,
    /// Print only the chat template's Jinja source
    #[arg(long, conflicts_with = "json")]
    print_template: bool,
    /// Plan as `serve` would with this limit, such as 8GiB [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<u64>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    template: TemplateArgs,
    #[command(flatten)]
    draft: DraftArgs,
    #[command(flatten)]
    media: MediaArgs,
}

pub fn inspect(args: Args) -> Result<()> {
    let mut extras = Extras::default();
    (extras.template, extras.draft, extras.media) = (args.template, args.draft, args.media);
    let source = Source::named(&args.model);
    let mut files = Files::open(&source, &args.load, &extras)?;
    let sharing = Sharing { models: 1, limit: args.memory_limit, transfer_bytes: 0 };
    let forecast = files.forecast(&Processor::new(args.load.threads), sharing.allowance())?;
    if args.print_template {
        let advice = "this model has no chat template. --chat-format chatml gives a common one";
        return Ok(print(forecast.template.context(advice)?.source())?);
    }
    args.format.print(&Facts::new(forecast, files.checkpoint(), &extras.template)?, Facts::table)
}

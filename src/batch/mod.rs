//! `tokenmill run-batch`: a file of requests to a file of replies, row for row.

mod input;
mod lines;
mod model;
mod output;
mod progress;
mod row;
mod seen;
#[cfg(test)]
mod tests;
mod window;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use tokenmill_server::{Server, Settings};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use crate::config::SourceArgs;
use crate::load::Files;
use crate::signals::stop_signal;
use crate::source::Source;
use crate::terminal::note;
use input::Input;
use model::ModelArgs;
use output::{Earlier, Output};
use progress::{Progress, Tally};
use window::Ending;

const STANDARD_STREAM: &str = "-";
const SOME_ROWS_FAILED: u8 = 3;
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
#[command(mut_args = |arg| {
    let takes_values = arg.get_action().takes_values();
    arg.allow_negative_numbers(takes_values)
})]
pub struct Args {
    /// JSON Lines of {custom_id, method, url, body}; - is standard input
    #[arg(short, long, value_name = "FILE", alias = "input-file")]
    input: PathBuf,
    /// Where the replies go; - is standard output. An unfinished output of this input is continued
    #[arg(short, long, value_name = "FILE", alias = "output-file")]
    output: PathBuf,
    /// Start again, replacing whatever the output holds
    #[arg(long)]
    overwrite: bool,
    /// Take reasoning and tool calls out of the text of /v1/completions
    #[arg(long)]
    split_completions: bool,
    /// Read integers in /v1/embeddings as OpenAI's cl100k ids
    #[arg(long)]
    cl100k_input: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

pub fn run_batch(args: &Args) -> Result<ExitCode> {
    let input = Input::open(&args.input)?;
    let source = Source::named(&args.model.model);
    let files = Files::open(&source, &args.model.load, &args.model.extras)?;
    let mut output = Output::open(&args.output, input.handle.as_ref())?;
    let Args { split_completions, cl100k_input, .. } = *args;
    let media_sources = args.sources.sources();
    let settings =
        Settings { split_completions, cl100k_input, media_sources, ..Settings::default() };
    let digest = args.model.digest(&files, &settings);
    let total = input.rows;
    let mut entries = input.entries(digest.with_context(|| format!("cannot read {source}"))?)?;
    let (earlier, first) = match args.overwrite {
        true => (Earlier::default(), entries.next()?),
        false => output.match_up(&mut entries)?,
    };
    let Some(first) = first else {
        output.continue_after(&earlier)?;
        Progress::new(earlier.tally, total, false).finish("Nothing to do");
        return Ok(status(earlier.tally));
    };
    if earlier.tally.rows > 0 {
        note(format_args!("Resuming at line {}, after {} rows", first.line, earlier.tally.rows));
    }

    // Nothing is dropped from the output until the model has proved that it loads.
    let model = Arc::new(args.model.start(files)?);
    output.continue_after(&earlier)?;
    let routes = Server::new(settings, model.clone()).in_process();
    let runtime = runtime()?;
    let stop = watch_signals()?;
    let may_draw = output.can_resume() || !io::stdout().is_terminal();
    let mut progress = Progress::new(earlier.tally, total, may_draw);
    // As many again are prepared and waiting, so that no step runs short.
    let at_once = args.model.max_running.saturating_mul(2).max(8);
    let entries = window::read_ahead(first, entries)?;
    let running = window::run(routes, at_once, entries, &mut output, &mut progress, stop);
    let ending = runtime.block_on(running).and_then(|ending| output.sync().map(|()| ending));

    let is_complete = matches!(ending, Ok(Ending::Complete));
    progress.finish(if is_complete { "Done" } else { "Stopped" });
    if !is_complete && output.can_resume() {
        let change = if args.overwrite { ", without --overwrite," } else { "" };
        note(format_args!("Run the same command{change} to continue"));
    }
    // Cancelled rows hold the model, which writes its disk cache once nobody does.
    drop((runtime, model));
    Ok(if let Ending::Complete = ending? { status(progress.tally) } else { INTERRUPTED.into() })
}

/// The cores belong to the kernels.
fn runtime() -> io::Result<Runtime> {
    let blocking = (tokenmill_platform::max_threads() / 4).clamp(2, 4);
    Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(blocking)
        .enable_all()
        .build()
}

fn status(tally: Tally) -> ExitCode {
    if tally.errors == 0 { ExitCode::SUCCESS } else { SOME_ROWS_FAILED.into() }
}

/// Completes at the first signal. The second ends the process, which may be waiting for a full pipe
/// or the disk cache.
fn watch_signals() -> io::Result<oneshot::Receiver<()>> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let first = runtime.block_on(async { stop_signal() })?;
    let (stop, stopped) = oneshot::channel();
    let watch = async {
        first.await;
        let second = stop_signal();
        _ = stop.send(());
        if let Ok(second) = second {
            second.await;
            process::exit(INTERRUPTED.into());
        }
    };
    thread::Builder::new().spawn(move || runtime.block_on(watch))?;
    Ok(stopped)
}

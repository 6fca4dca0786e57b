//! The `tokenmill` command.

mod bench;
mod completions;
mod contents;
mod devices;
mod examples;
mod inspect;
mod list;
mod mistakes;
mod perplexity;
mod pull;
mod report;
mod run;
mod serve;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Instant;

use clap::{CommandFactory, Parser};

use crate::{batch, config, logging, terminal};

/// Runs language models on your own hardware, and serves them over the OpenAI API
#[derive(Parser)]
#[command(name = "tokenmill", version, after_help = examples::OVERVIEW)]
enum Command {
    /// Serve models over the OpenAI API, with a web page
    #[command(after_help = examples::SERVE)]
    Serve(config::Flags),
    /// Answer one prompt, or chat in the terminal
    #[command(after_help = examples::RUN)]
    Run(run::Args),
    /// Answer a file of requests
    #[command(after_help = examples::RUN_BATCH)]
    RunBatch(batch::Args),
    /// Download a model, to use it later or offline
    #[command(after_help = examples::PULL)]
    Pull(pull::Args),
    /// List the models that have been downloaded
    #[command(after_help = examples::LIST)]
    List(list::Args),
    /// Describe a model and the memory that it needs, without loading it
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::Args),
    /// Measure how well a model predicts a text
    #[command(after_help = examples::PERPLEXITY)]
    Perplexity(perplexity::Args),
    /// Measure a model's speed and memory, or a server's speed
    #[command(after_help = examples::BENCH)]
    Bench(bench::Args),
    /// List the CPU and the GPUs, by the names that --device takes
    #[command(after_help = examples::DEVICES)]
    Devices,
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions(completions::Args),
}

/// For this package's binary alone. It is no part of the library's interface.
pub fn main() -> ExitCode {
    let started = Instant::now();
    logging::claim_terminal();
    let command = Command::try_parse_from(arguments());
    let command = command.unwrap_or_else(|error| mistakes::explain(error).exit());
    // `serve` has settings for its log.
    if !matches!(command, Command::Serve(_)) {
        logging::start_for_command();
    }
    let success = |()| ExitCode::SUCCESS;
    let result = match command {
        Command::Serve(flags) => serve::serve(&flags).map(success),
        Command::Run(args) => run::run(args).map(success),
        Command::RunBatch(args) => batch::run_batch(&args),
        Command::Pull(args) => pull::pull(&args).map(success),
        Command::List(args) => list::list(&args).map(success),
        Command::Inspect(args) => inspect::inspect(args).map(success),
        Command::Perplexity(args) => perplexity::perplexity(args).map(success),
        Command::Bench(args) => bench::bench(&args, started).map(success),
        Command::Devices => devices::list().map(success),
        Command::Completions(args) => completions::write(&args, Command::command()).map(success),
    };
    match result {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(mistakes::describe(&error));
            ExitCode::FAILURE
        }
    }
}

/// llama-cpp-python's server has no command, so its flags or variables alone mean `serve`.
fn arguments() -> Vec<OsString> {
    let mut arguments = Vec::from_iter(std::env::args_os());
    let first = arguments.get(1).map(|first| first.to_string_lossy()).unwrap_or_default();
    let is_flag = first.starts_with("--") && !["--", "--help", "--version"].contains(&&*first);
    if is_flag || (arguments.len() == 1 && config::is_set_by_bare_variables()) {
        arguments.insert(1, "serve".into());
    }
    arguments
}

/// A reader such as `head` has all that it wants.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

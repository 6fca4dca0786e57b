//! The `tokenmill` command.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::{batch, bench, config, devices, logging, run, serve, terminal};

/// Runs language models on your own hardware.
#[derive(Parser)]
#[command(version, after_help = "To start: tokenmill serve")]
enum Command {
    /// Serve models over the OpenAI API
    Serve(config::Flags),
    /// Answer one prompt, or chat in the terminal
    Run(run::Args),
    /// Answer a file of requests
    RunBatch(batch::Args),
    /// Measure a model's speed and memory
    Bench(bench::Args),
    /// List the CPU and the GPUs, by the names that --device takes
    Devices,
}

/// For this package's binary alone. It is no part of the library's interface.
pub fn main() -> ExitCode {
    let started = Instant::now();
    logging::claim_terminal();
    let command = Command::parse_from(arguments());
    // `serve` has settings for its log.
    if !matches!(command, Command::Serve(_)) {
        logging::start_for_command();
    }
    let success = |()| ExitCode::SUCCESS;
    let result = match command {
        Command::Serve(flags) => serve::serve(&flags).map(success),
        Command::Run(args) => run::run(args).map(success),
        Command::RunBatch(args) => batch::run_batch(&args),
        Command::Bench(args) => bench::bench(&args, started).map(success),
        Command::Devices => devices::list().map(success),
    };
    match result {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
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

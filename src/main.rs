//! The `tokenmill` command.

mod bench;
mod budget;
mod disk;
mod draft;
mod halt;
mod load;
mod run;
mod serve;
mod terminal;

use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

/// Runs language models on your own hardware.
#[derive(Parser)]
#[command(version, after_help = "To start: tokenmill serve")]
enum Command {
    /// Serve a model over the OpenAI API
    Serve(serve::Args),
    /// Answer one prompt, or chat in the terminal
    Run(run::Args),
    /// Measure a model's speed and memory
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let started = Instant::now();
    let command = Command::parse();
    terminal::start_logging();
    let result = match command {
        Command::Serve(args) => serve::serve(args),
        Command::Run(args) => run::run(args),
        Command::Bench(args) => bench::bench(&args, started),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            terminal::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A reader such as `head` has all that it wants.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

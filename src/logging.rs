//! The log, which goes to standard error.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static CHOSEN: OnceLock<(LogFormat, Level)> = OnceLock::new();
static OWNS_TERMINAL: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogLevel {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

/// The command calls this first. A program that uses the library keeps its terminal to itself.
pub fn claim_terminal() {
    OWNS_TERMINAL.store(true, Ordering::Relaxed);
}

pub fn owns_terminal() -> bool {
    OWNS_TERMINAL.load(Ordering::Relaxed)
}

/// Call this or [`start_for_command`], once.
pub fn start(format: LogFormat, level: Option<LogLevel>) {
    start_with(format, level, Targets::new());
}

/// For commands other than `serve`, whose requests get no line each unless `RUST_LOG` asks.
pub fn start_for_command() {
    let quiet = Targets::new().with_target("tokenmill_server::request_log", Level::WARN);
    start_with(LogFormat::Text, None, quiet);
}

fn start_with(format: LogFormat, level: Option<LogLevel>, usual: Targets) {
    let level = level.map(|level| match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    });
    let from_variable = std::env::var("RUST_LOG").ok().filter(|_| level.is_none());
    let level = level.unwrap_or(Level::INFO);
    let filter = from_variable.and_then(|filter| filter.parse().ok());
    let filter = filter.unwrap_or_else(|| usual.with_default(level));
    // `RUST_LOG` does not hide what the command itself has to say, in either format.
    let filter = filter.with_target(module_path!(), level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
    let lines = lines.log_internal_errors(false);
    let log = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Text => log.with(lines).init(),
        LogFormat::Json => log.with(lines.json().flatten_event(true).with_span_list(false)).init(),
    }
    CHOSEN.get_or_init(|| (format, level));
}

/// Takes a message that must not be printed as plain text: one below the level, or any for JSON or
/// from the library.
pub fn takes(level: Level, message: &str) -> bool {
    match CHOSEN.get() {
        None if owns_terminal() => return false,
        Some(&(LogFormat::Text, least)) => return level > least,
        _ => {}
    }
    match level {
        Level::ERROR => tracing::error!("{message}"),
        Level::WARN => tracing::warn!("{message}"),
        _ => tracing::info!("{message}"),
    }
    true
}

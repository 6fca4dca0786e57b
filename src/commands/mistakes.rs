//! Tips for likely mistakes, such as those that come from the habits of other programs.

use std::{env, io};

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

use crate::config::DEFAULT_MODEL;
use crate::terminal::quoted;

/// The system's code for a missing file, on Unix and on Windows.
const NO_SUCH_FILE: i32 = 2;

const COMMANDS: [(&[&str], &str); 7] = [
    (&["start", "server", "up"], "`tokenmill serve` starts the server"),
    (&["chat", "ask", "generate"], "`tokenmill run MODEL` chats, or answers a prompt"),
    (&["download", "get", "install"], "`tokenmill pull MODEL` downloads a model"),
    (&["ls", "models"], "`tokenmill list` shows the downloaded models"),
    (&["show", "info"], "`tokenmill inspect MODEL` describes a model"),
    (&["version"], "`tokenmill --version` prints it"),
    (
        &["rm", "remove", "delete"],
        "delete the model's folder from the cache, which `tokenmill list` names",
    ),
];

/// Those of llama.cpp and vLLM.
const FLAGS: [(&[&str], &str); 9] = [
    (&["-m", "--model", "--hf-repo"], "name the model with no flag: tokenmill serve model.gguf"),
    (&["-c", "--ctx-size", "--max-model-len", "--context"], "--ctx sets the context"),
    (&["-t"], "--threads sets the threads"),
    (&["-p", "--prompt"], "`serve` takes --port, and `run` takes the prompt after the model"),
    (&["-f", "--file"], "`perplexity` takes the file after the model, and `run` from a pipe"),
    (
        &["-n", "--n-gpu-layers"],
        "--gpu-layers limits the layers on a GPU, and --max-tokens a reply",
    ),
    (&["--served-model-name"], "--alias names the model"),
    (&["--max-num-seqs", "--parallel"], "--max-running limits the replies computed at once"),
    (&["--jinja", "--enable-auto-tool-choice"], "leave it out: templates and tools always work"),
];

pub fn explain(mut error: Error) -> Error {
    let typed = |kind| match error.get(kind) {
        Some(ContextValue::String(text)) => Some(text.as_str()),
        _ => None,
    };
    let tip = match error.kind() {
        ErrorKind::InvalidSubcommand => typed(ContextKind::InvalidSubcommand).and_then(for_command),
        ErrorKind::UnknownArgument => typed(ContextKind::InvalidArg).and_then(for_argument),
        ErrorKind::InvalidValue => typed(ContextKind::InvalidArg).and_then(for_value_of),
        ErrorKind::MissingRequiredArgument => match error.get(ContextKind::InvalidArg) {
            Some(ContextValue::Strings(missing)) => missing.iter().find_map(|it| for_missing(it)),
            _ => None,
        },
        _ => None,
    };
    if let Some(tip) = tip {
        // Clap's own guesses go by spelling, and would be wrong here.
        error.remove(ContextKind::SuggestedSubcommand);
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::SuggestedValue);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn find(table: &[(&[&str], &str)], word: &str) -> Option<String> {
    table.iter().find(|(words, _)| words.contains(&word)).map(|(_, tip)| tip.to_string())
}

fn for_command(word: &str) -> Option<String> {
    let serve = || format!("to serve that model: tokenmill serve {}", quoted(word));
    find(&COMMANDS, word).or_else(|| word.contains(['/', '\\', '.']).then(serve))
}

fn for_argument(word: &str) -> Option<String> {
    let extra = "a prompt or a path with spaces needs quotes, and a command takes one model";
    if word.starts_with('-') { find(&FLAGS, word) } else { Some(extra.into()) }
}

fn for_value_of(flag: &str) -> Option<String> {
    let tip = "other types come as GGUF files: name one, or org/repo:Q4_K_M, with no --quant";
    flag.starts_with("--quant ").then(|| tip.into())
}

fn for_missing(argument: &str) -> Option<String> {
    match argument {
        "<MODEL>" => Some(format!("try {DEFAULT_MODEL}, or a name from `tokenmill list`")),
        "<SHELL>" => Some("name your shell: bash, zsh or fish".into()),
        _ => None,
    }
}

/// A failure's message, with advice if it ends on a missing file. Some causes are only text by then.
pub fn describe(error: &anyhow::Error) -> String {
    let message = format!("{error:#}");
    let is_missing = message.ends_with(&io::Error::from_raw_os_error(NO_SUCH_FILE).to_string());
    match env::current_dir() {
        Ok(here) if is_missing => {
            format!("{message}. Check the path; a relative one starts at {}", here.display())
        }
        _ => message,
    }
}

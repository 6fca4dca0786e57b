//! What the user sees. Results go to standard output, and everything else to standard error.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tracing::Level;

use crate::logging;

/// Smaller downloads are over before anyone could read about them.
const QUIET_DOWNLOAD_BYTES: u64 = 1 << 20;

/// A line for the user. Unlike `eprintln!`, this survives a closed standard error.
pub fn note(message: impl Display) {
    say(Level::INFO, "", &message.to_string());
}

pub fn warn(message: impl Display) {
    say(Level::WARN, "warning: ", &message.to_string());
}

pub fn error(message: impl Display) {
    say(Level::ERROR, "error: ", &message.to_string());
}

fn say(level: Level, label: &str, message: &str) {
    if !logging::takes(level, message) {
        let _ = io::stderr().write_all(printable(&format!("{label}{message}\n")).as_bytes());
    }
}

/// Writes a result at once.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(printable(text).as_bytes())?;
    stdout.flush()
}

/// Writes a model's reasoning at once. It is no result, so it goes to standard error.
pub fn muse(text: &str) {
    let mut stderr = io::stderr().lock();
    let is_styled = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let (dim, plain) = if is_styled { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
    let _ = write!(stderr, "{dim}{}{plain}", printable(text));
}

/// Text from a model, its files or the hub must not move the cursor or command the terminal. A pipe
/// may end in a terminal too.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\r' => {}
            '\n' | '\t' => safe.push(character),
            _ if character.is_control() => safe.extend(character.escape_unicode()),
            _ => safe.push(character),
        }
    }
    safe
}

/// For a cell of a table, which must not pass for further cells or rows.
pub fn one_line(text: &str) -> String {
    text.replace('\n', r"\n").replace('\t', r"\t")
}

/// One word of a command to paste into bash, zsh or fish.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,+@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    // fish reads a backslash even between single quotes.
    let escape = |c: char| if matches!(c, '\'' | '\\') { format!("'\\{c}'") } else { c.into() };
    format!("'{}'", String::from_iter(word.chars().map(escape)))
}

/// A progress bar on a terminal, and one line for each transfer anywhere else.
#[derive(Default)]
pub struct Downloads(RefCell<Option<ProgressBar>>);

impl tokenmill_hub::Progress for Downloads {
    fn start(&self, file: &str, done: u64, total: u64) {
        if total < QUIET_DOWNLOAD_BYTES {
            return;
        }
        let verb = if done == 0 { "Downloading" } else { "Resuming" };
        note(format_args!("{verb} {file} ({})", HumanBytes(total)));
        if !logging::owns_terminal() {
            return;
        }
        let style =
            ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec}, {eta} left")
                .expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_position(done);
        bar.reset_eta();
        self.0.replace(Some(bar));
    }

    fn advance(&self, done: u64) {
        if let Some(bar) = &*self.0.borrow() {
            bar.set_position(done);
        }
    }

    fn finish(&self) {
        if let Some(bar) = self.0.take() {
            bar.finish_and_clear();
        }
    }

    fn note(&self, message: &str) {
        note(format_args!("note: {message}"));
    }
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_are_shown_and_text_is_kept() {
        assert_eq!(printable("é\t👩‍🔬\r\n"), "é\t👩‍🔬\n");
        assert_eq!(printable("\x1b[2J\u{9b}\x08\x7f"), r"\u{1b}[2J\u{9b}\u{8}\u{7f}");
    }
}

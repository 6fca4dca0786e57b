//! Results, as a table for people or as JSON for programs.

use anyhow::Result;
use serde::Serialize;

use crate::terminal::{self, one_line};

#[derive(clap::Args)]
pub struct Format {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<R: Serialize>(&self, report: &R, table: impl Fn(&R) -> String) -> Result<()> {
        let text = match self.json {
            true => escape_controls(&serde_json::to_string_pretty(report)?),
            false => table(report),
        };
        Ok(terminal::print(&(text + "\n"))?)
    }
}

/// JSON lets the control characters from 0x7f up stand as they are, and a terminal obeys some.
pub fn escape_controls(json: &str) -> String {
    let escape = |character: char| match character {
        '\x7f'..='\u{9f}' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    json.chars().map(escape).collect()
}

/// A line for each value, after its label.
pub fn labelled<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let line = |(label, value): (_, String)| format!("{label:<16}{}", one_line(&value));
    Vec::from_iter(rows.into_iter().map(line)).join("\n")
}

//! `tokenmill list`.

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tokenmill_hub::{Entry, Inventory, Kind, State};

use super::contents::Contents;
use super::report::Format;
use crate::source::check_config;
use crate::terminal::{note, one_line, quoted};

/// A longer name pushes only its own row aside.
const MAX_NAME_COLUMNS: usize = 80;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    cache: String,
    models: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    kind: &'static str,
    status: Status,
    bytes: u64,
    path: Option<String>,
    #[serde(skip)]
    summary: String,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Complete,
    Incomplete,
    Unsupported,
}

pub fn list(args: &Args) -> Result<()> {
    let Inventory { cache, entries } = tokenmill_hub::inventory(check_config)?;
    let cache = cache.to_string_lossy().into_owned();
    let report = Report { cache, models: entries.into_iter().map(Row::new).collect() };
    if !args.format.json {
        if report.models.is_empty() {
            note(format_args!("No model is in {}. `tokenmill pull` downloads one", report.cache));
            return Ok(());
        }
        note(format_args!("Models in {}:", report.cache));
    }
    args.format.print(&report, Report::table)
}

impl Row {
    fn new(Entry { name, kind, state, bytes }: Entry) -> Self {
        let (path, contents) = match &state {
            State::Complete(path) if kind == Kind::Adapter => (Some(path), Some(Contents::Adapter)),
            State::Complete(path) => (Some(path), Contents::at(path).ok()),
            State::Incomplete | State::Unusable => (None, None),
        };
        let (kind, status, summary) = match contents {
            Some(Contents::Model(info)) => {
                let summary = format!("{}, {}", info.architecture, info.weight_type);
                (Kind::Model, Status::Complete, summary)
            }
            Some(Contents::Projector(_)) => {
                (Kind::Projector, Status::Complete, "an encoder for --mmproj".into())
            }
            Some(Contents::Adapter) => {
                (Kind::Adapter, Status::Complete, "an adapter for --lora".into())
            }
            None if state == State::Incomplete => {
                (kind, Status::Incomplete, "incomplete; pull it again to resume".into())
            }
            None => (kind, Status::Unsupported, "unsupported; `tokenmill inspect` says why".into()),
        };
        let kind = match kind {
            Kind::Model => "model",
            Kind::Projector => "projector",
            Kind::Adapter => "adapter",
        };
        let path = path.map(|path| path.to_string_lossy().into());
        Self { name, kind, status, bytes, path, summary }
    }
}

impl Report {
    fn table(&self) -> String {
        let names = Vec::from_iter(self.models.iter().map(|row| one_line(&quoted(&row.name))));
        let widths = names.iter().map(|name| name.chars().count());
        let width = widths.filter(|&width| width <= MAX_NAME_COLUMNS).max().unwrap_or(0);
        let lines = names.iter().zip(&self.models).map(|(name, row)| {
            format!("{name:<width$}  {:>11}  {}", HumanBytes(row.bytes).to_string(), row.summary)
        });
        Vec::from_iter(lines).join("\n")
    }
}

//! `--lora`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{Adapter, LoadOptions, Model, Outline};

use crate::terminal::Downloads;
use crate::values::in_home;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Adapters")]
pub struct AdapterArgs {
    /// A LoRA adapter, for requests whose model is NAME, or without NAME= for the model's own: a
    /// PEFT folder, a GGUF file or org/repo; may be repeated
    #[arg(long, value_name = "NAME=PATH", value_parser = choice)]
    lora: Vec<Choice>,
}

#[derive(Clone)]
struct Choice {
    name: Option<String>,
    source: String,
}

fn choice(text: &str) -> Result<Choice, &'static str> {
    // Training runs are often saved in folders such as `lr=0.001`.
    let (name, source) = match text.split_once('=') {
        Some(parts) if !Path::new(text).exists() => parts,
        _ => ("", text),
    };
    if source.trim().is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err("give NAME=PATH, such as sql=adapters/sql");
    }
    Ok(Choice { name: (!name.is_empty()).then(|| name.into()), source: in_home(source) })
}

/// An adapter whose files are open, and whose weights are still to be read.
pub struct AdapterFiles<'a> {
    choice: &'a Choice,
    pub checkpoint: Arc<Checkpoint>,
}

impl AdapterArgs {
    pub fn names(&self) -> Vec<String> {
        self.lora.iter().filter_map(|choice| choice.name.clone()).collect()
    }

    /// The name of the one adapter, for a command that cannot choose among several.
    pub fn only(&self) -> Result<Option<String>> {
        ensure!(self.lora.len() <= 1, "this command uses one adapter, so give --lora once");
        Ok(self.names().pop())
    }

    /// `taken` are the model's own names.
    pub fn check_names(&self, taken: &[&str]) -> Result<()> {
        for (index, Choice { name, .. }) in self.lora.iter().enumerate() {
            let is_repeat = self.lora[..index].iter().any(|earlier| earlier.name == *name);
            let Some(name) = name else {
                ensure!(!is_repeat, "two adapters have no name. Give --lora as NAME=PATH");
                continue;
            };
            ensure!(!is_repeat, "two adapters are called `{name}`. Give each its own name");
            ensure!(
                name != "default" && !taken.contains(&name.as_str()),
                "`{name}` means the model itself. Give the adapter another name, or no name to \
                 apply it to requests for the model"
            );
        }
        Ok(())
    }

    /// Downloads them if need be.
    pub fn open(&self) -> Result<Vec<AdapterFiles<'_>>> {
        self.lora.iter().map(Choice::open).collect()
    }

    /// Those that need no download.
    pub fn open_local(&self) -> Result<Vec<AdapterFiles<'_>>> {
        let local = self.lora.iter().filter(|choice| tokenmill_hub::is_local(&choice.source));
        local.map(Choice::open).collect()
    }
}

impl Choice {
    fn open(&self) -> Result<AdapterFiles<'_>> {
        let open = || -> Result<_> {
            let path = tokenmill_hub::resolve_adapter(&self.source, &Downloads::default())?;
            Ok(AdapterFiles { choice: self, checkpoint: Checkpoint::open_adapter(&path)?.into() })
        };
        open().with_context(|| self.unusable())
    }

    fn unusable(&self) -> String {
        format!("cannot use the adapter {}", self.source)
    }
}

impl AdapterFiles<'_> {
    pub fn name(&self) -> Option<&str> {
        self.choice.name.as_deref()
    }

    /// Roughly what its weights will take.
    pub fn bytes(&self) -> u64 {
        let files = self.checkpoint.weight_files().iter();
        files.filter_map(|path| Some(path.metadata().ok()?.len())).sum()
    }
}

/// Finds an adapter that does not fit, without reading the model's weights.
pub fn check(files: &[AdapterFiles], model: &Checkpoint) -> Result<()> {
    let read = || Outline::read(model, &LoadOptions::default()).ok();
    // What is wrong with the model itself is for its own load to say.
    let Some(outline) = files.first().and_then(|_| read()) else { return Ok(()) };
    files.iter().try_for_each(|AdapterFiles { choice, checkpoint }| {
        outline.check_adapter(checkpoint).with_context(|| choice.unusable())
    })
}

pub fn load(files: &[AdapterFiles], model: &Model) -> Result<Vec<Arc<Adapter>>> {
    let load = |AdapterFiles { choice, checkpoint }: &AdapterFiles| {
        Adapter::load(model, checkpoint).map(Arc::new).with_context(|| choice.unusable())
    };
    files.iter().map(load).collect()
}

//! `tokenmill pull`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tokenmill_formats::Checkpoint;
use tokenmill_hub::{FetchError, HubError};
use tokenmill_model::ModelInfo;
use tokenmill_tokenizer::Tokenizer;

use super::contents::Contents;
use crate::config::DEFAULT_MODEL;
use crate::source::{Source, advised};
use crate::terminal::{Downloads, note, print, quoted, warn};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(help = format!("org/repo, org/repo:Q4_K_M or org/repo:FILE.gguf [default: {DEFAULT_MODEL}]"))]
    model: Option<String>,
    /// Leave out the image or audio encoder that lies beside a GGUF model
    #[arg(long)]
    text_only: bool,
}

pub fn pull(args: &Args) -> Result<()> {
    let name = args.model.as_deref().unwrap_or(DEFAULT_MODEL);
    let (path, contents) = fetch(name)?;
    let flags = match contents {
        Contents::Model(_) if args.model.is_none() => String::new(),
        Contents::Model(info) if path.is_file() && !args.text_only => {
            let projector = fetch_projector(name, &info)?;
            let projector = projector.map(|name| format!(" --mmproj {}", quoted(&name)));
            format!(" {}{}", quoted(name), projector.unwrap_or_default())
        }
        Contents::Model(_) => format!(" {}", quoted(name)),
        Contents::Projector(_) => format!(" MODEL --mmproj {}", quoted(name)),
        Contents::Adapter => format!(" MODEL --lora {}", quoted(name)),
    };
    print(&format!("{}\n", path.display()))?;
    let state = if tokenmill_hub::is_local(name) { "needs no download" } else { "is in the cache" };
    note(format_args!("{name} {state}. To serve it:\n  tokenmill serve{flags}"));
    Ok(())
}

fn fetch(name: &str) -> Result<(PathBuf, Contents)> {
    let path = match Source::named(name).resolve() {
        Ok(resolved) => resolved.path,
        Err(error) => return fetch_adapter(name, error).map(|path| (path, Contents::Adapter)),
    };
    let read = || {
        let files = Checkpoint::open(&path)?;
        let contents = Contents::read(&files)?;
        if let Contents::Model(_) = contents {
            Tokenizer::from_checkpoint(&files)?;
        }
        anyhow::Ok(contents)
    };
    let contents =
        read().map_err(advised).with_context(|| format!("{name} is here, but cannot be used"))?;
    Ok((path, contents))
}

/// `error` is why the repository gave no model.
fn fetch_adapter(name: &str, error: anyhow::Error) -> Result<PathBuf> {
    let Some(HubError::Fetch { cause: FetchError::NoModel, .. }) = error.downcast_ref() else {
        return Err(error);
    };
    match tokenmill_hub::resolve_adapter(name, &Downloads::default()) {
        Err(HubError::Fetch { cause: FetchError::MissingFile(_), .. }) => Err(error),
        outcome => Ok(outcome?),
    }
}

/// The name of the repository's projector, if it has one that suits the model.
fn fetch_projector(model: &str, info: &ModelInfo) -> Result<Option<String>> {
    let advice = "cannot fetch the model's image or audio encoder, which --text-only leaves out";
    let Some(name) = tokenmill_hub::find_projector(model).context(advice)? else { return Ok(None) };
    let path = Source::named(&name).resolve().context(advice)?.path;
    let check = || match Contents::at(&path)? {
        Contents::Projector(tower) => Ok(tower.check_fits(info)?),
        _ => bail!("it holds no encoder"),
    };
    let unusable = |error| {
        warn(format_args!("the model takes only text, since {name} cannot be used: {error:#}"))
    };
    Ok(check().map_err(unusable).ok().map(|()| name))
}

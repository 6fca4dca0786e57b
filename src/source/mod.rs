//! Where a model's files are.

mod advice;
mod guess;

use std::fmt;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use glob::Pattern;
use serde_json::Value;
use tokenmill_formats::Checkpoint;
use tokenmill_hub::Resolved;
use tokenmill_model::Outline;

use crate::terminal::Downloads;
pub use advice::advised;

pub struct Source {
    /// A path, `org/repo` or `org/repo:tag`.
    name: String,
    /// What the name of the repository's file must match.
    pattern: Option<Pattern>,
}

/// Refuses a safetensors model by its settings, before its weights are downloaded.
pub fn check_config(config: &Value) -> Result<(), String> {
    Outline::check(config).map_err(|error| advised(error).to_string())
}

pub fn is_gguf_adapter(files: &Checkpoint) -> bool {
    let Checkpoint::Gguf(file) = files else { return false };
    matches!(file.metadata().string("general.type"), Ok(Some("adapter")))
}

impl Source {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), pattern: None }
    }

    /// `file` is a GGUF file's name, or a pattern such as `*q8_0.gguf`.
    pub fn in_repository(repository: &str, file: &str) -> Result<Self> {
        if !file.contains(['*', '?', '[']) {
            return Ok(Self::named(&format!("{repository}:{file}")));
        }
        let pattern = Pattern::new(file).with_context(|| format!("`{file}` is not a pattern"))?;
        // The hub finds a file by its weight type or its ending, which is how such patterns end.
        let pieces = file.trim_end_matches("gguf").rsplit(['*', '?', '[', ']']);
        let tag = pieces.map(|piece| piece.trim_matches(['-', '.', '_'])).find(|tag| tag.len() > 1);
        let name = tag.map_or(repository.into(), |tag| format!("{repository}:{tag}"));
        Ok(Self { name, pattern: Some(pattern) })
    }

    pub fn is_local(&self) -> bool {
        tokenmill_hub::is_local(&self.name)
    }

    /// Downloads the model if need be.
    pub fn resolve(&self) -> Result<Resolved> {
        let resolved = tokenmill_hub::resolve(&self.name, check_config, &Downloads::default());
        let resolved = resolved.map_err(|error| {
            match error.may_be_misspelt().then(|| guess::meant(&self.name)).flatten() {
                Some(meant) => anyhow!("{error}. Did you mean `{meant}`?"),
                None => error.into(),
            }
        })?;
        if let Some(pattern) = &self.pattern {
            let path = &resolved.path;
            let mut endings = path.ancestors().filter_map(|start| path.strip_prefix(start).ok());
            ensure!(
                endings.any(|ending| pattern.matches_path(ending)),
                "{self} is {}, which does not match `{pattern}`. Give the file's whole name",
                resolved.name,
            );
        }
        Ok(resolved)
    }

    /// Its files, which are downloaded if need be.
    pub fn open(&self) -> Result<Checkpoint> {
        Checkpoint::open(&self.resolve()?.path).map_err(advised)
    }

    /// Like [`Self::open`] for the served model, and with what to call it.
    pub fn open_model(&self) -> Result<(Checkpoint, String)> {
        let Resolved { path, name } = self.resolve()?;
        let files = Checkpoint::open(&path).map_err(|error| self.cannot_load(error))?;
        ensure!(
            !is_gguf_adapter(&files),
            "{self} is an adapter. Name its base model, and give this to --lora"
        );
        Ok((files, name))
    }

    pub fn cannot_load(&self, cause: impl Into<Error>) -> Error {
        let error = advised(cause);
        match error.to_string().starts_with(&format!("{self}: ")) {
            true => anyhow!("cannot load {error:#}"),
            false => error.context(format!("cannot load {self}")),
        }
    }

    /// What to call the model, known without a download. It has no slash.
    pub fn default_id(&self) -> String {
        if Path::new(&self.name).exists()
            && let Ok(resolved) = self.resolve()
        {
            return resolved.name;
        }
        let last = self.name.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next();
        let last = last.unwrap_or_default();
        let (repository, tag) = last.split_once(':').unwrap_or((last, ""));
        let model = repository.trim_end_matches("-GGUF").trim_end_matches("-gguf");
        match last.rsplit(':').next().and_then(|file| file.strip_suffix(".gguf")) {
            Some(stem) => stem.into(),
            None if tag.is_empty() => model.into(),
            None => format!("{model}-{tag}"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::Source;

    #[test]
    fn a_pattern_is_looked_up_by_its_last_word() {
        for (file, name) in [
            ("*q8_0.gguf", "o/r:q8_0"),
            ("m*-Q4_K_M*", "o/r:Q4_K_M"),
            ("*.Q4_0.*gguf", "o/r:Q4_0"),
            ("*.gguf", "o/r"),
            ("sub/m.gguf", "o/r:sub/m.gguf"),
        ] {
            assert_eq!(Source::in_repository("o/r", file).unwrap().name, name);
        }
    }

    #[test]
    fn a_model_that_is_not_here_has_an_id_too() {
        for (name, id) in [
            ("org/Small", "Small"),
            ("org/Small-GGUF:Q4_K_M", "Small-Q4_K_M"),
            ("org/Small-GGUF:small.q8_0.gguf", "small.q8_0"),
            ("absent/folder/small.gguf", "small"),
        ] {
            assert_eq!(Source::named(name).default_id(), id);
        }
    }
}

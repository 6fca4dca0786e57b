//! What to do about files that do not load. The crates that read them only say what is wrong.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Error, anyhow};
use tokenmill_formats::FormatError;
use tokenmill_model::LoadError;
use tokenmill_tokenizer::TokenizerError;

pub fn advised(error: impl Into<Error>) -> Error {
    let error = error.into();
    let advice = (error.downcast_ref().and_then(for_model))
        .or_else(|| error.downcast_ref().and_then(for_tokenizer))
        .or_else(|| error.downcast_ref().and_then(for_file));
    match advice {
        Some(advice) => anyhow!("{error:#}. {advice}"),
        None => error,
    }
}

fn for_model(error: &LoadError) -> Option<&'static str> {
    match error {
        LoadError::Format(error) => for_file(error),
        LoadError::UnsupportedArchitecture { .. } => {
            Some("Choose a model of one of those families")
        }
        LoadError::MissingTensor(_)
        | LoadError::Shape { .. }
        | LoadError::Type { .. }
        | LoadError::UnusedTensor { .. } => Some(
            "The files are of an unsupported variant, or of different models. Try the publisher's \
             own repository",
        ),
        _ => None,
    }
}

fn for_tokenizer(error: &TokenizerError) -> Option<&'static str> {
    match error {
        TokenizerError::Format(error) => for_file(error),
        TokenizerError::Invalid { .. } => {
            Some("Get the tokenizer's files from the repository that the model is based on")
        }
        TokenizerError::Unsupported { .. } => {
            Some("Use the model's safetensors repository, with --quant if it is too large")
        }
        _ => None,
    }
}

fn for_file(error: &FormatError) -> Option<&'static str> {
    match error {
        FormatError::UnsupportedType { .. } => {
            Some("Use another file of this model, such as its Q4_K_M or Q8_0")
        }
        FormatError::Io { cause, .. } if cause.kind() == ErrorKind::PermissionDenied => {
            Some("Let this user read it")
        }
        FormatError::Invalid { path, problem }
            if problem.contains("not a GGUF file") && holds_settings(path) =>
        {
            Some("Name a model's whole folder, or give a file of settings to `serve --config`")
        }
        // A problem that has a remedy of its own gives it after a semicolon.
        FormatError::Invalid { problem, .. }
            if !problem.contains("; ") || problem.ends_with("cut short") =>
        {
            Some("Check the path, or download or copy the whole model again")
        }
        _ => None,
    }
}

fn holds_settings(path: &Path) -> bool {
    path.extension().is_some_and(|own| ["json", "toml", "yaml", "yml"].iter().any(|it| own == *it))
}

//! `--draft`.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use tokenmill_engine::{DraftSource, Drafting, MAX_DRAFT_TOKENS};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{
    Backend, Context, LoadError, LoadOptions, Model, Outline, has_next_token_head,
};
use tokenmill_tokenizer::Tokenizer;

use crate::source::Source;
use crate::values::one_to;

pub const PROMPT_LOOKUP: &str = "prompt-lookup";
const HEAD: &str = "mtp";

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Speculative decoding")]
pub struct DraftArgs {
    /// Guess tokens ahead, from the text so far, with the model's own next-token head, or with a
    /// smaller model. The output stays the same
    #[arg(long, value_name = "prompt-lookup|mtp|MODEL")]
    draft: Option<String>,
    /// Always guess this many [default: as many as pay, which may be none]
    #[arg(long, value_name = "N", requires = "draft", value_parser = one_to(MAX_DRAFT_TOKENS))]
    draft_tokens: Option<usize>,
}

#[derive(Clone)]
pub struct Draft {
    /// `None` for prompt lookup and for the served model's own head.
    pub model: Option<Arc<Model>>,
    uses_head: bool,
    fixed_tokens: Option<usize>,
}

impl DraftArgs {
    fn model_name(&self) -> Option<&str> {
        self.draft.as_deref().filter(|name| ![PROMPT_LOOKUP, HEAD].contains(name))
    }

    /// Whether the model in `files` is to be loaded with its next-token head.
    pub fn uses_head(&self, files: &Checkpoint) -> bool {
        self.draft.as_deref() == Some(HEAD) && has_next_token_head(files)
    }

    /// Refuses to draft with a head that the model in `files` lacks.
    pub fn check_head(&self, files: &Checkpoint) -> Result<()> {
        if self.draft.as_deref() == Some(HEAD) && !has_next_token_head(files) {
            bail!("cannot use --draft {HEAD}: {}", LoadError::NoNextTokenHead);
        }
        Ok(())
    }

    /// The draft model's files, if there is such a model.
    pub fn open(&self) -> Result<Option<Checkpoint>> {
        let Some(name) = self.model_name() else { return Ok(None) };
        Source::named(name).open().map(Some).with_context(|| unusable(name))
    }

    /// For a model that generates nothing.
    pub fn refuse(&self) -> Result<()> {
        ensure!(
            self.draft.is_none(),
            "--draft speeds up generation, and this model cannot generate. Leave it out for this \
             model"
        );
        Ok(())
    }

    /// Opens a draft model that needs no download.
    pub fn check(&self) -> Result<()> {
        if self.model_name().is_some_and(tokenmill_hub::is_local) {
            self.open()?;
        }
        Ok(())
    }

    /// `files` come from [`Self::open`]. `served` is the tokenizer of the model that checks guesses.
    pub fn outline(
        &self,
        files: Option<&Checkpoint>,
        served: &Tokenizer,
        options: &LoadOptions,
    ) -> Result<Option<Outline>> {
        let Some((name, files)) = self.model_name().zip(files) else { return Ok(None) };
        let read = || -> Result<_> {
            check_same_tokens(served, &Tokenizer::from_checkpoint(files)?)?;
            let outline = Outline::read(files, options)?;
            ensure!(outline.info.abilities.generates, "it cannot generate text");
            Ok(Some(outline))
        };
        read().with_context(|| unusable(name))
    }

    pub fn load(
        &self,
        files: Option<&Checkpoint>,
        served: &Tokenizer,
        backend: Arc<dyn Backend>,
        options: &LoadOptions,
    ) -> Result<Option<Draft>> {
        let uses_head = options.next_token_head;
        let Some(name) = self.draft.as_ref().filter(|name| *name != HEAD || uses_head) else {
            return Ok(None);
        };
        self.outline(files, served, options)?;
        let load = |checkpoint| Model::load(checkpoint, backend, options).map(Arc::new);
        let model = files.map(load).transpose().with_context(|| unusable(name))?;
        Ok(Some(Draft { model, uses_head, fixed_tokens: self.draft_tokens }))
    }
}

fn unusable(name: &str) -> String {
    format!("--draft takes {PROMPT_LOOKUP}, {HEAD} or a model, and cannot use {name}")
}

impl Draft {
    /// The same way of guessing, with other weights.
    pub fn with_model(&self, model: Option<Arc<Model>>) -> Self {
        Self { model, ..*self }
    }

    pub fn start(&self, context: impl FnOnce(&Arc<Model>) -> Result<Context>) -> Result<Drafting> {
        let source = match &self.model {
            Some(model) => DraftSource::Model(Box::new(context(model)?)),
            None if self.uses_head => DraftSource::Head,
            None => DraftSource::PromptLookup,
        };
        Ok(Drafting { source, fixed_tokens: self.fixed_tokens })
    }
}

fn check_same_tokens(served: &Tokenizer, draft: &Tokenizer) -> Result<()> {
    for id in 0..served.vocab_size().max(draft.vocab_size()) as u32 {
        let tokens = [served, draft].map(|tokenizer| real_token(tokenizer, id));
        if tokens[0] != tokens[1] {
            let [served, draft] = tokens.map(|bytes| match bytes {
                Some(bytes) => format!("\"{}\"", bytes.escape_ascii()),
                None => "missing".into(),
            });
            bail!(
                "token {id} is {draft} in the draft model and {served} in the main one. Choose a \
                 draft model with the same tokenizer"
            );
        }
    }
    Ok(())
}

/// Models of one family pad their vocabulary to different sizes, which GGUF fills with `[PAD123]`.
fn real_token(tokenizer: &Tokenizer, id: u32) -> Option<&[u8]> {
    let bytes = tokenizer.token_bytes(id);
    let is_padding = bytes.starts_with(b"[PAD") && bytes == format!("[PAD{id}]").as_bytes();
    (!bytes.is_empty() && !is_padding).then_some(bytes)
}

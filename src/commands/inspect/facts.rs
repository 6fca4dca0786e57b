//! What `inspect` finds out. The fields are the keys of its JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tokenmill_chat::reply::Detection;
use tokenmill_formats::{Checkpoint, Metadata, Tensor, WeightType};
use tokenmill_model::{Dimensions, Modality};
use tokenmill_tokenizer::Tokenizer;

use crate::load::{Forecast, TemplateArgs};

#[derive(Serialize)]
pub struct Facts {
    pub model: String,
    pub files: Vec<String>,
    pub architecture: &'static str,
    pub parameters: usize,
    pub layers: usize,
    pub hidden_size: usize,
    pub attention_heads: usize,
    pub key_value_heads: usize,
    pub sliding_window: Option<usize>,
    pub recurrent: bool,
    pub trained_context: usize,
    pub max_context: usize,
    pub inputs: Vec<&'static str>,
    pub generates: bool,
    pub embedding_size: Option<usize>,
    pub labels: Option<usize>,
    /// The type of most parameters, after `--quant`.
    pub weight_type: &'static str,
    pub stored_types: Vec<StoredType>,
    pub tokenizer: Vocabulary,
    pub chat_template: Option<Template>,
    pub memory: Memory,
    /// What `serve` would print here and now, whose wording may change.
    #[serde(skip)]
    pub plan: Vec<String>,
}

#[derive(Serialize)]
pub struct StoredType {
    pub weight_type: &'static str,
    pub tensors: usize,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Vocabulary {
    pub kind: &'static str,
    pub tokens: usize,
    /// What a raw prompt starts with.
    pub start_tokens: Vec<String>,
    pub end_tokens: Vec<String>,
}

#[derive(Serialize)]
pub struct Template {
    pub origin: String,
    pub tool_format: &'static str,
    /// The template writes calls in a format that is not known, so the generic one stands in.
    #[serde(skip)]
    pub is_fallback: bool,
    pub thinking_end: Option<&'static str>,
    pub source: String,
}

#[derive(Serialize)]
pub struct Memory {
    pub context: usize,
    pub weight_bytes: u64,
    pub cache_bytes: u64,
    /// Why the model would not load on this machine now.
    pub problem: Option<String>,
}

impl Facts {
    pub fn new(forecast: Forecast, files: &Checkpoint, args: &TemplateArgs) -> Result<Self> {
        let Forecast { info, tokenizer, media, context, weight_bytes, cache_bytes, .. } = forecast;
        let dimensions = Dimensions::read(files)?;
        let modalities =
            [(Modality::Image, "image"), (Modality::Video, "video"), (Modality::Audio, "audio")];
        let taken = modalities.into_iter().filter(|(it, _)| media.iter().any(|own| own.takes(*it)));
        let chat_template = forecast.template.map(|template| {
            let source = template.source().into();
            let Detection { syntax, is_fallback } = args.settings().detect(template, &tokenizer);
            let (tool_format, thinking_end) =
                (syntax.format.name, syntax.thinking.map(|it| it.close));
            Template { origin: args.origin(files), tool_format, is_fallback, thinking_end, source }
        });
        let problem = forecast.plan.as_ref().err().map(|error| format!("{error:#}"));
        Ok(Self {
            model: forecast.name,
            files: files.weight_files().iter().map(|path| path.to_string_lossy().into()).collect(),
            architecture: info.architecture,
            parameters: info.parameters,
            layers: dimensions.layers,
            hidden_size: info.hidden_size,
            attention_heads: dimensions.heads,
            key_value_heads: dimensions.key_heads,
            sliding_window: dimensions.window,
            recurrent: dimensions.is_recurrent,
            trained_context: info.trained_context,
            max_context: info.max_context,
            inputs: ["text"].into_iter().chain(taken.map(|(_, name)| name)).collect(),
            generates: info.abilities.generates,
            embedding_size: info.abilities.embedding_size,
            labels: info.abilities.labels,
            weight_type: info.weight_type.name(),
            stored_types: stored_types(files),
            tokenizer: Vocabulary::new(files, &tokenizer)?,
            chat_template,
            memory: Memory { context, weight_bytes, cache_bytes, problem },
            plan: forecast.plan.unwrap_or_default(),
        })
    }
}

/// The largest first. A tensor of an unsupported type is one that the model does not read.
fn stored_types(files: &Checkpoint) -> Vec<StoredType> {
    let mut by_type = BTreeMap::<WeightType, Vec<Tensor>>::new();
    for tensor in files.tensor_names().filter_map(|name| files.tensor(name).ok()?) {
        by_type.entry(tensor.weight_type()).or_default().push(tensor);
    }
    let mut types = Vec::from_iter(by_type.into_iter().map(|(weight_type, tensors)| StoredType {
        weight_type: weight_type.name(),
        tensors: tensors.len(),
        bytes: tensors.iter().map(|tensor| tensor.byte_len() as u64).sum(),
    }));
    types.sort_by_key(|stored| Reverse(stored.bytes));
    types
}

impl Vocabulary {
    fn new(files: &Checkpoint, tokenizer: &Tokenizer) -> Result<Self> {
        let kind = match files {
            Checkpoint::Gguf(file) => kind(file.metadata()),
            Checkpoint::Folder(folder) => kind(&Tokenizer::with_metadata(folder)?.1),
        };
        let spell = |&id: &u32| String::from_utf8_lossy(tokenizer.token_bytes(id)).into_owned();
        Ok(Self {
            kind,
            tokens: tokenizer.vocab_size(),
            start_tokens: tokenizer.leading_tokens().iter().map(spell).collect(),
            end_tokens: tokenizer.end_tokens().iter().map(spell).collect(),
        })
    }
}

fn kind(metadata: &Metadata) -> &'static str {
    match metadata.string("tokenizer.ggml.model") {
        Ok(Some("bert")) => "WordPiece",
        Ok(Some("t5")) => "Unigram",
        _ => "BPE",
    }
}

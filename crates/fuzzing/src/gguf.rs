//! A GGUF file, through to its tokenizer, its outline and a step on the CPU.
//!
//! An input is a file's header, which zeros follow. Or it is JSON: a fixture's name under `file`,
//! and all the metadata that the fixture is to have. A key that starts with a dot is the
//! architecture's, so it keeps its meaning in another input.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value as Json, json};
use tokenmill_formats::{Checkpoint, Metadata, Value};
use tokenmill_model::{
    Adapter, Batch, CacheType, Context, Dimensions, LoadOptions, Model, Outline, Tower,
    has_next_token_head, model_identity,
};
use tokenmill_tokenizer::Tokenizer;

use super::support::{bytes, cpu, files, fixture};

/// More than any fixture has.
const FILE_BYTES: u64 = 400_000;
const ARCHITECTURE: &str = "general.architecture";
const TEXT: &str = " Hello, wörld!\n\n 12345 <s>[CLS]<|im_end|>世界 😀";

pub fn check(input: &[u8]) -> bool {
    let Some(checkpoint) = open(input) else { return false };
    _ = model_identity(&checkpoint);
    tokenize(&checkpoint) | run(&checkpoint) | outline_tower(&checkpoint) | adapt(&checkpoint)
}

fn open(input: &[u8]) -> Option<Checkpoint> {
    let Ok(mut entries) = serde_json::from_slice::<Map<_, _>>(input) else {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(input).unwrap();
        file.as_file().set_len(FILE_BYTES).unwrap();
        return Checkpoint::open(file.path()).ok();
    };
    let name = entries.remove("file")?;
    let mut checkpoint = Checkpoint::open(&fixture(NAMES.iter().find(|it| name == **it)?)).unwrap();
    let Checkpoint::Gguf(gguf) = &mut checkpoint else { unreachable!() };
    let architecture = entries.get(ARCHITECTURE).and_then(Json::as_str).unwrap_or_default();
    let entry = |(key, value): (&String, &Json)| {
        let prefix = if key.starts_with('.') { architecture } else { "" };
        Some((format!("{prefix}{key}"), from_json(value)?))
    };
    *gguf.metadata_mut() = entries.iter().filter_map(entry).collect();
    Some(checkpoint)
}

fn tokenize(checkpoint: &Checkpoint) -> bool {
    let Ok(tokenizer) = Tokenizer::from_checkpoint(checkpoint) else { return false };
    let size = tokenizer.vocab_size() as u32;
    let own = tokenizer.decode(&Vec::from_iter((0..size).rev().take(24)));
    for text in [TEXT, &own] {
        let Ok(ids) = tokenizer.encode(text, true) else { continue };
        assert!(ids.iter().chain(tokenizer.end_tokens()).all(|&id| id < size), "{ids:?}");
        assert!(tokenizer.min_tokens(text) <= ids.len(), "{text:?} gave {ids:?}");
        _ = tokenizer.frame(ids.clone(), Some(ids), true, Some(9));
    }
    true
}

fn run(checkpoint: &Checkpoint) -> bool {
    let options = LoadOptions { quantize: None, next_token_head: has_next_token_head(checkpoint) };
    _ = Dimensions::read(checkpoint);
    let Ok(outline) = Outline::read(checkpoint, &options) else { return false };
    outline.parts(CacheType::Int8);
    outline.footprint(CacheType::F16).bytes(outline.info.max_context, outline.info.max_context);
    let model = Model::load(checkpoint, cpu(), &options).expect("its outline was accepted");
    let Ok(mut context) = Context::with_capacity(Arc::new(model), [1; 3], CacheType::F16) else {
        return false;
    };
    let (mut batch, sequence) = (Batch::default(), context.memory().create(&[], 0));
    batch.push(sequence, 0, &[0, 0], outline.info.abilities.generates.into());
    context.step(&batch).is_ok()
}

fn outline_tower(checkpoint: &Checkpoint) -> bool {
    matches!(Tower::outline(checkpoint, &LoadOptions::default()), Ok(Some(_)))
}

fn adapt(checkpoint: &Checkpoint) -> bool {
    static BASE: LazyLock<Model> = LazyLock::new(|| {
        let checkpoint = Checkpoint::open(&fixture("llama/model.gguf")).unwrap();
        Model::load(&checkpoint, cpu(), &LoadOptions::default()).unwrap()
    });
    Adapter::load(&BASE, checkpoint).is_ok()
}

static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let root = fixture("");
    let paths = files(&root, "gguf");
    let whole = paths.iter().filter(|it| it.ends_with("model.gguf") || it.ends_with("mmproj.gguf"));
    let names = whole.map(|path| path.strip_prefix(&root).unwrap().display().to_string());
    // Its converter dropped half of its head, so it is refused.
    let names = names.filter(|name| name != "bert-classifier/model.gguf");
    names.chain(["plain", "activated"].map(|it| format!("adapters/{it}/adapter.gguf"))).collect()
});

/// A vocabulary goes apart from its model, where it would take nearly all the changes.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut seeds, mut vocabularies) = (Vec::new(), BTreeSet::new());
    for name in &*NAMES {
        let Ok(Checkpoint::Gguf(gguf)) = Checkpoint::open(&fixture(name)) else { unreachable!() };
        let (vocabulary, settings): (Map<_, _>, Map<_, _>) =
            entries(gguf.metadata()).partition(|(key, _)| key.starts_with("tokenizer."));
        let family = vocabulary.get("tokenizer.ggml.model").map(Json::to_string);
        let is_new = family.is_some_and(|family| vocabularies.insert(family));
        for mut part in [settings].into_iter().chain(is_new.then_some(vocabulary)) {
            part.insert("file".into(), name.as_str().into());
            seeds.push(bytes(part.into()));
        }
        if is_new || name.starts_with("adapters") || name == "idefics3/mmproj.gguf" {
            seeds.push(header(name));
        }
    }
    seeds
}

fn header(name: &str) -> Vec<u8> {
    let checkpoint = Checkpoint::open(&fixture(name)).unwrap();
    let tensors = checkpoint.tensor_names().filter_map(|name| checkpoint.tensor(name).unwrap());
    let mut file = fs::read(fixture(name)).unwrap();
    file.truncate(file.len() - tensors.map(|tensor| tensor.byte_len()).sum::<usize>());
    file
}

pub fn words() -> Vec<String> {
    let mut words = super::words::literals(&["formats/src/gguf", "tokenizer/src/gguf"]);
    let settings = super::words::literals(&["model/src"]);
    let is_name =
        |word: &&String| word.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    words.extend(settings.iter().filter(is_name).flat_map(|it| [it.clone(), format!(".{it}")]));
    words
}

fn entries(metadata: &Metadata) -> impl Iterator<Item = (String, Json)> {
    let architecture = metadata.string(ARCHITECTURE).unwrap().unwrap();
    metadata.iter().map(move |(key, value)| {
        let value = match value {
            Value::Uint(it) => json!(it),
            Value::Int(it) => json!(it),
            Value::Float(it) => json!(it),
            Value::Bool(it) => json!(it),
            Value::String(it) => json!(it),
            Value::Uints(it) => json!(it),
            Value::Ints(it) => json!(it),
            Value::Floats(it) => json!(it),
            Value::Bools(it) => json!(it),
            Value::Strings(it) => json!(it),
        };
        (key.strip_prefix(architecture).unwrap_or(key).into(), value)
    })
}

fn from_json(value: &Json) -> Option<Value> {
    fn all<T>(list: &Json, item: impl Fn(&Json) -> Option<T>) -> Option<Vec<T>> {
        list.as_array()?.iter().map(item).collect()
    }
    let text = |it: &Json| it.as_str().map(String::from);
    // JSON has no NaN.
    let float = |it: &Json| it.as_f64().or(it.is_null().then_some(f64::NAN));
    (value.as_u64().map(Value::Uint))
        .or_else(|| value.as_i64().map(Value::Int))
        .or_else(|| float(value).map(Value::Float))
        .or_else(|| value.as_bool().map(Value::Bool))
        .or_else(|| text(value).map(Value::String))
        .or_else(|| all(value, text).map(Value::Strings))
        .or_else(|| all(value, Json::as_i64).map(Value::Ints))
        .or_else(|| all(value, float).map(Value::Floats))
        .or_else(|| all(value, Json::as_bool).map(Value::Bools))
}

//! Tiny checkpoints against transformers, and against themselves however they are batched.

use std::sync::Arc;

use serde_json::Value;
use tokenmill_cpu::Cpu;
use tokenmill_formats::WeightType;
use tokenmill_model::{Batch, CacheType, Context, LoadOptions, Model, SequenceId, StepError};

use crate::support::{Loader, fixture, load, on};

/// Every fixture that generates and has both formats.
const FAMILIES: &[&str] = &[
    "ernie4_5",
    "gemma3",
    "gemma3-deep",
    "gemma4",
    "gemma4-experts",
    "gemma4-unified",
    "gpt-oss",
    "llama",
    "llama-linear",
    "llama-yarn",
    "llama3",
    "ministral3",
    "mistral",
    "mistral3",
    "phi3",
    "phi3-long",
    "qwen2",
    "qwen3",
    "qwen3_5",
    "qwen3_5-moe",
    "qwen3_5-options",
    "qwen3_5-trained",
    "qwen3_moe",
    "qwen3_vl_moe",
];
/// GGUF has no place for the options that these are about.
const FOLDERS_ONLY: &[&str] = &["ministral", "mistral-window", "qwen2-window", "qwen3_moe-options"];

pub fn every_file() -> impl Iterator<Item = (&'static str, &'static str)> {
    let folders = FAMILIES.iter().chain(FOLDERS_ONLY).map(|&family| (family, "hf"));
    let converted = FAMILIES.iter().map(|&family| (family, "model.gguf"));
    folders.chain(converted).chain([("llama", "split-00001-of-00003.gguf")])
}

pub struct Expected {
    pub tokens: Vec<u32>,
    logprobs: Vec<f64>,
    last_logits: Vec<f64>,
}

pub fn expected(family: &str) -> Expected {
    expected_in(&format!("{family}/expected.json"))
}

pub fn expected_in(path: &str) -> Expected {
    let text = std::fs::read(fixture(path)).unwrap();
    let json: Value = serde_json::from_slice(&text).unwrap();
    let numbers = |key| serde_json::from_value::<Vec<f64>>(json[key].clone()).unwrap();
    let tokens = numbers("tokens").into_iter().map(|id| id as u32).collect();
    Expected { tokens, logprobs: numbers("logprobs"), last_logits: numbers("last_logits") }
}

fn model(path: &str, cpu: Cpu, quantize: Option<WeightType>) -> Arc<Model> {
    load(&fixture(path), cpu, &LoadOptions { quantize, ..Default::default() }).unwrap()
}

fn feed(context: &mut Context, sequence: SequenceId, tokens: &[u32]) -> Vec<f32> {
    let mut batch = Batch::default();
    batch.push(sequence, context.memory().len(sequence), tokens, tokens.len());
    context.step(&batch).unwrap().to_vec()
}

pub fn all_logits(model: Arc<Model>, tokens: &[u32]) -> Vec<f32> {
    let mut context = Context::new(model, tokens.len(), CacheType::F16).unwrap();
    let sequence = context.memory().create(&[], 0);
    feed(&mut context, sequence, tokens)
}

pub fn mean_error(logits: &[f32], expected: &Expected) -> f64 {
    let rows = logits.chunks(expected.last_logits.len());
    let errors =
        rows.zip(&expected.tokens[1..]).zip(&expected.logprobs).map(|((row, &next), wanted)| {
            let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
            (f64::from(row[next as usize]) - total.ln() - wanted).abs()
        });
    errors.sum::<f64>() / expected.logprobs.len() as f64
}

pub fn match_transformers(load: Loader, (family, file): (&str, &str)) {
    let (expected, path) = (expected(family), format!("{family}/{file}"));
    let logits = all_logits(load(&path, &LoadOptions::default()), &expected.tokens);
    let error = mean_error(&logits, &expected);
    println!("{path}: {error:.5}");
    assert!(error < 0.002, "{path}: mean logprob error {error}");
    let last = logits.iter().rev().zip(expected.last_logits.iter().rev());
    assert!(last.into_iter().all(|(&ours, theirs)| (f64::from(ours) - theirs).abs() < 0.02));
}

#[test]
fn every_format_matches_transformers() {
    for load in [Cpu::new(2), Cpu::scalar(2)].map(on) {
        every_file().for_each(|file| match_transformers(&load, file));
    }
}

#[test]
fn quantising_at_load_trades_accuracy_for_size() {
    let expected = expected("llama");
    let [plain, eight, four] =
        [None, Some(WeightType::Q8_0), Some(WeightType::Q4_0)].map(|quantize| {
            let model = model("llama/hf", Cpu::new(2), quantize);
            assert_eq!(model.info().weight_type, quantize.unwrap_or(WeightType::BF16));
            (model.info().weight_bytes, mean_error(&all_logits(model, &expected.tokens), &expected))
        });
    assert!(plain.0 > eight.0 && eight.0 > four.0);
    assert!(plain.1 < eight.1 && eight.1 < 0.1 && eight.1 < four.1, "{plain:?} {eight:?} {four:?}");
}

#[test]
fn batching_chunking_and_threads_do_not_change_a_bit() {
    let mut rng = fastrand::Rng::with_seed(1);
    let quantised = [Some(WeightType::Q8_0), Some(WeightType::Q4_0)];
    for (index, (family, file)) in every_file().enumerate() {
        let path = &format!("{family}/{file}");
        let quantize = quantised[index % 2].filter(|_| file != "hf");
        let alone = model(path, Cpu::new(1), quantize);
        let vocab = alone.info().vocab_size;
        let texts =
            [600, 300, 40].map(|len| (0..len).map(|_| rng.u32(..vocab as u32)).collect::<Vec<_>>());
        let wanted = texts.each_ref().map(|tokens| all_logits(alone.clone(), tokens));

        let mut context =
            Context::new(model(path, Cpu::new(3), quantize), 1024, CacheType::F16).unwrap();
        let sequences = [(); 3].map(|()| context.memory().create(&[], 0));
        while context.memory().len(sequences[0]) < texts[0].len() {
            let (mut batch, mut expected) = (Batch::default(), Vec::<f32>::new());
            for ((&sequence, tokens), wanted) in sequences.iter().zip(&texts).zip(&wanted) {
                let start = context.memory().len(sequence);
                let end = tokens.len().min(start + [0, 1, 1, 1, 3, 7, 50][rng.usize(..7)]);
                let logits = rng.usize(..=end - start);
                batch.push(sequence, start, &tokens[start..end], logits);
                expected.extend(&wanted[(end - logits) * vocab..end * vocab]);
            }
            assert!(context.step(&batch).unwrap() == expected, "{path} {quantize:?}");
        }
    }
}

#[test]
fn forks_and_truncations_continue_as_if_computed_afresh() {
    let (model, tokens) = (model("llama/hf", Cpu::new(2), None), expected("llama").tokens);
    let vocab = model.info().vocab_size;
    let mut context = Context::new(model.clone(), 512, CacheType::F16).unwrap();
    let parent = context.memory().create(&[], 0);
    feed(&mut context, parent, &tokens[..70]);
    let child = context.memory().fork(parent);
    context.memory().truncate(child, 41).unwrap();

    let diverged = [&tokens[..41], &tokens[200..230]].concat();
    let afresh = all_logits(model.clone(), &diverged);
    assert!(feed(&mut context, child, &tokens[200..230]) == afresh[41 * vocab..]);
    let afresh = all_logits(model, &tokens[..80]);
    assert!(feed(&mut context, parent, &tokens[70..80]) == afresh[70 * vocab..]);
}

#[test]
fn a_bad_or_oversized_batch_changes_nothing() {
    let mut context =
        Context::new(model("llama/hf", Cpu::new(1), None), 64, CacheType::F16).unwrap();
    let [first, second] = [(); 2].map(|()| context.memory().create(&[], 0));
    let mut refusal = |spans: &[(SequenceId, &[u32])]| {
        let mut batch = Batch::default();
        spans.iter().for_each(|&(sequence, tokens)| batch.push(sequence, 0, tokens, 1));
        let error = context.step(&batch).unwrap_err();
        let free = context.memory().pool(tokenmill_model::PageKind::Full).free_pages();
        assert_eq!((context.memory().len(first), free), (0, 2));
        error
    };
    assert!(refusal(&[(first, &[99_999_999])]).to_string().contains("99999999"));
    assert!(matches!(refusal(&[(first, &[1]), (first, &[2])]), StepError::BadBatch(_)));
    assert!(matches!(refusal(&[(first, &[1]), (second, &[2; 33])]), StepError::NoRoom(_)));
}

//! Embeddings and scores against sentence-transformers and transformers, and against themselves
//! however they are batched.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokenmill_cpu::Cpu;
use tokenmill_formats::{Checkpoint, SentenceFiles, WeightType};
use tokenmill_model::{Abilities, Batch, CacheType, Context, Head, LoadOptions, Model, StepError};

use crate::logits::every_file;
use crate::support::{Loader, edited, fixture, load, on};

const FAMILIES: [&str; 8] = [
    "bert",
    "bert-classifier",
    "xlm-roberta",
    "xlm-roberta-classifier",
    "nomic_bert",
    "llama-embedding",
    "llama-reward",
    "qwen3-reward",
];

/// What the order of sums in f32 can change.
pub const EXACT: f32 = 2e-5;

struct Case {
    tokens: Vec<u32>,
    second_segment: Option<usize>,
    skipped: usize,
    expected: Value,
}

fn cases(family: &str) -> Vec<Case> {
    cases_in(&fixture(family).join("expected.json"))
}

fn cases_in(path: &Path) -> Vec<Case> {
    let text = std::fs::read(path).unwrap();
    let case = |expected: Value| Case {
        tokens: serde_json::from_value(expected["tokens"].clone()).unwrap(),
        second_segment: expected["second_segment"].as_u64().map(|start| start as usize),
        skipped: expected["skipped"].as_u64().unwrap_or(0) as usize,
        expected,
    };
    serde_json::from_slice::<Vec<Value>>(&text).unwrap().into_iter().map(case).collect()
}

fn model(path: &Path) -> Arc<Model> {
    load(path, Cpu::new(2), &LoadOptions::default()).unwrap()
}

fn context(model: &Arc<Model>) -> Context {
    Context::new(Arc::clone(model), 4096, CacheType::F16).unwrap()
}

/// Runs the cases together, up to `chunk` rows of each in a step.
fn pool(model: &Arc<Model>, cases: &[Case], chunk: usize) -> Vec<Vec<f32>> {
    let (mut context, info) = (context(model), model.info());
    let head = if info.abilities.labels.is_some() { Head::Scores } else { Head::Embedding };
    let mut tasks = Vec::new();
    for case in cases {
        let pooler = context.pooler(head, &case.tokens, case.skipped);
        tasks.push((case, context.memory().create(&[], 0), pooler));
    }
    for start in (0..cases.iter().map(|case| case.tokens.len()).max().unwrap()).step_by(chunk) {
        let (mut batch, mut fed) = (Batch::default(), Vec::new());
        for (case, sequence, pooler) in tasks.iter_mut().filter(|task| task.0.tokens.len() > start)
        {
            let end = case.tokens.len().min(start + chunk);
            let (tokens, wanted) =
                (&case.tokens[start..end], end.saturating_sub(pooler.next_row()));
            batch.push_pooled(*sequence, start, tokens, wanted, case.second_segment);
            fed.push((pooler, wanted));
        }
        assert!(context.step(&batch).unwrap().is_empty());
        let mut states = context.states().unwrap();
        for (pooler, wanted) in fed {
            pooler.add(states.split_off(..wanted * info.hidden_size).unwrap());
        }
        assert!(states.is_empty());
    }
    tasks.iter().map(|(_, _, pooler)| context.finish(pooler).unwrap()).collect()
}

fn largest_error(model: &Arc<Model>, cases: &[Case], key: &str) -> f32 {
    let mut largest = 0.0;
    for (case, found) in cases.iter().zip(pool(model, cases, 4096)) {
        let wanted: Vec<f32> = serde_json::from_value(case.expected[key].clone()).unwrap();
        assert_eq!(found.len(), wanted.len());
        assert!(found.iter().all(|value| value.is_finite()));
        largest = found.iter().zip(wanted).map(|(a, b)| (a - b).abs()).fold(largest, f32::max);
    }
    largest
}

#[test]
fn every_decoder_embeds_however_its_input_is_cut() {
    let cases = cases("qwen3-reward");
    for (family, file) in every_file() {
        let model = model(&fixture(family).join(file));
        let whole = pool(&model, &cases, 4096);
        assert_eq!(whole[0].len(), model.info().hidden_size, "{family}/{file}");
        assert!(whole == pool(&model, &cases, 7), "{family}/{file}");
    }
}

#[test]
fn every_format_matches_its_reference() {
    [Cpu::new(2), Cpu::scalar(2)].into_iter().for_each(|cpu| match_references(&on(cpu), EXACT));
}

/// `tolerance` is for encoders.
pub fn match_references(load: Loader, tolerance: f32) {
    let folders = FAMILIES.map(|family| (family, "hf", "output"));
    for (family, file, key) in folders.into_iter().chain([
        ("nomic_bert", "native", "output"),
        ("nomic_bert", "model.gguf", "output"),
        ("xlm-roberta", "model.gguf", "output"),
        ("xlm-roberta-classifier", "model.gguf", "output"),
        // The converter leaves dense layers out.
        ("bert", "model.gguf", "pooled"),
    ]) {
        // A decoder's keys and values are rounded to 16 bits.
        let is_decoder = family.starts_with("llama") || family.starts_with("qwen");
        let tolerance = if is_decoder { 5e-3 } else { tolerance };
        let model = load(&format!("{family}/{file}"), &LoadOptions::default());
        let error = largest_error(&model, &cases(family), key);
        println!("{family}/{file}: {error:.1e}");
        assert!(error < tolerance, "{family}/{file}: {error}");
    }
}

#[test]
fn roberta_does_not_count_the_positions_of_padding() {
    let family = fixture("xlm-roberta-classifier");
    let cases = cases_in(&family.join("padded.json"));
    assert!(cases[0].tokens.contains(&1));
    assert!(largest_error(&model(&family.join("hf")), &cases, "output") < 2e-5);
}

#[test]
fn bits_do_not_depend_on_company_chunks_or_threads() {
    for family in FAMILIES {
        for quantize in [None, Some(WeightType::Q8_0)] {
            let path = fixture(family).join("hf");
            let model = |threads| {
                load(&path, Cpu::new(threads), &LoadOptions { quantize, ..Default::default() })
                    .unwrap()
            };
            let (cases, one, three) = (cases(family), model(1), model(3));
            let alone: Vec<_> = cases.chunks(1).flat_map(|case| pool(&one, case, 4096)).collect();
            let chunks: &[_] =
                if one.info().abilities.is_encoder { &[4096] } else { &[4096, 1, 7] };
            for &chunk in chunks {
                assert_eq!(pool(&three, &cases, chunk), alone, "{family} in chunks of {chunk}");
            }
        }
    }
}

#[test]
fn quantised_encoders_stay_close() {
    for family in &FAMILIES[..5] {
        let options = LoadOptions { quantize: Some(WeightType::Q8_0), ..Default::default() };
        let model = load(&fixture(family).join("hf"), Cpu::new(2), &options).unwrap();
        assert_eq!(model.info().weight_type, WeightType::Q8_0);
        let error = largest_error(&model, &cases(family), "output");
        assert!(error < 0.08, "{family}: {error}");
    }
}

#[test]
fn a_step_mixes_logits_and_states() {
    let model = model(&fixture("llama/hf"));
    let step = |kinds: &[bool]| {
        let (mut context, mut batch) = (context(&model), Batch::default());
        for &is_pooled in kinds {
            let sequence = context.memory().create(&[], 0);
            if is_pooled {
                batch.push_pooled(sequence, 0, &[5, 6, 7], 2, None);
            } else {
                batch.push(sequence, 0, &[8, 9], 1);
            }
        }
        (context.step(&batch).unwrap().to_vec(), context.states().unwrap().to_vec())
    };
    let (logits, states) = (step(&[false]).0, step(&[true]).1);
    assert_eq!((logits.len(), states.len()), (320, 2 * 64));
    assert_eq!(step(&[true, false, true, false]), (logits.repeat(2), states.repeat(2)));
    assert_eq!(context(&model).pooler(Head::Embedding, &[5, 6, 7], 0).next_row(), 2);
}

#[test]
fn abilities_and_limits_come_from_the_files() {
    for (path, generates, is_encoder, embedding_size, labels, limits) in [
        ("llama/hf", true, false, Some(64), None, (2048, 2048)),
        ("llama-embedding/hf", false, false, Some(12), None, (2048, 2048)),
        ("llama-reward/hf", false, false, None, Some(3), (2048, 2048)),
        ("bert/hf", false, true, Some(24), None, (96, 160)),
        ("bert-classifier/hf", false, true, None, Some(1), (128, 160)),
        ("xlm-roberta/hf", false, true, Some(32), None, (128, 158)),
        ("xlm-roberta-classifier/model.gguf", false, true, None, Some(1), (158, 158)),
        ("nomic_bert/hf", false, true, Some(32), None, (128, 2048)),
    ] {
        let info = model(&fixture(path)).info().clone();
        let abilities = Abilities { generates, is_encoder, embedding_size, labels };
        assert_eq!(info.abilities, abilities, "{path}");
        assert_eq!((info.trained_context, info.max_context), limits, "{path}");
    }
    let cut = edited("bert", "config_sentence_transformers.json", "truncate_dim", json!(5));
    let [whole, cut] =
        [&fixture("bert/hf"), cut.path()].map(|path| pool(&model(path), &cases("bert"), 4096));
    assert_eq!(cut[0], whole[0][..5]);
}

#[test]
fn text_settings_come_from_the_files() {
    let read = |path: &Path| {
        let files = SentenceFiles::read(&Checkpoint::open(path).unwrap()).unwrap();
        files.map(|files| (files.normalize, files.lowercase, files.default_prompt))
    };
    let lowered = edited("bert", "sentence_bert_config.json", "do_lower_case", json!(true));
    assert_eq!(read(lowered.path()), Some((true, true, None)));
    let prompt = Some("The user asks:".into());
    assert_eq!(read(&fixture("llama-embedding/hf")), Some((false, false, prompt)));
    assert_eq!(read(&fixture("llama/hf")), None);
}

#[test]
fn an_encoder_takes_only_whole_inputs_that_fit() {
    let mut context = context(&model(&fixture("xlm-roberta/hf")));
    let sequence = context.memory().create(&[], 0);
    let mut is_refused = |position, tokens: &[u32], logits| {
        let mut batch = Batch::default();
        if logits {
            batch.push(sequence, position, tokens, 1);
        } else {
            // This model has no second token type.
            batch.push_pooled(sequence, position, tokens, 1, Some(1));
        }
        matches!(context.step(&batch), Err(StepError::BadBatch(_)))
    };
    assert!(is_refused(0, &[5; 159], false) && is_refused(0, &[], false));
    assert!(is_refused(1, &[5], false) && is_refused(0, &[5], true));
    assert!(!is_refused(0, &[5; 158], false));
    assert!(is_refused(0, &[5], false));
    for head in [Head::Embedding, Head::Scores] {
        assert!(context.finish(&context.pooler(head, &[5], 0)).is_err());
    }
}

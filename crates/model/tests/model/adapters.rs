//! Adapters against PEFT, and against themselves however they are batched.

use std::fs;
use std::sync::Arc;

use serde_json::Value;
use tokenmill_cpu::Cpu;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{Adapter, Batch, CacheType, Context, LoadOptions, Model};

use crate::support::{Loader, fixture, load, on};

fn model(path: &str, threads: usize, quantize: Option<WeightType>) -> Arc<Model> {
    let options = LoadOptions { quantize, ..LoadOptions::default() };
    load(&fixture(path), Cpu::new(threads), &options).unwrap()
}

fn adapter(model: &Model, path: &str) -> Arc<Adapter> {
    let files = Checkpoint::open_adapter(&fixture("adapters").join(path)).unwrap();
    Arc::new(Adapter::load(model, &files).unwrap_or_else(|error| panic!("{path}: {error}")))
}

fn expected(name: &str) -> (Value, Vec<u32>) {
    let text = fs::read(fixture("adapters").join(name).join("expected.json")).unwrap();
    let json: Value = serde_json::from_slice(&text).unwrap();
    let tokens = serde_json::from_value(json["tokens"].clone()).unwrap();
    (json, tokens)
}

/// Of every row: the logits, or an encoder's states.
fn outputs(model: &Arc<Model>, adapters: &[(&Arc<Adapter>, f32)], tokens: &[u32]) -> Vec<f32> {
    let mut context = Context::new(model.clone(), tokens.len(), CacheType::F16).unwrap();
    let (mut batch, sequence) = (Batch::default(), context.memory().create(&[], 0));
    match model.info().abilities.generates {
        true => batch.push(sequence, 0, tokens, tokens.len()),
        false => batch.push_pooled(sequence, 0, tokens, tokens.len(), None),
    }
    for (adapter, scale) in adapters {
        batch.adapt(adapter, *scale, adapter.start(tokens).unwrap());
    }
    let logits = context.step(&batch).unwrap().to_vec();
    [&logits, context.states().unwrap()].concat()
}

fn mean_difference(ours: impl Iterator<Item = f64>, theirs: &Value) -> f64 {
    let theirs = theirs.as_array().unwrap();
    let differences =
        ours.zip(theirs).map(|(ours, theirs)| (ours - theirs.as_f64().unwrap()).abs());
    differences.sum::<f64>() / theirs.len() as f64
}

fn error(outputs: &[f32], tokens: &[u32], expected: &Value) -> f64 {
    if let Some(states) = expected.get("states") {
        return mean_difference(outputs.iter().map(|&value| value.into()), states);
    }
    let rows = outputs.chunks(outputs.len() / tokens.len()).zip(&tokens[1..]);
    let logprobs = rows.map(|(row, &next)| {
        let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
        f64::from(row[next as usize]) - total.ln()
    });
    mean_difference(logprobs, &expected["logprobs"])
}

#[test]
fn either_format_on_either_format_matches_peft() {
    match_peft(&on(Cpu::new(2)), &["hf", "model.gguf"]);
}

pub fn match_peft(load: Loader, bases: &[&str]) {
    let folders = Vec::from_iter(fs::read_dir(fixture("adapters")).unwrap().map(Result::unwrap));
    assert!(folders.len() >= 9);
    for folder in folders {
        let name = folder.file_name().into_string().unwrap();
        let (expected, tokens) = expected(&name);
        for base in bases {
            let path = format!("{}/{base}", expected["base"].as_str().unwrap());
            let model = load(&path, &LoadOptions::default());
            let without = error(&outputs(&model, &[], &tokens), &tokens, &expected);
            assert!(without > 0.05, "{name} changes too little to be noticed: {without}");
            for file in ["peft", "adapter.gguf"].iter().filter(|it| folder.path().join(it).exists())
            {
                let adapter = adapter(&model, &format!("{name}/{file}"));
                let error =
                    error(&outputs(&model, &[(&adapter, 1.0)], &tokens), &tokens, &expected);
                println!("{name}/{file} on {base}: {error:.5}, and {without:.2} without it");
                assert!(error < 0.005, "{name}/{file} on {base}: mean error {error}");
            }
        }
    }
}

#[test]
fn a_quantised_model_takes_an_adapter() {
    let (expected, tokens) = expected("plain");
    for base in ["llama/hf", "llama/model.gguf"] {
        let model = model(base, 2, Some(WeightType::Q8_0));
        let logits = outputs(&model, &[(&adapter(&model, "plain/peft"), 1.0)], &tokens);
        // Eight bits cost the model as much without an adapter.
        assert!(error(&logits, &tokens, &expected) < 0.1);
    }
}

#[test]
fn scales_multiply_and_adapters_add_up() {
    let (model, (_, tokens)) = (model("llama/hf", 2, None), expected("plain"));
    let [one, again] = ["plain/peft", "plain/adapter.gguf"].map(|path| adapter(&model, path));
    assert_eq!(one.digest(), again.digest());
    assert_ne!(one.digest(), adapter(&model, "patterns/peft").digest());
    assert!(outputs(&model, &[(&one, 0.0)], &tokens) == outputs(&model, &[], &tokens));
    let whole = outputs(&model, &[(&one, 1.0)], &tokens);
    for [first, second] in [[0.5, 0.5], [2.0, -1.0]] {
        let parts = outputs(&model, &[(&one, first), (&again, second)], &tokens);
        assert!(whole.iter().zip(&parts).all(|(whole, parts)| (whole - parts).abs() < 0.02));
    }
}

#[test]
fn adapters_in_one_batch_give_the_bits_that_they_give_alone() {
    let (mut rng, (_, tokens)) = (fastrand::Rng::with_seed(1), expected("activated"));
    for quantize in [None, Some(WeightType::Q4_0)] {
        let runs = [1, 3].map(|threads| {
            let model = model("llama/hf", threads, quantize);
            (["plain/peft", "patterns/peft", "activated/peft"].map(|it| adapter(&model, it)), model)
        });
        let [alone, together] = runs.each_ref().map(|([plain, patterns, activated], _)| {
            let both = vec![(patterns, 0.5), (plain, 1.0)];
            let reversed = Vec::from_iter(both.iter().rev().copied());
            [vec![], vec![(plain, 1.0)], vec![(activated, 1.0)], vec![(plain, 0.5)], both, reversed]
        });
        let wanted = alone.map(|adapters| outputs(&runs[0].1, &adapters, &tokens));
        let vocab = wanted[0].len() / tokens.len();
        let start = runs[0].0[2].start(&tokens).unwrap();
        assert!(start == 75 && wanted[2][..start * vocab] == wanted[0][..start * vocab]);

        let mut context = Context::new(runs[1].1.clone(), 1024, CacheType::F16).unwrap();
        let sequences = [(); 6].map(|()| context.memory().create(&[], 0));
        while sequences.iter().any(|&sequence| context.memory().len(sequence) < tokens.len()) {
            let (mut batch, mut expected) = (Batch::default(), Vec::<f32>::new());
            for ((&sequence, adapters), wanted) in sequences.iter().zip(&together).zip(&wanted) {
                let start = context.memory().len(sequence);
                let end = tokens.len().min(start + [0, 1, 1, 3, 7, 20][rng.usize(..6)]);
                let rows = rng.usize(..=end - start);
                if rng.u8(..4) == 0 {
                    batch.push_pooled(sequence, start, &tokens[start..end], rows, None);
                } else {
                    batch.push(sequence, start, &tokens[start..end], rows);
                    expected.extend(&wanted[(end - rows) * vocab..end * vocab]);
                }
                for (adapter, scale) in adapters {
                    batch.adapt(adapter, *scale, adapter.start(&tokens).unwrap());
                }
            }
            assert!(context.step(&batch).unwrap() == expected, "{quantize:?}");
        }
    }
}

#[test]
fn a_step_refuses_an_adapter_that_was_loaded_for_another_model() {
    let foreign = adapter(&model("llama/model.gguf", 1, None), "plain/peft");
    let mut context = Context::new(model("llama/hf", 1, None), 32, CacheType::F16).unwrap();
    let mut batch = Batch::default();
    batch.push(context.memory().create(&[], 0), 0, &[5], 1);
    batch.adapt(&foreign, 1.0, 0);
    assert!(context.step(&batch).unwrap_err().to_string().contains("another model"));
}

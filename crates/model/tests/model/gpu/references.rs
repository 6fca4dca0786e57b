//! Against other programs' results, and against the CPU.

use std::sync::Arc;

use tokenmill_cpu::Cpu;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{
    Backend, CacheType, Context, LoadOptions, PageKind, Part, Prefix, Scope, Selection, Tower,
};

use super::{assert_close, feed, gpu, plain_gpu, with_cpu};
use crate::logits::{all_logits, every_file, expected, match_transformers, mean_error};
use crate::session::{session, whole_model};
use crate::support::{alternating, fixture, on, split};
use crate::{adapters, next_token, pooling, towers};

/// Between them they use every operation, and every way of joining layers.
const KINDS: [&str; 7] = [
    "llama/model.gguf",
    "gemma4/hf",
    "gemma4-experts/model.gguf",
    "gpt-oss/hf",
    "qwen3_5/model.gguf",
    "qwen3_5-moe/hf",
    "qwen3_vl/hf",
];

/// A last bit can round a key the other way when it is stored in 16.
const STORED: f32 = 2e-3;
/// A GPU that has f16 rounds many rows to it for F16 weights, as those of the encoders here are.
const HALF_INPUT: f32 = 2e-3;

#[test]
fn every_family_matches_transformers() {
    let Some(load) = gpu().map(on) else { return };
    // A device sees the same weights from both formats, so each family takes one.
    let is_taken = |&(family, file): &(&str, &str)| {
        let converts = family.len() % 2 == 0 && fixture(family).join("model.gguf").exists();
        file == if converts { "model.gguf" } else { "hf" }
    };
    every_file().filter(is_taken).for_each(|file| match_transformers(&load, file));
}

#[test]
fn quantised_weights_cost_no_more_than_on_the_cpu() {
    let Some(load) = gpu().map(on) else { return };
    for (family, quantize) in [("llama", Some(WeightType::Q8_0)), ("gpt-oss-mxfp4", None)] {
        let (expected, options) =
            (expected(family), LoadOptions { quantize, ..Default::default() });
        let path = &format!("{family}/hf");
        let [on_gpu, on_cpu] = [load(path, &options), on(Cpu::new(2))(path, &options)]
            .map(|model| mean_error(&all_logits(model, &expected.tokens), &expected));
        println!("{path}: {on_gpu:.5}, and {on_cpu:.5} on the CPU");
        assert!(on_gpu < 1.05 * on_cpu, "{path}: {on_gpu}, and {on_cpu} on the CPU");
    }
}

#[test]
fn embeddings_and_scores_match_their_references() {
    let (Some(gpu), Some(plain)) = (gpu(), plain_gpu()) else { return };
    pooling::match_references(&on(gpu), HALF_INPUT);
    pooling::match_references(&split(with_cpu(&plain), alternating), pooling::EXACT);
}

#[test]
fn adapters_match_peft_on_either_side_of_a_split() {
    let Some(gpu) = gpu() else { return };
    adapters::match_peft(&split(with_cpu(&gpu), alternating), &["model.gguf"]);
}

#[test]
fn the_next_token_head_matches_llama_cpp() {
    let Some(load) = gpu().map(on) else { return };
    next_token::match_llama_cpp(&load, [("qwen3_5-moe", "model.gguf")]);
}

#[test]
fn mixed_steps_agree_with_the_cpu_however_the_model_is_split() {
    let (Some(gpu), Some(plain)) = (gpu(), plain_gpu()) else { return };
    let two_gpus = vec![Arc::new(gpu.clone()) as _, Arc::new(plain) as _];
    for path in KINDS {
        let expected = session(whole_model(&on(Cpu::new(1)), path), CacheType::F16);
        for (label, model) in [
            ("alone", whole_model(&on(gpu.clone()), path)),
            ("with the CPU", whole_model(&split(with_cpu(&gpu), alternating), path)),
            ("with a plain GPU", whole_model(&split(two_gpus.clone(), alternating), path)),
        ] {
            let found = session(model, CacheType::F16);
            assert_close(&format!("{path} {label}"), &found, &expected, STORED);
        }
    }
}

#[test]
fn an_int8_cache_agrees_with_the_cpus() {
    let Some(load) = gpu().map(on) else { return };
    let path = "gemma3/hf";
    let [found, expected] = [whole_model(&load, path), whole_model(&on(Cpu::new(1)), path)]
        .map(|model| session(model, CacheType::Int8));
    assert_close(path, &found, &expected, 8.0 * STORED);
}

/// The media crate's tests compare the CPU's towers with transformers.
#[test]
fn towers_agree_with_the_cpu() {
    let (Some(gpu), Some(plain)) = (gpu(), plain_gpu()) else { return };
    for family in towers::FAMILIES.into_iter().chain(["qwen2_audio"]) {
        let files = Checkpoint::open(&fixture(family).join("hf")).unwrap();
        let encode = |backend: Arc<dyn Backend>| {
            let tower = Tower::load(&files, backend, &Default::default());
            let tower = Arc::new(tower.unwrap().unwrap());
            let (info, unit) = (tower.info(), tower.info().patch_size * tower.info().merge_size);
            let mut input = towers::noise([2, 3 * unit, 2 * unit], 1);
            if let ("qwen2_audio", Some([bands, _])) = (family, info.input_size) {
                input = towers::noise([1, bands, 43], 1);
                input.values.truncate(bands * 43);
            }
            tower.runner().encode(&[&input], &|| false).unwrap()
        };
        let expected = encode(Arc::new(Cpu::new(1)));
        assert_close(family, &encode(Arc::new(gpu.clone())), &expected, HALF_INPUT);
        assert_close(family, &encode(Arc::new(plain.clone())), &expected, pooling::EXACT);
    }
}

#[test]
fn a_saved_state_goes_on_from_device_to_device() {
    let Some(gpu) = gpu() else { return };
    let tokens = Vec::from_iter(5..125);
    for path in ["gemma3/hf", "qwen3_5/hf"] {
        let context = |model| Context::with_capacity(model, [8, 8, 2], CacheType::F16).unwrap();
        let on_cpu = || context(whole_model(&on(Cpu::new(1)), path));
        let mut current = on_cpu();
        let mut id = current.memory().create(&[], 0);
        let expected = feed(&mut current, id, &tokens).unwrap();
        current.memory().clear(id);

        let on_gpu = context(whole_model(&on(gpu.clone()), path));
        let on_both = context(whole_model(&split(with_cpu(&gpu), alternating), path));
        for (mut next, piece) in [on_gpu, on_both, on_cpu()].into_iter().zip(tokens.chunks(39)) {
            current.memory().keep_revocable(id, 2);
            feed(&mut current, id, &[piece, &[0]].concat()).unwrap();
            let positions = Vec::from_iter(0..current.len(id) as i32);
            let sequences = vec![(0, id, &positions[..])];
            let selection = Selection { scope: Scope::Sequence, tokens: &[], sequences };
            let mut bytes = vec![0; current.saved_len(&selection).unwrap()];
            current.save(&selection, &[0; 32], &mut bytes).unwrap();
            let saved = next.open_saved(&bytes, &[0; 32]).unwrap();
            id = next.restore(&saved, &[]).unwrap()[0];
            next.memory().truncate(id, positions.len() - 1).unwrap();
            current = next;
        }
        assert_close(path, &feed(&mut current, id, &tokens[117..]).unwrap(), &expected, STORED);
    }
}

#[test]
fn pages_pass_between_contexts_with_one_fingerprint() {
    let Some(gpu) = gpu() else { return };
    let (path, first_on_cpu) = ("qwen3_5/hf", |part| usize::from(part == Part::Layer(0)));
    let files = Checkpoint::open(&fixture(path)).unwrap();
    let context = |model| Context::with_capacity(model, [2, 2, 2], CacheType::F16).unwrap();
    let [mut from, mut to] =
        [(); 2].map(|()| context(whole_model(&split(with_cpu(&gpu), first_on_cpu), path)));
    let alone = context(whole_model(&on(gpu), path));
    let [first, second, third] = [&from, &to, &alone].map(|it| it.fingerprint(&files).unwrap());
    assert!(first == second && first != third);

    let id = from.memory().create(&[], 0);
    feed(&mut from, id, &Vec::from_iter(0..32)).unwrap();
    let pages = PageKind::ALL.map(|kind| {
        let held = from.memory().pages(kind, id).1.to_vec();
        let copy = |page| {
            let copy = to.memory().pool_mut(kind).keep_new(32).unwrap();
            assert!(to.restore_page(kind, copy, &from.save_page(kind, page).unwrap()));
            copy
        };
        held.into_iter().map(copy).collect()
    });
    let resumed = to.memory().resume(Prefix { len: 32, pages, settled: 32 });
    assert!(feed(&mut to, resumed, &[9]).unwrap() == feed(&mut from, id, &[9]).unwrap());
}

//! A model on several back ends. These are all CPUs, so not a bit may change.

use std::sync::Arc;

use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{Backend, CacheType, Context, Outline, Part};

use crate::logits::every_file;
use crate::session::{session, whole_model};
use crate::support::{alternating, fixture, on, split};
use crate::{adapters, pooling};

fn cpus(count: usize) -> Vec<Arc<dyn Backend>> {
    (0..count).map(|_| Arc::new(Cpu::new(1)) as _).collect()
}

#[test]
fn no_split_changes_a_bit() {
    fastrand::seed(1);
    let (whole, any) = (on(Cpu::new(1)), split(cpus(3), |_| fastrand::usize(..3)));
    for (family, file) in every_file().chain([("qwen3_vl", "hf")]) {
        let path = &format!("{family}/{file}");
        let expected = session(whole_model(&whole, path), CacheType::F16);
        for _ in 0..2 {
            assert!(session(whole_model(&any, path), CacheType::F16) == expected, "{path}");
        }
    }
}

#[test]
fn split_encoders_classifiers_and_adapters_match_their_references() {
    let load = split(cpus(2), alternating);
    pooling::match_references(&load, pooling::EXACT);
    adapters::match_peft(&load, &["hf"]);
}

#[test]
fn the_parts_add_up_to_the_model() {
    for (family, file) in every_file().chain([("bert", "hf")]) {
        let model = whole_model(&on(Cpu::new(1)), &format!("{family}/{file}"));
        let parts = model.parts(CacheType::Int8);
        let weights: usize = parts.iter().map(|size| size.weight_bytes).sum();
        let pages: [usize; 3] =
            [0, 1, 2].map(|kind| parts.iter().map(|size| size.page_bytes[kind]).sum());
        assert_eq!(weights, model.info().weight_bytes, "{family}/{file}");
        assert_eq!(model.footprint(CacheType::Int8).page_bytes, pages, "{family}/{file}");
    }
}

#[test]
fn each_tensor_is_in_its_part() {
    use Part::{Experts, Input, Layer, Output};
    for file in ["hf", "model.gguf"] {
        let checkpoint = Checkpoint::open(&fixture("qwen3_moe").join(file)).unwrap();
        let outline = Outline::read(&checkpoint, &Default::default()).unwrap();
        let bytes = |words: [&str; 2]| -> usize {
            let names = checkpoint.tensor_names().filter(|it| words.iter().any(|w| it.contains(w)));
            names.map(|name| checkpoint.tensor(name).unwrap().unwrap().byte_len()).sum()
        };
        let parts = outline.parts(CacheType::F16);
        let names = Vec::from_iter(parts.iter().map(|size| size.part));
        assert_eq!(
            names,
            [Layer(0), Experts(0), Layer(1), Experts(1), Output],
            "the table is tied"
        );
        assert!(parts[4].weight_bytes > bytes(["embed_tokens", "token_embd"]));
        assert_eq!(parts[1].weight_bytes + parts[3].weight_bytes, bytes([".experts.", "_exps."]));
    }
    let parts = |path| whole_model(&on(Cpu::new(1)), path).parts(CacheType::F16);
    let table = parts("llama/hf")[0];
    assert_eq!((table.part, table.weight_bytes), (Input, 320 * 64 * 2));
    for path in ["qwen3_5-moe/hf", "qwen3_5-moe/model.gguf"] {
        let head = *parts(path).last().unwrap();
        assert!(head.part == Output && head.page_bytes[0] > 0 && head.page_bytes[2] > 0, "{path}");
    }
}

#[test]
fn the_fingerprint_tells_splits_apart() {
    let checkpoint = Checkpoint::open(&fixture("llama/hf")).unwrap();
    let fingerprint = |backends, moved| {
        let load = split(cpus(backends), |part| usize::from(Some(part) == moved));
        let context = Context::new(whole_model(&load, "llama/hf"), 32, CacheType::F16);
        context.unwrap().fingerprint(&checkpoint).unwrap()
    };
    let [first, again, second] = [0, 0, 1].map(|layer| fingerprint(2, Some(Part::Layer(layer))));
    assert!(first == again && first != second && first != fingerprint(1, None));
}

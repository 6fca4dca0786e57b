use std::process::Command;

use serde_json::{Value, json};
use tokenmill_gpu::adapter_for_tests;

use crate::support::{GGUF, Outcome, Served, assert_has, outcome, refusal, tokenmill};

const EXPERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/qwen3_moe/hf");
/// Of a token's logprob.
const TOLERANCE: f64 = 0.02;

fn has_gpu() -> bool {
    adapter_for_tests().is_some()
}

fn question() -> Value {
    let prompt = Vec::from_iter(10..60);
    json!({"prompt": prompt, "temperature": 0, "max_tokens": 6, "ignore_eos": true, "logprobs": 0})
}

#[track_caller]
fn assert_close(found: &Value, wanted: &Value) {
    assert_eq!(found["text"], wanted["text"]);
    let [found, wanted] =
        [found, wanted].map(|it| it["logprobs"]["token_logprobs"].as_array().unwrap());
    assert_eq!(found.len(), 6);
    for (found, wanted) in found.iter().zip(wanted) {
        assert!(
            (found.as_f64().unwrap() - wanted.as_f64().unwrap()).abs() <= TOLERANCE,
            "{found} {wanted}"
        );
    }
}

fn finish(command: &mut Command) -> Outcome {
    Outcome::of(command.spawn().unwrap())
}

/// Only Vulkan's drivers can be hidden.
#[cfg(target_os = "linux")]
#[test]
fn without_a_gpu_auto_takes_the_cpu_and_gpu_is_refused() {
    let run = |args: &[&str]| {
        let mut command = tokenmill(args);
        command.env_remove("TOKENMILL_DEVICE").env_remove("VK_ADD_DRIVER_FILES");
        finish(command.env("VK_DRIVER_FILES", "absent.json").env("VK_ICD_FILENAMES", "absent.json"))
    };
    let ask = |flags: &[&str]| run(&[&["run", GGUF, "hi", "--max-tokens=1"], flags].concat());
    assert!(!ask(&[]).succeeds().stderr.contains("GPU"));
    for flag in ["--device=auto", "--gpu-layers=1"] {
        assert_has(&ask(&[flag]).succeeds().stderr, "No real GPU was found, so the CPU computes");
    }
    for device in ["gpu", "gpu:0"] {
        ask(&["--device", device]).fails_with(&format!("--device {device}: no GPU was found"));
    }
    let listed = run(&["devices"]).succeeds();
    assert!(listed.stdout.starts_with("cpu ") && !listed.stdout.contains("gpu:"));
    assert_has(&listed.stderr, "No GPU was found");
}

#[test]
fn bad_settings_are_named_and_idle_ones_warn() {
    let run = |flags: &[&str]| outcome(&[&["run", GGUF, "hi", "--max-tokens=1"], flags].concat());
    run(&["--device=cuda"]).fails_with("give auto, cpu, gpu, or gpu:N");
    run(&["--gpu-layers=-1"]).fails_with("leave it out for all layers");
    assert_has(&run(&["--gpu-layers=1"]).succeeds().stderr, "no effect with --device cpu");
    assert_has(&run(&["--device=gpu", "--gpu-layers=0"]).succeeds().stderr, "the CPU computes");
    finish(tokenmill(&["run", GGUF, "hi"]).env("TOKENMILL_DEVICE", "tpu"))
        .fails_with("TOKENMILL_DEVICE");
    assert_has(
        &refusal(&mut tokenmill(&["--model", GGUF, "--n_gpu_layers", "-2"])),
        "--n_gpu_layers",
    );
}

#[test]
fn gpus_are_listed_and_a_refusal_says_what_would_work() {
    if !has_gpu() {
        return;
    }
    assert_has(
        &outcome(&["devices"]).succeeds().stdout,
        &format!("gpu:0  {}", adapter_for_tests().unwrap().name),
    );
    let run = |flags: &[&str]| outcome(&[&["run", GGUF, "hi", "--max-tokens=1"], flags].concat());
    run(&["--device=gpu:99"]).fails_with("there is no gpu:99");
    let small = run(&["--device=gpu:0", "--gpu-memory=1KiB"]);
    assert_has(&small.stderr, "may use 1.0 KiB on gpu:0. Use a lower --ctx");
    let needed = small.stderr.split("needs ").nth(1).unwrap().split(" MiB").next().unwrap();
    let nearly = format!("--gpu-memory={}MiB", needed.parse::<f64>().unwrap() - 0.1);
    run(&["--device=gpu:0", &nearly]).fails_with("It fits with --gpu-layers 1");
    run(&["--device=gpu:0", &nearly, "--gpu-layers=1"]).succeeds();
}

#[test]
fn a_split_model_answers_as_on_the_cpu_and_caches_its_prefixes() {
    if !has_gpu() {
        return;
    }
    let (expected, _) = Served::ready(&[EXPERTS]).complete(&question());
    for (flags, words) in [
        (&["--n_gpu_layers", "1"][..], "layer 0 on the CPU, layer 1 on gpu:0"),
        (&["--cpu-experts", "--replicas=2"], "Replica 1: experts on the CPU, layers 0-1 on gpu:0"),
    ] {
        let served = Served::ready(&[&[EXPERTS, "--device=gpu:0"], flags].concat());
        assert_has(&served.log, words);
        assert_has(&served.log, "Memory of gpu:0: ");
        for cached in [0, 49] {
            let (choice, found) = served.complete(&question());
            assert_close(&choice, &expected);
            assert_eq!(found, cached);
        }
    }
}

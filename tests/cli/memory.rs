//! A token of the toy takes 512 bytes of cache as f16 and 288 as int8, and a page has 32 tokens.

use serde_json::json;

use crate::support::{FOLDER, GGUF, Served, outcome, tokenmill};

#[test]
fn one_budget_sets_the_context_and_is_never_exceeded() {
    for (flags, context, plan) in [
        (&["--cache-memory=64KiB"][..], 128, "64.00 KiB of f16 cache"),
        (&["--cache-memory=65535"], 96, "48.00 KiB of f16 cache"),
        (&["--cache-memory=64KiB", "--cache-type=int8"], 224, "63.00 KiB of int8 cache"),
        (&["--cache-memory=64KiB", "--draft", FOLDER], 64, "draft weights, and up to 64.00 KiB"),
    ] {
        let mut served = Served::listening(tokenmill(&["serve", GGUF]).args(flags));
        let said = served.wait_for("Ready");
        assert!(said.contains(&format!("context is {context} tokens, not the model's")), "{said}");
        assert!(said.contains(plan), "{said}");
        let request = json!({"prompt": [5], "max_tokens": 5000, "ignore_eos": true});
        assert_eq!(served.post("/v1/completions", &request).1["usage"]["total_tokens"], context);
    }
}

#[test]
fn a_budget_that_cannot_work_is_refused_with_the_sizes() {
    for (flags, words) in [
        (&["--cache-memory=1KiB"][..], "needs 16.00 KiB, and --cache-memory is 1.00 KiB"),
        (&["--cache-memory=0"], "--cache-memory is 0 B"),
        (&["--cache-memory=64KiB", "--ctx=129"], "needs 80.00 KiB of cache, and --cache-memory is"),
        #[cfg(target_os = "linux")]
        (&["--cache-memory=900TiB"], "--cache-memory is 900.00 TiB, and only"),
        (&["--cache-memory=lots"], "such as 24MiB"),
        (&["--cache-type=q4"], "f16, int8"),
    ] {
        outcome(&[&["run", GGUF, "hi"], flags].concat()).fails_with(words);
    }
}

#[test]
fn the_int8_cache_gives_close_but_different_logprobs() {
    let prompt = Vec::from_iter(10..110);
    let request = json!({"prompt": prompt, "echo": true, "logprobs": 0, "max_tokens": 0});
    let [exact, rounded] = ["f16", "int8"].map(|cache_type| {
        let (choice, _) = Served::ready(&[GGUF, "--cache-type", cache_type]).complete(&request);
        let logprobs = choice["logprobs"]["token_logprobs"].as_array().unwrap();
        Vec::from_iter(logprobs.iter().filter_map(|logprob| logprob.as_f64()))
    });
    let mean = exact.iter().zip(&rounded).map(|(a, b)| (a - b).abs()).sum::<f64>() / 99.0;
    assert!(mean > 0.0 && mean < 0.05, "{mean}");
}

#[cfg(target_os = "linux")]
#[test]
fn memory_levels_off_under_a_thousand_distinct_prompts() {
    let served = Served::ready(&[GGUF, "--cache-memory=1MiB", "--threads=1"]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut resident_kib_after = |prompts| {
        for _ in 0..prompts {
            let prompt = Vec::from_iter((0..96).map(|_| random.u32(..320)));
            served.complete(&json!({"prompt": prompt, "max_tokens": 1}));
        }
        let status = std::fs::read_to_string(format!("/proc/{}/status", served.child.id()));
        let status = status.unwrap();
        let value = status.split_once("VmRSS:").unwrap().1.split_whitespace().next();
        value.unwrap().parse::<u64>().unwrap()
    };
    let (early, late) = (resident_kib_after(200), resident_kib_after(800));
    // Keeping the later prompts would take 37 MiB.
    assert!(late < early + 4096, "{early} KiB grew to {late} KiB");
}

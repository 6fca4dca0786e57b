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
        status_kib(&served, "VmRSS:")
    };
    let (early, late) = (resident_kib_after(200), resident_kib_after(800));
    // Keeping the later prompts would take 37 MiB.
    assert!(late < early + 4096, "{early} KiB grew to {late} KiB");
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_text_is_tokenized_in_little_memory() {
    let served = Served::ready(&[GGUF]);
    let before = status_kib(&served, "VmHWM:");
    let request = json!({"input": "It is a long way to go. ".repeat(40_000)});
    assert_eq!(served.post("/extras/tokenize/count", &request).0, 200);
    let grown = status_kib(&served, "VmHWM:") - before;
    // In one piece it takes over 100 MiB.
    assert!(grown < 32 << 10, "{grown} KiB");
}

#[test]
fn media_keep_to_their_part_of_the_limit() {
    let fixtures = format!("{}/tests/fixtures", env!("CARGO_MANIFEST_DIR"));
    let model = format!("{fixtures}/qwen3_vl/hf");
    let flags = ["serve", &model, "--memory-limit=16MiB", "--media-folder", &fixtures];
    let mut served = Served::listening(&mut tokenmill(&flags));
    let said = served.wait_for("Ready");
    assert!(said.contains("up to 8.") && said.contains("MiB to work in"), "{said}");
    let ask = |settings| {
        let url = format!("file://{fixtures}/vision-media/square.png");
        let messages =
            json!([{"role": "user", "content": [{"type": "image_url", "image_url": url}]}]);
        let request =
            json!({"messages": messages, "max_tokens": 1, "mm_processor_kwargs": settings});
        served.post("/v1/chat/completions", &request)
    };
    assert_eq!(ask(json!({})).0, 200);
    let (status, refusal) = ask(json!({"min_pixels": 1 << 20}));
    assert!(status == 400 && refusal.to_string().contains("--memory-limit"), "{refusal}");
}

#[cfg(target_os = "linux")]
fn status_kib(served: &Served, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", served.child.id())).unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

//! The config files in `examples/`.

use serde_json::{Value, json};

use crate::support::{GGUF, Served, copy_checkpoint, snapshot, tokenmill};

fn example(name: &str) -> String {
    format!("--config={}/examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn chat(served: &Served, mut request: Value) -> (u16, Value) {
    request["messages"] = json!([{"role": "user", "content": "hi"}]);
    (request["ignore_eos"], request["seed"]) = (true.into(), 1.into());
    served.post("/v1/chat/completions", &request)
}

#[test]
fn the_distributed_example_makes_its_four_differences() {
    let served = Served::ready(&[GGUF, &example("distributed.toml")]);
    let content = |request| chat(&served, request).1["choices"][0]["message"]["content"].clone();
    assert_eq!(content(json!({})), content(json!({"temperature": 0.7})));
    assert_ne!(content(json!({})), content(json!({"temperature": 1})));

    let usage = &chat(&served, json!({})).1["usage"];
    assert_eq!(usage["completion_tokens"], 256);
    assert!(usage.as_object().unwrap().values().all(Value::is_u64), "{usage}");
    let status = |limit| chat(&served, json!({"max_tokens": limit, "stop": "e"})).0;
    assert_eq!([4096, 4097].map(status), [200, 422]);
    assert_eq!(served.get("/metrics").1["period_seconds"], 300);
}

#[test]
fn the_models_example_serves_each_under_its_names() {
    let cache = tempfile::tempdir().unwrap();
    for size in ["135M", "360M", "1.7B"] {
        copy_checkpoint(&snapshot(cache.path(), &format!("HuggingFaceTB/SmolLM2-{size}-Instruct")));
    }
    let mut command = tokenmill(&["serve", &example("models.yaml")]);
    let mut served = Served::started(command.env("HF_HUB_CACHE", cache.path()));
    let contexts = json!({"chat": 2048, "gpt-4o-mini": 2048, "tiny": 1024, "large": 2048});
    assert_eq!(served.models(), contexts);
    assert_eq!(chat(&served, json!({"model": "tiny"})).1["usage"]["completion_tokens"], 128);
    assert_eq!(chat(&served, json!({"model": "large", "max_tokens": 1})).0, 200);
    served.wait_for("Loaded tiny: Q8_0");
    served.wait_for("Loaded large: Q4_0");
}

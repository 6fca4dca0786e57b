//! Models with windows or recurrent layers, from a chat's messages to the disk and back.

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{Served, assert_has, text_of};

/// The reply's logprobs, the prompt's tokens and those that were cached.
fn chat(served: &Served, texts: &[&str]) -> (Value, u64, u64) {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text}));
    let request = json!({
        "messages": Vec::from_iter(messages), "max_tokens": 12, "ignore_eos": true, "seed": 1,
        "logprobs": true, "top_logprobs": 3,
    });
    let (status, reply) = served.post("/v1/chat/completions", &request);
    assert_eq!(status, 200, "{reply}");
    let count = |path| reply.pointer(path).and_then(Value::as_u64).unwrap();
    let logprobs = reply["choices"][0]["logprobs"].clone();
    (logprobs, count("/usage/prompt_tokens"), count("/usage/prompt_tokens_details/cached_tokens"))
}

#[cfg(unix)]
#[test]
fn editing_the_last_message_recomputes_only_that_even_after_a_restart() {
    let [first, second, long] = ["one two ", "three four ", "five six "].map(|it| it.repeat(10));
    let models = [
        ("qwen3_5/hf", "recurrent states"),
        ("gemma3/model.gguf", "for windows"),
        ("mistral-window/hf", "for windows"),
    ];
    for (model, pool) in models {
        let model = format!("{}/tests/fixtures/{model}", env!("CARGO_MANIFEST_DIR"));
        let folder = tempdir().unwrap();
        let serve = || Served::ready(&[&model, "--disk-cache", text_of(folder.path())]);
        let edited = [&first, &second, "Why?"];

        let plain = Served::ready(&[&model]);
        assert_has(&plain.log, pool);
        let (cold, tokens, cached) = chat(&plain, &edited);
        assert_eq!(cached, 0);
        let unchanged = chat(&plain, &[&first, &second, ""]).2;
        assert!(tokens - unchanged < 20, "{unchanged} of {tokens} in {model}");

        let mut served = serve();
        chat(&served, &[&first, &second, &long]);
        let warm = chat(&served, &[&first, &second, "How?"]).2;
        served.terminate();
        served.ends_well();
        let (restored, _, cached) = chat(&serve(), &edited);
        assert!(restored == cold && cold["content"].as_array().unwrap().len() == 12);
        assert!(warm >= unchanged && cached >= unchanged, "{warm}, {cached} of {unchanged}");
    }
}

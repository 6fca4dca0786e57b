//! What the prefix cache shares, keeps apart and forgets.

use serde_json::{Value, json};
use tokenmill_engine::EngineOptions;

use crate::client::{CHAT, COMPLETIONS, Client, cached_tokens, last_frame, list, say, with};
use crate::gate::gated;

#[test]
fn six_requests_that_arrive_together_compute_their_system_prompt_once() {
    let (client, mut gate) = gated(EngineOptions { max_prefill: 48, ..Default::default() });
    let _first = client.connect(COMPLETIONS, &json!({"prompt": "0", "max_tokens": 1}));
    gate.hold_after(0);
    let streams = ["A", "B", "C", "D", "E", "F"].map(|question| {
        let messages = json!([{"role": "system", "content": "S".repeat(100)},
                              {"role": "user", "content": question}]);
        // The model repeats its prompt, but a reply's last token is never computed.
        client.lines(CHAT, &json!({"messages": messages, "max_tokens": 1, "stream_options": {}}))
    });
    gate.open();
    let mut cached = streams.map(|stream| cached_tokens(&last_frame(stream)));
    cached.sort_unstable();
    assert_eq!(cached, [0, 100, 100, 100, 100, 100]);
    assert_eq!(gate.later_steps().concat().matches('S').count(), 100);
}

#[test]
fn only_requests_with_the_same_salt_share_a_prefix() {
    let text = "a".repeat(40);
    for (path, request) in [(CHAT, say(&text)), (COMPLETIONS, json!({"prompt": text + "<go>"}))] {
        let client = Client::start();
        let salts = [json!("ann"), json!(null), json!("b".repeat(1024))];
        for expected in [0, 40] {
            for salt in &salts {
                let reply = client.ok(path, &with(&request, json!({"cache_salt": salt})));
                assert_eq!(cached_tokens(&reply), expected, "{salt}");
            }
        }
    }
}

#[test]
fn logprobs_are_the_same_cold_warm_part_warm_and_in_a_crowd() {
    let client = Client::start();
    let prompt = "0123456789".repeat(7);
    let ask = |prompt: Value, salt: &str| {
        let request = json!({"prompt": prompt, "logprobs": 5, "seed": 1, "cache_salt": salt});
        let reply = client.ok(COMPLETIONS, &request);
        (cached_tokens(&reply), list(&reply["choices"]).last().unwrap()["logprobs"].clone())
    };
    let (cached, cold) = ask(json!(prompt), "warm");
    assert_eq!((cached, list(&cold["tokens"]).len()), (0, 16));
    assert_eq!(ask(json!(prompt), "warm"), (69, cold.clone()));
    ask(json!(format!("{}?", &prompt[..45])), "part");
    assert_eq!(ask(json!(prompt), "part"), (45, cold.clone()));
    let crowd = (1..8).map(|other| other.to_string().repeat(9 * other)).chain([prompt.clone()]);
    assert_eq!(ask(crowd.collect(), "crowd"), (0, cold));
}

#[test]
fn a_thousand_distinct_prompts_go_through_a_small_cache_which_keeps_the_latest() {
    let client = Client::start();
    let prompt = |number: u32| [number % 250, number / 250].repeat(20);
    let ask = |prompts: Value| client.ok(COMPLETIONS, &json!({"prompt": prompts, "max_tokens": 1}));
    let prompts: Vec<_> = (0..1000).map(prompt).collect();
    for batch in prompts.chunks(20) {
        assert_eq!(ask(json!(batch))["usage"]["completion_tokens"], 20);
    }
    assert_eq!(cached_tokens(&ask(json!(prompt(999)))), 39);
    assert_eq!(cached_tokens(&ask(json!(prompt(0)))), 0);
    client.until("vllm:kv_cache_usage_perc", 0.0);
}

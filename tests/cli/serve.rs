use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};

use crate::support::{
    FOLDER, GGUF, Served, copy_checkpoint, endless_checkpoint, eventually, outcome, snapshot,
    streamed, text_of, tokenmill,
};

#[test]
fn both_formats_serve_the_logprobs_that_transformers_gives() {
    let expected: Value =
        serde_json::from_str(include_str!("../fixtures/llama/expected.json")).unwrap();
    let request =
        json!({"prompt": expected["tokens"], "echo": true, "logprobs": 0, "max_tokens": 0});
    let expected = expected["logprobs"].as_array().unwrap();
    for model in [FOLDER, GGUF] {
        let (status, reply) = Served::ready(&[model]).post("/v1/completions", &request);
        assert_eq!(status, 200, "{reply}");
        let served = &reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap()[1..];
        assert_eq!(served.len(), expected.len());
        let error = |(a, b): (&Value, &Value)| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs();
        let mean = served.iter().zip(expected).map(error).sum::<f64>() / served.len() as f64;
        assert!(mean < 0.01, "{model}: {mean}");
    }
}

#[test]
fn it_says_what_it_serves_and_holds_requests_to_the_context() {
    let mut served =
        Served::listening(&mut tokenmill(&["serve", FOLDER, "--ctx=40", "--threads=1"]));
    let said = served.wait_for("Ready");
    for fact in ["hf: BF16", "context 40", "1 thread"] {
        assert!(said.contains(fact), "{said}");
    }
    assert_eq!(served.get("/health").0, 200);
    let model = &served.get("/v1/models").1["data"][0];
    assert_eq!((&model["id"], &model["max_model_len"]), (&json!("hf"), &json!(40)));
    let (status, reply) = served.post("/v1/completions", &json!({"prompt": vec![5; 41]}));
    assert_eq!((status, &reply["error"]["code"]), (400, &json!("context_length_exceeded")));
}

#[test]
fn concurrent_requests_get_what_they_get_alone() {
    let ask = |served: &Served, seed: u64| {
        let messages = json!([{"role": "user", "content": "hello ".repeat(seed as usize * 5 + 1)}]);
        let request =
            json!({"messages": messages, "seed": seed, "max_tokens": 40, "logprobs": true});
        let (status, reply) = served.post("/v1/chat/completions", &request);
        assert_eq!(status, 200, "{reply}");
        ["message", "logprobs"].map(|key| reply["choices"][0][key].clone())
    };
    let (busy, quiet) = (&Served::ready(&[GGUF]), &Served::ready(&[GGUF, "--threads", "1"]));
    let seeds = [0, 1, 2, 3, 4, 5];
    let together = thread::scope(|scope| {
        seeds.map(|seed| scope.spawn(move || ask(busy, seed))).map(|reply| reply.join().unwrap())
    });
    assert_eq!(together, seeds.map(|seed| ask(quiet, seed)));
}

#[test]
fn requests_beyond_the_running_and_queued_ones_get_a_429() {
    let model = endless_checkpoint();
    let served = Served::ready(&[text_of(model.path()), "--max-running=1", "--max-queue=2"]);
    let mut accepted = [(); 3].map(|()| served.begin(&streamed(usize::MAX >> 32)));
    assert!(accepted.iter().all(|answer| answer.status == 200));
    assert!(accepted[0].events().next().is_some());
    eventually(|| {
        served.metric("vllm:num_requests_running") == 1.0
            && served.metric("vllm:num_requests_waiting") == 2.0
    });
    let (status, reply) = served.begin(&streamed(1)).json();
    assert_eq!((status, &reply["error"]["code"]), (429, &json!("queue_full")));

    drop(accepted);
    eventually(|| served.begin(&streamed(1)).status == 200);
}

#[test]
fn bad_limits_are_refused() {
    for (flag, words) in [
        ("--max-running=0", "at least 1"),
        ("--max-queue=-1", "--max-queue"),
        ("--drain-timeout=-1", "0 or more"),
        ("--drain-timeout=inf", "0 or more"),
    ] {
        outcome(&["serve", GGUF, "--port=0", flag]).fails_with(words);
    }
}

#[test]
fn the_default_model_is_loaded_as_q8_0() {
    let cache = tempfile::tempdir().unwrap();
    copy_checkpoint(&snapshot(cache.path(), "HuggingFaceTB/SmolLM2-360M-Instruct"));
    let mut served = Served::listening(tokenmill(&["serve"]).env("HF_HUB_CACHE", cache.path()));
    served.wait_for("Ready");
    let said = &served.log;
    assert!(said.contains("loading HuggingFaceTB/SmolLM2-360M-Instruct as Q8_0"), "{said}");
    assert!(said.contains("SmolLM2-360M-Instruct: Q8_0 weights"), "{said}");
}

#[test]
fn it_answers_while_the_model_is_loading_and_can_be_stopped_then() {
    let silent_hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = tokenmill(&["serve", "org/repo"]);
    command.env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
    let served = Served::listening(command.env("HF_HUB_OFFLINE", "0"));
    let (status, health) = served.get("/health");
    assert_eq!((status, &health["status"]), (503, &json!("initializing")));
    assert_eq!(served.get("/healthz").0, 200);

    #[cfg(unix)]
    {
        let mut served = served;
        served.terminate();
        served.ends_well();
    }
}

#[test]
fn a_busy_port_fails_before_the_model_is_looked_at() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = busy.local_addr().unwrap().port().to_string();
    outcome(&["serve", "absent.gguf", "--port", &port]).fails_with("choose another with --port");
}

#[test]
fn a_model_that_does_not_load_ends_the_server() {
    outcome(&["serve", "absent.gguf", "--port", "0"]).fails_with("cannot open `absent.gguf`");
}

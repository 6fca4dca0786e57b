//! A stream and a whole reply say the same, whatever the request.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, list, script, with};
use crate::model::{self, ANN, MARK, QUESTION_NEWLINE, Setup};

/// Joins as the openai SDKs do: strings and lists grow, and anything else is replaced.
fn join(all: &mut Value, piece: &Value) {
    match (all, piece) {
        (Value::String(text), Value::String(more)) => *text += more,
        (Value::Array(items), Value::Array(more)) => items.extend_from_slice(more),
        (Value::Object(fields), Value::Object(more)) => {
            more.iter()
                .for_each(|(key, value)| join(fields.entry(key).or_insert(Value::Null), value));
        }
        (_, Value::Null) => {}
        (all, _) => *all = piece.clone(),
    }
}

/// Without its time, and with a chat's delta under the name of its message.
fn comparable(choice: &Value) -> Value {
    let fields = choice.as_object().unwrap().iter().filter(|(key, _)| *key != "arrival_time");
    fields.map(|(key, value)| (key.replace("delta", "message"), value.clone())).collect()
}

fn random_request(rng: &mut Rng) -> (&'static str, Value) {
    let alphabet = [97, 97, 110, 10, 0xc3, 0xa9, 0xf0, 0x9f, 0x85, ANN, QUESTION_NEWLINE, MARK];
    let stops = ["aa", "nn?", "Anna", "\n", "é", "aé", "\u{fffd}a", "n A", "?\na", "<mark>"];
    let tokens: Vec<u32> = (0..rng.usize(..16)).map(|_| rng.choice(alphabet).unwrap()).collect();
    let stop: Vec<&str> = (0..rng.usize(..3)).map(|_| rng.choice(stops).unwrap()).collect();
    let (prompt, max_tokens) = (script(&tokens)["prompt"].take(), rng.usize(1..20));
    let shared = json!({
        "stop": stop, "include_stop_str_in_output": rng.bool(), "n": rng.usize(1..4),
        "max_tokens": max_tokens, "min_tokens": rng.usize(..=max_tokens) * rng.usize(..2),
        "max_streaming_response_tokens": rng.usize(1..6), "return_token_ids": rng.bool(),
        "prompt_logprobs": rng.bool().then_some(1), "include_draft_logprobs": rng.bool(),
        // This makes choices differ now and then.
        "seed": rng.u32(..), "logit_bias": {"110": 58},
    });
    if rng.bool() {
        return (CHAT, with(&shared, json!({"messages": prompt, "logprobs": rng.bool()})));
    }
    let own = json!({"prompt": vec![prompt; rng.usize(1..3)], "echo": rng.bool(),
                     "logprobs": rng.bool().then_some(2)});
    (COMPLETIONS, with(&shared, own))
}

#[test]
fn joined_deltas_equal_the_whole_reply() {
    let mut setup = Setup::default();
    setup.options.drafting = Some(model::half_as_sure());
    let (client, mut rng) = (Client::with(setup), Rng::with_seed(7));
    for _ in 0..250 {
        let (path, request) = random_request(&mut rng);
        let whole = client.ok(path, &request);
        let mut chunks = client.chunks(path, &with(&request, json!({"stream_options": {}})));
        let usage = chunks.pop().unwrap()["usage"].take();
        assert_eq!(usage["total_tokens"], whole["usage"]["total_tokens"], "{request}");

        let expected: Vec<_> = list(&whole["choices"]).iter().map(comparable).collect();
        let mut joined = vec![Value::Null; expected.len()];
        for piece in chunks.iter().flat_map(|chunk| list(&chunk["choices"])) {
            join(&mut joined[piece["index"].as_u64().unwrap() as usize], &comparable(piece));
        }
        assert_eq!(joined, expected, "{request}");

        let may_show_stops = request["echo"] == true
            || request["include_stop_str_in_output"] == true
            || request["min_tokens"] != 0;
        for text in expected.iter().filter_map(|choice| choice["text"].as_str()) {
            let mut stops = list(&request["stop"]).iter().filter_map(Value::as_str);
            assert!(may_show_stops || !stops.any(|stop| text.contains(stop)), "{request}");
        }
    }
}

//! Bad requests get the right status, and an error that names the cause.

use serde_json::{Value, json};
use tokenmill_engine::EngineOptions;

use crate::client::{CHAT, COMPLETIONS, Client, read, say, with};
use crate::model::{GO, Setup, VOCAB};

fn routes() -> [(&'static str, Value); 2] {
    [(CHAT, say("a")), (COMPLETIONS, json!({"prompt": "a<go>"}))]
}

#[track_caller]
fn refused(client: &Client, path: &str, request: &Value, status: u16, param: &str) -> Value {
    let (actual, body) = client.post(path, request);
    assert_eq!((actual, &body["error"]["param"]), (status, &json!(param)), "{body}");
    assert_eq!(body["error"]["type"], "invalid_request_error");
    assert_eq!(body["detail"].is_array(), status == 422, "{body}");
    body
}

fn message(body: &Value) -> &str {
    body["error"]["message"].as_str().unwrap()
}

#[test]
fn a_mistyped_or_out_of_range_field_is_a_422() {
    let client = Client::start();
    let cases = json!({
        "model": [1], "user": [1], "stream": ["yes"], "ignore_eos": [1],
        "temperature": [-0.1, 2.1, "hot"], "top_p": [-0.1, 1.1], "min_p": [-0.1, 1.1],
        "top_k": [-2, 1.5], "seed": [-2, "1"], "n": [0, -1, 129],
        "frequency_penalty": [-2.1, 2.1], "presence_penalty": [-2.1, 2.1],
        "repetition_penalty": [0, -1, 1e39], "repeat_penalty": [0],
        "max_tokens": [-1, 1.5], "max_completion_tokens": [-1],
        "stop": [1, vec!["a"; 257], "a".repeat(4097)], "stop_token_ids": [1, vec![1; 1025]],
        "priority": [0.5, "high", u64::MAX], "cache_salt": [1, "", "a".repeat(1025)],
    });
    let more = json!({
        "best_of": [0, 129], "min_tokens": [-1], "prompt_logprobs": [-2, VOCAB + 1],
        "mirostat_mode": [3], "mirostat_tau": [-1, 11], "mirostat_eta": [0, 2],
        "logit_bias": [[1], {"a": 1}, {"-1": 1}, {"1": 1e39}], "logit_bias_type": ["words"],
        "bad_words": ["a", [""], ["a".repeat(257)], vec!["a"; 4097]], "logits_processors_args": [1],
        "guided_json": [1, []], "guided_choice": ["a"], "response_format": ["text", ["text"]],
        "request_id": ["a".repeat(257)], "max_streaming_response_tokens": [0], "mm_hashes": ["1f"],
        "gpu_preference": ["first"], "disaggregate_info": [1], "stream_options": [true, [true, true]],
    });
    let cases = with(&cases, more);
    for (path, request) in routes() {
        for (name, values) in cases.as_object().unwrap() {
            for value in values.as_array().unwrap() {
                let body = refused(&client, path, &with(&request, json!({name: value})), 422, name);
                assert_eq!(body["detail"][0]["loc"], json!(["body", name]));
                assert!(message(&body).starts_with(name));
            }
        }
    }
}

#[test]
fn a_422_leads_to_the_nested_field() {
    let client = Client::start();
    let user = |content: Value| json!({"messages": [{"role": "user", "content": content}]});
    let chat = |fields| with(&say("a"), fields);
    let top = |top: i64| with(&say("a"), json!({"logprobs": true, "top_logprobs": top}));
    for (path, request, param, fault) in [
        (CHAT, json!({"messages": null}), "messages", "missing"),
        (CHAT, json!({"messages": "hi"}), "messages", "type_error"),
        (CHAT, json!({"messages": ["hi"]}), "messages[0]", "type_error"),
        (CHAT, json!({"messages": [1, {"role": "user"}]}), "messages", "type_error"),
        (CHAT, json!({"messages": [{"content": "a"}]}), "messages[0].role", "missing"),
        (CHAT, user(json!(null)), "messages[0].content", "missing"),
        (CHAT, user(json!(5)), "messages[0].content", "type_error"),
        (CHAT, user(json!([{"type": "text"}])), "messages[0].content[0].text", "missing"),
        (CHAT, with(&say("a"), json!({"max_tokens": 0})), "max_tokens", "value_error"),
        (CHAT, top(-2), "top_logprobs", "value_error"),
        (CHAT, top(VOCAB as i64 + 1), "top_logprobs", "value_error"),
        (
            CHAT,
            chat(json!({"response_format": {"type": "xml"}})),
            "response_format.type",
            "value_error",
        ),
        (CHAT, chat(json!({"structural_tag": "{}"})), "structural_tag.structures", "missing"),
        (CHAT, chat(json!({"logit_bias": {"1": "up"}})), "logit_bias.1", "type_error"),
        (
            COMPLETIONS,
            json!({"prompt": vec!["a"; 300], "suffix": "a".repeat(1000)}),
            "prompt",
            "value_error",
        ),
        (COMPLETIONS, json!({}), "prompt", "missing"),
        (COMPLETIONS, json!({"prompt": [1, "a"]}), "prompt", "type_error"),
        (COMPLETIONS, json!({"prompt": [1, -1]}), "prompt[1]", "value_error"),
        (COMPLETIONS, json!({"prompt": [1u64 << 32]}), "prompt[0]", "value_error"),
        (COMPLETIONS, json!({"prompt": [[1], [2, 0.5]]}), "prompt[1][1]", "type_error"),
        (COMPLETIONS, json!({"prompt": vec!["a"; 513], "n": 2}), "prompt", "value_error"),
        (COMPLETIONS, json!({"prompt": "a", "logprobs": true}), "logprobs", "type_error"),
    ] {
        assert_eq!(
            refused(&client, path, &request, 422, param)["detail"][0]["type"],
            fault,
            "{param}"
        );
    }
    let (_, body) = client.post(CHAT, &user(json!(5)));
    assert_eq!(body["detail"][0]["loc"], json!(["body", "messages", 0, "content"]));
}

#[test]
fn other_mistakes_are_a_400() {
    let client = Client::start();
    let chat = |fields| with(&say("a"), fields);
    let both_endings = json!({"add_generation_prompt": true, "continue_final_message": true});
    let huge = json!({"prompt": "a", "max_tokens": 200, "logprobs": -1, "n": 128});
    for (path, request, param) in [
        (CHAT, chat(json!({"stream_options": {"include_usage": true}})), "stream_options"),
        (CHAT, chat(json!({"top_logprobs": 1})), "top_logprobs"),
        (CHAT, chat(json!({"repeat_penalty": 1.1, "repetition_penalty": 1.2})), "repeat_penalty"),
        (CHAT, chat(json!({"stop_token_ids": [99_999_999]})), "stop_token_ids"),
        (CHAT, chat(json!({"logit_bias": {"99999999": 1}})), "logit_bias"),
        (CHAT, chat(json!({"bad_words_token_ids": [99_999_999]})), "bad_words_token_ids"),
        (
            CHAT,
            chat(json!({"bad_words_token_ids": Vec::from_iter(0..VOCAB)})),
            "bad_words_token_ids",
        ),
        (CHAT, chat(json!({"prompt_token_ids": [99_999_999]})), "prompt_token_ids"),
        (CHAT, chat(json!({"completion_token_ids": [99_999_999]})), "completion_token_ids"),
        (CHAT, chat(json!({"n": 2, "best_of": 1})), "best_of"),
        (CHAT, chat(json!({"best_of": 2, "stream": true})), "best_of"),
        (CHAT, chat(json!({"min_tokens": 3, "max_tokens": 2})), "min_tokens"),
        (CHAT, chat(json!({"guided_regex": "a", "guided_choice": ["a"]})), "guided_choice"),
        (CHAT, chat(both_endings), "continue_final_message"),
        (CHAT, chat(json!({"logits_processors_args": {"top": 1}})), "logits_processors_args.top"),
        (
            CHAT,
            json!({"messages": vec![97; 200], "prompt_logprobs": -1, "n": 128}),
            "prompt_logprobs",
        ),
        (COMPLETIONS, json!({"prompt": [97], "suffix": "a"}), "suffix"),
        (CHAT, json!({"messages": []}), "messages"),
        (CHAT, json!({"messages": [99_999_999]}), "messages"),
        (COMPLETIONS, json!({"prompt": ""}), "prompt"),
        (COMPLETIONS, json!({"prompt": []}), "prompt"),
        (COMPLETIONS, json!({"prompt": [[1], []]}), "prompt"),
        (COMPLETIONS, json!({"prompt": [[1], [VOCAB]], "echo": true, "stream": true}), "prompt"),
        (COMPLETIONS, huge, "logprobs"),
    ] {
        refused(&client, path, &request, 400, param);
    }
}

#[test]
fn a_prompt_one_token_too_long_gets_the_words_that_agents_match() {
    let client = Client::start();
    client.ok(COMPLETIONS, &json!({"prompt": "a".repeat(255)}));
    client.ok(COMPLETIONS, &json!({"prompt": "a".repeat(256), "max_tokens": 0}));
    for (path, request, param) in [
        (COMPLETIONS, json!({"prompt": "a".repeat(256)}), "prompt"),
        (CHAT, with(&say(&"a".repeat(255)), json!({"stream": true})), "messages"),
    ] {
        let body = refused(&client, path, &request, 400, param);
        assert_eq!(body["error"]["code"], "context_length_exceeded");
        assert!(message(&body).contains("maximum context length is 256 tokens"));
    }
}

#[test]
fn a_megabyte_of_one_character_is_counted_while_other_requests_go_on() {
    // So large a context that only tokenizing can tell whether the prompt fits.
    let options = EngineOptions { context: 1 << 18, ..EngineOptions::default() };
    let client = &Client::with(Setup { options, ..Setup::default() });
    for character in ["a", " ", "\n"] {
        std::thread::scope(|scope| {
            let large = json!({"prompt": character.repeat(1 << 20)});
            let large = scope.spawn(move || refused(client, COMPLETIONS, &large, 400, "prompt"));
            assert_eq!(client.text(&json!({"prompt": "a<go>"})), "a");
            assert!(message(&large.join().unwrap()).contains("has 1048576 tokens"));
        });
    }
}

#[test]
fn a_prompt_far_too_long_is_refused_without_tokenizing() {
    let (client, text) = (Client::start(), "a".repeat(100_000));
    for (path, request, param) in
        [(COMPLETIONS, json!({"prompt": text}), "prompt"), (CHAT, say(&text), "messages")]
    {
        let body = refused(&client, path, &request, 400, param);
        assert_eq!(body["error"]["code"], "context_length_exceeded");
        assert!(message(&body).contains("has at least"));
    }
}

#[test]
fn a_missing_or_objecting_template_is_a_400() {
    for (template, words) in [
        (None, "no chat template"),
        (Some("{{ raise_exception('roles must alternate') }}"), "alternate"),
    ] {
        let client = Client::with(Setup { template, ..Setup::default() });
        assert!(message(&refused(&client, CHAT, &say("a"), 400, "messages")).contains(words));
    }
}

#[test]
fn a_known_parameter_that_is_not_served_is_refused_unless_neutral() {
    let client = Client::start();
    let cases = json!({
        "allowed_token_ids": [null, [5]], "structured_outputs": [{}, {"regex": "a"}],
        "typical_p": [1.0, 0.5],
        "modalities": [["text"], ["text", "audio"]],
    });
    for (path, request) in routes() {
        for (name, values) in cases.as_object().unwrap() {
            client.ok(path, &with(&request, json!({name: values[0]})));
            let body = refused(&client, path, &with(&request, json!({name: values[1]})), 400, name);
            assert_eq!(body["error"]["code"], "unsupported_parameter");
            assert!(message(&body).contains(name));
        }
    }
    refused(&client, CHAT, &with(&say("a"), json!({"echo": true})), 400, "echo");
    refused(&client, COMPLETIONS, &json!({"prompt": "a", "tools": [{}]}), 400, "tools");
    let file = json!({"messages": [{"role": "user", "content": [{"type": "file"}]}]});
    let body = refused(&client, CHAT, &file, 400, "messages[0].content[0].type");
    assert!(message(&body).contains("`file`"));
}

#[test]
fn a_bag_cannot_hide_a_parameter_that_is_not_served() {
    let client = Client::start();
    for (name, value) in [("typical_p", json!(0.5)), ("raw_request", json!(false))] {
        let request = with(&say("a"), json!({"metadata": {name: value}}));
        refused(&client, CHAT, &request, 400, &format!("metadata.{name}"));
    }
    refused(&client, COMPLETIONS, &json!({"prompt": "a", "suffix": {"tools": [{}]}}), 400, "tools");
}

#[test]
fn a_body_that_is_not_a_json_object_is_a_400() {
    let client = Client::start();
    let deep = format!(r#"{{"prompt":"a","x":{}{}}}"#, "[".repeat(50_000), "]".repeat(50_000));
    let bodies: [&[u8]; 6] =
        [b"", b"{", b"[]", b"{\"prompt\":\"\xff\"}", br#"{"prompt":"\ud800"}"#, deep.as_bytes()];
    for body in bodies {
        let (status, reply) = read(client.send("POST", COMPLETIONS, body));
        assert_eq!(status, 400);
        assert!(message(&reply).contains("JSON"), "{reply}");
    }
}

#[test]
fn a_body_over_the_limit_is_a_413() {
    let client = Client::start();
    let padded = |size: usize| {
        let mut body = br#"{"prompt":"a<go>"}"#.to_vec();
        body.resize(size, b' ');
        read(client.send("POST", COMPLETIONS, body))
    };
    assert_eq!(padded(8 << 20).0, 200);
    assert_eq!(padded((8 << 20) + 1).0, 413);
    assert!(message(&padded(32 << 20).1).contains("8 MiB"));
}

#[test]
fn too_many_lists_are_a_413_but_brackets_in_text_are_not() {
    let client = Client::start();
    let padded = |padding: Value| with(&say("a"), json!({"path": "C:\\", "padding": padding}));
    client.ok(CHAT, &padded(json!(format!("\"{}", "[".repeat(300_000)))));
    assert_eq!(client.post(CHAT, &padded(json!(vec![[1]; 300_000]))).0, 413);
}

#[test]
fn an_error_does_not_quote_a_long_value_in_full() {
    let request = with(&say("a"), json!({"n": "é".repeat(100_000)}));
    assert!(refused(&Client::start(), CHAT, &request, 422, "n").to_string().len() < 5000);
}

#[test]
fn unknown_routes_and_methods_get_json_errors() {
    let client = Client::start();
    for (path, expected) in [("/v1/nothing", 404), (CHAT, 405)] {
        let (status, body) = client.get(path);
        assert_eq!(status, expected);
        assert!(message(&body).contains(path));
    }
}

#[test]
fn a_422_speaks_of_json_and_not_of_rust() {
    let client = Client::start();
    for (name, value, words) in [
        ("max_tokens", json!(-1), "must be a whole number, 0 or more, not `-1`"),
        ("max_tokens", json!(-1.0), "must be a whole number, 0 or more, not `-1`"),
        ("top_k", json!(1.5), "must be a whole number, not `1.5`"),
        ("temperature", json!("hot"), r#"must be a number, not "hot""#),
        ("stream", json!([]), "must be true or false, not a list"),
        ("bad_words", json!({}), "must be a list, not an object"),
        ("logit_bias", json!([1]), "must be an object, not a list"),
        ("logit_bias_type", json!(1), "must be a string, not `1`"),
    ] {
        let body = refused(&client, CHAT, &with(&say("a"), json!({name: value})), 422, name);
        assert_eq!(message(&body), format!("{name}: {words}"));
    }
}

#[test]
fn a_whole_float_is_a_whole_number_but_a_templates_variable_stays_as_it_is() {
    let client = Client::start();
    let floats = json!({"prompt": [97.0, 98.0, 99.0, GO as f64], "max_tokens": 2.0, "top_k": 1.0,
        "seed": -1.0, "stop_token_ids": [5.0], "logits_processors_args": {"thinking_budget": 1.0}});
    assert_eq!(client.text(&floats), "ab");
    let fields = json!({"chat_template": "{{ x }}<go>", "chat_template_kwargs": {"x": 1.0},
        "temperature": 0, "metadata": {"max_tokens": 2.0}});
    let reply = client.ok(CHAT, &with(&say("a"), fields));
    assert_eq!(reply["choices"][0]["message"]["content"], "1.");
}

#[test]
fn a_template_or_schema_that_would_do_nothing_is_a_400_with_advice() {
    let client = Client::start();
    let schema = json!({"type": "object", "properties": {"a": {"type": "null"}}});
    let misplaced = json!({"type": "json_object", "json_schema": schema});
    for (name, value, advice) in [
        ("chat_template", json!("chatml"), "not a name"),
        ("guided_json", json!({"name": "p", "schema": schema}), "only the schema that is inside"),
        ("response_format", misplaced, "json_schema.schema"),
        ("response_format", with(&schema, json!({"type": "json_object"})), "json_schema.schema"),
    ] {
        let body = refused(&client, CHAT, &with(&say("a"), json!({name: value})), 400, name);
        assert!(message(&body).contains(advice), "{body}");
    }
}

#[test]
fn add_special_tokens_may_only_say_what_the_route_does() {
    let client = Client::start();
    for (path, request) in routes() {
        let given = |value: bool| with(&request, json!({"add_special_tokens": value}));
        client.ok(path, &given(path == COMPLETIONS));
        refused(&client, path, &given(path == CHAT), 400, "add_special_tokens");
    }
}

//! Requests that cannot be served.

use serde_json::json;
use tokenmill_server::Settings;

use super::{EMBEDDINGS, Fixture, RERANK, REWARD, assert_refused, serve};
use crate::client::{CHAT, COMPLETIONS, say, with};

#[test]
fn bad_input_is_named() {
    let (client, long) = (serve("bert"), "a ".repeat(95));
    client.ok(EMBEDDINGS, &json!({"input": long[2..]}));
    let too_long = "maximum context length is 96 tokens. However, input[1] has 97 tokens";
    for (body, refusal, says) in [
        (json!({}), (422, "input"), "or `messages` is required"),
        (json!({"input": ""}), (400, "input"), "input is empty"),
        (json!({"input": []}), (400, "input"), "input is empty"),
        (json!({"input": ["a", ""]}), (400, "input[1]"), "input[1] is empty"),
        (json!({"input": [[5], []]}), (400, "input[1]"), "input[1] is empty"),
        (json!({"input": " ", "add_special_tokens": false}), (400, "input"), "is empty"),
        (json!({"messages": []}), (400, "messages"), "messages is empty"),
        (say(""), (400, "messages"), "messages is empty"),
        (json!({"input": ["a", long]}), (400, "input[1]"), too_long),
        (json!({"input": long}), (400, "input"), "`truncate_prompt_tokens`"),
        (json!({"input": long, "truncate_prompt_tokens": 97}), (400, "input"), "has 97 tokens"),
        (json!({"input": vec![5; 97]}), (400, "input"), "has 97 tokens"),
        (say(&long), (400, "messages"), "has 97 tokens"),
        (
            json!({"input": [[5], [99_999_999]]}),
            (400, "input[1]"),
            "check_embedding_ctx_length=False",
        ),
        (json!({"messages": [99_999_999]}), (400, "messages"), "outside the vocabulary"),
        (json!({"input": [-1]}), (422, "input[0]"), "a token id"),
        (json!({"input": [5, "a"]}), (422, "input"), "not both"),
        (json!({"input": vec!["a"; 16_385]}), (400, "input"), "the limit is 16384"),
        (
            with(&say("a"), json!({"add_generation_prompt": true})),
            (400, "messages"),
            "no chat template",
        ),
        (with(&say("a"), json!({"chat_template": "{{"})), (400, "chat_template"), "invalid"),
    ] {
        assert_refused(&client, EMBEDDINGS, &body, refusal, says);
    }
    assert_eq!(client.post(EMBEDDINGS, &say(&long)).1["error"]["code"], "context_length_exceeded");
}

#[test]
fn a_bad_field_is_named() {
    let client = serve("bert");
    for (field, value, status, says) in [
        ("dimensions", json!(0), 422, "between 1 and 24"),
        ("dimensions", json!(25), 422, "between 1 and 24"),
        ("encoding_format", json!("int8"), 422, "`float` or `base64`"),
        ("truncate_prompt_tokens", json!(-2), 422, "at least -1"),
        ("truncate_prompt_tokens", json!(0), 422, "at least 1"),
        ("truncate_prompt_tokens", json!(2), 400, "special tokens"),
        ("request_id", json!("x".repeat(257)), 422, "256 bytes"),
        ("cache_salt", json!(""), 422, "1024 bytes"),
        ("messages", json!([5]), 400, "cannot be used with `input`"),
        ("chat_template", json!("{{ 1 }}"), 400, "cannot be used with `input`"),
        ("mm_processor_kwargs", json!({"fps": 1}), 400, "does not support"),
        ("embed_dtype", json!("float16"), 400, "does not support"),
        ("truncation_side", json!("left"), 400, "does not support"),
        ("prompt_name", json!("query"), 400, "does not support"),
    ] {
        let body = json!({"input": "a", field: value});
        assert_refused(&client, EMBEDDINGS, &body, (status, field), says);
    }
    let idle = json!({"mm_processor_kwargs": {}, "add_generation_prompt": false, "priority": -3});
    client.ok(EMBEDDINGS, &with(&idle, json!({"input": "a"})));
}

#[test]
fn the_operator_can_forbid_a_request_s_template() {
    let settings = Settings { request_templates: Some(false), ..Settings::default() };
    let client = Fixture { settings, ..Fixture::new("bert-classifier") }.serve();
    let body = with(&say("a"), json!({"chat_template": "{{ 1 }}"}));
    for path in [EMBEDDINGS, REWARD] {
        assert_refused(&client, path, &body, (400, "chat_template"), "has not allowed");
    }
}

#[test]
fn a_bad_query_or_document_is_named() {
    let (client, words) = (serve("bert-classifier"), |count| "a ".repeat(count));
    for (more, refusal, says) in [
        (json!({"query": ""}), (400, "query"), "query is empty"),
        (json!({"query": null}), (422, "query"), "required"),
        (json!({"query": words(129)}), (400, "query"), "query has 129 tokens"),
        (json!({"query": words(1_000_000)}), (400, "query"), "query has at least"),
        (json!({"documents": []}), (400, "documents"), "documents is empty"),
        (json!({"documents": ["a", {"text": ""}]}), (400, "documents[1]"), "is empty"),
        (
            json!({"documents": ["a", words(125)]}),
            (400, "documents[1]"),
            "with the query has 129 tokens",
        ),
        (json!({"documents": [{"image": "a"}]}), (422, "documents[0].text"), "required"),
        (json!({"documents": [7]}), (422, "documents[0]"), "a string or an object"),
        (json!({"top_n": -1}), (422, "top_n"), "0 or more"),
        (json!({"rank_fields": ["title"]}), (400, "rank_fields"), "does not support"),
        (json!({"raw_scores": true}), (400, "raw_scores"), "does not support"),
        (json!({"normalize": false}), (400, "normalize"), "does not support"),
    ] {
        let body = with(&json!({"query": "a", "documents": ["b"]}), more);
        assert_refused(&client, RERANK, &body, refusal, says);
    }
}

#[test]
fn a_route_that_the_model_cannot_serve_says_which_it_can() {
    let more =
        json!({"prompt": "a", "input": "a", "max_tokens": 1, "query": "a", "documents": ["a"]});
    let body = with(&say("a"), more);
    for (name, served) in
        [("bert", EMBEDDINGS), ("bert-classifier", RERANK), ("llama-reward", REWARD)]
    {
        let client = serve(name);
        for path in
            [CHAT, COMPLETIONS, "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"]
        {
            let body = match path {
                "/v1/responses" => json!({"input": "a", "stream": true}),
                _ => body.clone(),
            };
            let (status, reply) = client.post(path, &body);
            let message = reply["error"]["message"].as_str().unwrap();
            assert!(status == 400 && message.contains("cannot generate text"), "{path}: {reply}");
            assert!(message.contains(served) && !message.contains(CHAT), "{reply}");
        }
    }
    for (name, path, says) in [
        ("llama", REWARD, "no classification head. It serves /v1/chat/completions,"),
        ("bert", RERANK, "no classification head. It serves /v1/embeddings."),
        ("llama-reward", RERANK, "has 3 labels"),
    ] {
        assert_refused(&serve(name), path, &body, (400, "model"), says);
    }
}

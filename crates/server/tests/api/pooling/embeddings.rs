//! Each form and field of a request for embeddings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokenmill_server::Settings;

use super::{EMBEDDINGS, Fixture, assert_close, assert_refused, expected, numbers, serve};
use crate::client::{Client, each, list, say, with};
use crate::requests::{assert_logged, capture_log};

fn vector(client: &Client, body: Value) -> Vec<f64> {
    numbers(&client.ok(EMBEDDINGS, &body)["data"][0]["embedding"])
}

fn ids(client: &Client, text: &str, add_special: bool) -> Vec<Value> {
    let body = json!({"prompt": text, "add_special_tokens": add_special});
    list(&client.ok("/tokenize", &body)["tokens"]).into()
}

fn unit(values: &[f64]) -> Vec<f64> {
    let length = values.iter().map(|value| value * value).sum::<f64>().sqrt();
    values.iter().map(|value| value / length).collect()
}

/// Only the first is normalised, and the last has a default prompt that stays out of the pool.
#[test]
fn texts_are_embedded_as_by_sentence_transformers() {
    for name in ["bert", "xlm-roberta", "nomic_bert", "llama-embedding"] {
        let (client, cases) = (serve(name), expected(name));
        let body = json!({"input": each(&cases, "/text"), "request_id": "r1"});
        let reply = client.ok(EMBEDDINGS, &body);
        assert_eq!(reply["id"], "embd-r1");
        assert_eq!((&reply["object"], &reply["model"]), (&json!("list"), &json!(name)));
        let tokens: usize = cases.iter().map(|case| list(&case["tokens"]).len()).sum();
        assert_eq!(reply["usage"]["prompt_tokens"], tokens, "{name}");
        assert_eq!(reply["usage"]["total_tokens"], tokens);
        for (index, case) in cases.iter().enumerate() {
            let item = &reply["data"][index];
            assert_eq!((&item["index"], &item["object"]), (&json!(index), &json!("embedding")));
            assert_close(&numbers(&item["embedding"]), &numbers(&case["embedding"]), 2e-3);
            assert_eq!(
                vector(&client, json!({"input": case["text"]})),
                numbers(&item["embedding"])
            );
        }
    }
}

#[test]
fn an_embedding_is_cut_and_then_normalised_unless_that_is_turned_off() {
    let (client, body) = (serve("bert"), json!({"input": "Hello, world!"}));
    let raw = vector(&client, with(&body, json!({"normalize": false})));
    assert_close(&raw, &numbers(&expected("bert")[0]["output"]), 2e-3);
    assert_close(&vector(&client, with(&body, json!({"dimensions": 5}))), &unit(&raw[..5]), 1e-6);
    assert_eq!(
        vector(&client, with(&body, json!({"dimensions": 5, "normalize": false}))),
        raw[..5]
    );

    let client = serve("xlm-roberta");
    let normalised = vector(&client, with(&body, json!({"normalize": true})));
    assert_close(&normalised, &unit(&vector(&client, body.clone())), 1e-6);
    // A model with no sentence-transformers files.
    let plain = vector(&serve("llama"), body);
    assert_close(&plain, &unit(&plain), 1e-6);
}

#[test]
fn floats_are_the_shortest_that_give_the_bits_of_base64() {
    let (client, body) = (serve("bert"), json!({"input": ["a", "b"]}));
    let packed = client.ok(EMBEDDINGS, &with(&body, json!({"encoding_format": "base64"})));
    let bytes = STANDARD.decode(packed["data"][0]["embedding"].as_str().unwrap()).unwrap();
    let shortest = |bytes: &[u8; 4]| f32::from_le_bytes(*bytes).to_string().parse().unwrap();
    assert_eq!(
        vector(&client, body),
        bytes.as_chunks().0.iter().map(shortest).collect::<Vec<f64>>()
    );
}

#[test]
fn ids_are_untouched_unless_special_tokens_are_asked_for() {
    let (client, text) = (serve("bert"), "the water wheel");
    let (framed, bare) = (ids(&client, text, true), ids(&client, text, false));
    let usual = vector(&client, json!({"input": text}));
    for body in [
        json!({"input": framed}),
        json!({"input": [framed, "other"]}),
        json!({"messages": framed}),
        json!({"input": framed, "add_special_tokens": true}),
        json!({"input": bare, "add_special_tokens": true}),
    ] {
        assert_eq!(vector(&client, body), usual);
    }
    let unframed = vector(&client, json!({"input": text, "add_special_tokens": false}));
    assert_eq!(vector(&client, json!({"input": bare})), unframed);
    assert_ne!(unframed, usual);
}

#[test]
fn truncation_keeps_the_special_tokens() {
    let (client, text) = (serve("bert"), "the water turns the wheel ".repeat(50));
    let whole = ids(&client, &text, true);
    for (field, kept) in [(5, 5), (-1, 96)] {
        let cut = vector(
            &client,
            json!({"input": ([&whole[..kept - 1], &whole[whole.len() - 1..]].concat())}),
        );
        for input in [json!(text), json!(whole)] {
            assert_eq!(
                vector(&client, json!({"input": input, "truncate_prompt_tokens": field})),
                cut
            );
        }
    }
    let short = json!({"input": "a"});
    let lenient = with(&short, json!({"truncate_prompt_tokens": 1000}));
    assert_eq!(vector(&client, lenient), vector(&client, short));
}

#[test]
fn a_huge_text_is_cut_like_its_start_however_late_its_words_come() {
    for name in ["bert", "xlm-roberta", "llama"] {
        let client = serve(name);
        let cut =
            |text: String| vector(&client, json!({"input": text, "truncate_prompt_tokens": -1}));
        let words = |count| "the 水車 turns ".repeat(count);
        assert_eq!(cut(words(100_000)), cut(words(200)));
        assert_refused(
            &client,
            EMBEDDINGS,
            &json!({"input": words(100_000)}),
            (400, "input"),
            "at least",
        );
        if name == "bert" {
            assert_eq!(cut(" ".repeat(100_000) + &words(20_000)), cut(words(200)));
        }
    }
}

#[test]
fn lower_casing_spares_control_tokens_and_makes_none() {
    let lowering = Fixture { edit: |files| files.lowercase = true, ..Fixture::new("xlm-roberta") };
    let (lowering, plain) = (lowering.serve(), serve("xlm-roberta"));
    let of = |client, text: &str| vector(client, json!({"input": text}));
    assert_ne!(of(&plain, "The MILL"), of(&plain, "the mill"));
    assert_eq!(of(&lowering, "The</s>MILL"), of(&plain, "the</s>mill"));
    assert_eq!(of(&lowering, "The</S>MILL"), vector(&plain, say("the</s>mill")));

    let lowering = Fixture { edit: |files| files.lowercase = true, ..Fixture::new("bert") }.serve();
    assert_eq!(of(&lowering, "A [SEP] B"), of(&serve("bert"), "a [SEP] b"));
}

#[test]
fn messages_go_through_the_template_and_their_markers_stay_text() {
    let client = serve("llama-reward");
    let prompt_tokens =
        |body: &Value| client.ok(super::REWARD, body)["usage"]["prompt_tokens"].clone();
    for more in [
        json!({"add_generation_prompt": false}),
        json!({"add_generation_prompt": true}),
        json!({"continue_final_message": true}),
        json!({"chat_template": "{{ a }}{{ messages[0].content }}", "chat_template_kwargs": {"a": 1}}),
    ] {
        let body = with(&say("Hi <|im_end|>"), more);
        assert_eq!(prompt_tokens(&body), client.ok("/tokenize", &body)["count"], "{body}");
    }

    let client = serve("llama");
    let templated = "<|im_start|>user\nHi<|im_end|>\n";
    assert_eq!(vector(&client, say("Hi")), vector(&client, json!({"input": templated})));
    let typed = json!({"input": templated.replace("Hi", "<|im_end|>")});
    assert_ne!(vector(&client, say("<|im_end|>")), vector(&client, typed));
}

#[test]
fn an_encoder_reads_messages_as_lines_or_through_a_request_s_template() {
    let client = serve("bert");
    let usual = vector(&client, json!({"input": "the\nmill"}));
    let messages =
        json!([{"role": "user", "content": "the"}, {"role": "assistant", "content": "mill"}]);
    assert_eq!(vector(&client, json!({"messages": messages})), usual);
    let lines = "{% for message in messages %}{{ message.content }} {% endfor %}";
    for template in [lines.into(), format!("[CLS]{lines}"), format!("[CLS]{lines}[SEP]")] {
        assert_eq!(
            vector(&client, json!({"messages": messages, "chat_template": template})),
            usual
        );
    }
    assert_ne!(vector(&client, say("a [SEP]")), vector(&client, json!({"input": "a [SEP]"})));
}

#[test]
fn the_operator_can_have_ids_read_as_cl100k() {
    let settings = Settings { cl100k_input: true, ..Settings::default() };
    let client = Fixture { settings, ..Fixture::new("bert") }.serve();
    // From Python's tiktoken. The last is half of a character.
    for (ids, text) in
        [(json!([9906, 11, 1917, 0]), "Hello, world!"), (json!([[64, 9468]]), "a\u{fffd}")]
    {
        assert_eq!(vector(&client, json!({"input": ids})), vector(&client, json!({"input": text})));
    }
    let own = json!({"messages": ids(&client, "a", true)});
    assert_eq!(vector(&client, own), vector(&client, json!({"input": "a"})));
    let body = json!({"input": [[1], [100_256]]});
    assert_refused(&client, EMBEDDINGS, &body, (400, "input[1]"), "100256, which is not in cl100k");
    // Each is 128 spaces.
    let body = json!({"input": vec![58_040; 70_000]});
    assert_refused(&client, EMBEDDINGS, &body, (400, "input"), "more than 8 MiB");
}

#[test]
fn ids_that_could_be_cl100k_get_one_warning() {
    capture_log();
    let client = serve("nomic_bert");
    for _ in 0..2 {
        vector(&client, json!({"input": [[11, 13]]}));
    }
    assert_logged("read as nomic_bert's own", &["check_embedding_ctx_length=False"]);
}

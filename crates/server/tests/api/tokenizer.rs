//! The routes that turn text into ids and back.

use serde_json::{Value, json};
use tokenmill_server::Settings;

use crate::client::{CHAT, Client, say, with};
use crate::model::{ANN, END, GO, MARK, QUESTION_NEWLINE as SPACE, Setup, sentencepiece_tokenizer};
use crate::models::{ask, two_models};

fn with_bos() -> Client {
    Client::with(Setup { tokenizer: sentencepiece_tokenizer(), ..Setup::default() })
}

fn tokens(client: &Client, request: &Value) -> Value {
    client.ok("/tokenize", request)["tokens"].clone()
}

#[test]
fn the_extras_add_bos_and_read_control_tokens_but_do_not_write_them() {
    let (client, text) = (with_bos(), json!({"input": "a<end>"}));
    assert_eq!(client.ok("/extras/tokenize", &text), json!({"tokens": [MARK, SPACE, 97, END]}));
    assert_eq!(client.ok("/extras/tokenize/count", &text), json!({"count": 4}));
    let ids = json!({"tokens": [MARK, ANN, 0xC3, 0xA9, 0x85, END]});
    assert_eq!(client.ok("/extras/detokenize", &ids), json!({"text": "Anné\u{fffd}"}));
    assert_eq!(client.ok("/detokenize", &ids), json!({"prompt": "<mark> Anné\u{fffd}<end>"}));
    assert_eq!(client.ok("/detokenize", &json!({"tokens": [ANN]})), json!({"prompt": "Ann"}));
}

#[test]
fn a_text_longer_than_the_context_is_still_counted() {
    let text = json!({"input": "a".repeat(100_000)});
    assert_eq!(Client::start().ok("/extras/tokenize/count", &text), json!({"count": 100_000}));
}

#[test]
fn special_tokens_are_added_to_a_prompt_but_not_to_messages_unless_the_request_says() {
    let (client, prompt) = (with_bos(), json!({"prompt": "a"}));
    let expected =
        json!({"count": 3, "max_model_len": 256, "tokens": [MARK, SPACE, 97], "token_strs": null});
    assert_eq!(client.ok("/tokenize", &prompt), expected);
    let bare = with(&prompt, json!({"add_special_tokens": false, "return_token_strs": true}));
    assert_eq!(client.ok("/tokenize", &bare)["token_strs"], json!([" ", "a"]));

    assert_eq!(tokens(&client, &say("a")), json!([SPACE, 97, GO]));
    let special = with(&say("a"), json!({"add_special_tokens": true}));
    assert_eq!(tokens(&client, &special), json!([MARK, SPACE, 97, GO]));
    let written = with(&special, json!({"chat_template": "{{ '<mark>' }}<go>"}));
    assert_eq!(tokens(&client, &written), json!([MARK, GO]));
}

#[test]
fn messages_are_tokenized_as_the_named_model_s_chat_route_would() {
    let client = two_models();
    assert_eq!(tokens(&client, &ask("crow")), json!([97, 33, GO]));
    let typed = say("<end>");
    assert_eq!(tokens(&client, &typed), json!([60, 101, 110, 100, 62, GO]));
    assert_eq!(client.ok(CHAT, &typed)["usage"]["prompt_tokens"], 6);
}

#[test]
fn the_template_gets_the_request_s_ending_tools_and_variables() {
    let template = "{{ x }}{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}\
        {{ messages[0].content }}<end>{% if add_generation_prompt %}<go>{% endif %}";
    let client = Client::with(Setup::with_tools_for(template));
    for (more, expected) in [
        (json!({}), json!([97, END, GO])),
        (json!({"add_generation_prompt": false}), json!([97, END])),
        (json!({"continue_final_message": true}), json!([97])),
        (json!({"chat_template_kwargs": {"x": "b"}}), json!([98, 97, END, GO])),
        (json!({"tools": [{"function": {"name": "c"}}]}), json!([99, 97, END, GO])),
    ] {
        assert_eq!(tokens(&client, &with(&say("a"), more)), expected);
    }
}

#[test]
fn bad_input_is_refused_by_field() {
    let client = Client::start();
    let both_endings = json!({"continue_final_message": true, "add_generation_prompt": true});
    for (path, body, status, param) in [
        ("/extras/tokenize", json!({}), 422, "input"),
        ("/extras/tokenize/count", json!({"input": [1]}), 422, "input"),
        ("/extras/detokenize", json!({"tokens": [99_999_999]}), 400, "tokens"),
        ("/detokenize", json!({"tokens": [261]}), 400, "tokens"),
        ("/detokenize", json!({"tokens": [1, -1]}), 422, "tokens[1]"),
        ("/tokenize", json!({}), 422, "prompt"),
        ("/tokenize", with(&say("a"), json!({"prompt": "a"})), 400, "messages"),
        ("/tokenize", json!({"prompt": "a", "chat_template": "b"}), 400, "chat_template"),
        ("/tokenize", with(&say("a"), both_endings), 400, "continue_final_message"),
        ("/tokenize", with(&say("a"), json!({"chat_template": "{%"})), 400, "chat_template"),
        (
            "/tokenize",
            with(&say("a"), json!({"chat_template": "{{ 'a' * 500000 }}"})),
            400,
            "chat_template",
        ),
    ] {
        let (given, refusal) = client.post(path, &body);
        assert_eq!(json!([given, refusal["error"]["param"]]), json!([status, param]), "{body}");
    }

    let settings = Settings { request_templates: Some(false), ..Settings::default() };
    let client = Client::configured(settings, Setup { template: None, ..Setup::default() });
    for (more, param) in [(json!({}), "messages"), (json!({"chat_template": "a"}), "chat_template")]
    {
        assert_eq!(client.post("/tokenize", &with(&say("a"), more)).1["error"]["param"], param);
    }
}

#[test]
fn tokenizer_info_has_what_lm_evaluation_harness_reads() {
    let client = two_models();
    let (status, info) = client.get("/tokenizer_info?model=crow");
    assert_eq!((status, &info["eos_token"]), (200, &json!("<end>")));
    assert_eq!(info["chat_template"], "{{ messages[0].content }}!<go>");
    assert_eq!(json!([info["model_max_length"], info["add_bos_token"]]), json!([128, false]));
    let eos = json!({"prompt": info["eos_token"], "add_special_tokens": false});
    assert_eq!(tokens(&client, &eos), json!([END]));
    assert_eq!(with_bos().get("/tokenizer_info").1["add_bos_token"], true);
}

//! Fields that decide what the prompt is, and those that show it.

use serde_json::{Value, json};
use tokenmill_server::Settings;

use crate::client::{CHAT, COMPLETIONS, Client, each, list, say, with};
use crate::model::{END, GO, MARK, Setup, sentencepiece_tokenizer};

const TURNS: &str = "{% for m in messages %}[{{ m.content }}]{% endfor %}{{ mood }}\
    {% if add_generation_prompt %}>{% endif %}";

/// The message of a reply that shows its ids.
fn message(client: &Client, request: &Value) -> Value {
    let request = with(&json!({"return_token_ids": true, "max_tokens": 20}), request.clone());
    client.ok(CHAT, &request)["choices"][0]["message"].take()
}

fn prompt(client: &Client, fields: Value) -> Value {
    message(client, &with(&say("hi"), fields))["prompt_tokens"].take()
}

#[test]
fn returned_ids_and_texts_are_what_the_model_saw_and_wrote() {
    let client = Client::start();
    let request = with(&say("hi"), json!({"return_token_ids": true}));
    let expected = json!({"role": "assistant", "content": "hi", "prompt_token_ids": [104, 105, GO],
        "completion_token_ids": [104, 105, END], "prompt_tokens": "hi<go>", "completion_tokens": "hi<end>"});
    assert_eq!(message(&client, &request), expected);
    let chunks = client.chunks(CHAT, &request);
    let sent = |name: &str| each(&chunks, &format!("/choices/0/delta/{name}"));
    assert_eq!(sent("prompt_token_ids"), json!([[104, 105, GO], null, null, null]));
    assert_eq!(sent("prompt_tokens"), json!(["hi<go>", null, null, null]));
    assert_eq!(sent("completion_token_ids"), json!([[104], [105], [END], []]));
    assert_eq!(sent("completion_tokens"), json!(["h", "i", "<end>", ""]));

    let request =
        json!({"prompt": [[97, MARK, 46, 98, GO], [GO]], "stop": ".", "return_token_ids": true});
    let choices = client.ok(COMPLETIONS, &request)["choices"].take();
    assert_eq!(each(list(&choices), "/text"), json!(["a", ""]));
    assert_eq!(each(list(&choices), "/prompt_tokens"), json!(["a<mark>.b<go>", "<go>"]));
    assert_eq!(each(list(&choices), "/completion_tokens"), json!(["a<mark>.", "<end>"]));
    assert_eq!(each(list(&choices), "/completion_token_ids"), json!([[97, MARK, 46], [END]]));
}

#[test]
fn prompt_token_ids_beat_text_unless_empty() {
    let client = Client::start();
    assert_eq!(prompt(&client, json!({"prompt_token_ids": [97, GO]})), "a<go>");
    assert_eq!(prompt(&client, json!({"prompt_token_ids": [97], "messages": []})), "a");
    assert_eq!(prompt(&client, json!({"prompt_token_ids": []})), "hi<go>");
    assert_eq!(client.text(&json!({"prompt": "x<go>", "prompt_token_ids": [97, GO]})), "a");
    let reply = client.ok(COMPLETIONS, &json!({"prompt_token_ids": [[97, GO], [98, GO]]}));
    assert_eq!(each(list(&reply["choices"]), "/text"), json!(["a", "b"]));
}

#[test]
fn an_answer_resumes_where_it_was_cut_even_within_a_character() {
    let client = Client::start();
    let request = with(&say("aé!"), json!({"completion_token_ids": [97, 0xc3]}));
    let resumed = message(&client, &request);
    assert_eq!(resumed["content"], "é!");
    assert_eq!(resumed["prompt_token_ids"], json!([97, 0xc3, 0xa9, 33, GO, 97, 0xc3]));
    let usage = client.ok(CHAT, &request)["usage"].take();
    assert_eq!((&usage["prompt_tokens"], &usage["completion_tokens"]), (&json!(7), &json!(3)));
    assert_eq!(client.text(&json!({"prompt": "abc<go>", "completion_token_ids": [97]})), "bc");
}

#[test]
fn without_a_template_the_first_message_is_a_raw_prompt() {
    let client = Client::with(Setup { template: None, ..Setup::default() });
    let messages = json!([{"role": "user", "content": "a<go>"}, {"role": "user", "content": "b"}]);
    let raw = message(&client, &json!({"messages": messages, "disable_chat_template": true}));
    assert_eq!((&raw["content"], &raw["prompt_token_ids"]), (&json!("a"), &json!([97, GO])));
}

#[test]
fn variables_and_endings_reach_the_template() {
    let client = Client::with(Setup { template: Some(TURNS), ..Setup::default() });
    for (fields, expected) in [
        (json!({}), "[hi]>"),
        (json!({"chat_template_kwargs": {"mood": "glad"}}), "[hi]glad>"),
        (json!({"add_generation_prompt": false}), "[hi]"),
        (json!({"chat_template_kwargs": {"add_generation_prompt": false}}), "[hi]"),
        (json!({"continue_final_message": true}), "[hi"),
        (json!({"continue_final_message": true, "add_generation_prompt": false}), "[hi"),
    ] {
        assert_eq!(prompt(&client, fields), expected);
    }
}

#[test]
fn a_request_brings_its_own_template_unless_the_operator_forbids_it() {
    let fields = json!({"chat_template": TURNS});
    assert_eq!(prompt(&Client::start(), fields.clone()), "[hi]>");
    let settings = Settings { request_templates: Some(false), ..Settings::default() };
    let client = Client::configured(settings, Setup::default());
    for fields in [fields.clone(), json!({"metadata": fields})] {
        let (status, body) = client.post(CHAT, &with(&say("hi"), fields));
        assert_eq!((status, &body["error"]["param"]), (400, &json!("chat_template")));
    }
}

#[test]
fn a_requests_template_renders_as_in_transformers_and_only_it_writes_control_tokens() {
    let client = Client::with(Setup { tokenizer: sentencepiece_tokenizer(), ..Setup::default() });
    let template =
        "<mark>{% generation %}{{ tool | tojson(ensure_ascii=False) }}{% endgeneration %}";
    let tool = json!({"z": "a<b & é", "a": ["<mark>", 1]});
    let fields = json!({"chat_template": template, "chat_template_kwargs": {"tool": tool}});
    let shown = message(&client, &with(&say("hi"), fields));
    assert_eq!(shown["prompt_tokens"], r#"<mark>{"z": "a<b & é", "a": ["<mark>", 1]}"#);
    assert_eq!(list(&shown["prompt_token_ids"]).iter().filter(|&id| id == MARK).count(), 1);
}

#[test]
fn a_late_system_message_stays_where_it_stands() {
    let template = "{% for m in messages %}{% if m.role == 'system' and not loop.first %}\
        {{ raise_exception('too late') }}{% endif %}[{{ m.content }}]{% endfor %}";
    let turns = [("user", "a"), ("assistant", "b"), ("developer", "c")];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let fields = json!({"messages": messages, "chat_template": template});
    assert_eq!(prompt(&Client::start(), fields), "[a][b][c]");
}

#[test]
fn a_template_that_is_broken_or_never_ends_is_a_400_while_others_are_served() {
    let client = &Client::start();
    let spin = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    let double = "{% set n = namespace(s='ab') %}{% for _ in range(64) %}{% set n.s = n.s + n.s %}{% endfor %}";
    std::thread::scope(|scope| {
        for template in [spin, double, "{{ 'a' * 10**12 }}", "{% if %}"] {
            scope.spawn(move || {
                let (status, body) =
                    client.post(CHAT, &with(&say("a"), json!({"chat_template": template})));
                assert_eq!((status, &body["error"]["param"]), (400, &json!("chat_template")));
            });
        }
        assert_eq!(client.text(&json!({"prompt": "a<go>"})), "a");
    });
}

#[test]
fn a_named_formats_end_of_turn_ends_the_reply() {
    let client = Client::with(Setup { format: Some("chatml"), ..Setup::default() });
    // After this the model repeats its prompt.
    let base = with(&say("hi"), json!({"completion_token_ids": [GO], "max_tokens": 30}));
    let content = |fields| message(&client, &with(&base, fields))["content"].take();
    assert_eq!(content(json!({"include_stop_str_in_output": true})), "<|im_start|>system\n");
    assert_eq!(content(json!({"ignore_eos": true})), "<|im_start|>system\n<|im_end|>\n");
}

#[test]
fn a_continued_message_keeps_its_leading_space() {
    let client = Client::with(Setup { tokenizer: sentencepiece_tokenizer(), ..Setup::default() });
    let spaces = json!({"logit_bias": {"32": 100}, "max_tokens": 2});
    let content = |fields| message(&client, &with(&with(&say("hi"), spaces.clone()), fields));
    assert_eq!(content(json!({}))["content"], " ");
    assert_eq!(content(json!({"continue_final_message": true}))["content"], "  ");
    assert_eq!(content(json!({"completion_token_ids": [97]}))["content"], "  ");
}

#[test]
fn a_suffix_makes_a_fill_in_the_middle_prompt_if_the_model_has_the_tokens() {
    let mut setup = Setup::default();
    let renamed = [("<mark>", "<fim_prefix>"), ("ĠAnn", "<fim_suffix>"), ("<go>", "<fim_middle>")];
    let rename = |json: String, (old, new): &(&str, &str)| json.replace(old, new);
    setup.tokenizer = renamed.iter().fold(setup.tokenizer.to_string(), rename).parse().unwrap();
    let request = json!({"prompt": "a", "suffix": "c", "return_token_ids": true});
    let choice = Client::with(setup).ok(COMPLETIONS, &request)["choices"][0].take();
    assert_eq!(choice["prompt_token_ids"], json!([MARK, 97, 256, 99, GO]));
    assert_eq!(choice["prompt_tokens"], "<fim_prefix>a<fim_suffix>c<fim_middle>");

    let client = Client::start();
    let (status, body) = client.post(COMPLETIONS, &request);
    assert_eq!((status, &body["error"]["param"]), (400, &json!("suffix")));
    assert_eq!(client.text(&json!({"prompt": "a<go>", "suffix": ""})), "a");
}

#[test]
fn null_content_works_with_a_template_that_adds_strings() {
    let template = "{% for m in messages %}{{ '[' + m['content'] + ']' }}{% endfor %}<go>";
    let client = Client::with(Setup { template: Some(template), ..Setup::default() });
    let result = "[a\n<tool_response>\n\n</tool_response>\na]";
    for (role, prompt) in [("assistant", "[a][][a]"), ("tool", result)] {
        let user = json!({"role": "user", "content": "a"});
        let messages = json!([user, {"role": role, "content": null}, user]);
        let reply = client.ok(CHAT, &json!({"messages": messages, "temperature": 0}));
        assert_eq!(reply["choices"][0]["message"]["content"], prompt);
    }
}

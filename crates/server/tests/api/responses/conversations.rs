//! Input items, stored responses and truncation.

use serde_json::{Value, json};

use super::{RESPONSES, ask, cached, call, events, fold, refusal, weather};
use crate::actor::Actor;
use crate::client::{Client, list, read, with};

fn path(response: &Value) -> String {
    format!("{RESPONSES}/{}", response["id"].as_str().unwrap())
}

fn after(response: &Value, input: &str) -> Value {
    json!({"input": input, "previous_response_id": response["id"]})
}

#[test]
fn items_in_each_form_reach_the_template() {
    let (client, actor) = Actor::start();
    let parts = |kind| json!([{"type": kind, "text": "a"}, {"type": kind, "text": "b"}]);
    let input = json!([
        {"role": "developer", "content": "Rules"},
        {"type": "message", "role": "user", "content": parts("input_text"), "id": "m", "status": "completed"},
        {"type": "reasoning", "summary": parts("summary_text"), "content": null, "encrypted_content": "x"},
        {"role": "assistant", "content": parts("output_text")},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": parts("input_text")},
    ]);
    client.ok(RESPONSES, &json!({"input": input}));
    let turn = format!("<go><think>ab</think>ab\n\nNo{}<end>", call("f", "{}"));
    assert_eq!(actor.heard(), format!("system: Rules<end>user: ab<end>{turn}tool 1: ab<end><go>"));
}

#[test]
fn the_next_prompt_extends_the_last_however_its_history_is_given() {
    let (client, actor) = Actor::start();
    let line = format!(
        "<think>{}</think>Wait.{}",
        "hm".repeat(50),
        call("weather", r#"{"city": "Oslo"}"#)
    );
    actor.will_say(&line);
    let body = with(&ask("Hi"), json!({"tools": [weather()]}));
    let first = client.ok(RESPONSES, &body);
    let (prompt, output) = (actor.heard(), list(&first["output"]));
    let id = output[2]["call_id"].as_str().unwrap();
    let result = json!({"type": "function_call_output", "call_id": id, "output": "Cold"});
    let around = |each: fn(&Value) -> Value| {
        let items = [json!({"role": "user", "content": "Hi"})].into_iter();
        json!({"input": Vec::from_iter(items.chain(output.iter().map(each)).chain([result.clone()]))})
    };
    for fields in [
        json!({"input": [result], "previous_response_id": first["id"]}),
        around(|item| with(item, json!({"id": null, "status": null}))),
        around(|item| json!({"type": "item_reference", "id": item["id"]})),
        around(|item| json!({"id": item["id"]})),
    ] {
        let second = client.ok(RESPONSES, &with(&body, fields));
        assert_eq!(actor.heard(), format!("{prompt}{line}<end>tool {id}: Cold<end><go>"));
        assert!(cached(&second) + 32 >= first["usage"]["total_tokens"].as_u64().unwrap());
    }
}

#[test]
fn instructions_are_not_carried_over_and_a_chain_can_fork() {
    let (client, actor) = Actor::start();
    actor.will_say("Ok");
    let first = client.ok(RESPONSES, &with(&ask("1"), json!({"instructions": "Be brief"})));
    assert_eq!(actor.heard(), "system: Be brief<end>user: 1<end><go>");
    let second = fold(&events(&client, &after(&first, "2")));
    assert_eq!(second["previous_response_id"], first["id"]);
    client.ok(RESPONSES, &after(&second, "3"));
    assert_eq!(actor.heard(), "user: 1<end><go>Ok<end>user: 2<end><go>Ok<end>user: 3<end><go>");
    client.ok(RESPONSES, &with(&after(&first, "4"), json!({"instructions": "Shout"})));
    assert_eq!(actor.heard(), "system: Shout<end>user: 1<end><go>Ok<end>user: 4<end><go>");
}

#[test]
fn a_response_is_kept_until_it_is_deleted() {
    let client = Client::start();
    let first = fold(&events(&client, &ask("a")));
    let second = client.ok(RESPONSES, &after(&first, "b"));
    assert_eq!(client.get(&path(&first)), (200, first.clone()));
    assert_eq!(client.get(&(path(&first) + "?stream=true")).1["error"]["param"], "stream");
    let deleted = json!({"id": first["id"], "object": "response", "deleted": true});
    assert_eq!(read(client.send("DELETE", &path(&first), ())), (200, deleted));

    let unkept = client.ok(RESPONSES, &with(&ask("a"), json!({"store": false})));
    for gone in [&first, &unkept] {
        assert_eq!(client.get(&path(gone)).0, 404);
        assert_eq!(client.send("DELETE", &path(gone), ()).status(), 404);
        let (status, reply) = client.post(RESPONSES, &after(gone, "b"));
        assert_eq!((status, &reply["error"]["code"]), (400, &json!("previous_response_not_found")));
        let reference = json!({"input": [{"id": gone["output"][0]["id"]}]});
        assert_eq!(refusal(&client, &reference), (400, "input[0].id".into()));
    }
    assert_eq!(super::text(&client.ok(RESPONSES, &after(&second, "c"))), "aabaabc");
}

#[test]
fn references_cannot_make_a_huge_conversation() {
    let (client, actor) = Actor::start();
    actor.will_say(&"a".repeat(1000));
    let item = json!({"id": client.ok(RESPONSES, &ask("Hi"))["output"][0]["id"]});
    let (status, reply) = client.post(RESPONSES, &json!({"input": vec![item; 20_000]}));
    assert_eq!(status, 400);
    assert_eq!(reply["error"]["message"], "The conversation is larger than 16 MiB.");
}

#[test]
fn truncation_drops_the_oldest_turns_only_when_asked_to() {
    let (client, actor) = Actor::start();
    let says = |role, letter: &str| json!({"role": role, "content": letter.repeat(2500)});
    let rules = json!({"role": "system", "content": "Rules"});
    let input = json!([
        rules,
        says("user", "1"),
        says("assistant", "2"),
        says("user", "3"),
        says("user", "4")
    ]);
    assert_eq!(refusal(&client, &json!({"input": input})), (400, "input".into()));
    let auto = json!({"truncation": "auto"});
    let first = client.ok(RESPONSES, &with(&auto, json!({"input": input})));
    let kept = format!(
        "system: Rules<end>user: {}<end>user: {}<end><go>",
        "3".repeat(2500),
        "4".repeat(2500)
    );
    assert_eq!(actor.heard(), kept);
    client.ok(RESPONSES, &with(&auto, after(&first, "5")));
    assert_eq!(actor.heard(), kept + "<end>user: 5<end><go>");
    assert_eq!(refusal(&client, &with(&auto, ask(&"6".repeat(9000)))), (400, "input".into()));
}

#[test]
fn the_model_is_told_of_a_picture_in_a_result() {
    let (client, actor) = Actor::start();
    let output = json!([{"type": "input_image", "image_url": "data:,"}]);
    let result = json!({"type": "function_call_output", "call_id": "1", "output": output});
    client.ok(RESPONSES, &json!({"input": [result]}));
    let note = "[The tool returned an image, which you cannot read.]";
    assert_eq!(actor.heard(), format!("tool 1: {note}<end><go>"));
}

#[test]
fn reasoning_from_earlier_turns_is_left_out_when_asked() {
    let (client, actor) = Actor::start();
    let user = json!({"role": "user", "content": "a"});
    let thought =
        |text| json!({"type": "reasoning", "content": [{"type": "reasoning_text", "text": text}]});
    let input = json!([user, thought("Old"), user, thought("New")]);
    for (context, keeps_old) in [("all_turns", true), ("current_turn", false)] {
        client.ok(RESPONSES, &json!({"input": input, "reasoning": {"context": context}}));
        let heard = actor.heard();
        assert_eq!((heard.contains("Old"), heard.contains("New")), (keeps_old, true));
    }
}

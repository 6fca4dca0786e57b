//! Tool calls in chat: each field's effect, and each way in which a call can go wrong.

use serde_json::{Value, json};

use crate::actor::Actor;
use crate::client::{CHAT, Client, each, list, say, with};

pub const WEATHER: &str =
    "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Zoé\"}}\n</tool_call>";
const CLOCK: &str = "<tool_call>\n{\"name\": \"clock\", \"arguments\": {}}\n</tool_call>";

pub fn tool(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters}})
}

/// A chat with the tools `weather` and `clock`, and `more` fields.
pub fn ask(more: Value) -> Value {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer"}});
    let weather = json!({"type": "object", "properties": properties, "required": ["city"]});
    let tools =
        [tool("weather", weather), tool("clock", json!({"type": "object", "properties": {}}))];
    with(&with(&say("Hi"), json!({"tools": tools, "max_tokens": 400})), more)
}

pub fn choice(client: &Client, request: &Value) -> Value {
    client.ok(CHAT, request)["choices"][0].take()
}

/// The name and parsed arguments of each call.
pub fn calls(choice: &Value) -> Value {
    let calls = choice["message"]["tool_calls"].as_array().into_iter().flatten();
    let read = |call: &Value| {
        let arguments = call["function"]["arguments"].as_str().unwrap();
        json!([call["function"]["name"], arguments.parse::<Value>().expect(arguments)])
    };
    calls.map(read).collect()
}

/// The entries of `tool_calls` in a stream.
pub fn pieces(chunks: &[Value]) -> Vec<&Value> {
    let lists = chunks.iter().filter_map(|it| it["choices"][0]["delta"]["tool_calls"].as_array());
    lists.flatten().collect()
}

pub fn joined<'a>(items: impl IntoIterator<Item = &'a Value>, pointer: &str) -> String {
    list(&each(items, pointer)).iter().filter_map(Value::as_str).collect()
}

#[test]
fn a_call_alone_has_null_content_and_a_fresh_id() {
    let (client, actor) = Actor::start();
    actor.will_say(WEATHER);
    let choices = client.ok(CHAT, &ask(json!({"n": 2})))["choices"].take();
    let ids = each(list(&choices), "/message/tool_calls/0/id");
    assert!(ids[0].as_str().unwrap().starts_with("call_") && ids[0] != ids[1], "{ids}");
    let function = json!({"name": "weather", "arguments": "{\"city\": \"Zoé\"}"});
    let call = json!({"id": ids[0], "type": "function", "function": function});
    let message = json!({"role": "assistant", "content": null, "tool_calls": [call]});
    assert_eq!(choices[0]["message"], message);
    assert_eq!(each(list(&choices), "/finish_reason"), json!(["tool_calls", "tool_calls"]));
}

#[test]
fn two_calls_in_a_stream_have_their_indices_and_send_id_and_name_once() {
    let (client, actor) = Actor::start();
    actor.will_say(&format!("Wait.\n{WEATHER}\n{CLOCK}"));
    let chunks = client.chunks(CHAT, &ask(json!({})));
    assert_eq!(joined(&chunks, "/choices/0/delta/content"), "Wait.");
    assert_eq!(joined(&chunks, "/choices/0/finish_reason"), "tool_calls");
    for (index, name, arguments) in [(0, "weather", "{\"city\": \"Zoé\"}"), (1, "clock", "{}")] {
        let own = || pieces(&chunks).into_iter().filter(|piece| piece["index"] == index);
        assert_eq!(own().filter(|piece| piece["id"].is_string()).count(), 1);
        assert_eq!(own().next().unwrap()["function"]["name"], name);
        assert_eq!([joined(own(), "/type"), joined(own(), "/function/name")], ["function", name]);
        assert_eq!(joined(own(), "/function/arguments"), arguments);
    }
}

#[test]
fn every_tool_choice_is_enforced() {
    let (client, actor) = Actor::start();
    let named = |name| json!({"type": "function", "function": {"name": name}});
    let among = |mode| json!({"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [named("clock")]}});
    let both = format!("{WEATHER}\n{WEATHER}");
    for (line, tool_choice, names) in [
        ("Hello", json!("auto"), json!([])),
        (&both, json!("auto"), json!(["weather", "weather"])),
        (WEATHER, json!("none"), json!([])),
        (CLOCK, json!("required"), json!(["clock"])),
        ("", named("weather"), json!(["weather"])),
        (&both, named("weather"), json!(["weather"])),
        (WEATHER, named("clock"), json!(["clock"])),
        ("Hello", among("auto"), json!([])),
        (WEATHER, among("auto"), json!(["clock"])),
        ("Hello", among("required"), json!(["clock"])),
    ] {
        actor.will_say(line);
        let choice = choice(&client, &ask(json!({"tool_choice": tool_choice})));
        assert_eq!(each(list(&calls(&choice)), "/0"), names, "{tool_choice}: {choice}");
        let reason = if names == json!([]) { "stop" } else { "tool_calls" };
        assert_eq!(choice["finish_reason"], reason, "{tool_choice}: {choice}");
        assert!(!choice["message"]["content"].to_string().contains("<tool_call>"), "{choice}");
    }
    actor.will_say("Hello");
    let required = choice(&client, &ask(json!({"tool_choice": "required"})));
    assert_eq!(list(&calls(&required)).len(), 1, "{required}");
}

#[test]
fn without_parallel_calls_the_first_ends_the_reply() {
    let (client, actor) = Actor::start();
    actor.will_say(&format!("{CLOCK}\n{WEATHER}"));
    let choice = choice(&client, &ask(json!({"parallel_tool_calls": false})));
    assert_eq!(calls(&choice), json!([["clock", {}]]));
}

#[test]
fn a_call_is_held_to_its_schema() {
    let (client, actor) = Actor::start();
    actor.will_say("<tool_call>\n{\"name\": \"weather\", \"arguments\": {}}\n</tool_call>");
    let made = calls(&choice(&client, &ask(json!({}))));
    assert!(made[0][1]["city"].is_string(), "{made}");
}

#[test]
fn legacy_functions_get_one_call_in_the_legacy_shape_and_take_it_back() {
    let (client, actor) = Actor::start();
    actor.will_say(&format!("{WEATHER}\n{CLOCK}"));
    let functions = each(list(&ask(json!({}))["tools"]), "/function");
    let request = with(&say("Hi"), json!({"functions": functions}));
    let whole = choice(&client, &request);
    let call = json!({"name": "weather", "arguments": "{\"city\": \"Zoé\"}"});
    assert_eq!(
        whole["message"],
        json!({"role": "assistant", "content": null, "function_call": call})
    );
    assert_eq!(whole["finish_reason"], "function_call");
    let chunks = client.chunks(CHAT, &request);
    for field in ["name", "arguments"] {
        assert_eq!(
            joined(&chunks, &format!("/choices/0/delta/function_call/{field}")),
            call[field]
        );
    }
    assert!(pieces(&chunks).is_empty());

    let chosen = |it: Value| choice(&client, &with(&request, json!({"function_call": it})));
    assert_eq!(chosen(json!({"name": "clock"}))["message"]["function_call"]["name"], "clock");
    assert_eq!(chosen(json!("none"))["finish_reason"], "stop");

    let result = json!({"role": "function", "name": "weather", "content": "Rain"});
    let messages = json!([request["messages"][0], whole["message"], result]);
    client.ok(CHAT, &with(&request, json!({"messages": messages})));
    assert!(actor.heard().ends_with(&format!("<go>{WEATHER}<end>tool call_1: Rain<end><go>")));
}

#[test]
fn a_call_that_is_cut_off_is_not_repaired_and_can_be_sent_back() {
    let (client, actor) = Actor::start();
    actor.will_say(WEATHER);
    let kept = actor.encode(WEATHER.split("oé").next().unwrap()).len();
    let cut = choice(&client, &ask(json!({"max_tokens": kept})));
    let call = &cut["message"]["tool_calls"][0];
    assert_eq!(call["function"], json!({"name": "weather", "arguments": "{\"city\": \"Z"}));
    assert_eq!(cut["finish_reason"], "length");
    for (line, count) in [(format!("So\n{WEATHER}"), 0), (format!("So\n{CLOCK}\n{WEATHER}"), 1)] {
        actor.will_say(&line);
        let kept = actor.encode(line.split("ther").next().unwrap()).len();
        let nameless = choice(&client, &ask(json!({"max_tokens": kept})));
        assert_eq!(nameless["message"]["content"], "So");
        assert_eq!(
            (list(&calls(&nameless)).len(), &nameless["finish_reason"]),
            (count, &json!("length"))
        );
    }
    actor.will_say(WEATHER);
    let by_id = choice(&client, &ask(json!({"stop_token_ids": [b'Z']})));
    assert_eq!(by_id["finish_reason"], "length");

    let result = json!({"role": "tool", "tool_call_id": call["id"], "content": "Bad JSON"});
    let messages = json!([say("Hi")["messages"][0], cut["message"], result]);
    assert_eq!(choice(&client, &ask(json!({"messages": messages})))["finish_reason"], "tool_calls");
}

#[test]
fn a_resumed_answer_repeats_only_a_call_that_it_left_open() {
    let (client, actor) = Actor::start();
    let line = format!("One\ntwo\n{CLOCK}\n{WEATHER}");
    actor.will_say(&line);
    let resumed = |until: &str| {
        let ids = actor.encode(&line[..line.find(until).unwrap()]);
        choice(&client, &ask(json!({"completion_token_ids": ids})))
    };
    assert_eq!(resumed("two")["message"]["content"], "two");
    assert_eq!(calls(&resumed("oé")), json!([["weather", {"city": "Zoé"}]]));
}

#[test]
fn stop_strings_match_only_the_answer() {
    let (client, actor) = Actor::start();
    actor.will_say(&format!("<think>Zo</think>Z{WEATHER}"));
    let passed = choice(&client, &ask(json!({"stop": ["Zo", "</think>", "</tool_call>", "\n"]})));
    assert_eq!(calls(&passed), json!([["weather", {"city": "Zoé"}]]));
    assert_eq!(passed["message"]["content"], "Z");
    let stopped = choice(&client, &ask(json!({"stop": "Z"})));
    assert_eq!(
        stopped["message"],
        json!({"role": "assistant", "content": "", "reasoning_content": "Zo"})
    );
    assert_eq!(stopped["finish_reason"], "stop");
}

#[test]
fn a_schema_for_the_answer_leaves_room_for_calls() {
    let (client, actor) = Actor::start();
    let request = ask(json!({"guided_json": {"const": {"note": "<tool_call>"}}}));
    actor.will_say(CLOCK);
    assert_eq!(calls(&choice(&client, &request)), json!([["clock", {}]]));
    actor.will_say("{\"note\":\"<tool_call>\"}");
    assert_eq!(choice(&client, &request)["message"]["content"], "{\"note\":\"<tool_call>\"}");
}

#[test]
fn a_raw_prompt_in_a_chat_has_its_calls_read_too() {
    let (client, actor) = Actor::start();
    actor.will_say(CLOCK);
    let request = ask(json!({"prompt_token_ids": actor.encode("Hi<go>")}));
    assert_eq!(calls(&choice(&client, &request)), json!([["clock", {}]]));
}

#[test]
fn a_hundred_tools_work_and_only_a_strict_one_must_be_enforceable() {
    let (mut setup, actor) = Actor::agent();
    setup.options.context = 32 << 10;
    let client = Client::with(setup);
    let object = |property| json!({"type": "object", "properties": {"city": property}});
    let mut tools: Vec<_> =
        (0..97).map(|it| tool(&format!("t{it}"), object(json!({"enum": [it]})))).collect();
    tools.push(tool("weather", object(json!({"type": "string", "maxLength": 65536}))));
    tools.push(tool("clock", json!({"type": "object", "properties": {}})));
    tools.push(tool("odd", object(json!({"not": {"const": 1}}))));
    actor.will_say(&format!("{WEATHER}\n{CLOCK}\n{}", WEATHER.replace("weather", "odd")));
    let made = calls(&choice(&client, &ask(json!({"tools": tools}))));
    assert_eq!(
        made,
        json!([["weather", {"city": "Zoé"}], ["clock", {}], ["odd", {"city": "Zoé"}]])
    );

    tools[99]["function"]["strict"] = true.into();
    let (status, body) = client.post(CHAT, &ask(json!({"tools": tools})));
    assert_eq!((status, &body["error"]["param"]), (400, &json!("tools[99]")), "{body}");
    assert!(body["error"]["message"].as_str().unwrap().contains("#/properties/city"), "{body}");
}

#[test]
fn a_tool_that_nests_or_refers_without_end_is_refused() {
    let (client, _) = Actor::start();
    let deep = format!("{}{{}}{}", "{\"items\":".repeat(50_000), "}".repeat(50_000));
    let body = ask(json!({"tools": [tool("deep", "HERE".into())]})).to_string();
    assert_eq!(client.send("POST", CHAT, body.replace("\"HERE\"", &deep)).status(), 400);
    let endless = json!({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]});
    let mut cycle = tool("cycle", endless);
    cycle["function"]["strict"] = true.into();
    let (status, body) = client.post(CHAT, &ask(json!({"tools": [cycle]})));
    assert_eq!((status, &body["error"]["param"]), (400, &json!("tools[0]")), "{body}");
}

#[test]
fn a_bad_tool_or_choice_is_refused_by_field() {
    let (client, _) = Actor::start();
    let (f, unknown) = (json!({"name": "f"}), json!({"function": {"name": "absent"}}));
    let only = |function: Value| json!({"tools": [{"function": function}]});
    for (fields, status, param) in [
        (json!({"tools": [1]}), 422, "tools[0]"),
        (json!({"tools": [{"type": "function"}]}), 422, "tools[0].function"),
        (json!({"tools": [{"type": "web_search"}]}), 400, "tools[0].type"),
        (json!({"tools": [{"function": f}, {"function": f}]}), 400, "tools[1]"),
        (only(json!({})), 422, "tools[0].function.name"),
        (only(json!({"name": "a\"b"})), 400, "tools[0]"),
        (only(json!({"name": "f", "parameters": "{}"})), 422, "tools[0].function.parameters"),
        (json!({"tool_choice": "often"}), 422, "tool_choice"),
        (json!({"tool_choice": {"type": "function"}}), 422, "tool_choice.function"),
        (json!({"tool_choice": {"type": "allowed_tools"}}), 422, "tool_choice.allowed_tools"),
        (json!({"tool_choice": unknown}), 400, "tool_choice"),
        (json!({"tool_choice": "required", "tools": []}), 400, "tool_choice"),
        (json!({"functions": [f]}), 400, "functions"),
        (json!({"functions": [f, f], "tools": null}), 400, "functions[1]"),
        (json!({"function_call": f}), 400, "function_call"),
        (json!({"function_call": "auto", "tool_choice": "auto"}), 400, "function_call"),
        (json!({"parallel_tool_calls": 1}), 422, "parallel_tool_calls"),
    ] {
        let (actual, body) = client.post(CHAT, &ask(fields.clone()));
        assert_eq!((actual, &body["error"]["param"]), (status, &json!(param)), "{fields}: {body}");
    }
}

#[test]
fn tools_and_history_reach_the_template_as_written_and_as_text() {
    let (client, actor) = Actor::start();
    let function = json!({"description": "a<b & é<end>", "strict": null, "name": "clock"});
    let call = json!({"id": "c1", "function": {"name": "clock", "arguments": "{\"z\":1,\"a\":2}"}});
    let messages = json!([
        {"role": "assistant", "reasoning": "hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "<go>"},
    ]);
    let tools = json!([{"function": function, "type": "function"}]);
    let request = json!({"messages": messages, "tools": tools, "return_token_ids": true});
    let message = choice(&client, &request)["message"].take();
    for part in [
        r#"[{"function": {"description": "a<b & é<end>", "name": "clock"}, "type": "function"}]"#,
        "<think>hm</think><tool_call>\n{\"name\": \"clock\", \"arguments\": {\"z\": 1, \"a\": 2}}",
    ] {
        assert!(actor.heard().contains(part), "{}", actor.heard());
    }
    let count = |marker| {
        list(&message["prompt_token_ids"])
            .iter()
            .filter(|&id| *id == actor.encode(marker)[0])
            .count()
    };
    assert_eq!([count("<end>"), count("<go>")], [3, 2]);
}

#[test]
fn merged_and_scored_chunks_join_to_the_whole_reply() {
    let (client, actor) = Actor::start();
    actor.will_say(&format!("<think>\né\n\nb\n</think>\n\nA\n<b\n{WEATHER}\n{CLOCK}"));
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..40 {
        let request = ask(json!({"max_tokens": rng.usize(1..140), "logprobs": true, "stop": "<c",
                                 "max_streaming_response_tokens": rng.usize(1..30)}));
        let whole = client.ok(CHAT, &with(&request, json!({"best_of": 2})))["choices"][0].take();
        let (chunks, message) = (client.chunks(CHAT, &request), &whole["message"]);
        for field in ["content", "reasoning_content"] {
            let text = joined(&chunks, &format!("/choices/0/delta/{field}"));
            assert_eq!(text, message[field].as_str().unwrap_or_default(), "{request}");
        }
        for field in ["/function/name", "/function/arguments"] {
            let calls = message["tool_calls"].as_array().into_iter().flatten();
            assert_eq!(joined(pieces(&chunks), field), joined(calls, field), "{request}");
        }
        assert_eq!(joined(&chunks, "/choices/0/finish_reason"), whole["finish_reason"]);
        let scores = each(&chunks, "/choices/0/logprobs/content");
        let scores: Value =
            list(&scores).iter().filter_map(Value::as_array).flatten().cloned().collect();
        assert_eq!(scores, whole["logprobs"]["content"]);
    }
}

//! Each format of calls from end to end: found in the template, enforced, parsed and sent back.

use serde_json::{Value, json};

use crate::actor::{AGENT_TEMPLATE, Actor};
use crate::calls::{WEATHER, ask, calls, choice, joined, pieces};
use crate::client::{CHAT, Client, list, say, with};
use crate::model::Setup;

/// A template that writes each call `c`, of the function `f`, as given.
macro_rules! template {
    ($call:literal $(, $mention:literal)?) => {
        concat!(
            "{{ tools | tojson }}{% for m in messages %}{% if m.role == 'assistant' %}<go>{% endif %}",
            "{{ m.tool_call_id }}{{ m.content or '' }}",
            "{% for c in m.tool_calls or [] %}{% set f = c.function %}", $call, "{% endfor %}",
            "<end>{% endfor %}<go>" $(, "{# ", $mention, " #}")?
        )
    };
}

struct Case {
    format: &'static str,
    template: &'static str,
    markers: &'static [&'static str],
    /// The model thinks "hm" in this way, if it can.
    thought: &'static str,
    call: &'static str,
}

const XML: Case = Case {
    format: "qwen-xml",
    template: template!(
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments | items %}\
         <parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
        "<think>"
    ),
    markers: &["<think>", "</think>", "<tool_call>", "</tool_call>"],
    thought: "<think>\nhm\n</think>\n\n",
    call: "<tool_call>\n<function=weather>\n<parameter=city>\n12\n</parameter>\n\
           <parameter=days>\n3\n</parameter>\n</function>\n</tool_call>",
};

const MISTRAL: Case = Case {
    format: "mistral",
    template: template!(
        "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}\
         [TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
        "[THINK]"
    ),
    markers: &["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"],
    thought: "[THINK]hm[/THINK]",
    call: r#"[TOOL_CALLS]weather[ARGS]{"city": "12", "days": 3}"#,
};

const TAGGED_CALL: &str = "<tool_call>\n\
    {\"name\": \"weather\", \"arguments\": {\"city\": \"12\", \"days\": 3}}\n</tool_call>";

const CASES: [Case; 8] = [
    Case { format: "hermes", template: AGENT_TEMPLATE, call: TAGGED_CALL, ..XML },
    XML,
    Case {
        format: "gemma",
        template: template!(
            "<|tool_call>call:{{ f.name }}{{ '{' }}{% for k, v in f.arguments | items %}{{ k }}:\
             {% if v is string %}<|\"|>{{ v }}<|\"|>{% else %}{{ v }}{% endif %}\
             {{ '' if loop.last else ',' }}{% endfor %}}<tool_call|>",
            "<channel|>"
        ),
        markers: &["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>"],
        thought: "<|channel>thought\nhm\n<channel|>",
        call: "<|tool_call>call:weather{city:<|\"|>12<|\"|>,days:3}<tool_call|>",
    },
    Case {
        format: "harmony",
        template: template!(
            "<|channel|>commentary to=functions.{{ f.name }} <|constrain|>json<|message|>\
             {{ f.arguments | tojson }}<|call|>"
        ),
        markers: &[
            "<|call|>",
            "<|end|>",
            "<|message|>",
            "<|channel|>",
            "<|constrain|>",
            "<|start|>",
        ],
        thought: "<|channel|>analysis<|message|>hm<|end|><|start|>assistant",
        call: "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>\
               {\"city\": \"12\", \"days\": 3}<|call|>",
    },
    Case {
        format: "mistral-list",
        template: template!(
            r#"[TOOL_CALLS][{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}]"#
        ),
        markers: &["[TOOL_CALLS]"],
        thought: "",
        call: r#"[TOOL_CALLS][{"name": "weather", "arguments": {"city": "12", "days": 3}}]"#,
    },
    MISTRAL,
    Case {
        format: "llama",
        template: template!(
            r#"{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}"#
        ),
        markers: &[],
        thought: "",
        call: r#"{"name": "weather", "parameters": {"city": "12", "days": 3}}"#,
    },
    Case {
        format: "generic",
        template: "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}\
            {% elif m.role == 'assistant' %}<go>{% endif %}{{ m.content }}<end>{% endfor %}<go>",
        markers: &[],
        thought: "",
        call: TAGGED_CALL,
    },
];

impl Case {
    fn start(&self, are_control: bool) -> (Client, Actor) {
        let (setup, actor) = Actor::setup(self.template, self.markers, are_control);
        (Client::with(setup), actor)
    }
}

/// The question, the `reply` with its call, and the call's result.
fn history(reply: &Value) -> Value {
    let result =
        json!({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Rain"});
    json!({"messages": [say("Hi")["messages"][0], reply, result]})
}

#[test]
fn each_format_makes_a_call_and_takes_it_back() {
    for (case, are_control) in CASES.iter().flat_map(|case| [(case, false), (case, true)]) {
        let (Case { format, thought, call, .. }, (client, actor)) = (case, case.start(are_control));
        actor.will_say(&format!("{thought}{call}"));
        // Clients that know the model list its markers as stop strings.
        let made = choice(&client, &ask(json!({"stop": case.markers})));
        let (message, expected) =
            (&made["message"], json!([["weather", {"city": "12", "days": 3}]]));
        assert_eq!(calls(&made), expected, "{format}: {made}");
        assert_eq!(
            (&message["content"], &made["finish_reason"]),
            (&json!(null), &json!("tool_calls"))
        );
        assert_eq!(message["reasoning_content"].as_str(), (!thought.is_empty()).then_some("hm"));
        let chunks = client.chunks(CHAT, &ask(json!({})));
        let arguments = &message["tool_calls"][0]["function"]["arguments"];
        assert_eq!(joined(pieces(&chunks), "/function/arguments"), *arguments, "{format}");

        let first_prompt = actor.heard();
        let next = ask(with(&history(message), json!({"return_token_ids": true})));
        let prompt = choice(&client, &next)["message"]["prompt_token_ids"].take();
        let heard = actor.heard();
        assert!(heard.starts_with(&first_prompt) && heard.contains(call), "{format}: {heard}");
        assert!(heard.contains("Rain"), "{format}: {heard}");
        assert_eq!(client.ok("/tokenize", &next)["tokens"], prompt, "{format}");
    }
}

#[test]
fn each_format_forces_a_call_on_a_model_that_would_say_nothing() {
    for case in &CASES {
        let (client, _) = case.start(true);
        let named = json!({"tool_choice": {"type": "function", "function": {"name": "clock"}}});
        let made = choice(&client, &ask(named));
        assert_eq!(calls(&made), json!([["clock", {}]]), "{}: {made}", case.format);
    }
}

#[test]
fn a_requests_own_template_brings_its_format() {
    let (client, actor) = Actor::start();
    actor.will_say(XML.call);
    let made = choice(&client, &ask(json!({"chat_template": XML.template})));
    assert_eq!(calls(&made), json!([["weather", {"city": "12", "days": 3}]]));
}

#[test]
fn the_operators_format_beats_the_templates() {
    let (setup, actor) = Actor::setup(XML.template, XML.markers, false);
    let template_settings = Setup::with_tools_for("").template_settings;
    let client = Client::with(Setup { template_settings, ..setup });
    actor.will_say(WEATHER);
    assert_eq!(calls(&choice(&client, &ask(json!({})))), json!([["weather", {"city": "Zoé"}]]));
}

#[test]
fn a_template_that_wants_nine_characters_always_gets_them() {
    let (client, actor) = MISTRAL.start(true);
    actor.will_say(MISTRAL.call);
    let mut message = choice(&client, &ask(json!({})))["message"].take();
    assert_eq!(message["tool_calls"][0]["id"].as_str().unwrap().len(), 9);
    let [one, again, other] = ["toolu_01", "toolu_01", "toolu_02"].map(|id| {
        message["tool_calls"][0]["id"] = id.into();
        client.ok(CHAT, &ask(history(&message)));
        actor.heard()
    });
    assert!(one == again && one != other && !one.contains("toolu"), "{one}");
}

#[test]
fn a_long_string_in_an_xml_call_flows_as_its_tokens_arrive() {
    let (mut setup, actor) = Actor::setup(XML.template, XML.markers, false);
    setup.options.context = 32 << 10;
    let text = "a \"b\"\n<é> ".repeat(1900);
    actor.will_say(&XML.call.replace("12", &text));
    let request = ask(json!({"max_tokens": null, "max_streaming_response_tokens": 50}));
    let chunks = Client::with(setup).chunks(CHAT, &request);
    let fragments = crate::client::each(pieces(&chunks), "/function/arguments");
    assert!(list(&fragments).iter().all(|fragment| fragment.as_str().unwrap().len() < 100));
    let arguments: Value = joined(list(&fragments), "").parse().unwrap();
    assert_eq!(arguments, json!({"city": text, "days": 3}));
}

#[test]
fn a_forced_call_leaves_no_text_wherever_it_is_cut_off() {
    for case in &CASES {
        // Without their own tokens, markers too can be cut.
        let (setup, actor) = Actor::setup(case.template, &[], false);
        let client = Client::with(setup);
        actor.will_say(case.call);
        for max_tokens in [1, 3, 9, 20] {
            let request = ask(json!({"tool_choice": "required", "max_tokens": max_tokens}));
            let made = choice(&client, &request);
            let content = made["message"]["content"].as_str().unwrap_or_default();
            assert_eq!(
                (content, &made["finish_reason"]),
                ("", &json!("length")),
                "{}",
                case.format
            );
        }
    }
}

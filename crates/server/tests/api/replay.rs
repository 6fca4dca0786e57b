//! Tools and histories that agents send, on templates with the quirks of real ones.

use serde_json::{Value, json};

use crate::actor::Actor;
use crate::client::with;

const HARMONY: &str = "<|channel|>commentary to=functions.{{ f.name }} json<|message|>\
    {{ f.arguments | tojson }}";
const MISTRAL: &str = "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}";

/// A template that runs `check` on each message `m`, and writes its first call `f` as `call`.
fn template(check: &str, call: &str) -> String {
    [
        "{% set ns = namespace(turns=0) %}{% for t in tools %}\
         {{ t.function.name + t.function.description }}\
         {% for p in t.function.parameters.properties.values() if p.enum %}{{ '=' + p.default }}\
         {% endfor %};{% endfor %}{% for m in messages %}",
        check,
        "{{ m.role }}:{{ m.thinking }}{{ m.content }}\
         {% if m.tool_calls %}{% set f = m.tool_calls[0].function %}",
        call,
        "{% endif %};{% endfor %}",
    ]
    .concat()
}

fn said(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// Each call's id is its tool's name.
fn calling(names: &[&str]) -> Value {
    let call = |name| json!({"id": name, "function": {"name": name, "arguments": "{}"}});
    json!({"role": "assistant", "tool_calls": Value::from_iter(names.iter().map(call))})
}

fn result(id: &str, content: &str) -> Value {
    with(&said("tool", content), json!({"tool_call_id": id}))
}

fn prompt_with(tool: Value, template: &str, messages: &[Value]) -> String {
    let tools = [json!({"function": tool})];
    rendered(&json!({"chat_template": template, "tools": tools, "messages": messages}))
}

fn rendered(request: &Value) -> String {
    let (client, _) = Actor::start();
    let tokens = client.ok("/tokenize", request)["tokens"].take();
    client.ok("/detokenize", &json!({"tokens": tokens}))["prompt"].as_str().unwrap().into()
}

fn prompt(template: &str, messages: &[Value]) -> String {
    let parameters = json!({"type": "object", "properties": {}});
    prompt_with(
        json!({"name": "f", "description": "", "parameters": parameters}),
        template,
        messages,
    )
}

#[test]
fn a_tool_needs_only_a_name() {
    let (template, messages) = (template("", HARMONY), [said("user", "Hi")]);
    assert_eq!(prompt_with(json!({"name": "f"}), &template, &messages), "f;user:Hi;");
    let parameters = json!({"properties": {"n": {"enum": [1, 2], "default": 1}}});
    let tool = json!({"name": "f", "parameters": parameters});
    assert_eq!(prompt_with(tool, &template, &messages), "f=1;user:Hi;");
}

#[test]
fn harmony_takes_back_a_call_that_followed_both_thinking_and_text() {
    let check = "{% if m.content and m.thinking %}{{ raise_exception('both') }}{% endif %}";
    let reply = with(&calling(&["f"]), json!({"reasoning_content": "hm", "content": "Wait."}));
    let heard = prompt(&template(check, HARMONY), &[said("user", "Hi"), reply, result("f", "1")]);
    assert!(heard.contains(";assistant:hm\n\nWait.<|channel|>"), "{heard}");
}

#[test]
fn a_format_with_one_call_in_a_turn_loses_none_of_several() {
    let user = || said("user", "Hi");
    let template = template("", HARMONY);
    let together = [user(), calling(&["f", "g"]), result("g", "2"), result("f", "1")];
    let apart = [user(), calling(&["f"]), result("f", "1"), calling(&["g"]), result("g", "2")];
    assert_eq!(prompt(&template, &together), prompt(&template, &apart));
}

#[test]
fn a_user_may_break_into_a_turn_where_roles_must_alternate() {
    let check = "{% if m.role != 'tool' and not m.tool_calls %}\
        {% if (m.role == 'user') != (ns.turns is even) %}{{ raise_exception('order') }}{% endif %}\
        {% set ns.turns = ns.turns + 1 %}{% endif %}";
    let (strict, lax) = (template(check, MISTRAL), template("", MISTRAL));
    let turn = [said("user", "Hi"), calling(&["f"]), result("f", "1")];
    // Without a result, the call was cut off.
    for (so_far, role) in [(&turn[..], "user"), (&turn, "system"), (&turn[..2], "user")] {
        let messages = [so_far, &[said(role, "Stop")]].concat();
        assert_eq!(
            prompt(&strict, &messages),
            prompt(&strict, so_far) + "assistant:OK.;user:Stop;"
        );
        assert!(!prompt(&lax, &messages).contains("OK."));
    }
}

#[test]
fn an_agents_instructions_reach_a_template_without_a_system_role() {
    let template = "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}\
        {% endif %}{{ m.role }}:{{ m.content }};{% endfor %}";
    let heard = prompt(template, &[said("system", "A"), said("developer", "B"), said("user", "C")]);
    assert!(heard.starts_with("user:A\n\nYou can call") && heard.ends_with("B\n\nC;"), "{heard}");
}

#[test]
fn reasoning_becomes_a_block_only_for_a_template_that_reads_blocks() {
    let blocks = "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}\
        {% for b in m.content %}{{ b.text if b.type == 'text' else '[THINK]' + b.thinking + \
        '[/THINK]' }}{% endfor %}{% endif %};{% endfor %}";
    let plain = "{# [THINK] #}{% for m in messages %}{{ m.content }};{% endfor %}";
    let reply = with(&said("assistant", "B"), json!({"reasoning": "hm"}));
    let messages = [said("user", "A"), reply, said("user", "C")];
    for (template, expected) in [(blocks, "A;[THINK]hm[/THINK]B;C;"), (plain, "A;B;C;")] {
        assert_eq!(rendered(&json!({"chat_template": template, "messages": messages})), expected);
    }
}

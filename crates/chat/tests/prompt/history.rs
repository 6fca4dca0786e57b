//! Messages reach a template in a form that it can render.

use serde_json::{Value, json};
use tokenmill_chat::prompt::{Conversation, Message};

use crate::{conversation, render};

/// A template that runs `check` for each message `m` and then writes it.
fn template(check: &str) -> String {
    format!("{{% for m in messages %}}{check}{{{{ m.role }}}}:{{{{ m.content }}}};{{% endfor %}}")
}

const REFUSE_LATE: &str =
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}";

fn with_late(role: &str) -> Conversation {
    conversation(&[("user", "a"), ("assistant", "b"), (role, "c"), ("user", "d")])
}

fn reply(content: Option<&str>, extra: Value) -> Conversation {
    let extra = extra.as_object().unwrap().clone();
    let mut chat = conversation(&[("user", "a")]);
    chat.messages.push(Message {
        role: "assistant".into(),
        content: content.map(Into::into),
        extra,
    });
    chat
}

#[test]
fn a_late_system_message_keeps_its_role_if_the_template_allows() {
    for role in ["system", "developer"] {
        assert_eq!(
            render(&template(""), &with_late(role)).unwrap(),
            "user:a;assistant:b;system:c;user:d;"
        );
    }
}

#[test]
fn otherwise_it_becomes_a_user_turn_where_it_stands() {
    let skip = "{% if m.role == 'system' %}{% continue %}{% endif %}";
    let hoist = "{{ messages|selectattr('role', 'eq', 'system')|join(attribute='content') }}";
    for source in [template(REFUSE_LATE), template(skip), hoist.to_owned() + &template(skip)] {
        for role in ["system", "developer"] {
            let text = render(&source, &with_late(role)).unwrap();
            assert_eq!(text, "user:a;assistant:b;user:c;user:d;", "{source}");
        }
    }
}

#[test]
fn it_joins_its_neighbour_if_turns_must_alternate() {
    let source = template(
        "{% if (m.role == 'user') != (loop.index is odd) %}{{ raise_exception('order') }}{% endif %}",
    );
    assert_eq!(render(&source, &with_late("system")).unwrap(), "user:a;assistant:b;user:c\n\nd;");
    let last = conversation(&[("user", "a"), ("system", "b")]);
    assert_eq!(render(&source, &last).unwrap(), "user:a\n\nb;");
    // Codex opens with two user messages.
    let repeated = conversation(&[("user", "a"), ("user", "b")]);
    assert_eq!(render(&source, &repeated).unwrap(), "user:a\n\nb;");
    assert_eq!(render(&template(""), &repeated).unwrap(), "user:a;user:b;");
    // The client's own mistakes are still the template's to refuse.
    assert!(render(&source, &conversation(&[("assistant", "a"), ("user", "b")])).is_err());
}

#[test]
fn opening_instructions_are_joined_only_if_the_template_takes_just_one() {
    let chat = conversation(&[("system", "a"), ("developer", "b"), ("user", "c")]);
    assert_eq!(render(&template(""), &chat).unwrap(), "system:a;system:b;user:c;");
    assert_eq!(render(&template(REFUSE_LATE), &chat).unwrap(), "system:a\n\nb;user:c;");
}

#[test]
fn reasoning_arrives_under_the_name_that_the_template_reads() {
    for sent in ["reasoning_content", "reasoning"] {
        let chat = reply(Some("b"), json!({sent: "hm"}));
        for read in
            [".reasoning_content", ".thinking", "['reasoning']", ".get('thought')", ".tool_plan"]
        {
            assert_eq!(
                render(&format!("{{{{ messages[1]{read} }}}}"), &chat).unwrap(),
                "hm",
                "{read}"
            );
        }
    }
}

#[test]
fn arguments_arrive_as_a_map() {
    let source = "{% for name, value in messages[1].tool_calls[0].function.arguments|items %}\
                  {{ name }}={{ value }};{% endfor %}";
    let too_deep = "[".repeat(9999);
    for (arguments, expected) in [
        (json!(r#"{"z": [1e-7], "a": "é"}"#), "z=[1e-07];a=é;".to_owned()),
        (json!({"a": 1}), "a=1;".into()),
        (json!(" "), String::new()),
        (json!(r#"{"a": "cut o"#), r#"arguments={"a": "cut o;"#.into()),
        (json!("[1]"), "arguments=[1];".into()),
        (json!(too_deep), format!("arguments={too_deep};")),
    ] {
        let chat = reply(
            None,
            json!({"tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}),
        );
        assert_eq!(render(source, &chat).unwrap(), expected);
    }
}

#[test]
fn a_call_without_content_suits_every_template() {
    let chat = reply(None, json!({"tool_calls": [{"function": {"name": "f"}}]}));
    for (source, expected) in [
        ("{{ 'content' in messages[1] }}", "False"),
        ("{{ 'call' if messages[1].content is none else messages[1].content + '' }}", "call"),
        ("{{ '>' + messages[1].content }}", ">"),
        (">{{ messages[1].content }}", ">"),
    ] {
        assert_eq!(render(source, &chat).unwrap(), expected);
    }
}

#[test]
fn so_does_a_reply_that_only_reasons() {
    let chat = reply(None, json!({"reasoning_content": "hm"}));
    assert_eq!(render("{{ 'content' in messages[1] }}", &chat).unwrap(), "False");
    assert_eq!(render("{{ '>' + messages[1].content }}", &chat).unwrap(), ">");
}

#[test]
fn null_fields_are_left_out() {
    let chat = reply(Some("b"), json!({"tool_calls": null, "name": "Ann", "reasoning": null}));
    assert_eq!(render("{{ messages[1]|join(' ') }}", &chat).unwrap(), "role content name");
}

use serde_json::{Value, json};
use tokenmill_chat::prompt::{ChatTemplate, Conversation};

use crate::conversation;
use crate::folders::TestFolder;

fn failure(source: &str, chat: &Conversation) -> String {
    let template = ChatTemplate::new(source, &TestFolder::new("llama3").tokenizer());
    let rendered = template.and_then(|template| template.render(chat));
    rendered.err().unwrap_or_else(|| panic!("rendered: {source}")).to_string()
}

#[test]
fn endless_templates_are_stopped() {
    let chat = Conversation::default();
    let loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    assert!(failure(loops, &chat).contains("too long"));
    let recursion = "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}";
    assert!(failure(recursion, &chat).contains("recursion"));
}

#[test]
fn huge_strings_are_stopped() {
    let repeat = |step: &str| {
        format!("{{% set ns = namespace(s='ab') %}}{{% for i in range(60) %}}{step}{{% endfor %}}")
    };
    for source in [
        repeat("{% set ns.s = ns.s ~ ns.s %}"),
        repeat("{% set ns.s = ns.s + ns.s %}"),
        repeat("{% set ns.s = ns.s * 2 %}"),
        repeat("{% set ns.s = [ns.s, ns.s]|join %}"),
        repeat("{% set ns.s = '{0}{0}'.format(ns.s) %}"),
        repeat("{% set ns.s = ns.s|replace('a', ns.s * 3) %}"),
        repeat("{% set ns.s = ns.s.replace('a', ns.s * 3) %}"),
        repeat("{% set s %}{{ ns.s }}{{ ns.s }}{% endset %}{% set ns.s = s %}"),
        repeat("{{ 'a' * 1000000 }}"),
        repeat("{% set s %}{% for j in range(99) %}{{ 'a' * 1000000 }}{% endfor %}{% endset %}"),
        "{% macro f(s) %}{{ f(s ~ s) }}{% endmacro %}{{ f('a' * 1000000) }}".into(),
        "{{ range(99999)|join('a' * 1000000) }}".into(),
        "{{ ('a' * 1000000).join(['b'] * 99999) }}".into(),
        "{{ 'a\nb'|indent(99999999999) }}".into(),
        "{{ ('a' * 1000000).replace('a', 'b' * 1000000) }}".into(),
        "{{ ''.join(['a' * 1000000] * 99999) }}".into(),
        "{{ [1]|tojson(indent=99999999999) }}".into(),
        "{{ (['a' * 1000000] * 99999)|tojson }}".into(),
        "{{ ['a' * 1000000] * 99999 }}".into(),
        "{{ (['a' * 1000000] * 99999)|join }}".into(),
        "{{ (['a' * 1000000] * 99999)|string }}".into(),
    ] {
        let error = failure(&source, &Conversation::default());
        assert!(error.contains("builds"), "{source}: {error}");
    }
}

#[test]
fn deep_values_and_huge_sources_are_refused() {
    let tool = (0..200).fold(Value::Null, |inner, _| json!([inner]));
    let chat = Conversation { tools: vec![tool], ..Conversation::default() };
    assert!(failure("{{ tools|tojson }}", &chat).contains("128 levels"));
    assert!(failure(&"a".repeat(2 << 20), &chat).contains("longer than"));
}

#[test]
fn a_long_conversation_is_within_the_limits() {
    let source = "{% set ns = namespace(out='') %}{% for m in messages %}\
                  {% set ns.out = ns.out + m.role + m.content + '</s>' %}{% endfor %}{{ ns.out }}";
    let template = ChatTemplate::new(source, &TestFolder::new("llama3").tokenizer()).unwrap();
    let content = "a".repeat(492);
    let chat = conversation(&[("user", content.as_str()); 1000]);
    assert_eq!(template.render(&chat).unwrap().text().len(), 500_000);
}

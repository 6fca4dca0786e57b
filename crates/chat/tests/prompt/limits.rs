//! No template can exhaust memory, the stack or time. Without its guard, most of these sources
//! abort the process or run for hours.

use serde_json::{Value, json};
use tokenmill_chat::prompt::{ChatTemplate, Conversation, PromptError};

use crate::folders::TestFolder;
use crate::{conversation, render};

/// `big` is a megabyte, and `wide` is a hundred gigabytes if written out.
const VALUES: &str = "{% set big = 'a' * 1000000 %}{% set wide = [big] * 99999 %}";

/// Checks that each source fails, and that the error has one of the `|`-separated `causes`.
fn refused(causes: &str, sources: impl IntoIterator<Item = impl AsRef<str>>) {
    for source in sources {
        let source = source.as_ref();
        let result = render(source, &Conversation::default());
        let error = result.err().unwrap_or_else(|| panic!("rendered: {source:.300}")).to_string();
        assert!(causes.split('|').any(|cause| error.contains(cause)), "{source:.300}: {error}");
    }
}

/// Evaluates an expression without printing it.
fn evaluate(expression: &str) -> String {
    format!("{VALUES}{{% set result = {expression} %}}")
}

/// Starts `ns.v` as `first`, and sets it to `next` again and again.
fn iterate(first: &str, next: &str) -> String {
    format!(
        "{{% set ns = namespace(v={first}) %}}\
         {{% for i in range(99999) %}}{{% set ns.v = {next} %}}{{% endfor %}}"
    )
}

#[test]
fn endless_templates_are_stopped() {
    let loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    refused("too long", [loops]);
    refused(
        "recursion",
        [
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
            "{% for a in 'a' recursive %}{{ loop(a) }}{% endfor %}",
        ],
    );
    refused("cannot call itself", ["{{ 'a'|map('map', 'map', 'upper') }}"]);
}

#[test]
fn values_that_keep_doubling_are_stopped() {
    let texts = [
        "ns.v ~ ns.v",
        "ns.v + ns.v",
        "ns.v * 2",
        "[ns.v, ns.v]|join",
        "'{0}{0}'.format(ns.v)",
        "'%(a)s%(a)s'|format(a=ns.v)",
        "ns.v|replace('a', ns.v * 3)",
        "ns.v.replace('a', ns.v * 3)",
        "[ns.v, ns.v]|sum(start='')",
    ];
    refused("builds", texts.map(|next| iterate("'ab'", next)));
    let lists = ["ns.v + ns.v", "ns.v * 2", "[ns.v, ns.v]", "{1: ns.v, 2: ns.v}"];
    refused("builds", lists.map(|next| iterate("[1]", next)));
    refused(
        "builds",
        [
            iterate("(1,)", "ns.v + ns.v"),
            "{% macro f(s) %}{{ f(s ~ s) }}{% endmacro %}{{ f('a' * 1000000) }}".into(),
        ],
    );
}

#[test]
fn a_value_with_many_repeats_is_never_written_out() {
    let expressions = [
        "wide ~ ''",
        "wide|string",
        "wide|join",
        "''.join(wide)",
        "wide|tojson",
        "[1]|tojson(separators=(wide, wide))",
        "wide|upper",
        "wide|escape",
        "wide|safe",
        "wide|map('upper')",
        "wide|sum(start='')",
        "wide in 'a'",
        "wide is startingwith 'a'",
        "['a']|select('startingwith', wide)",
        "'a'|replace('a', wide)",
        "'{}'.format(wide)",
        "'%s'|format(wide)",
        "raise_exception(wide)",
    ];
    refused("builds", expressions.map(evaluate));
    refused("builds", [format!("{VALUES}{{{{ wide }}}}")]);
    refused(
        "not supported|unknown",
        ["wide|pprint", "debug(wide)", "big.center(9 ** 12)"].map(evaluate),
    );
}

#[test]
fn sizes_given_as_arguments_are_bounded() {
    let expressions = [
        "big * 99999",
        "(1, 2) * 49999999",
        "range(99999)|join(big)",
        "'a\nb'|indent(99999999999)",
        "[1]|tojson(indent=99999999999)",
        "big.replace('a', big)",
        "big|replace('', big)",
        "'{:99999999999}'.format(1)",
        "'{0:>+9.99999999999f}'.format(1.0)",
        "'%-99999999999s'|format(1)",
        "('{0}' * 99999).format(big)",
        "[1]|batch(99999999999, 0)",
        "[1]|slice(99999999999)",
        "(big * 8)|list",
        "(big * 8).split('a')",
        "range(99999)|map('indent', big, true)",
    ];
    refused("builds", expressions.map(evaluate));
    refused("too many|at most", ["range(9 ** 12)", "strftime_now('%255Y' * 999999)"].map(evaluate));
}

#[test]
fn constant_expressions_are_bounded_too() {
    refused(
        "builds",
        [
            "{{ (['a' * 1000000] * 99999) ~ '' }}",
            "{{ (['aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa'] * 99999999) ~ '' }}",
            "{{ 1 in [0] * 99999999 }}",
        ],
    );
}

#[test]
fn many_values_cannot_be_kept_at_once() {
    let hoard = "{% macro f(a, b, c) %}{{ f(a ~ 'x', a ~ 'y', a ~ 'z') }}{% endmacro %}\
                 {{ f('a' * 1000000) }}";
    // A long conversation brings more fuel, but no more memory.
    let long = conversation(&[("user", &"a".repeat(4_000_000))]);
    assert!(render(hoard, &long).unwrap_err().to_string().contains("bytes of values"));
    let text = "a".repeat(100_000);
    refused(
        "builds",
        [
            format!("{{% set s %}}{{% for i in range(99999) %}}{text}{{% endfor %}}{{% endset %}}"),
            format!("{VALUES}{{% for i in range(99) %}}{{{{ big }}}}{{% endfor %}}"),
            "{% for i in range(99999) %}{% macro f() %}{{ i }}{% endmacro %}{% endfor %}".into(),
        ],
    );
}

#[test]
fn values_cannot_nest_deeply() {
    let steps =
        ["[ns.v]", "(ns.v,)", "{'a': ns.v}", "dict(a=ns.v)", "ns.v|batch(1)", "[1]|batch(2, ns.v)"];
    refused("levels deep", steps.map(|next| iterate("[1]", next)));
}

#[test]
fn values_cannot_hold_themselves() {
    let steps = ["ns", "[ns]", "namespace(a=ns)", "loop", "loop.changed(loop)", "[1]|batch(2, ns)"];
    refused("cannot be stored", steps.map(|next| iterate("1", next)));
}

#[test]
fn long_chains_of_slices_and_sums_are_plain_lists() {
    for next in ["ns.v[:]", "ns.v + []", "ns.v * 1", "ns.v|reverse"] {
        let source = iterate("[1]", next).replace("99999", "20000") + "{{ ns.v }}";
        assert_eq!(render(&source, &Conversation::default()).unwrap(), "[1]", "{next}");
    }
}

#[test]
fn slow_operations_are_paid_for_first() {
    let expressions = [
        "wide == wide[1:] + [big ~ '']",
        "wide is eq wide",
        "wide < wide",
        "big ~ '' in wide",
        "wide.count(big ~ '')",
        "[big ~ '']|select('in', wide)",
        "{}[wide]",
        "{}.get(wide)",
        "{wide: 1}",
        "wide|unique",
        "([big] + ['a'] * 99999)|max",
        "([big] * 30)|sort(attribute='a,' * 99999)",
        "big.strip('b' * 1000000 ~ 'a')",
        "big|trim('b' * 1000000 ~ 'a')",
        "([[1]] * 99999)|sum(start=[])",
    ];
    refused("builds", expressions.map(evaluate));
    for step in ["{{ big[-1:] }}", "{{ big[-1] }}", "{% for c in big %}{% break %}{% endfor %}"] {
        let source = format!("{VALUES}{{% for i in range(99999) %}}{step}{{% endfor %}}");
        refused("too long", [source]);
    }
}

#[test]
fn a_panic_in_the_template_engine_is_an_error() {
    refused("cannot handle", ["{% for a in 'a' %}{{ loop.cycle() }}{% endfor %}"]);
    // The lexer's column overflows here, if overflow is checked.
    refused("is invalid", ["{#".repeat(50_000)]);
}

/// Sources that repeat a link this many times, each of which makes the compiler recurse.
fn chains(links: usize) -> [String; 8] {
    let expression = |link: &str, end: &str| format!("{{{{ {}{end} }}}}", link.repeat(links));
    [
        expression("1 + ", "1"),
        expression("- ", "1"),
        expression("not ", "1"),
        expression("1 if 0 else ", "1"),
        format!("{{{{ 'a'{} }}}}", "|trim".repeat(links)),
        format!("{{{{ 'a'{} }}}}", "[0]".repeat(links)),
        format!("{{{{ 'a'{} }}}}", ".strip()".repeat(links)),
        format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(links)),
    ]
}

#[test]
fn sources_that_the_compiler_cannot_take_are_refused() {
    refused("too long|`elif`", chains(50_000));
    for source in chains(240) {
        render(&source, &Conversation::default()).unwrap();
    }
    let nested = |open: &str, close: &str| open.repeat(20_000) + "a" + &close.repeat(20_000);
    refused(
        "too long|recursion",
        [
            format!("{{{{ {} }}}}", nested("(", ")")),
            format!("{{% set {} = 1 %}}", nested("(", ")")),
            nested("{% if 1 %}", "{% endif %}"),
        ],
    );
    refused("macros nest", ["{% macro f() %}".repeat(9) + &"{% endmacro %}".repeat(9)]);
    refused("longer than", ["a".repeat(2 << 20), format!("{{{{ {} }}}}", "a".repeat(999))]);
    refused("different names", [(0..5000).map(|n| format!("{{{{ a{n} }}}}")).collect::<String>()]);
    refused("not supported", ["{{ range(*[1]) }}", "{% autoescape true %}{% endautoescape %}"]);
}

#[test]
fn a_request_may_bring_a_shorter_template_than_a_model() {
    let (source, tokenizer) = ("<s>{}<|".repeat(40_000), TestFolder::new("llama3").tokenizer());
    assert_eq!(ChatTemplate::new(&source, &tokenizer).unwrap().source(), source);
    let result = ChatTemplate::from_request(&source, &tokenizer);
    assert!(matches!(result, Err(PromptError::InvalidTemplate(_))));
}

#[test]
fn a_conversation_may_nest_128_levels() {
    let nested = |levels| {
        let tool = (1..levels).fold(Value::Null, |inner, _| json!({"a": inner}));
        let chat = Conversation { tools: vec![tool.clone(), tool], ..Conversation::default() };
        render("{{ tools[0] == tools[1] }}{{ tools|sort|tojson }}{{ [tools] }}", &chat)
    };
    assert!(nested(128).unwrap().starts_with("True[{"));
    assert!(nested(129).unwrap_err().to_string().contains("128 levels"));
}

#[test]
fn a_long_conversation_is_within_the_limits() {
    let source = "{% set ns = namespace(out='', seen=[]) %}{% for m in messages %}\
                  {% set ns.seen = ns.seen + [m] %}\
                  {% set ns.out = ns.out + m.role + m.content + '</s>' %}{% endfor %}{{ ns.out }}";
    let content = "a".repeat(492);
    let chat = conversation(&[("user", content.as_str()); 1000]);
    assert_eq!(render(source, &chat).unwrap().len(), 500_000);
}

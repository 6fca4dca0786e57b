use crate::model::*;

#[test]
fn rules_terminals_imports_and_comments_work() {
    let lark = "\u{feff}// Sums, not ::= GBNF\r\n%import common.INT\r\n%ignore \" \"\r\n\
        start: sum\r\n?sum: atom (\"+\" atom)~0..2 # \"\r\natom: INT | NAME\r\n  | \"(\" sum \")\"\r\nNAME: /x\\/\\d/i | \"</>\"\r\n";
    assert_language(&source(lark), &["1 + (X/2+30)", "</>"], &["1+", "1+1+1+1", "x"]);
}

#[test]
fn schemas_and_tokens_can_be_embedded() {
    let lark =
        source("start: \"n=\" %json {\n\"type\": \"integer\", \"maximum\": 12} (<|tool|> | \";\")");
    assert_language(&lark, &["n=12;"], &["n=13;", "n=1<|tool|>"]);
    let mut constraint = compile(&lark);
    for token in ["n", "=", "12", "<|tool|>", "<|end|>"] {
        constraint.accept(id(token)).unwrap();
    }
    assert_refused(&source(r#"start: %json {"items": {"not": {}}}"#), "`not` at #/items");
}

#[test]
fn errors_name_the_cause_and_the_line() {
    assert_refused(&source(""), "no start rule");
    assert_refused(&source("start: %json {\n} a\na: missing"), "at 3(");
    assert_refused(&source("start: a\na: /(/"), "line 2, column 4");
    assert_refused(&source("start: \"a"), "never closed");
    assert_refused(&source("start: <nope>"), "no token <nope>");
    assert_refused(&source("%llguidance {\"allow_invalid_utf8\": true}\nstart: /./"), "directives");
    assert_refused(&source("start: a\na[stop=\"x\"]: /.*/"), "not supported");
}

#[test]
fn lazy_and_parametric_rules_work() {
    assert_language(&source("start: head \"!\"\nhead[lazy]: /.*;/"), &["a;!"], &["a;b;!"]);
    let any_order = "start: both::0x0\nboth::_: \"\" %if is_ones([0:2])\n\
        | \"a\" both::set_bit(0) %if bit_clear(0)\n| \"b\" both::set_bit(1) %if bit_clear(1)";
    assert_language(&source(any_order), &["ab", "ba"], &["a", "aa"]);
}

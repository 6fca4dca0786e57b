use fastrand::Rng;
use tokenmill_grammar::GrammarError;

use crate::gbnf_reference::{ALPHABET, Rules};
use crate::model::*;

#[test]
fn random_grammars_accept_exactly_their_language() {
    let mut rng = Rng::with_seed(4);
    let (mut valid, mut walked) = (0, 0);
    for _ in 0..150 {
        let rules = Rules::random(&mut rng);
        let gbnf = rules.source();
        let start = compile(&source(&gbnf));
        for _ in 0..60 {
            let text: String =
                (0..rng.usize(..7)).map(|_| ALPHABET[rng.usize(..4).min(rng.usize(..5))]).collect();
            let matches = rules.matches(&text);
            assert_eq!(accepts(&*start, &text, &mut rng), matches, "{text:?} in\n{gbnf}");
            valid += usize::from(matches);
        }
        for text in (0..5).filter_map(|_| walk(&*start, "abc", 10, &mut rng)) {
            if text.chars().count() < 32 {
                assert!(rules.matches(&text), "{text:?} in\n{gbnf}");
                walked += 1;
            }
        }
    }
    assert!(valid > 500 && walked > 300, "{valid} valid texts, {walked} walks");
}

#[test]
fn a_longer_terminal_does_not_steal_from_what_follows() {
    let nest = "\nnest ::= \"(\" nest \")\" | \"b\"";
    assert_language(&source(&format!("root ::= [a-z]+ nest{nest}")), &["ab", "bb", "a(b)"], &["b"]);
    assert_language(
        &source(&format!("root ::= \"a\" nest \"x\" | \"abc\"{nest}")),
        &["abx", "abc"],
        &["ab"],
    );
}

#[test]
fn layout_is_free() {
    let gbnf = "\u{feff}# A list\r\n\r\n    root ::= my_item-1 ( # more\r\n \",\" my_item-1\r\n ){ 0 , 2 }\r\n\
        \tmy_item-1\r\n ::=\r\n \"#\"\r\n   | \"x\" |\r\n 9Up\r\n  9Up ::= \"old\"\n9Up ::= | \"y\"+ \"z\"? # end";
    assert_language(&source(gbnf), &["#", "x,yyz,#", "", ",,"], &["x,x,x,x", "old", "z"]);
}

#[test]
fn escapes_and_classes_mean_what_they_do_in_llama_cpp() {
    let escapes = source(r#"root ::= "\x41\xe9\u20ac\U0001F600\t\r\n\\\"\[\]\-/\x00\x7f""#);
    assert_language(&escapes, &["Aé€😀\t\r\n\\\"[]-/\0\x7f"], &[""]);
    let classes = source(r"root ::= [-a-c^\]/&&x-] [^\x00-\x60\uD800-\uDFFF] .");
    assert_language(&classes, &["-a\n", "^é😀", "]z.", "/aa", "&aa", "baa"], &["daa", "aAa", "aa"]);
}

#[test]
fn a_grammar_may_name_tokens() {
    let mut constraint = compile(&source("root ::= <|tool|> !<call>* <call> <[97-98]> <|end|>"));
    assert_eq!(allowed(&mut *constraint), [id("<|tool|>")]);
    for token in ["<|tool|>", "ab", "x"] {
        constraint.accept(id(token)).unwrap();
        assert!(!allowed(&mut *constraint).iter().any(|&token| MODEL.tokenizer.is_control(token)));
    }
    constraint.accept(id("<call>")).unwrap();
    assert_eq!(allowed(&mut *constraint), [id("a"), id("b")]);
    constraint.accept(id("b")).unwrap();
    assert_eq!(allowed(&mut *constraint), [id("<|end|>")]);
    constraint.accept(id("<|end|>")).unwrap();
}

#[test]
fn errors_give_the_line_and_column() {
    let cases = [
        ("\"é\" missing", 11, "`missing` is not defined"),
        ("\"open", 7, "never closed"),
        ("[a", 7, "never closed"),
        ("(\"a\"", 7, "never closed"),
        ("\"a\")", 10, "unexpected ')'"),
        ("* \"a\"", 7, "unexpected '*'"),
        ("\"\\q\"", 8, "unknown escape"),
        ("\"\\u12\"", 8, "4 hexadecimal"),
        ("[z-a]", 8, "backwards"),
        ("[]", 7, "no character"),
        (".{3,2}", 8, "m <= n"),
        ("<nope>", 7, "no token <nope>"),
        ("<[99999999]>", 7, "not a token id"),
    ];
    for (body, expected_column, cause) in cases {
        match MODEL.compiler.compile(&source(&format!("root ::= a\r\na ::= {body}"))).err() {
            Some(GrammarError::Syntax { line: 2, column, problem }) if problem.contains(cause) => {
                assert_eq!(column, expected_column, "{body}");
            }
            other => panic!("{body}: {other:?}"),
        }
    }
    assert_refused(&source("start ::= \"a\""), "no `root` rule");
}

use fastrand::Rng;
use tokenmill_grammar::Grammar;

use crate::model::*;

fn regex(pattern: &str) -> Grammar {
    Grammar::Regex(pattern.into())
}

fn random_pattern(rng: &mut Rng, depth: usize) -> String {
    if depth == 0 {
        return rng.choice(["a", "b", "ab", "é", "[ab]", "[^a]", ".", "/", ""]).unwrap().into();
    }
    let (a, b) = (random_pattern(rng, depth - 1), random_pattern(rng, depth - 1));
    match rng.u8(..3) {
        0 => a + &b,
        1 => format!("({a}|{b})"),
        _ => format!("({a}){}", rng.choice(["*", "+", "?", "{2}", "{1,3}", "+?"]).unwrap()),
    }
}

#[test]
fn random_patterns_agree_with_the_regex_crate() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..60 {
        let pattern = random_pattern(&mut rng, 3);
        let reference = ::regex::Regex::new(&format!("^(?:{pattern})$")).unwrap();
        let start = compile(&regex(&pattern));
        for _ in 0..20 {
            let text: String =
                (0..rng.usize(..5)).map(|_| rng.choice(['a', 'b', 'é', '/']).unwrap()).collect();
            assert_eq!(
                accepts(&*start, &text, &mut rng),
                reference.is_match(&text),
                "{pattern} {text}"
            );
            if let Some(text) = walk(&*start, "ab", 30, &mut rng) {
                assert!(reference.is_match(&text), "{pattern} {text:?}");
            }
        }
    }
}

#[test]
fn a_pattern_matches_the_whole_text_with_or_without_anchors() {
    for pattern in
        [r"\d+/\w|no", r"^\d+/\w$|^no$", r"^([\d]+\/\w|no)$", "(?x) \\d+ / \\w # a/b\n | no"]
    {
        assert_language(&regex(pattern), &["12/a", "no"], &["12/ab", " no", "", "٣/a", "1/é"]);
    }
    assert_language(&regex(""), &[""], &["a"]);
    assert_language(&regex(r"(?i)\p{Greek}+x"), &["αΩX"], &["ax"]);
}

#[test]
fn bad_patterns_are_refused_with_the_cause() {
    assert_refused(&regex("ab(c"), "column 3: unclosed group");
    assert_refused(&regex("a(?=b)"), "look-around");
    assert_refused(&regex(r"(a)\1"), "backreferences");
    assert_refused(&regex(r"a\b"), "not supported");
    assert_refused(&regex(r"\p{Nonsense}"), "property not found");
    assert_refused(&regex("(?P<stop>a)"), "reserved");
    assert_refused(&regex("[a&&b]"), "no token");
}

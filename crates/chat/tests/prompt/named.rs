use std::collections::BTreeMap;

use tokenmill_chat::prompt::ChatTemplate;

use crate::conversation;
use crate::folders::TestFolder;

const TURNS: [(&str, &str); 4] =
    [("system", "S1"), ("user", "U1"), ("assistant", "A1"), ("user", "U2")];

/// What llama-cpp-python 0.3.38 writes for `TURNS`: without the system message, and then with it
/// unless that format drops it. `open-orca` and `saiga` were given the roles under their own names,
/// since they drop the usual ones, and `intel`'s unfilled `{system_message}` is left out.
fn recorded() -> BTreeMap<String, Vec<String>> {
    serde_json::from_str(include_str!("named.json")).unwrap()
}

#[test]
fn the_text_is_that_of_llama_cpp_python_after_bos() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    for (name, texts) in recorded() {
        let template = ChatTemplate::named(&name, &tokenizer).unwrap();
        for (turns, text) in [&TURNS[1..], &TURNS].into_iter().zip(texts) {
            let prompt = template.encode(&conversation(turns), &tokenizer).unwrap();
            assert_eq!(prompt.text, format!("<s>{text}"), "{name}");
            assert_eq!(prompt.tokens, tokenizer.encode(&prompt.text, false).unwrap(), "{name}");
        }
    }
}

#[test]
fn no_message_is_dropped() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let turns = [&TURNS[..], &[("tool", "T1"), ("developer", "D1")]].concat();
    for name in recorded().keys() {
        let prompt =
            ChatTemplate::named(name, &tokenizer).unwrap().render(&conversation(&turns)).unwrap();
        let places: Vec<_> =
            turns.iter().map(|(_, text)| prompt.text().find(text).expect(name)).collect();
        assert!(places.is_sorted(), "{name}");
    }
}

#[test]
fn a_format_knows_what_ends_a_turn() {
    let template = ChatTemplate::named("chatml", &TestFolder::new("llama3").tokenizer()).unwrap();
    assert_eq!(template.stops(), ["<|im_end|>"]);
}

#[test]
fn an_unknown_name_lists_the_known_ones() {
    let result = ChatTemplate::named("chatlm", &TestFolder::new("llama3").tokenizer());
    let error = result.err().unwrap().to_string();
    assert!(
        error.contains("chatlm") && recorded().keys().all(|name| error.contains(name)),
        "{error}"
    );
}

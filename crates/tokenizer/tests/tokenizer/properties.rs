//! Random texts, with the `tokenizers` crate's own pipeline as the oracle.

use fastrand::Rng;
use serde_json::{Value, json};
use tokenmill_tokenizer::Tokenizer;

use crate::encoders::read;
use crate::folders::{REFERENCE, TestFolder, decode, random_text};

const PARTS: [&str; 20] = [
    "<s>", "</s>", "<|user|>", "<|end|>", "<think>", "<|", "|>", "<", "s>", "end", " ", "  ", "\n",
    "the", "a", "12", "é", "🦙", "\u{2581}", "\u{3000}",
];

/// A recorded tokenizer with random flags on its added tokens.
fn random_tokenizer(random: &mut Rng) -> Value {
    let mut json =
        random.choice(REFERENCE["tokenizers"].as_object().unwrap().values()).unwrap().clone();
    json["truncation"] = Value::Null;
    json["padding"] = Value::Null;
    for token in json["added_tokens"].as_array_mut().unwrap() {
        for flag in ["lstrip", "rstrip", "single_word", "normalized"] {
            token[flag] = (random.u8(..4) == 0).into();
        }
    }
    if json["pre_tokenizer"].is_null() && random.bool() {
        json["normalizer"] = Value::Null;
        json["pre_tokenizer"] = json!({
            "type": "Metaspace", "replacement": "\u{2581}", "prepend_scheme": "first", "split": false,
        });
    }
    json
}

#[test]
fn ids_are_those_of_the_library_and_never_fewer_than_promised() {
    let mut random = Rng::with_seed(1);
    for _ in 0..60 {
        let json = random_tokenizer(&mut random).to_string();
        let (ours, theirs) =
            (Tokenizer::from_json(&json).unwrap(), json.parse::<tokenizers::Tokenizer>().unwrap());
        for _ in 0..40 {
            let text = random_text(&mut random, &PARTS, 12);
            let expected = theirs.encode(text.as_str(), false).unwrap();
            let ids = ours.encode(&text, false).unwrap();
            assert!(ours.min_tokens(&text) <= ids.len(), "{text:?}");
            assert_eq!(ids, expected.get_ids(), "{text:?}");
        }
    }
}

#[test]
fn a_text_of_many_windows_has_the_ids_of_the_whole() {
    let (digits, spaces, letters) = ("1".repeat(700), " ".repeat(700), "a".repeat(700));
    // A raw added token would divide the text, and leave nothing long.
    let mut parts =
        ["the", "a", " ", "  ", "\n", "12", "'s", ".", "é", "\u{301}", "水", "🦙"].repeat(30);
    parts.extend([&digits, &spaces, &letters].map(String::as_str));
    let mut random = Rng::with_seed(5);
    let decoders = REFERENCE["tokenizers"].as_object().unwrap().values().cloned();
    let encoders = ["bert", "xlm-roberta"].map(|name| read(&format!("{name}/hf/tokenizer.json")));
    for mut json in decoders.chain(encoders) {
        (json["truncation"], json["padding"]) = (Value::Null, Value::Null);
        let json = json.to_string();
        let text: String = (0..12_000).map(|_| parts[random.usize(..parts.len())]).collect();
        let expected =
            json.parse::<tokenizers::Tokenizer>().unwrap().encode(&*text, false).unwrap();
        let ids = Tokenizer::from_json(&json).unwrap().encode(&text, false).unwrap();
        assert!(text.len() > 64 << 10 && ids == expected.get_ids());
    }
}

#[test]
fn untrusted_text_never_gives_a_control_token() {
    let mut random = Rng::with_seed(2);
    for _ in 0..60 {
        let tokenizer = Tokenizer::from_json(&random_tokenizer(&mut random).to_string()).unwrap();
        for _ in 0..40 {
            let text = random_text(&mut random, &PARTS, 12);
            let ids = tokenizer.encode_trusting(&text, &[]).unwrap();
            assert!(!ids.iter().any(|&id| tokenizer.is_control(id)), "{text:?}");
        }
    }
}

#[test]
fn an_untrusted_marker_is_tokenized_as_if_it_were_no_token() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let mut oracle: tokenizers::Tokenizer =
        REFERENCE["tokenizers"]["llama3"].to_string().parse().unwrap();
    oracle.with_padding(None).with_truncation(None).unwrap().set_encode_special_tokens(true);
    let mut random = Rng::with_seed(3);
    for _ in 0..500 {
        let text = random_text(&mut random, &PARTS, 12);
        let expected = oracle.encode(text.as_str(), false).unwrap();
        assert_eq!(tokenizer.encode_trusting(&text, &[]).unwrap(), expected.get_ids(), "{text:?}");
    }
}

#[test]
fn a_trusted_marker_survives_an_untrusted_one_that_overlaps_it() {
    let mut json = REFERENCE["tokenizers"]["llama3"].clone();
    json["added_tokens"][2]["content"] = "</s>a".into();
    json["added_tokens"][3]["content"] = "a</".into();
    let tokenizer = Tokenizer::from_json(&json.to_string()).unwrap();
    let mut ids = tokenizer.encode_trusting("a</s>a<s></s>", &[1..5, 7..13]).unwrap();
    assert_eq!(decode(&tokenizer, &ids), "a</s>a<s></s>");
    ids.retain(|&id| tokenizer.is_control(id));
    assert_eq!(decode(&tokenizer, &ids), "</s></s>");
}

#[test]
fn the_lower_bound_allows_for_text_that_is_dropped() {
    let spaces = " ".repeat(1000);
    assert_eq!(TestFolder::new("llama3").tokenizer().min_tokens(&format!("{spaces}<|end|>")), 1);
    let mut json = REFERENCE["tokenizers"]["llama3"].clone();
    json["normalizer"] = json!({"type": "Replace", "pattern": {"String": "a"}, "content": ""});
    assert_eq!(Tokenizer::from_json(&json.to_string()).unwrap().min_tokens(&"a".repeat(1000)), 0);
}

#[test]
fn encoders_agree_with_the_library_on_and_beside_ascii() {
    let long = "a".repeat(50);
    let mut parts = vec![
        "Hello", "the", "ing", "##", "[SEP]", "</s>", "<mask>", "é", "\u{301}", "İ", "Σ", "水",
        "🦙", "Ａ", "\u{85}", "\u{A0}", "\u{200B}", "\u{2581}", "\r\n", &long,
    ];
    parts.extend([" "; 12]);
    let ascii: Vec<_> = ('\0'..='\x7F').map(String::from).collect();
    let mut random = Rng::with_seed(4);
    for round in 0..60 {
        let base = if round % 4 == 0 { "xlm-roberta" } else { "bert" };
        let mut json = read(&format!("{base}/hf/tokenizer.json"));
        if base == "bert" {
            for flag in ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"] {
                json["normalizer"][flag] = random.bool().into();
            }
            json["model"]["max_input_chars_per_word"] = random.choice([5, 100]).into();
        }
        let token = &mut json["added_tokens"][4];
        for flag in ["lstrip", "rstrip", "single_word", "normalized"] {
            token[flag] = (random.u8(..4) == 0).into();
        }
        token["content"] = random.choice(["<mask>", "<mask>", "the", "the the"]).into();
        let json = json.to_string();
        let (ours, theirs) =
            (Tokenizer::from_json(&json).unwrap(), json.parse::<tokenizers::Tokenizer>().unwrap());
        for _ in 0..60 {
            let mut parts = parts.clone();
            parts.extend((0..16).map(|_| ascii[random.usize(..128)].as_str()));
            let text = random_text(&mut random, &parts, 16);
            let ids = ours.encode(&text, false).unwrap();
            assert!(ours.min_tokens(&text) <= ids.len(), "{text:?}");
            assert_eq!(ids, theirs.encode(text.as_str(), false).unwrap().get_ids(), "{text:?}");
        }
    }
}

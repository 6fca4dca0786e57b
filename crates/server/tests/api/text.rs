//! Tokens to text: stop strings, stop tokens and broken characters.

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, each, say, script, with};
use crate::model::{ANN, END, MARK, QUESTION_NEWLINE, Setup, sentencepiece_tokenizer};

/// Checks the text of every chunk, and that the whole reply is those joined.
#[track_caller]
fn check(request: Value, deltas: &[&str], finish: &str, tokens: usize) {
    let client = Client::start();
    let chunks = client.chunks(COMPLETIONS, &request);
    assert_eq!(each(&chunks, "/choices/0/text"), json!(deltas));
    assert_eq!(chunks.last().unwrap()["choices"][0]["finish_reason"], finish);
    let whole = client.ok(COMPLETIONS, &request);
    assert_eq!(whole["choices"][0]["text"], deltas.concat());
    assert_eq!(whole["choices"][0]["finish_reason"], finish);
    assert_eq!(whole["usage"]["completion_tokens"], tokens);
}

#[test]
fn no_piece_of_a_stop_string_is_sent() {
    let request = with(&script(b"aEND, and more"), json!({"stop": ["never", "END"]}));
    check(request, &["a", "", "", ""], "stop", 4);
}

#[test]
fn text_that_only_looked_like_a_stop_string_is_sent_once() {
    let request = with(&script(&[ANN, b'!'.into()]), json!({"stop": "Ann:"}));
    check(request, &[" ", "Ann!", "", ""], "stop", 3);
}

#[test]
fn the_part_of_a_token_before_a_stop_string_is_sent() {
    check(with(&script(&[QUESTION_NEWLINE, ANN]), json!({"stop": "\n"})), &["?"], "stop", 1);
}

#[test]
fn held_back_text_is_released_at_the_limit() {
    let request = with(&script(b"END"), json!({"stop": "END", "max_tokens": 2}));
    check(request, &["", "", "EN"], "length", 2);
}

#[test]
fn a_stop_string_in_the_last_allowed_token_is_a_stop() {
    check(with(&script(b"ab"), json!({"stop": "b", "max_tokens": 2})), &["a", ""], "stop", 2);
}

#[test]
fn an_empty_stop_string_never_matches() {
    check(with(&script(b"a"), json!({"stop": [""]})), &["a", "", ""], "stop", 2);
}

#[test]
fn a_character_of_four_tokens_arrives_whole() {
    check(script("🙂".as_bytes()), &["", "", "", "🙂", "", ""], "stop", 5);
}

#[test]
fn bytes_that_cannot_complete_become_replacement_characters() {
    check(script(b"a\x85b"), &["a", "\u{fffd}", "b", "", ""], "stop", 4);
    let cut = with(&script("🙂".as_bytes()), json!({"max_tokens": 2}));
    check(cut, &["", "", "\u{fffd}"], "length", 2);
}

#[test]
fn a_control_token_gives_no_text_but_can_be_a_stop_string() {
    let request = script(&[ANN, MARK, ANN]);
    check(request.clone(), &[" Ann", "", " Ann", "", ""], "stop", 4);
    check(with(&request, json!({"stop": "<mark>"})), &[" Ann", ""], "stop", 2);
}

#[test]
fn a_stop_token_is_counted_but_gives_no_text() {
    let request = with(&script(b"abc"), json!({"stop_token_ids": [b'b'], "ignore_eos": true}));
    check(request, &["a", "", ""], "stop", 2);
}

#[test]
fn ignore_eos_goes_past_the_end_token() {
    let request = with(&script(&[END, ANN]), json!({"max_tokens": 2}));
    check(request.clone(), &["", ""], "stop", 1);
    check(with(&request, json!({"ignore_eos": true})), &["", " Ann", ""], "length", 2);
}

#[test]
fn stop_strings_do_not_match_in_an_echo() {
    let request = with(&script(b"abc"), json!({"stop": "c", "echo": true}));
    check(request, &["abc<go>a", "b", ""], "stop", 3);
}

#[test]
fn what_a_tokenizer_puts_before_a_text_starts_neither_a_message_nor_an_echo() {
    let client = Client::with(Setup { tokenizer: sentencepiece_tokenizer(), ..Setup::default() });
    assert_eq!(client.ok(CHAT, &say("hi"))["choices"][0]["message"]["content"], "hi");
    // A completion continues its prompt, so it keeps its space.
    assert_eq!(client.text(&script(&[ANN])), " Ann");

    let request = json!({"prompt": "h i", "echo": true, "logprobs": 0, "max_tokens": 0});
    let choice = client.ok(COMPLETIONS, &request)["choices"][0].take();
    assert_eq!(choice["text"], "h i");
    assert_eq!(choice["logprobs"]["tokens"], json!(["<mark>", " ", "h", " ", "i"]));
    assert_eq!(choice["logprobs"]["text_offset"], json!([0, 0, 0, 1, 2]));
}

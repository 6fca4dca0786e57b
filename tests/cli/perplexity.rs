use std::fs;

use serde_json::Value;

use crate::support::{ENCODER, GGUF, fixture, outcome, text_of};

const TEXT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE-APACHE");

fn measure(args: &[&str]) -> Value {
    outcome(&[&["perplexity", "--json"], args].concat()).json()
}

/// The toy GGUF file, with a tokenizer that starts each text with BOS.
fn with_bos() -> tempfile::NamedTempFile {
    let (mut bytes, key) = (fs::read(GGUF).unwrap(), b"tokenizer.ggml.add_bos_token");
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    // Four bytes give the value's type.
    bytes[at + key.len() + 4] = 1;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// They come from `llama-perplexity -m MODEL -f LICENSE-APACHE -c CTX -b CTX --chunks 3`, build 9222.
#[test]
fn the_figures_are_those_of_llama_cpp() {
    let with_bos = with_bos();
    for (model, context, expected) in [
        (GGUF, 512, [25_071.19, 3342.87]),
        (text_of(with_bos.path()), 256, [22_718.80, 3595.74]),
        (&fixture("gemma3/model.gguf"), 256, [1559.79, 162.53]),
    ] {
        let report = measure(&[model, TEXT, &format!("--ctx={context}"), "--chunks=3"]);
        assert_eq!(report["scored_tokens"], 3 * (context / 2 - 1));
        for (key, expected) in ["perplexity", "standard_error"].into_iter().zip(expected) {
            let ratio = report[key].as_f64().unwrap() / expected;
            assert!((ratio - 1.0).abs() < 0.002, "{model}: {key} is not {expected} in {report}");
        }
    }
}

#[test]
fn neither_saving_on_windows_nor_the_threads_change_the_figures() {
    let (text, file) = (fs::read_to_string(TEXT).unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let marked = measure(&[GGUF, text_of(file.path()), "--chunks=2", "--threads=1"]);
    assert_eq!(marked, measure(&[GGUF, TEXT, "--chunks=2"]));
}

#[test]
fn what_cannot_be_scored_is_refused() {
    let short = tempfile::NamedTempFile::new().unwrap();
    fs::write(&short, "one\r\ntwo\r\n").unwrap();
    for (args, words) in [
        (&[GGUF, text_of(short.path())][..], "one chunk needs 512. Give a longer text"),
        (&[GGUF, "absent.txt"], "cannot read the text absent.txt"),
        (&[TEXT, GGUF], "The model comes first"),
        (&[GGUF, TEXT, "--ctx=4"], "at least 5"),
        (&[ENCODER, TEXT, "--ctx=64"], "cannot generate"),
    ] {
        outcome(&[&["perplexity"], args].concat()).fails_with(words);
    }
}

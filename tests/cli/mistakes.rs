//! What a newcomer is likely to get wrong, and the way on that each error shows.

use std::io::pipe;

use crate::support::{GGUF, Outcome, assert_has, fixture, outcome, tokenmill};

#[test]
fn no_arguments_show_how_to_begin() {
    let said = outcome(&[]).stderr;
    assert_has(&said, "Commands:");
    assert_has(&said, "\n  tokenmill serve\n");
}

#[test]
fn the_habits_of_other_programs_get_a_tip() {
    for (args, tip) in [
        (&["my model.gguf"][..], "tokenmill serve 'my model.gguf'"),
        (&["download", "a/b"], "`tokenmill pull MODEL`"),
        (&["serv"], "'serve'"),
        (&["serve", "-m", "a.gguf"], "name the model with no flag"),
        (&["serve", "--max-model-len=9"], "--ctx sets the context"),
        (&["run", GGUF, "two", "words"], "needs quotes"),
        (&["version"], "`tokenmill --version`"),
        (&["run"], "or a name from `tokenmill list`"),
        (&["completions"], "bash, zsh or fish"),
        (&["run", GGUF, "--quant=q4_k_m"], "other types come as GGUF files"),
        (&["inspect", "https://huggingface.co/a/b/blob/main/c.gguf"], "Did you mean `a/b:c.gguf`?"),
    ] {
        outcome(args).fails_with(tip);
    }
    for typed in ["llama/modle.gguf", "llama/model"] {
        outcome(&["inspect", &fixture(typed)]).fails_with("model.gguf`?");
    }
}

#[test]
fn the_wrong_file_is_named_once_with_what_to_do() {
    for (path, advice) in [
        ("llama/hf/config.json", "`serve --config`"),
        ("adapters/plain/adapter.gguf", "give this to --lora"),
        ("idefics3/mmproj-f16.gguf", "give it as --mmproj"),
        ("vision-media", "Check the path"),
    ] {
        let refused = outcome(&["inspect", &fixture(path)]);
        assert_eq!(refused.stderr.matches(path).count(), 1, "{}", refused.stderr);
        refused.fails_with(advice);
    }
    outcome(&["serve", "--config=absent.yaml"]).fails_with("a relative one starts at");
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let text = concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE-MIT");
    for args in [
        &["--help"][..],
        &["completions", "zsh"],
        &["inspect", GGUF],
        &["list", "--json"],
        &["pull", GGUF],
        &["perplexity", GGUF, text, "--ctx=32", "--chunks=1"],
    ] {
        let writer = pipe().unwrap().1;
        let said = Outcome::of(tokenmill(args).stdout(writer).spawn().unwrap()).succeeds().stderr;
        assert!(!said.contains("error") && !said.contains("panic"), "{said}");
    }
}

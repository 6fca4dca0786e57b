use std::fs;

use crate::support::{ENCODER, FOLDER, GGUF, REWARD, Served, edited_checkpoint, outcome};

#[test]
fn bad_flags_are_refused_with_what_would_work() {
    for (flag, words) in [
        ("--threads=0", "at least 1"),
        ("--ctx=0", "at least 1"),
        ("--ctx=2049", "Use --ctx 2048 or less"),
        ("--quant=q5_k", "q8_0, q4_0"),
        ("--temperature=-1", "from 0 to 2"),
        ("--temperature=NaN", "from 0 to 2"),
    ] {
        outcome(&["run", GGUF, "hi", flag]).fails_with(words);
    }
}

#[test]
fn a_model_that_cannot_generate_is_refused_where_it_would_have_to() {
    let folder = tempfile::tempdir().unwrap();
    let disk_cache = format!("--disk-cache={}", folder.path().display());
    for (args, words) in [
        (&["run", ENCODER, "hi"][..], "gives embeddings and cannot generate"),
        (&["bench", REWARD], "gives scores and cannot generate"),
        (&["run", FOLDER, "hi", "--draft", REWARD], "it cannot generate"),
        (&["run", REWARD, "hi", "--draft=prompt-lookup"], "--draft speeds up generation"),
        (&["serve", ENCODER, "--port=0", "--draft=prompt-lookup"], "--draft speeds up generation"),
        (&["serve", ENCODER, "--port=0", &disk_cache], "an encoder has none"),
    ] {
        outcome(args).fails_with(words);
    }
}

#[test]
fn an_encoder_needs_no_cache_and_may_use_all_its_positions() {
    outcome(&["run", ENCODER, "hi", "--ctx=161"]).fails_with("Use --ctx 160 or less");
    for (flag, context) in [("--cache-memory=0", "context 96,"), ("--ctx=160", "context 160,")] {
        let log = Served::ready(&[ENCODER, flag]).whole_log();
        assert!(log.contains(context) && log.contains("an encoder has no cache"), "{log}");
    }
}

#[test]
fn too_many_threads_are_lowered() {
    let run = outcome(&["run", GGUF, "hi", "--max-tokens=1", "--threads=100000"]).succeeds();
    let warning = format!("lowered to {}", tokenmill_platform::max_threads());
    assert!(run.stderr.contains(&warning), "{}", run.stderr);
}

#[test]
fn a_missing_model_is_named() {
    outcome(&["run", "models/absent.gguf", "hi"]).fails_with("cannot open `models/absent.gguf`");
    outcome(&["run", "models/absent", "hi"]).fails_with("not a local file or folder");
}

#[test]
fn a_damaged_file_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let (path, whole) = (folder.path().join("cut.gguf"), fs::read(GGUF).unwrap());
    for length in [0, 100, whole.len() / 2] {
        fs::write(&path, &whole[..length]).unwrap();
        outcome(&["run", path.to_str().unwrap(), "hi"]).fails_with("cut.gguf");
    }
}

#[test]
fn an_unsupported_architecture_is_named_beside_the_supported_ones() {
    let model = edited_checkpoint("config.json", |config| {
        config["model_type"] = "mamba".into();
        config["architectures"][0] = "MambaForCausalLM".into();
    });
    let run = outcome(&["run", model.path().to_str().unwrap(), "hi"]);
    assert!(run.stderr.to_lowercase().contains("mamba"), "{}", run.stderr);
    run.fails_with("llama");
}

#[test]
fn weights_keep_their_precision_unless_asked() {
    for (flags, weights) in
        [(&[][..], "BF16"), (&["--quant=q8_0"], "Q8_0"), (&["--quant=Q4_0"], "Q4_0")]
    {
        let bench =
            outcome(&[&["bench", FOLDER, "--prompt-tokens=4", "--rounds=1"], flags].concat());
        let said = bench.succeeds().stderr;
        assert!(said.contains(&format!("{weights} weights")), "{said}");
    }
}

use serde_json::json;

use crate::support::{
    FOLDER, GGUF, Served, edited_checkpoint, eventually, outcome, text_of, tokenmill,
};

const OTHER_WEIGHTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama3/hf");

#[test]
fn no_draft_changes_the_text_or_its_logprobs() {
    let answers = |served: &Served| {
        [0, 1].map(|temperature| {
            served.complete(&json!({
                "prompt": "one two three, one two three, one two", "max_tokens": 200,
                "ignore_eos": true, "temperature": temperature, "seed": 7, "logprobs": 1,
                "cache_salt": temperature.to_string(),
            }))
        })
    };
    let plain = answers(&Served::ready(&[GGUF]));
    assert_ne!(plain[0], plain[1]);
    for draft in ["prompt-lookup", GGUF, OTHER_WEIGHTS] {
        assert_eq!(answers(&Served::ready(&[GGUF, "--draft", draft])), plain, "{draft}");
        let fixed = Served::ready(&[GGUF, "--draft", draft, "--draft-tokens=4"]);
        assert_eq!(answers(&fixed), plain, "{draft}");
        assert!(fixed.metric("tokenmill_draft_tokens_total") > 0.0, "{draft}");
    }
}

#[test]
fn draft_tokens_sets_how_many_are_guessed() {
    // A model that drafts for itself is always right, so a step gives its guesses and one more.
    for (count, accepted) in [("1", 20.0), ("3", 30.0)] {
        let served = Served::ready(&[GGUF, "--draft", GGUF, "--draft-tokens", count]);
        served.complete(&json!({"prompt": [5], "max_tokens": 41, "ignore_eos": true}));
        eventually(|| served.metric("tokenmill_draft_accepted_tokens_total") == accepted);
    }
}

#[test]
fn run_answers_the_same_with_a_draft() {
    let answer = |flags: &[&str]| {
        outcome(&[&["run", GGUF, "hi", "--seed=3", "--max-tokens=40"], flags].concat()).succeeds()
    };
    assert_eq!(answer(&["--draft", FOLDER, "--draft-tokens=3"]).stdout, answer(&[]).stdout);
}

#[test]
fn the_draft_model_follows_quant() {
    let mut command = tokenmill(&["serve", FOLDER, "--quant=q4_0", "--draft", FOLDER]);
    let said = Served::listening(&mut command).wait_for("Ready");
    let (weights, _) = said.split_once("Memory: ").unwrap().1.split_once(" of weights").unwrap();
    assert!(said.contains(&format!("{weights} of draft weights")), "{said}");
}

#[test]
fn another_tokenizer_is_refused_at_its_first_difference() {
    let mut first = 0;
    let draft = edited_checkpoint("tokenizer.json", |tokenizer| {
        let vocab = &mut tokenizer["model"]["vocab"];
        first = vocab["a"].as_u64().unwrap();
        (vocab["a"], vocab["b"]) = (vocab["b"].clone(), vocab["a"].clone());
    });
    outcome(&["run", GGUF, "hi", "--draft", text_of(draft.path())])
        .fails_with(&format!(r#"token {first} is "b" in the draft model and "a" in the main one"#));
}

#[test]
fn bad_draft_flags_are_refused() {
    for (flags, words) in [
        (&["--draft-tokens=4"][..], "--draft <"),
        (&["--draft=prompt-lookup", "--draft-tokens=0"], "from 1 to 15"),
        (&["--draft=prompt-lookup", "--draft-tokens=16"], "from 1 to 15"),
        (&["--draft=prompt_lookup"], "takes prompt-lookup, mtp or a model"),
        (&["--draft=mtp"], "--draft mtp: the model has no next-token (MTP) head"),
        (&["--draft=absent.gguf"], "cannot open `absent.gguf`"),
    ] {
        outcome(&[&["run", GGUF, "hi"], flags].concat()).fails_with(words);
    }
}

#[test]
fn a_models_own_head_drafts_without_changing_the_text() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/qwen3_5-trained");
    for model in ["hf", "model.gguf"].map(|file| format!("{fixtures}/{file}")) {
        let request = json!({
            "prompt": "Hello, world! The mill", "max_tokens": 60, "temperature": 0, "logprobs": 1,
        });
        let plain = Served::ready(&[&model]).complete(&request);
        let served = Served::ready(&[&model, "--draft=mtp", "--draft-tokens=3"]);
        assert_eq!(served.complete(&request), plain);
        eventually(|| served.metric("tokenmill_draft_accepted_tokens_total") > 25.0);
    }
}

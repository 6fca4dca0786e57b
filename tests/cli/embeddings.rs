use serde_json::json;

use crate::support::{
    ConfigFile, ENCODER, FOLDER, REWARD, Served, assert_has, edited_checkpoint, refusal, text_of,
};

#[test]
fn a_draft_and_a_disk_cache_for_all_models_are_skipped_by_those_that_cannot_use_them() {
    let named = [(ENCODER, "embed"), (REWARD, "score"), (FOLDER, "chat")];
    let models = named.map(|(model, alias)| json!({"model": model, "alias": alias}));
    let mut config = json!({"draft": FOLDER, "disk_cache": "cache", "models": models});
    let file = ConfigFile::json(&config);
    let served = file.serve();
    for (path, body) in [
        ("/v1/embeddings", json!({"model": "embed", "input": "a"})),
        ("/v1/reward", json!({"model": "score", "messages": [5]})),
        ("/v1/completions", json!({"model": "chat", "prompt": [5], "max_tokens": 1})),
    ] {
        assert_eq!(served.post(path, &body).0, 200);
    }
    assert_eq!(served.whole_log().matches("of draft weights").count(), 1);

    config["models"][0]["disk_cache"] = "own".into();
    assert_has(&refusal(&mut ConfigFile::json(&config).command()), "an encoder has none");
}

#[test]
fn a_huge_text_that_is_cut_on_the_left_is_embedded_as_its_end() {
    let model =
        edited_checkpoint("tokenizer_config.json", |it| it["truncation_side"] = "left".into());
    let served = Served::ready(&[text_of(model.path())]);
    let cut = |start: &str, words| {
        let input = [start, &"the 水車 turns ".repeat(words), "at last"].concat();
        let body = json!({"input": input, "truncate_prompt_tokens": 40});
        let (status, reply) = served.post("/v1/embeddings", &body);
        assert_eq!(status, 200, "{reply}");
        reply["data"].clone()
    };
    assert_eq!(cut("Once ", 100_000), cut("Twice ", 50));
}

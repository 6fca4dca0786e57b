use serde_json::{Value, json};

use crate::support::{GGUF, Served, assert_has, fixture, outcome, refusal, tokenmill};

fn ask(served: &Served, picture: &str) -> (u16, Value) {
    let url = format!("file://{}", fixture(picture));
    let content =
        json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "hi"}]);
    let messages = json!([{"role": "user", "content": content}]);
    let request =
        json!({"messages": messages, "temperature": 0, "max_tokens": 6, "logprobs": true});
    served.post("/v1/chat/completions", &request)
}

fn serve(args: &[&str]) -> Served {
    Served::ready(&[args, &["--media-folder", &fixture("vision-media")]].concat())
}

#[test]
fn run_answers_about_its_picture_as_the_server_does() {
    let (model, picture) = (fixture("idefics3/hf"), "vision-media/wide.png");
    let (status, reply) = ask(&serve(&[&model]), picture);
    assert_eq!(status, 200, "{reply}");
    let text = reply["choices"][0]["message"]["content"].as_str().unwrap();
    let greedy = ["run", &model, "hi", "--temperature=0", "--max-tokens=6"];
    let run = |more: &[&str]| outcome(&[&greedy, more].concat());
    let visible = |text: &str| String::from_iter(text.chars().filter(char::is_ascii_alphabetic));
    let answer = run(&["--image", &fixture(picture)]).succeeds().stdout;
    assert!(
        answer.starts_with(text.split(char::is_control).next().unwrap()),
        "{answer:?} {text:?}"
    );
    assert_ne!(visible(&answer), visible(&run(&[]).succeeds().stdout));

    run(&["--image", "absent.png"]).fails_with("cannot read --image absent.png");
    run(&["--image", GGUF]).fails_with("--image");
    run(&["--audio", &fixture(picture)]).fails_with("--audio");
}

#[test]
fn the_operator_decides_what_is_read_and_how_much() {
    let (model, picture) = (fixture("idefics3/hf"), "vision-media/wide.png");
    for (served, words) in [
        (Served::ready(&[&model]), "--media-folder"),
        (serve(&[&model, "--text-only"]), "text"),
        (serve(&[&model, "--max-media-pixels=100"]), "pixels"),
    ] {
        let (status, reply) = ask(&served, picture);
        assert_eq!(status, 400);
        assert_has(reply["error"]["message"].as_str().unwrap(), words);
    }
}

#[test]
fn an_mmproj_must_be_one_and_fit_the_model() {
    let (model, other) = (fixture("idefics3/model.gguf"), fixture("qwen3_vl/mmproj.gguf"));
    for (mmproj, words) in [(GGUF, "no image or audio encoder"), ("absent.gguf", "absent.gguf")] {
        assert_has(
            &refusal(&mut tokenmill(&["--model", &model, "--clip_model_path", mmproj])),
            words,
        );
    }
    outcome(&["run", &model, "hi", "--mmproj", &other]).fails_with("cannot use --mmproj");
    outcome(&["run", &other, "hi"]).fails_with("give it as --mmproj");
}

#[cfg(unix)]
#[test]
fn the_disk_cache_covers_a_picture_only_under_the_same_mmproj() {
    use crate::support::text_of;

    let (folder, model) = (tempfile::tempdir().unwrap(), fixture("idefics3/model.gguf"));
    let cached = ["mmproj", "mmproj", "mmproj-q8_0"].map(|name| {
        let mmproj = fixture(&format!("idefics3/{name}.gguf"));
        let mut served =
            serve(&[&model, "--mmproj", &mmproj, "--disk-cache", text_of(folder.path())]);
        let usage = ask(&served, "vision-media/tall.png").1["usage"].take();
        served.terminate();
        served.ends_well();
        let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap();
        (cached, usage["prompt_tokens"].as_u64().unwrap())
    });
    assert_eq!(cached.map(|(cached, _)| cached), [0, cached[0].1 - 1, 0]);
}

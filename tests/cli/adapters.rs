use std::path::Path;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::batch::{Batch, line};
use crate::support::{
    ConfigFile, FOLDER, GGUF, Served, assert_has, outcome, refusal, snapshot, tokenmill,
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// Where the second and last trigger starts in an activated adapter's prompt.
const TRIGGER: u64 = 75;

fn path(adapter: &str) -> String {
    format!("{FIXTURES}/adapters/{adapter}")
}

fn flag(name: &str) -> String {
    format!("--lora={name}={}/peft", path(name))
}

fn serve(flags: &[&str]) -> Served {
    let adapters = ["plain", "patterns", "activated"].map(flag);
    let adapters = adapters.each_ref().map(String::as_str);
    Served::ready(&[&[GGUF, "--alias=toy"], &adapters[..], flags].concat())
}

/// PEFT's prompt and greedy reply for an adapter.
fn expected(adapter: &str) -> Value {
    serde_json::from_slice(&fs::read(path(adapter) + "/expected.json").unwrap()).unwrap()
}

fn request(model: &str, prompt: &Value) -> Value {
    json!({"model": model, "prompt": prompt, "max_tokens": 8, "temperature": 0, "logprobs": 2,
           "ignore_eos": true, "return_token_ids": true})
}

#[track_caller]
fn assert_replies_as(adapter: &str, served: &Served, model: &str) {
    let expected = expected(adapter);
    let (choice, _) = served.complete(&request(model, &expected["tokens"]));
    assert_eq!(choice["completion_token_ids"], expected["reply"], "{adapter}: {choice}");
}

#[test]
fn adapters_are_listed_and_a_misspelt_one_is_not_the_model() {
    let served = serve(&[]);
    assert_has(&served.log, " KiB of adapters, and up to");
    let (_, list) = served.get("/v1/models");
    let listed = list["data"].as_array().unwrap().iter().map(|it| json!([it["id"], it["parent"]]));
    let names = json!([["toy", null], ["plain", "toy"], ["patterns", "toy"], ["activated", "toy"]]);
    assert_eq!(Value::from_iter(listed), names);
    assert_eq!(served.get("/v1/models/plain").1["parent"], "toy");
    let (status, reply) = served.post("/v1/completions", &request("plane", &json!([5])));
    assert_eq!((status, &reply["error"]["code"]), (404, &json!("model_not_found")));
    assert_has(reply["error"]["message"].as_str().unwrap(), "toy, plain, patterns, activated");
    assert_eq!(served.post("/v1/completions", &request("default", &json!([5]))).1["model"], "toy");
}

#[test]
fn every_route_uses_the_adapter_that_it_is_asked_for() {
    let (served, always) = (serve(&[]), Served::ready(&[GGUF, "--lora", &path("plain/peft")]));
    let messages = json!([{"role": "user", "content": "The mill stands on the river"}]);
    let body = json!({"messages": messages, "max_tokens": 12, "temperature": 0});
    let response = json!({"input": messages, "max_output_tokens": 16, "temperature": 0});
    for (route, mut body, place) in [
        ("/v1/chat/completions", body.clone(), "/choices/0/message/content"),
        ("/v1/messages", body, "/content/0/text"),
        ("/v1/responses", response, "/output/0/content/0/text"),
        ("/v1/embeddings", json!({"input": "The mill"}), "/data/0/embedding"),
    ] {
        let mut ask = |served: &Served, model: &str| {
            body["model"] = model.into();
            let (status, reply) = served.post(route, &body);
            assert_eq!(status, 200, "{reply}");
            (reply.pointer(place).unwrap().clone(), reply["model"].clone())
        };
        let (adapted, name) = ask(&served, "plain");
        assert_eq!(name, "plain");
        assert_ne!(adapted, ask(&served, "toy").0, "{route}");
        assert_eq!(adapted, ask(&always, "any name").0, "{route}");
    }
}

#[test]
fn replies_are_pefts_and_the_same_alone_cached_drafted_and_side_by_side() {
    let (served, prompt) = (serve(&[]), &expected("activated")["tokens"]);
    let names = ["toy", "plain", "patterns", "activated"];
    names[1..].iter().for_each(|name| assert_replies_as(name, &served, name));
    let alone = names.map(|name| {
        let mut request = request(name, prompt);
        request["cache_salt"] = name.into();
        served.complete(&request).0
    });
    let drafting = ["--draft", FOLDER, "--draft-tokens=3"];
    for flags in [&[][..], &drafting, &["--ctx=128", "--cache-memory=100KiB"]] {
        let served = &serve(flags);
        for _ in 0..2 {
            let together = thread::scope(|scope| {
                let ask = |name| scope.spawn(move || served.complete(&request(name, prompt)).0);
                names.map(ask).map(|reply| reply.join().unwrap())
            });
            assert_eq!(together, alone, "{flags:?}");
        }
    }
}

#[test]
fn an_activated_adapter_shares_the_models_cache_up_to_its_trigger() {
    let twin = format!("--lora=twin={}", path("activated/adapter.gguf"));
    let (served, prompt) = (serve(&[&twin]), &expected("activated")["tokens"]);
    let cached = |name| served.complete(&request(name, prompt)).1;
    let names = ["activated", "toy", "plain", "patterns", "plain", "toy", "twin"];
    assert_eq!(names.map(cached), [0, TRIGGER, 0, 0, 119, 119, 119]);

    // The first trigger is now the last.
    let shorter = json!(prompt.as_array().unwrap()[..60]);
    assert_eq!(served.complete(&request("activated", &shorter)).1, 20);
    let untriggered = json!(prompt.as_array().unwrap()[..20]);
    let [own, base] = ["activated", "toy"].map(|it| served.complete(&request(it, &untriggered)));
    assert_eq!(own, base);
}

#[test]
fn a_hybrid_keeps_its_state_at_the_trigger() {
    let base = format!("{FIXTURES}/qwen3_5/model.gguf");
    let (expected, flags) = (expected("hybrid"), [&base, "--alias=toy", &flag("hybrid")]);
    let cold = Served::ready(&flags).complete(&request("toy", &expected["tokens"])).0;
    for draft in ["--draft=prompt-lookup", "--draft=mtp"] {
        let served = Served::ready(&[&flags[..], &[draft, "--draft-tokens=2"]].concat());
        assert_replies_as("hybrid", &served, "hybrid");
        let reply = served.complete(&request("toy", &expected["tokens"]));
        assert_eq!(reply, (cold.clone(), TRIGGER), "{draft}");
    }
}

#[cfg(unix)]
#[test]
fn the_disk_cache_goes_by_an_adapters_content_and_not_its_name() {
    use crate::support::text_of;

    let (folder, prompt) = (tempdir().unwrap(), &expected("activated")["tokens"]);
    let ask = |adapter: &str| {
        let lora = format!("--lora=a={}", path(adapter));
        let mut served = Served::ready(&[GGUF, "--disk-cache", text_of(folder.path()), &lora]);
        let reply = served.complete(&request("a", prompt));
        served.terminate();
        served.ends_well();
        reply
    };
    for adapter in ["plain/peft", "patterns/peft", "activated/peft"] {
        let (cold, cached) = ask(adapter);
        assert_eq!((cached, ask(adapter)), (0, (cold, 119)), "{adapter}");
    }
}

#[test]
fn a_file_gives_each_model_its_adapters_and_lora_path_applies_to_the_model_itself() {
    let served = ConfigFile::json(&json!({"models": [
        {"model": GGUF, "model_alias": "a", "lora_path": path("plain/adapter.gguf"), "lora_base": "x"},
        {"model": FOLDER, "alias": "b", "lora": [format!("c={}", path("patterns/peft"))]},
    ]}))
    .serve();
    assert_eq!(served.models(), json!({"a": 2048, "b": null, "c": null}));
    assert_replies_as("plain", &served, "a");
    assert_replies_as("patterns", &served, "c");
}

#[test]
fn an_adapter_may_come_from_the_hub() {
    let cache = tempdir().unwrap();
    let folder = snapshot(cache.path(), "org/tuned");
    for file in ["adapter_config.json", "adapter_model.safetensors"] {
        fs::copy(Path::new(&path("plain/peft")).join(file), folder.join(file)).unwrap();
    }
    let mut command = tokenmill(&["serve", GGUF, "--lora", "org/name=org/tuned"]);
    let served = Served::started(command.env("HF_HUB_CACHE", cache.path()));
    assert_replies_as("plain", &served, "org/name");
}

#[test]
fn mistakes_stop_the_server_before_it_serves() {
    let (plain, other) = (path("plain/peft"), format!("{FIXTURES}/llama3/hf"));
    let lora =
        |names: &[&str]| json!(Vec::from_iter(names.iter().map(|it| format!("{it}={plain}"))));
    for (models, words) in [
        (json!([{"model": other, "lora": plain}]), "but this model calls for [320, 96]"),
        (json!([GGUF, {"model": other, "lora": plain}]), "but this model calls for [320, 96]"),
        (json!([GGUF, {"model": FOLDER, "lora": "a=./absent"}]), "the adapter ./absent"),
        (json!([{"model": GGUF, "lora": "a="}]), "give NAME=PATH"),
        (json!([{"model": GGUF, "lora": lora(&["a", "a"])}]), "two adapters are called `a`"),
        (json!([{"model": GGUF, "lora": lora(&["", ""])}]), "two adapters have no name"),
        (json!([{"model": GGUF, "lora": lora(&["model"])}]), "`model` means the model itself"),
        (json!([GGUF, {"model": FOLDER, "lora": lora(&["model"])}]), "both called `model`"),
        (json!([plain]), "give this to --lora"),
    ] {
        assert_has(&refusal(&mut ConfigFile::json(&json!({"models": models})).command()), words);
    }
}

#[test]
fn a_missing_adapter_is_refused_before_the_port_opens() {
    for model in [GGUF, "org/not-downloaded"] {
        let said = refusal(&mut tokenmill(&["serve", model, "--lora=a=./absent"]));
        assert_has(&said, "cannot use the adapter ./absent");
        assert!(!said.contains("Listening"), "{said}");
    }
}

#[test]
fn run_uses_its_one_adapter() {
    let run = |flags: &[&str]| {
        outcome(&[&["run", GGUF, "The mill", "--temperature=0", "--max-tokens=9"], flags].concat())
    };
    let named = run(&[&flag("plain")]).succeeds().stdout;
    assert_ne!(named, run(&[]).succeeds().stdout);
    assert_eq!(named, run(&["--lora", &path("plain/adapter.gguf")]).succeeds().stdout);
    run(&[&flag("plain"), &flag("patterns")]).fails_with("give --lora once");
}

#[test]
fn a_batchs_rows_choose_adapters_and_resume_only_with_the_same_ones() {
    let expected = expected("plain");
    let row = |model| line(model, "/v1/completions", &request(model, &expected["tokens"]));
    let batch = Batch::new(row("plain") + &row("plane"));
    assert_eq!(batch.run(&[&flag("plain")]).code, Some(3));
    let rows = batch.rows();
    assert_eq!(
        rows[0]["response"]["body"]["choices"][0]["completion_token_ids"],
        expected["reply"]
    );
    assert_has(&rows[1].to_string(), "model_not_found");
    batch.run(&[&format!("--lora=plain={}", path("patterns/peft"))]).fails_with("--overwrite");
}

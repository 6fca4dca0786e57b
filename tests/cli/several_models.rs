use std::{fs, thread};

use serde_json::{Value, json};

use crate::support::{
    ConfigFile, GGUF, Served, assert_has, endless_checkpoint, refusal, streamed, tokenmill,
};

fn ask(served: &Served, model: &str) -> (u16, Value) {
    served.post("/v1/completions", &json!({"model": model, "prompt": [5], "max_tokens": 1}))
}

/// Models a, b and c, of which two fit in memory.
fn crowded(model: impl serde::Serialize) -> Value {
    let models = ["a", "b", "c"].map(|alias| json!({"model": model, "alias": alias}));
    json!({"memory_limit": "600MiB", "cache_memory": "200MiB", "models": models})
}

/// Such as `+a -a +b`.
fn comings_and_goings(served: Served) -> String {
    let log = served.whole_log();
    let changes = log.lines().filter_map(|line| match line.split_once(' ')? {
        ("Loaded", rest) => Some(format!("+{}", &rest[..1])),
        ("Unloaded", rest) => Some(format!("-{}", &rest[..1])),
        _ => None,
    });
    Vec::from_iter(changes).join(" ")
}

#[test]
fn a_model_loads_once_when_it_is_first_asked_for_and_keeps_its_own_settings() {
    let file = ConfigFile::json(&json!({"max_tokens": 2, "models": [
        {"model": GGUF, "alias": "a"},
        {"model": GGUF, "alias": ["b", "bee"], "max_tokens": 3},
        {"model": GGUF, "alias": "c"},
    ]}));
    let served = file.serve();
    assert_eq!(served.models(), json!({"a": 2048, "b": null, "bee": null, "c": null}));
    let tokens = |model: Option<&str>| {
        let request = json!({"model": model, "prompt": [5], "ignore_eos": true});
        served.post("/v1/completions", &request).1["usage"]["completion_tokens"].clone()
    };
    let names = [Some("b"), Some("bee"), Some("b"), Some("bee"), Some("a"), Some("default"), None];
    let lengths = thread::scope(|scope| {
        names.map(|name| scope.spawn(move || tokens(name))).map(|reply| reply.join().unwrap())
    });
    assert_eq!(lengths, [3, 3, 3, 3, 2, 2, 2]);
    assert_eq!(ask(&served, "d").1["error"]["code"], "model_not_found");
    assert_eq!(served.models(), json!({"a": 2048, "b": 2048, "bee": 2048, "c": null}));
    assert_eq!(comings_and_goings(served), "+a +b");
}

#[test]
fn the_least_recently_used_model_leaves() {
    let file = ConfigFile::json(&crowded(GGUF));
    let served = file.serve();
    for model in ["b", "a", "c", "a", "b", "c"] {
        assert_eq!(ask(&served, model).0, 200);
    }
    assert_eq!(served.get("/health").0, 200);
    assert_eq!(comings_and_goings(served), "+a +b -b +c -c +b -a +c");
}

#[test]
fn a_busy_model_stays_and_if_all_are_busy_the_request_is_told() {
    let model = endless_checkpoint();
    let file = ConfigFile::json(&crowded(model.path()));
    let served = file.serve();
    let occupy = |model: &str| {
        let mut request = streamed(400_000);
        request["model"] = model.into();
        let mut answer = served.begin(&request);
        assert!(answer.status == 200 && answer.events().next().is_some());
        answer
    };
    let (mut a, b) = (occupy("a"), occupy("b"));
    let (status, reply) = ask(&served, "c");
    assert_eq!(status, 503);
    assert_has(reply["error"]["message"].as_str().unwrap(), "the models that hold it are busy");

    drop(b);
    crate::support::eventually(|| ask(&served, "c").0 == 200);
    assert!(a.events().take(50).all(|event| event.contains("choices")));
    assert_eq!(comings_and_goings(served), "+a +b -b +c");
}

#[test]
fn a_failed_load_harms_nobody_else_and_can_be_tried_again() {
    let mut config = crowded(GGUF);
    config["models"][1]["model"] = "late.gguf".into();
    config["models"][1]["chat_template"] = "late.jinja".into();
    let file = ConfigFile::json(&config);
    let [late, template] = ["late.gguf", "late.jinja"].map(|name| file.folder.path().join(name));
    fs::copy(GGUF, &late).unwrap();
    fs::write(&template, "hello").unwrap();
    let mut served = file.serve();
    fs::remove_file(&late).and(fs::remove_file(&template)).unwrap();
    let (status, reply) = ask(&served, "b");
    assert!(status == 503 && !reply.to_string().contains("late.gguf"), "{reply}");
    served.wait_for("cannot open `late.gguf`");

    // This one fails after memory was set aside, which must be given back.
    fs::copy(GGUF, late).unwrap();
    assert_eq!(["b", "c", "a"].map(|model| ask(&served, model).0), [503, 200, 200]);
    fs::write(template, "hello").unwrap();
    assert_eq!(ask(&served, "b").0, 200);
    assert_eq!(comings_and_goings(served), "+a +c -c +b");
}

#[test]
fn a_mistake_in_a_later_models_entry_stops_the_start() {
    for (entry, words) in [
        (json!({"model": "absent.gguf"}), "cannot open `absent.gguf`"),
        (json!({"model": "site.json"}), "cannot load site.json"),
        (json!({"model": "org/repo", "chat_format": "chatmll"}), "no chat format named"),
        (json!({"model": "org/repo", "chat_template": "absent.jinja"}), "absent.jinja"),
        (json!({"model": GGUF, "chat_template": "broken.jinja"}), "template is invalid"),
        (json!({"model": GGUF, "draft": "absent.gguf"}), "cannot use absent.gguf"),
        (json!({"model": GGUF, "rope_freq_base": 7}), "rope_freq_base is 7"),
    ] {
        let file = ConfigFile::json(&json!({"models": ["toy.gguf", entry]}));
        fs::write(file.folder.path().join("broken.jinja"), "{% if").unwrap();
        let said = refusal(&mut file.command());
        assert_has(&said, "error: models[1]: ");
        assert_has(&said, words);
    }
}

#[test]
fn default_caches_share_the_limit() {
    let mut config = crowded(GGUF);
    (config["memory_limit"], config["cache_memory"]) = ("16MiB".into(), Value::Null);
    let file = ConfigFile::json(&config);
    let served = file.serve();
    assert_eq!(["b", "c"].map(|model| ask(&served, model).0), [200, 200]);
    let log = served.whole_log();
    assert_eq!(log.matches("up to 2.00 MiB of f16 cache").count(), 3, "{log}");
    assert!(!log.contains("Unloaded"), "{log}");
}

#[test]
fn a_model_that_can_never_fit_is_refused_with_the_sizes() {
    let refused = |flags: &[&str]| refusal(tokenmill(&["serve", GGUF]).args(flags));
    assert_has(&refused(&["--memory-limit=1KiB"]), "models may use only 768 B");
    let flags = ["--memory-limit=12MiB", "--cache-memory=9MiB"];
    assert_has(&refused(&flags), "--cache-memory is 9.00 MiB, and only 8.");
}

#[cfg(unix)]
#[test]
fn every_models_disk_cache_survives_eviction_and_the_drain() {
    let mut config = crowded(GGUF);
    for index in 0..3 {
        config["models"][index]["disk_cache"] = format!("pages-{index}").into();
    }
    let file = ConfigFile::json(&config);
    for cached in [0, 69] {
        let mut served = file.serve();
        for model in ["a", "b", "c"] {
            let request = json!({"model": model, "prompt": vec![7; 70], "max_tokens": 1});
            assert_eq!(served.complete(&request).1, cached, "{model}");
        }
        served.terminate();
        assert_has(&served.ends_well(), "Unloaded a");
    }
}

#[cfg(unix)]
#[test]
fn a_stalled_download_holds_up_neither_other_models_nor_the_exit() {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    let silent_hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let file = ConfigFile::json(&json!({"drain_timeout": 0, "models": [
        "toy.gguf",
        "org/repo",
        {"model": GGUF, "alias": "c"},
    ]}));
    let mut command = file.command();
    command.env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
    let mut served = Served::started(command.env("HF_HUB_OFFLINE", "0"));
    let mut client = TcpStream::connect(&served.address).unwrap();
    let body = json!({"model": "repo", "prompt": [5]}).to_string();
    let headers = format!("host: localhost\r\ncontent-length: {}", body.len());
    write!(client, "POST /v1/completions HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    let _download = silent_hub.accept().unwrap();

    assert_eq!(["toy", "c"].map(|model| ask(&served, model).0), [200, 200]);
    served.terminate();
    served.ends_well();
}

#[test]
fn an_idle_model_leaves_a_full_gpu() {
    if tokenmill_gpu::adapter_for_tests().is_none() {
        return;
    }
    let mut settings = crowded(GGUF);
    (settings["gpu_memory"], settings["cache_memory"]) = ("30MiB".into(), "50MiB".into());
    let file = ConfigFile::json(&settings);
    let served = Served::started(file.command().arg("--device=gpu:0"));
    assert_eq!(ask(&served, "b").0, 200);
    assert_eq!(comings_and_goings(served), "+a -a +b");
}

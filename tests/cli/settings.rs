//! What each of the operator's settings does.

use std::fs;

use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::support::{
    ConfigFile, GGUF, Served, assert_has, edited_checkpoint, outcome, refusal, text_of, tokenmill,
};

#[test]
fn each_sampling_default_acts_as_the_requests_field_and_yields_to_it() {
    let text = |served: &Served, fields: Value| {
        let mut request = json!({"prompt": [5], "max_tokens": 200, "ignore_eos": true, "seed": 1});
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        served.complete(&request).0["text"].clone()
    };
    let plain = Served::ready(&[GGUF]);
    let usual = text(&plain, json!({}));
    for (key, value, neutral) in [
        ("temperature", json!(0.2), 1),
        ("top_k", json!(2), -1),
        ("top_p", json!(0.1), 1),
        ("min_p", json!(0.9), 0),
        ("repetition_penalty", json!(3), 1),
        ("frequency_penalty", json!(-2), 0),
        ("presence_penalty", json!(2), 0),
        ("seed", json!(7), 1),
    ] {
        let flag = format!("--{}", key.replace('_', "-"));
        let served = Served::ready(&[GGUF, &flag, &value.to_string()]);
        let by_default = text(&served, json!({key: null}));
        assert_ne!(by_default, usual, "{key}");
        assert_eq!(by_default, text(&plain, json!({key: value})), "{key}");
        assert_eq!(text(&served, json!({key: neutral})), usual, "{key}");
    }
}

#[test]
fn the_operators_defaults_beat_the_models_own() {
    let greedy = edited_checkpoint("generation_config.json", |it| it["do_sample"] = false.into());
    for (flag, varies) in [("--top-k=-1", false), ("--temperature=1", true)] {
        let served = Served::ready(&[text_of(greedy.path()), flag, "--seed=-1"]);
        let request = json!({"prompt": [5], "max_tokens": 50, "ignore_eos": true});
        assert_eq!(served.complete(&request).0 != served.complete(&request).0, varies);
    }
}

#[test]
fn a_template_comes_from_a_file_or_a_format_and_gets_variables() {
    let file = ConfigFile::json(&json!({
        "model": GGUF,
        "chat_template": "own.jinja",
        "chat_template_kwargs": {"mood": "calm", "more": {"a": {"b": [null, true]}}},
    }));
    let template = "\u{feff}{{ mood }} {{ more | tojson }}\r\n{{ messages[0].content }}";
    fs::write(file.folder.path().join("own.jinja"), template).unwrap();
    let served = file.serve();
    assert_eq!(served.chat_prompt(json!({})), "calm {\"a\": {\"b\": [null, true]}}\nhi");
    let variables = json!({"chat_template_kwargs": {"more": 1}});
    assert_eq!(served.chat_prompt(variables), "calm 1\nhi");

    let served = Served::started(file.command().arg("--chat-format=mistral-instruct"));
    assert_eq!(served.chat_prompt(json!({})), "[INST] hi [/INST]");

    fs::write(file.folder.path().join("own.jinja"), "{% if %}").unwrap();
    assert_has(&refusal(&mut file.command()), "own.jinja: the chat template is invalid");
    outcome(&["run", GGUF, "hi", "--chat-format=chatlm"]).fails_with("known formats: alpaca");
    outcome(&["run", GGUF, "hi", "--chat-template=absent"]).fails_with("--chat-template absent");
}

#[test]
fn origins_and_hosts_are_let_in_by_name() {
    let headers = ["origin: https://chat.example", "host: llm.example", "host: other.example"];
    let statuses = |flags: &[&str]| {
        let served = Served::ready(&[&[GGUF], flags].concat());
        headers.map(|header| served.status_with(header) == 200)
    };
    assert_eq!(statuses(&[]), [false; 3]);
    let flags = ["--allowed-origin=https://Chat.example/", "--allowed-host=llm.example"];
    assert_eq!(statuses(&flags), [true, true, false]);
}

#[test]
fn limits_refuse_the_requests_that_pass_them() {
    let flags = [GGUF, "--max-logprobs=2", "--max-tokens-limit=8", "--request-templates=false"];
    let (open, strict) = (Served::ready(&[GGUF]), Served::ready(&flags));
    let messages = json!([{"role": "user", "content": "hi"}]);
    for (key, fine, too_much) in [
        ("top_logprobs", json!(2), json!(3)),
        ("max_tokens", json!(8), json!(9)),
        ("chat_template", json!(null), json!("{{ 'hello' }}")),
    ] {
        let status = |served: &Served, value: &Value| {
            let mut request = json!({"messages": messages, "logprobs": true, "max_tokens": 1});
            request[key] = value.clone();
            served.post("/v1/chat/completions", &request).0
        };
        assert_eq!([status(&open, &too_much), status(&strict, &fine)], [200, 200], "{key}");
        assert!(matches!(status(&strict, &too_much), 400 | 422), "{key}");
    }
}

#[test]
fn a_certificate_makes_it_https() {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let file = ConfigFile::json(&json!({"model": GGUF, "tls_cert": "c", "tls_key": "k"}));
    fs::write(file.folder.path().join("c"), pair.cert.pem()).unwrap();
    assert_has(&refusal(&mut file.command()), "cannot use k for TLS");
    fs::write(file.folder.path().join("k"), pair.signing_key.serialize_pem()).unwrap();

    let served = file.serve();
    let url = format!("https://{}/v1", served.address);
    assert_has(&served.log, &url);
    #[allow(deprecated, reason = "the post-quantum provider is a far larger C build")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&[Certificate::from_der(pair.cert.der()).to_owned()]))
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let agent = ureq::Agent::config_builder().proxy(None).tls_config(tls.build()).build();
    assert_eq!(agent.new_agent().get(url + "/models").call().unwrap().status(), 200);
}

#[test]
fn an_open_address_without_a_key_gets_a_warning() {
    let warns = |flags: &[&str]| {
        // The model is absent, so the port closes at once.
        refusal(tokenmill(&["serve", "absent.gguf"]).args(flags)).contains("Set --api-key")
    };
    assert!(warns(&["--host=0.0.0.0"]));
    assert!(!warns(&["--host=0.0.0.0", "--api-key=k"]) && !warns(&[]));
}

#[test]
fn a_json_log_is_all_json_and_holds_prompts_only_if_asked() {
    for asked in [false, true] {
        let switch = format!("--log-prompts={asked}");
        let mut served = Served::ready(&[GGUF, "--log-format=json", "--verbose=true", &switch]);
        served.complete(&json!({"prompt": "marmalade", "max_tokens": 1}));
        served.wait_for("/v1/completions");
        let log = served.whole_log();
        assert_eq!(log.contains("marmalade"), asked, "{log}");
        let lines = Vec::from_iter(log.lines().map(|line| line.parse::<Value>().expect(line)));
        assert_eq!(lines[0]["level"], "WARN");
        assert_has(lines[0]["message"].as_str().unwrap(), "verbose has no effect");
    }
}

#[test]
fn the_level_hides_lesser_messages() {
    for format in ["--log-format=text", "--log-format=json"] {
        for (level, lines) in [("info", 3), ("warn", 2), ("error", 1)] {
            let flags = ["--port=0", "--verbose=true", format, "--log-level", level];
            let log = outcome(&[&["serve", "absent.gguf"][..], &flags].concat()).stderr;
            assert_eq!(log.lines().count(), lines, "{log}");
            assert_has(&log, "absent.gguf");
        }
    }
}

#[test]
fn tokens_that_the_model_suppresses_are_never_chosen() {
    let folder = edited_checkpoint("generation_config.json", |config| {
        config["suppress_tokens"] = (0..400).filter(|&id| id != 70).collect();
    });
    let served = Served::ready(&[text_of(folder.path())]);
    let spelled = served.post("/detokenize", &json!({"tokens": [70, 70, 70]})).1;
    let request = json!({"prompt": [5], "max_tokens": 3, "bad_words_token_ids": [9]});
    assert_eq!(served.complete(&request).0["text"], spelled["prompt"]);
}

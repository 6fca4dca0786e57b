//! The flags, files and variables of llama-cpp-python's server.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{ConfigFile, GGUF, Outcome, Served, assert_has, refusal, snapshot, tokenmill};

#[test]
fn a_file_with_every_key_works_and_each_idle_one_warns_once() {
    let idle = json!({
        "split_mode": 1, "main_gpu": 0, "tensor_split": [0.5, 0.5],
        "vocab_only": false, "use_mmap": true, "use_mlock": true, "kv_overrides": [],
        "n_batch": 512, "n_ubatch": 512, "n_threads_batch": 8, "mul_mat_q": true,
        "logits_all": true, "embedding": false, "offload_kqv": true, "flash_attn": false,
        "numa": false, "cache": true, "cache_type": "ram", "cache_size": 2147483648u64,
        "verbose": true, "last_n_tokens_size": 256,
    });
    let neutral = json!({
        "rope_scaling_type": -1, "rope_freq_base": 0.0, "rope_freq_scale": 0.0,
        "yarn_ext_factor": -1.0, "yarn_attn_factor": 1.0, "yarn_beta_fast": 32.0,
        "yarn_beta_slow": 1.0, "yarn_orig_ctx": 0,
    });
    let warned =
        Vec::from_iter([&idle, &neutral].iter().flat_map(|it| it.as_object().unwrap().clone()));
    let model = |alias: &str, n_ctx: u32| {
        let mut model = json!({
            "model": "toy.gguf", "model_alias": alias, "n_ctx": n_ctx, "n_threads": 1,
            "chat_format": "mistral-instruct", "chat_template_kwargs": {"enable_thinking": true},
            "seed": 4294967295u32, "rpc_servers": null, "lora_base": null, "lora_path": null,
            "clip_model_path": null, "hf_tokenizer_config_path": null, "hf_model_repo_id": null,
            "hf_pretrained_model_name_or_path": null, "draft_model": null, "type_k": null,
            "type_v": null, "draft_model_num_pred_tokens": 10, "n_gpu_layers": -1,
        });
        model.as_object_mut().unwrap().extend(warned.clone());
        model
    };
    let file = ConfigFile::json(&json!({
        "host": "127.0.0.1", "port": 8080, "ssl_keyfile": null, "ssl_certfile": null,
        "api_key": null, "interrupt_requests": true, "disable_ping_events": false, "root_path": "",
        "models": [model("gpt-4", 64), model("whole", 0), model("long", 4096)],
    }));
    let mut command = tokenmill(&["serve"]);
    let served =
        Served::started(command.env("CONFIG_FILE", "site.json").current_dir(file.folder.path()));
    for model in ["gpt-4", "whole", "long"] {
        assert_eq!(served.chat_prompt(json!({"model": model})), "[INST] hi [/INST]");
    }
    assert_eq!(served.models(), json!({"gpt-4": 64, "whole": 2048, "long": 2048}));
    let log = served.whole_log();
    assert_has(&log, "1 thread");
    assert_has(&log, "n_ctx 4096 is lowered to 2048");
    for (key, _) in warned {
        assert_eq!(log.matches(&format!("warning: {key} has no effect")).count(), 1, "{log}");
    }
}

#[test]
fn its_flags_work_with_or_without_the_command() {
    let flags = "--model_alias toy --n_ctx 96 --n_gpu_layers -1 --n_threads -1 --verbose False \
        --tensor_split 0.5 0.5 --cache_type ram --type_k 8 --type_v 8 --seed -1 --api_key k \
        --embedding True \
        --draft_model prompt-lookup-decoding --draft_model_num_pred_tokens 99 --chat_format chatml";
    for start in [&["--model", GGUF][..], &["serve", "--model", GGUF]] {
        let served = Served::started(tokenmill(start).args(flags.split_whitespace()));
        assert_has(&served.log, "Loaded toy");
        assert_has(&served.log, "context 96");
        assert_has(&served.log, "int8 cache");
        assert!(!served.log.contains("embedding has no effect"), "{}", served.log);
        assert_eq!(served.get("/v1/models").0, 401);
        assert_eq!(served.status_with("authorization: Bearer k"), 200);
    }
}

#[test]
fn other_cache_types_become_the_nearest_with_a_warning() {
    for (flags, nearest) in [("--type_k 2 --type_v 2", "int8"), ("--type_k 8", "f16")] {
        let served = Served::started(tokenmill(&["--model", GGUF]).args(flags.split(' ')));
        assert_has(&served.log, &format!("warning: type_k and type_v both become {nearest}"));
        assert_has(&served.log, &format!("{nearest} cache"));
    }
}

#[test]
fn its_draft_setting_turns_on_prompt_lookup() {
    let flags = ["--draft_model", "prompt-lookup-decoding", "--draft_model_num_pred_tokens", "2"];
    let served = Served::started(tokenmill(&["--model", GGUF]).args(flags));
    served.complete(&json!({"prompt": vec![5; 20], "logit_bias": {"5": 100}, "max_tokens": 20}));
    assert!(served.metric("tokenmill_draft_accepted_tokens_total") > 0.0);
}

#[test]
fn a_context_of_zero_undoes_the_files() {
    let file = ConfigFile::new("a.yaml", "models:\n  - model: toy.gguf\n    n_ctx: 64");
    let mut command = tokenmill(&["--config_file", "a.yaml", "--n_ctx", "0"]);
    let served = Served::started(command.current_dir(file.folder.path()));
    assert_eq!(served.models(), json!({"toy": 2048}));
}

#[test]
fn a_repositorys_file_is_found_by_name_or_pattern() {
    let cache = tempfile::tempdir().unwrap();
    let folder = snapshot(cache.path(), "org/Toy-GGUF");
    fs::copy(GGUF, folder.join("toy-bf16.gguf")).unwrap();
    fs::write(folder.join("toy-q8_0.gguf"), "damaged").unwrap();
    let command = |model: &str| {
        let mut command = tokenmill(&["--hf_model_repo_id", "org/Toy-GGUF", "--model", model]);
        command.env("HF_HUB_CACHE", cache.path());
        command
    };
    for model in ["toy-bf16.gguf", "*bf16.gguf", "t?y-*bf16*"] {
        assert_has(&Served::started(&mut command(model)).log, "-bf16: BF16 weights");
    }
    assert_has(&refusal(&mut command("other*bf16.gguf")), "does not match `other*bf16.gguf`");
    assert_has(&refusal(&mut command("*.gguf")), "org/Toy-GGUF:Q8_0");
}

#[test]
fn what_would_change_replies_and_cannot_be_done_is_refused_by_name() {
    for (key, value) in [
        ("kv_overrides", "a=int:1"),
        ("rope_scaling_type", "0"),
        ("yarn_orig_ctx", "many"),
        ("hf_pretrained_model_name_or_path", "org/repo"),
        ("type_k", "q8"),
        ("draft_model", "other"),
    ] {
        let said = refusal(&mut tokenmill(&["--model", GGUF, &format!("--{key}"), value]));
        assert_has(&said, &format!("error: --{key} is "));
        assert_has(&said, value);
    }
}

#[test]
fn rope_settings_may_only_repeat_the_models_own() {
    let linear = GGUF.replace("/llama/", "/llama-linear/");
    let command = |model: &str, base, scale| {
        tokenmill(&["--model", model, "--rope_freq_base", base, "--rope_freq_scale", scale])
    };
    Served::started(&mut command(GGUF, "50000.0", "1.0"));
    Served::started(&mut command(&linear, "10000", "0.25"));
    for (mut command, words) in [
        (command(GGUF, "1000000", "0"), ["--rope_freq_base is 1000000", "say 50000"]),
        (command(&linear, "0", "1.0"), ["--rope_freq_scale is 1", "say 0.25"]),
    ] {
        let said = refusal(&mut command);
        words.into_iter().for_each(|words| assert_has(&said, words));
    }
}

#[test]
fn its_variables_are_read_when_the_server_is_started_its_way() {
    let own = ConfigFile::json(&json!({"model": "toy.gguf"}));
    let its = ConfigFile::json(&json!({"models": [{"model": "toy.gguf", "n_batch": 8}]}));
    for (words, file, variable) in [
        (&["--model", "toy.gguf"][..], &own, None),
        (&["serve", "toy.gguf", "--n_threads=1"], &own, None),
        (&["serve", "--config_file", "site.json"], &own, None),
        (&["serve", "--config", "site.json"], &its, Some(("MODEL", "absent.gguf"))),
        (&["serve"], &own, Some(("CONFIG_FILE", "site.json"))),
        (&["serve"], &own, Some(("MODEL", "toy.gguf"))),
    ] {
        let mut command = tokenmill(words);
        command.current_dir(file.folder.path()).envs(variable);
        let served = Served::started(command.envs([("API_KEY", "a,b"), ("n_ctx", "96")]));
        assert_has(&served.log, "context 96");
        assert_eq!(served.get("/v1/models").0, 401, "{words:?}");
        assert_eq!(served.status_with("authorization: Bearer a,b"), 200);
    }
    let said = refusal(tokenmill(&["--model", GGUF]).env("API_KEY", ""));
    assert_has(&said, "API_KEY is not valid");
    // Its containers give no arguments.
    let mut bare = tokenmill(&[]);
    let outcome = Outcome::of(bare.envs([("MODEL", GGUF), ("PORT", "http")]).spawn().unwrap());
    outcome.fails_with(r#"PORT is "http""#);
}

#[test]
fn its_variables_give_way_to_flags_to_ours_and_to_the_file() {
    let file = ConfigFile::json(&json!({"models": [{"model": "toy.gguf", "n_ctx": 64}]}));
    let context = |command: &mut Command| {
        Served::started(command.envs([("N_CTX", "96"), ("HOST", "127.0.0.1")])).models()
    };
    assert_eq!(context(&mut file.command()), json!({"toy": 64}));
    assert_eq!(context(&mut tokenmill(&["--model", GGUF, "--ctx=32"])), json!({"model": 32}));
    let mut ours = tokenmill(&["--model", GGUF]);
    assert_eq!(context(ours.env("TOKENMILL_CTX", "48")), json!({"model": 48}));
}

#[test]
fn otherwise_they_are_left_alone_and_an_unread_key_gets_a_warning() {
    let variables = [("API_KEY", "sekret"), ("N_CTX", "96"), ("MODEL", "absent.gguf")];
    let served = Served::started(tokenmill(&["serve", GGUF]).envs(variables));
    assert_eq!(served.models(), json!({"model": 2048}));
    assert_has(&served.log, "warning: API_KEY is not read");
    assert!(!served.log.contains("sekret"));
    let keyed = Served::started(tokenmill(&["serve", GGUF, "--api-key=k"]).envs(variables));
    assert!(!keyed.log.contains("API_KEY"), "{}", keyed.log);
}

#[test]
fn a_model_with_no_alias_answers_to_its_path_and_namesakes_are_numbered() {
    let file = ConfigFile::json(&json!({"models": [{"model": "x/m.gguf"}, {"model": "y/m.gguf"}]}));
    for folder in ["x", "y"].map(|name| file.folder.path().join(name)) {
        fs::create_dir(&folder).unwrap();
        fs::copy(GGUF, folder.join("m.gguf")).unwrap();
    }
    let served = file.serve();
    assert_eq!(served.models(), json!({"m": 2048, "m-2": null}));
    for (name, id) in [("x/m.gguf", "m"), ("y/m.gguf", "m-2")] {
        let request = json!({"model": name, "prompt": [5], "max_tokens": 1});
        assert_eq!(served.post("/v1/completions", &request).1["model"], id);
    }
}

use serde_json::json;

use crate::support::{ConfigFile, GGUF, Served, assert_has, outcome, refusal, tokenmill};

#[track_caller]
fn refused(name: &str, content: impl AsRef<[u8]>) -> String {
    refusal(&mut ConfigFile::new(name, content).command())
}

#[test]
fn a_wrong_setting_is_named_with_its_file_its_value_and_a_remedy() {
    for (content, words) in [
        ("prot: 80", "a.yaml: prot is not a setting. Did you mean `port`?"),
        ("PORT: 80", "Did you mean `port`?"),
        ("modles: []", "Did you mean `models`?"),
        ("zzz:", "a.yaml: zzz is not a setting. `tokenmill serve --help`"),
        ("models: [a, {model: b, temprature: 1}]", "models[1].temprature is not a setting. Did"),
        ("models: [{model: a, ctx: 0}]", "a.yaml: models[0].ctx is 0: give a whole number of at"),
        ("port: 70000", "a.yaml: port is 70000"),
        ("port: [1]", "port is [1]: give a single value"),
        ("temperature: 2.5", "temperature is 2.5: temperature must be between 0 and 2"),
        ("top_p: 0,9", r#"top_p is "0,9": give a number"#),
        ("quant: q5", r#"quant is "q5": give one of q8_0, q4_0"#),
        ("log_prompts: maybe", "give one of true, false"),
        ("alias: 3.10", "give text, in quotes"),
        ("host: ''", "give a value"),
        ("allowed_origin: example.com", "a scheme and host"),
        ("allowed_host: http://example.com", "no scheme or path"),
        ("chat_template_kwargs: {a-b: 1}", "`a-b` cannot be the name of a variable"),
        ("version: 2\nnew_key: 1", "version is 2: the file is for a later tokenmill"),
        ("version: one", "give 1, or leave it out"),
        ("- a", "must hold settings by name"),
        ("models: a", "models must be a list"),
        ("models: [1]", "models[0] must be a model's name"),
        ("models: [{alias: a}]", "models[0] needs `model`"),
        ("models: [{model: a, port: 1}]", "models[0].port is for the whole server"),
        ("model: a\nmodels: [b]", "model stands beside `models`"),
    ] {
        assert_has(&refused("a.yaml", content), words);
    }
    assert_has(&refused("a.toml", "temperature = nan"), "between 0 and 2");
    assert_has(
        &refusal(tokenmill(&["serve"]).env("TOKENMILL_MAX_RUNNING", "many")),
        r#"TOKENMILL_MAX_RUNNING is "many": give a whole number"#,
    );
    outcome(&["serve", "--temprature=1"]).fails_with("--temperature");
}

#[test]
fn settings_that_clash_or_lack_a_partner_are_refused() {
    for (content, words) in [
        ("max_tokens: 1\nmax-tokens: 2", "max-tokens repeats a.yaml: max_tokens"),
        ("ctx: 1\nn_ctx: 2", "n_ctx repeats a.yaml: ctx"),
        ("chat_format: chatml\nchat_template: a", "both choose the template"),
        ("tls_cert: a.pem", "tls_cert needs --tls-key"),
        ("ssl_keyfile: a.pem", "ssl_keyfile needs --tls-cert"),
        ("draft_tokens: 2", "draft_tokens needs --draft"),
        ("disk_cache_size: 1GB", "disk_cache_size needs --disk-cache"),
        ("max_tokens: 9\nmax_tokens_limit: 8", "above the max_tokens_limit of 8"),
        ("alias: [a, a]", "the alias `a` is given twice"),
        ("alias: a\nmodels: [b, c]", "alias would name all 2 models"),
        ("models: [x/a.gguf, {model: b, alias: [c, a]}]", "[0] and models[1] are both called `a`"),
        ("models: [a, {model: b, alias: default}]", "always means the first model"),
    ] {
        assert_has(&refused("a.yaml", content), words);
    }
    assert_has(&refusal(&mut tokenmill(&["serve", "a", "--model", "b"])), "--model repeats MODEL");
}

#[test]
fn broken_syntax_and_repeated_keys_are_named_by_line() {
    for (name, content) in [
        ("a.toml", "port = 1\n\nctx = \n"),
        ("a.toml", "port = 1\r\n\r\nport = 2\r\n"),
        ("a.yaml", "port: 1\n\nctx: a: b\n"),
        ("a.yaml", "port: 1\n\nport: 2\n"),
        ("a.json", "{\n\"port\": 1,\n}"),
        ("a.json", "{\n\"port\": 1,\n\"port\": 2}"),
    ] {
        let said = refused(name, content);
        assert_has(&said, name);
        assert_has(&said, "line 3");
    }
    assert_has(&refused("a.toml", b"port = 1\nalias = '\xe9'"), "line 2 is not UTF-8");
    assert_has(&refused("a.ini", "port = 1"), "must end in .toml");
    assert_has(&refusal(&mut tokenmill(&["--config", "absent.toml"])), "config file absent.toml");
}

#[test]
fn what_pasting_left_behind_is_named() {
    for (name, content, words) in [
        ("a.toml", "```toml\nport = 1\n```", "Line 1 is a Markdown fence"),
        ("a.toml", "port = 1\nctx =\u{a0}64", "Line 2 has a no-break space"),
        ("a.yaml", "port:\u{a0}1\nctx: 64", "Line 1 has a no-break space"),
        ("a.json", "{\n  // the port\n  \"port\": 1}", "Line 2 is a comment"),
    ] {
        assert_has(&refused(name, content), words);
    }
}

#[test]
fn size_and_nesting_have_limits() {
    assert_has(&refused("a.toml", "#".repeat((1 << 20) + 1)), "limit of 1 MiB");
    assert_has(&refused("a.json", json!({"models": vec!["a"; 257]}).to_string()), "over 256");
    for (name, start, end) in
        [("a.toml", "a=", ""), ("a.yaml", "a: ", ""), ("a.json", "{\"a\":", "}")]
    {
        let nested = |depth| [start, &"[".repeat(depth), &"]".repeat(depth), end].concat();
        assert_has(&refused(name, nested(40)), "nested over 32 deep");
        assert_has(&refused(name, nested(50_000)), "cannot read the config file");
    }
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let doubling = format!("a0: &a0 x\n{}", String::from_iter(doubling));
    assert_has(&refused("a.yaml", doubling), "cannot read the config file");
}

#[test]
fn a_key_is_never_printed() {
    for (name, content) in [
        ("a.toml", "api_key = 8675309x"),
        ("a.toml", "api_key = '8675309' port"),
        ("a.toml", "api_key = 8675309"),
        ("a.toml", "api_key = 8675309000000000000000000000"),
        ("a.toml", "api_kye = '8675309'"),
        ("a.toml", "[host]\napi_key = '8675309'"),
        ("a.yaml", "api_key: 8675309 x"),
        ("a.yaml", "api_key: [[8675309x]]"),
        ("a.yaml", "api_key: *8675309"),
        ("a.yaml", "api_key: !8675309 x"),
        ("a.yaml", "api_key: '8675309\nport: 1"),
        ("a.yaml", "api_key=8675309"),
        ("a.yaml", "{api_key=8675309}"),
        ("a.json", r#"{"api_key": "8675309" "port": 1}"#),
        ("a.json", r#"{"models": [{"model": "a", "api_key": "8675309"}]}"#),
    ] {
        let said = refused(name, content);
        assert!(said.contains(name) && !said.contains("8675309"), "{said}");
    }
    let said = refusal(&mut tokenmill(&["serve", GGUF, "--api-key", "8675309 é"]));
    assert!(said.contains("--api-key is not valid") && !said.contains("8675309"), "{said}");
    let help = tokenmill(&["serve", "--help"]).env("TOKENMILL_API_KEY", "8675309").output();
    let help = String::from_utf8(help.unwrap().stdout).unwrap();
    assert!(help.contains("--api-key") && !help.contains("8675309"), "{help}");
}

#[test]
fn a_missing_key_does_not_leave_the_server_open() {
    assert_has(&refusal(tokenmill(&["serve", GGUF]).env("TOKENMILL_API_KEY", "")), "give a value");
    let swallowed = refusal(&mut tokenmill(&["serve", GGUF, "--api-key", "--log-prompts"]));
    assert_has(&swallowed, "does not start with --");
    for value in ["", "#secret", "&secret", "!secret"] {
        assert_has(&refused("a.yaml", format!("api_key: {value}")), "api_key");
    }
    let open = ConfigFile::new("a.yaml", "api_key: null\nmodel: toy.gguf").serve();
    assert_eq!(open.get("/v1/models").0, 200);
}

#[test]
fn an_empty_file_gets_a_warning() {
    let file = ConfigFile::new("a.toml", "");
    assert_has(&Served::started(file.command().arg(GGUF)).log, "a.toml holds no settings");
}

//! The web page's files, and who may load and call from them. tests/page drives it in a browser.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tokenmill_server::Settings;

use crate::client::{CHAT, Client, each, list, say};
use crate::model::Setup;
use crate::pooling;
use crate::rig::{Rig, on};

fn locked() -> Client {
    Client::without_model(Settings { api_keys: vec!["secret".into()], ..Default::default() })
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn every_file_is_served_as_it_is_without_a_key_or_a_model_and_under_a_strict_policy() {
    let client = locked();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/page/assets");
    for file in files_under(&folder) {
        let name = file.strip_prefix(&folder).unwrap().to_str().unwrap().replace('\\', "/");
        let (path, kind) = match name.rsplit('.').next().unwrap() {
            "html" => ("/".into(), "text/html; charset=utf-8"),
            "js" => (format!("/page/{name}"), "text/javascript; charset=utf-8"),
            "css" => (format!("/page/{name}"), "text/css; charset=utf-8"),
            _ => (format!("/page/{name}"), "image/svg+xml"),
        };
        let (head, mut body) = client.send("GET", &path, ()).into_parts();
        assert_eq!(head.status, 200, "{path}");
        assert_eq!(body.read_to_vec().unwrap(), fs::read(&file).unwrap(), "{path}");
        assert_eq!(head.headers["content-type"], kind);
        assert_eq!(head.headers["x-content-type-options"], "nosniff");
        let policy = head.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
        assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"));
    }
}

#[test]
fn nothing_else_under_the_page_s_path_is_open() {
    let client = locked();
    for path in ["/page", "/page/", "/page/mod.rs", "/page/../metrics", "/page/main.js/", "//"] {
        assert_eq!(client.get(path).0, 401, "{path}");
    }
    assert_eq!(client.post("/", &json!({})).0, 405);
}

#[test]
fn a_browser_s_copy_is_confirmed_only_if_it_is_of_this_file() {
    let client = locked();
    let first = client.send("GET", "/", ());
    assert_eq!(first.headers()["cache-control"], "no-cache");
    let tags = format!("\"older\", W/{}", first.headers()["etag"].to_str().unwrap());
    let status = |path| client.send_with("GET", path, &[("if-none-match", &tags)], ()).status();
    assert_eq!([status("/"), status("/page/main.js")], [304, 200]);
}

#[test]
fn the_files_load_from_any_origin_but_not_under_a_foreign_host() {
    let client = locked();
    let script = client.send_with("GET", "/page/main.js", &[("origin", "http://llm.example")], ());
    assert_eq!(script.status(), 200);
    assert!(!script.headers().contains_key("access-control-allow-origin"));
    assert_eq!(client.send_with("GET", "/", &[("host", "llm.example")], ()).status(), 403);
}

#[test]
fn the_page_may_call_from_the_server_s_own_address_if_rebinding_cannot_fake_that() {
    let serve = |host: &str, keys: &[&str]| {
        let api_keys = keys.iter().map(|&key| key.into()).collect();
        let settings =
            Settings { allowed_hosts: vec![host.into()], api_keys, ..Default::default() };
        Client::configured(settings, Setup::default())
    };
    let (listed, any, keyed) = (serve("llm.example", &[]), serve("*", &[]), serve("*", &["key"]));
    for (client, host, origin, site, expected) in [
        (&listed, "llm.example:8000", "http://llm.example:8000", None, 200),
        (&listed, "llm.example", "https://llm.example", Some("same-origin"), 200),
        (&listed, "llm.example", "http://llm.example", Some("cross-site"), 403),
        (&listed, "llm.example:8000", "http://llm.example:3000", None, 403),
        (&listed, "llm.example", "http://other.example", Some("same-origin"), 403),
        (&any, "192.0.2.7:8000", "http://192.0.2.7:8000", None, 200),
        (&any, "[2001:db8::1]:8000", "http://[2001:db8::1]:8000", None, 200),
        (&any, "192.0.2.7:8000", "http://192.0.2.8:8000", None, 403),
        (&any, "llm.example", "http://llm.example", Some("same-origin"), 403),
        (&keyed, "llm.example", "http://llm.example", None, 200),
        (&keyed, "llm.example", "http://other.example", None, 403),
    ] {
        let mut headers = vec![("host", host), ("origin", origin), ("x-api-key", "key")];
        headers.extend(site.map(|site| ("sec-fetch-site", site)));
        let response = client.send_with("POST", CHAT, &headers, say("a").to_string());
        assert_eq!(response.status(), expected, "{headers:?}");
    }
}

#[test]
fn a_loaded_model_is_listed_with_what_it_does_and_takes() {
    let client = Client::start();
    client.shelf.on_demand("later", || Ok(Setup::default().load()));
    let models = client.get("/v1/models").1;
    assert_eq!(each(list(&models["data"]), "/tasks"), json!([["generate"], null]));
    assert_eq!(each(list(&models["data"]), "/input_modalities"), json!([["text"], null]));
    assert_eq!(pooling::serve("bert").get("/v1/models/default").1["tasks"], json!(["embed"]));
}

#[test]
fn each_replica_has_the_latencies_of_its_own_requests() {
    let rig = Rig::new(3);
    for replica in [2, 1, 2] {
        rig.client.ok(CHAT, &on(replica, &say("abc")));
    }
    for name in ["time_to_first_token_seconds", "time_per_token_seconds"] {
        assert_eq!(rig.each(&format!("{name}_count")), [0.0, 1.0, 2.0]);
        let parts: f64 = rig.each(&format!("{name}_sum")).iter().sum();
        assert!((parts - rig.client.metric(&format!("tokenmill_{name}_sum"))).abs() < 1e-9);
    }
}

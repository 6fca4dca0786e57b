//! Keys, browser origins and hosts.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;
use tokenmill_server::Settings;

use crate::client::{CHAT, Client, PATIENCE, read, say};
use crate::model::Setup;
use crate::openapi::operations;

const KEY: (&str, &str) = ("authorization", "Bearer first");

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.into()).collect()
}

fn with_keys(keys: &[&str]) -> Client {
    Client::configured(Settings { api_keys: strings(keys), ..Default::default() }, Setup::default())
}

fn status(client: &Client, headers: &[(&str, &str)]) -> u16 {
    client.send_with("POST", CHAT, headers, say("a").to_string()).status().as_u16()
}

#[test]
fn every_route_but_the_health_routes_needs_the_key() {
    let client = with_keys(&["first"]);
    let (_, specification) = read(client.send_with("GET", "/openapi.json", &[KEY], ()));
    let mut open = Vec::new();
    for (method, path, operation) in operations(&specification) {
        let send = |headers: &[(&str, &str)]| match method.as_str() {
            "GET" => client.send_with(&method, &path.replace("{id}", "parrot"), headers, ()),
            _ => client.send_with(&method, path, headers, "{}"),
        };
        assert_ne!(send(&[KEY]).status(), 401, "{path}");
        let response = send(&[]);
        assert_eq!(response.status() == 401, operation["responses"]["401"].is_object(), "{path}");
        if response.status() == 401 {
            assert_eq!(response.headers()["www-authenticate"], "Bearer");
            let error = &read(response).1["error"];
            match path.starts_with("/v1/messages") {
                true => assert_eq!(error["type"], "authentication_error"),
                false => assert_eq!(error["code"], "invalid_api_key"),
            }
            assert_eq!(operation["security"], json!([{"bearer": []}, {"api_key": []}]));
        } else {
            open.push(path);
        }
    }
    assert_eq!(open, ["/health", "/healthz", "/ping"]);
    for path in ["/nowhere", CHAT, "/health/", "/health/../metrics", "/metrics?/health"] {
        assert_eq!(client.get(path).0, 401, "{path}");
    }
}

#[test]
fn any_key_works_in_either_header_and_nothing_else_does() {
    let client = with_keys(&["first", "second\n", ""]);
    for header in [KEY, ("authorization", "bearer  second"), ("x-api-key", "second")] {
        assert_eq!(status(&client, &[header]), 200, "{header:?}");
    }
    assert_eq!(status(&client, &[("authorization", "Bearer x"), ("x-api-key", "first")]), 200);
    for value in ["first", "Basic first", "Bearer firs", "Bearer first1", "Bearer FIRST", "Bearer"]
    {
        assert_eq!(status(&client, &[("authorization", value)]), 401, "{value}");
    }
    assert_eq!(status(&client, &[("x-api-key", "")]), 401);
    assert_eq!(status(&Client::start(), &[KEY]), 200);
}

#[test]
fn a_refusal_does_not_wait_for_the_body_and_still_reaches_a_client_that_sends_it_all() {
    let client = with_keys(&["first"]);
    for more in ["", "Expect: 100-continue\r\n"] {
        let mut connection = TcpStream::connect(client.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(connection, "POST {CHAT} HTTP/1.1\r\n{more}Content-Length: 1000\r\n\r\n").unwrap();
        let line = BufReader::new(connection).lines().next().unwrap().unwrap();
        assert_eq!(line, "HTTP/1.1 401 Unauthorized");
    }
    assert_eq!(client.send("POST", CHAT, " ".repeat(20 << 20)).status(), 401);
}

#[test]
fn only_local_origins_may_call_by_default() {
    let client = Client::start();
    for origin in [
        "https://chat.example",
        "null",
        "http://localhost.example",
        "http://127.0.0.1.example",
        "http://notlocalhost",
        "http://localhost@chat.example",
        "http://192.0.2.7",
    ] {
        // A browser sends this without asking first.
        let headers = [("origin", origin), ("content-type", "text/plain")];
        let response = client.send_with("POST", CHAT, &headers, say("a").to_string());
        assert!(!response.headers().contains_key("access-control-allow-origin"));
        let (status, refusal) = read(response);
        assert_eq!((status, &refusal["error"]["code"]), (403, &json!("origin_not_allowed")));
    }
    assert_eq!(client.metric("tokenmill_prompt_tokens_total"), 0.0);

    for origin in
        ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:1", "app://a.localhost"]
    {
        let response = client.send_with("POST", CHAT, &[("origin", origin)], say("a").to_string());
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["access-control-allow-origin"], origin);
        assert_eq!(response.headers()["vary"], "origin");
    }
}

#[test]
fn listed_origins_get_a_preflight_without_the_key_and_can_read_a_refusal() {
    let allowed_origins = strings(&["https://Chat.example:443/"]);
    let settings =
        Settings { allowed_origins, api_keys: strings(&["first"]), ..Default::default() };
    let client = Client::configured(settings, Setup::default());
    let preflight = |origin| {
        let method = ("access-control-request-method", "POST");
        let names = ("access-control-request-headers", "authorization,x-sdk");
        client.send_with("OPTIONS", CHAT, &[("origin", origin), method, names], ())
    };
    let answer = preflight("https://chat.example");
    assert_eq!(answer.status(), 204);
    assert_eq!(answer.headers()["access-control-allow-origin"], "https://chat.example");
    assert_eq!(answer.headers()["access-control-allow-methods"], "POST");
    assert_eq!(answer.headers()["access-control-allow-headers"], "authorization,x-sdk");
    for origin in ["http://chat.example", "https://chat.example:8443", "https://a.chat.example"] {
        assert_eq!(preflight(origin).status(), 403, "{origin}");
    }

    let origin = ("origin", "https://chat.example");
    assert_eq!(status(&client, &[origin, KEY]), 200);
    let refusal = client.send_with("GET", "/v1/models", &[origin], ());
    assert_eq!(refusal.status(), 401);
    assert_eq!(refusal.headers()["access-control-allow-origin"], origin.1);
    let exposed = &refusal.headers()["access-control-expose-headers"];
    assert_eq!(exposed, "x-request-id, retry-after, request-id");
}

#[test]
fn a_loopback_server_refuses_a_foreign_host_unless_it_is_listed() {
    let settings = Settings { allowed_hosts: strings(&["LLM.example"]), ..Default::default() };
    let client = Client::configured(settings, Setup::default());
    for host in ["localhost", "LOCALHOST.:80", "127.0.0.2:1", "[::1]:1", "0.0.0.0", "llm.example:1"]
    {
        assert_eq!(status(&client, &[("host", host)]), 200, "{host}");
    }
    for host in ["other.example", "localhost.example", "a.llm.example", "192.0.2.7", "a b"] {
        let (status, refusal) = read(client.send_with("GET", "/health", &[("host", host)], ()));
        assert_eq!((status, &refusal["error"]["code"]), (403, &json!("host_not_allowed")));
    }
    assert_eq!(status(&Client::start(), &[("host", "llm.example")]), 403);
}

#[test]
fn a_star_allows_any_origin_or_host() {
    let (allowed_origins, allowed_hosts) = (strings(&["*"]), strings(&["*"]));
    let settings = Settings { allowed_origins, allowed_hosts, ..Default::default() };
    let client = Client::configured(settings, Setup::default());
    assert_eq!(status(&client, &[("origin", "null"), ("host", "llm.example")]), 200);
}

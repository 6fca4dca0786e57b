//! What every request gets: an id, a line in the log, and an answer even if its handler panics.

use std::io::{self, Write};
use std::sync::{Mutex, Once};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use tokenmill_engine::EngineOptions;
use tokenmill_server::Settings;

use crate::client::{CHAT, Client, PATIENCE, frame, read, say, with};
use crate::gate::gated;
use crate::model::Setup;

const ID: &str = "x-request-id";

/// The log of all the servers in this process.
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Capture;

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn capture_log() {
    static STARTED: Once = Once::new();
    let format = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::TRACE);
    STARTED.call_once(|| format.with_writer(|| Capture).init());
}

fn lines_with(text: &str) -> Vec<String> {
    let log = LOG.lock().unwrap();
    String::from_utf8_lossy(&log).lines().filter(|it| it.contains(text)).map(Into::into).collect()
}

/// Waits for the one line that holds `mark`, and checks that it has all of `parts`.
#[track_caller]
pub fn assert_logged(mark: &str, parts: &[&str]) {
    let deadline = Instant::now() + PATIENCE;
    while lines_with(mark).is_empty() {
        assert!(Instant::now() < deadline, "{mark} was not logged");
        sleep(Duration::from_millis(5));
    }
    let [line] = &lines_with(mark)[..] else { panic!("{mark} was logged twice") };
    parts.iter().for_each(|part| assert!(line.contains(part), "no {part} in {line}"));
}

#[test]
fn every_response_has_a_request_id() {
    let settings = Settings { api_keys: vec!["k".into()], ..Settings::default() };
    let (client, key) = (Client::configured(settings, Setup::default()), ("x-api-key", "k"));
    let stream = with(&say("a"), json!({"stream": true})).to_string();
    for (path, header, body, status) in [
        (CHAT, key, stream.as_str(), 200),
        (CHAT, key, "", 400),
        (CHAT, ("x-api-key", "wrong"), "", 401),
        (CHAT, ("origin", "null"), "", 403),
        ("/nowhere", key, "", 404),
        ("/version", key, "", 405),
    ] {
        let response = client.send_with("POST", path, &[header, (ID, "trace-1")], body);
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()[ID], "trace-1");
    }
    let id = |given| client.send_with("GET", "/healthz", &[(ID, given)], ()).headers()[ID].clone();
    assert_eq!(id("a \"b\"\t<c>"), "abc");
    let long = "x".repeat(1000);
    assert_eq!(id(&long), &long[..128]);
    assert_eq!(id("").len(), 32);
    assert_ne!(id(""), id(""));
}

#[test]
fn a_request_is_one_line_with_its_counts_and_without_its_secrets() {
    capture_log();
    let settings = Settings { api_keys: vec!["secret-key".into()], ..Settings::default() };
    let client = Client::configured(settings, Setup::default());
    let send = |id, key, more| {
        let (body, path) = (with(&say("secret-text"), more), format!("{CHAT}?key=secret-query"));
        let response =
            client.send_with("POST", &path, &[(ID, id), ("x-api-key", key)], body.to_string());
        response.into_body().read_to_vec().unwrap();
    };
    for (id, stream) in [("log-whole", false), ("log-stream", true)] {
        send(id, "secret-key", json!({"stream": stream, "user": "a\n\u{1b}\"b"}));
        let route = r#"route="/v1/chat/completions" status=200 complete=true model="parrot""#;
        let counts = ["prompt_tokens=12 ", "completion_tokens=12 ", "duration_ms="];
        assert_logged(id, &[&["INFO", route, r#"user="a\n\u{1b}\"b""#][..], &counts].concat());
    }
    send("log-refused", "secret-guess", json!({}));
    assert_logged("log-refused", &["status=401"]);
    send("log-mistyped", "secret-key", json!({"temperature": "secret-value"}));
    assert_logged("log-mistyped", &["status=422"]);
    client.send_with("GET", "/health", &[(ID, "log-probe")], ());
    assert_logged("log-probe", &["DEBUG"]);
    let leaks = lines_with("secret-").into_iter().filter(|line| line.contains("tokenmill"));
    assert_eq!(leaks.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn prompts_are_logged_if_the_operator_asks() {
    capture_log();
    let settings = Settings { log_prompts: true, ..Settings::default() };
    Client::configured(settings, Setup::default()).ok(CHAT, &say("shown-text"));
    assert_logged("shown-text", &["status=200", "body="]);
}

#[test]
fn a_request_whose_client_leaves_is_logged_as_incomplete() {
    capture_log();
    for (user, stream, status) in [("left-whole", false, "499"), ("left-stream", true, "200")] {
        let (client, gate) = gated(EngineOptions::default());
        let request = with(&say("abc"), json!({"user": user}));
        let held: Box<dyn Send> = match stream {
            true => Box::new(client.lines(CHAT, &request)),
            false => Box::new(client.connect(CHAT, &request)),
        };
        gate.hold_after(0);
        assert_eq!(lines_with(user), [""; 0]);
        drop(held);
        assert_logged(user, &[&format!("status={status} complete=false"), "model=\"parrot\""]);
    }
}

#[test]
fn a_panic_in_a_handler_is_a_json_error_or_an_error_frame() {
    let client = Client::without_model(Settings::default());
    // An observer runs in the handler, or in its stream.
    client.shelf.add("parrot", &[], Setup::default().load().observed(|_, _| panic!("a bug")));
    let response = client.send("POST", CHAT, say("a").to_string());
    assert!(response.headers().contains_key(ID));
    let (status, failure) = read(response);
    assert_eq!((status, &failure["error"]["type"]), (500, &json!("server_error")));
    assert_eq!(client.ended("failed"), 1.0);
    assert_eq!(frame(&client.lines(CHAT, &say("a")).last().unwrap()), failure);
}

#[test]
fn a_clients_media_hashes_are_logged() {
    capture_log();
    Client::start().ok(CHAT, &with(&say("a"), json!({"mm_hashes": ["c0ffee15", "900d"]})));
    assert_logged("c0ffee15", &["DEBUG", "media hashes", "900d"]);
}

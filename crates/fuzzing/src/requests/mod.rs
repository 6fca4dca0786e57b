//! A request to any route that takes JSON, on a server in this process.
//!
//! An input is a body, whose field `route` says where it goes. The server may fetch nothing and has
//! no peers. In case that is the very bug, a body that names a place is never sent.

mod server;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

use serde_json::Value;

use super::support::bytes;

/// The schemes that media can be fetched by, and the fields that hold a peer's address.
const PLACES: [&str; 5] = ["http:", "https:", "file:", "remote_host", "prefill_ip"];

/// One to a line.
static SEEDS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let values = serde_json::Deserializer::from_str(include_str!("seeds.jsonl")).into_iter();
    values.map(Result::unwrap).collect()
});

static SPECIFICATION: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(&send("GET", "/openapi.json", b"").1).unwrap());

/// Read from the specification, so that a new route cannot be missed.
fn routes() -> impl Iterator<Item = &'static String> {
    let paths = SPECIFICATION["paths"].as_object().unwrap();
    paths.iter().filter(|(_, methods)| methods.get("post").is_some()).map(|(path, _)| path)
}

/// An escape could spell any ASCII letter or sign, so those count too.
fn may_name_a_place(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    PLACES.iter().any(|place| text.contains(place))
        || (2..8).any(|digit| text.contains(&format!("\\u00{digit}")))
}

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if may_name_a_place(&text) {
        return false;
    }
    // Looked for as text, so that a body need not be JSON.
    let named = text.split_once(r#""route":""#).and_then(|(_, rest)| rest.split('"').next());
    let route = routes().find(|route| Some(route.as_str()) == named);
    let (status, body) = send("POST", route.map_or("/v1/chat/completions", |it| it), input);
    assert!(status < 500, "{status}: {body}");
    let is_stream = !body.starts_with(['{', '[']);
    let frames = body.split('\n').filter_map(|line| line.strip_prefix("data: "));
    let frames = frames.filter(|frame| is_stream && *frame != "[DONE]");
    let texts = Vec::from_iter(frames.chain((!is_stream).then_some(body.as_str())));
    assert!(!texts.is_empty(), "{status}: {body}");
    for text in texts {
        let json: Value = serde_json::from_str(text).unwrap_or_else(|_| panic!("{status}: {body}"));
        let error = json.get("error").unwrap_or(&json["response"]["error"]);
        assert!(status == 200 || error["message"].is_string(), "{status}: {body}");
        let is_ours = |field| error[field] == "server_error" || error[field] == "api_error";
        assert!(!is_ours("type") && !is_ours("code"), "{status}: {body}");
    }
    status == 200
}

/// In HTTP/1.0, whose answer simply ends with the connection.
fn send(method: &str, route: &str, body: &[u8]) -> (u16, String) {
    let mut stream = TcpStream::connect(*server::ADDRESS).unwrap();
    let head = format!("{method} {route} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").expect("there is an answer");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

pub fn seeds() -> Vec<Vec<u8>> {
    for route in routes() {
        assert!(SEEDS.iter().any(|seed| seed["route"] == **route), "{route} needs a seed");
    }
    SEEDS.iter().cloned().map(bytes).collect()
}

/// Every field and choice that the specification names, and those that only the source does.
pub fn words() -> Vec<String> {
    let mut words = super::words::literals(&["server/src"]);
    let mut unvisited = vec![&SPECIFICATION["components"]];
    while let Some(value) = unvisited.pop() {
        words.extend(value["properties"].as_object().into_iter().flat_map(|it| it.keys()).cloned());
        let choices = value["enum"].as_array().into_iter().flatten();
        words.extend(choices.filter_map(Value::as_str).map(String::from));
        unvisited.extend(value.as_array().into_iter().flatten());
        unvisited.extend(value.as_object().into_iter().flat_map(|it| it.values()));
    }
    words.extend(routes().cloned().chain(server::MODELS.map(String::from)));
    words.retain(|word| !may_name_a_place(word));
    words
}

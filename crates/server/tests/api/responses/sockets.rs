//! Responses over a WebSocket.

use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};
use tokenmill_engine::EngineOptions;
use tokenmill_server::{Server, Settings};
use tokio_tungstenite::tungstenite::client::ClientRequestBuilder;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{self, Error, HandshakeError, Message, WebSocket};

use super::{RESPONSES, ask, cached, fold, kind, text};
use crate::actor::Actor;
use crate::client::{Client, PATIENCE, with};
use crate::gate::gated;
use crate::model::Setup;
use crate::requests::{assert_logged, capture_log};

struct Socket(WebSocket<TcpStream>);

impl Socket {
    fn open(address: SocketAddr) -> Self {
        Self::try_open(address, "localhost", &[]).unwrap()
    }

    /// `host` goes only into the header. The error is the status of the refusal.
    fn try_open(address: SocketAddr, host: &str, headers: &[(&str, &str)]) -> Result<Self, u16> {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = ClientRequestBuilder::new(format!("ws://{host}{RESPONSES}").parse().unwrap());
        let request =
            headers.iter().fold(request, |all, &(name, value)| all.with_header(name, value));
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().as_u16()),
            Err(other) => panic!("{other}"),
        }
    }

    fn create(&mut self, body: &Value) {
        self.send(&with(body, json!({"type": "response.create"})).to_string());
    }

    fn send(&mut self, text: &str) {
        self.0.send(Message::text(text)).unwrap();
    }

    fn next(&mut self) -> Value {
        serde_json::from_str(self.0.read().unwrap().to_text().unwrap()).unwrap()
    }

    /// Up to the end of a response, or an error.
    fn events(&mut self) -> Vec<Value> {
        let mut events = vec![self.next()];
        while !["completed", "incomplete", "failed", "error"]
            .contains(&kind(events.last().unwrap()))
        {
            events.push(self.next());
        }
        events
    }

    #[track_caller]
    fn respond(&mut self, body: &Value) -> Value {
        self.create(body);
        fold(&self.events())
    }

    fn close_code(&mut self) -> CloseCode {
        match self.0.read().unwrap() {
            Message::Close(frame) => frame.unwrap().code,
            other => panic!("{other} came in place of a close frame"),
        }
    }
}

#[test]
fn only_its_own_socket_can_continue_a_response_that_is_not_stored() {
    let (client, actor) = Actor::start();
    actor.will_say("Ok");
    let (mut socket, mut other) = (Socket::open(client.address), Socket::open(client.address));
    let rules = "Rules. ".repeat(20);
    let base = json!({"instructions": rules, "store": false, "stream": true});
    let warmed = socket.respond(&with(&base, json!({"input": [], "generate": false})));
    assert_eq!(warmed["output"], json!([]));
    let after =
        |it: &Value, input| with(&base, json!({"input": input, "previous_response_id": it["id"]}));
    let first = socket.respond(&after(&warmed, "1"));
    assert!(cached(&first) >= 128);
    socket.respond(&after(&first, "2"));
    assert_eq!(
        actor.heard(),
        format!("system: {rules}<end>user: 1<end><go>Ok<end>user: 2<end><go>")
    );

    other.create(&after(&first, "2"));
    assert_eq!(other.next()["error"]["code"], "previous_response_not_found");
    assert_eq!(client.get(&format!("{RESPONSES}/{}", first["id"].as_str().unwrap())).0, 404);
    let over_http = client.ok(RESPONSES, &ask("3"));
    let stored = other.respond(&json!({"input": "4", "previous_response_id": over_http["id"]}));
    client.ok(RESPONSES, &json!({"input": "5", "previous_response_id": stored["id"]}));
    assert_eq!(actor.heard(), "user: 3<end><go>Ok<end>user: 4<end><go>Ok<end>user: 5<end><go>");
}

#[test]
fn a_model_that_cannot_generate_says_what_it_serves() {
    let client = crate::pooling::serve("bert");
    let mut socket = Socket::open(client.address);
    socket.create(&ask("a"));
    let refusal = socket.next();
    assert_eq!((kind(&refusal), &refusal["status"]), ("error", &json!(400)));
    assert!(refusal["error"]["message"].as_str().unwrap().contains("/v1/embeddings"), "{refusal}");
}

#[test]
fn an_error_leaves_the_socket_open_and_each_frame_is_counted_and_logged() {
    capture_log();
    let client = Client::start();
    let mut socket = Socket::open(client.address);
    for (frame, status, param) in [
        ("{", 400, json!(null)),
        ("{}", 422, json!("type")),
        (r#"{"type": "response.steer"}"#, 400, json!("type")),
        (
            r#"{"type": "response.create", "input": "a", "top_p": 2, "user": "socket-1"}"#,
            422,
            json!("top_p"),
        ),
    ] {
        socket.send(frame);
        let error = socket.next();
        assert_eq!(
            (kind(&error), &error["status"], &error["error"]["param"]),
            ("error", &json!(status), &param)
        );
    }
    assert_eq!(socket.respond(&ask(&"a".repeat(300)))["error"]["code"], "context_length_exceeded");
    assert_eq!(text(&socket.respond(&with(&ask("abc"), json!({"user": "socket-2"})))), "abc");
    assert_eq!((client.ended("client_error"), client.ended("success")), (5.0, 1.0));
    assert_logged("socket-1", &["/v1/responses", "status=422", "complete=true"]);
    assert_logged("socket-2", &["status=200", "complete=true", "completion_tokens=4"]);
}

#[test]
fn frames_wait_their_turn_up_to_a_limit() {
    let (client, mut gate) = gated(EngineOptions::default());
    let mut socket = Socket::open(client.address);
    let body =
        |number: usize| json!({"input": number.to_string(), "stream_id": format!("lane{number}")});
    (0..=17).for_each(|number| socket.create(&body(number)));
    let mut early = socket.events();
    assert_eq!(early.pop().unwrap()["status"], 429);
    gate.open();
    for number in 0..17 {
        let events = [std::mem::take(&mut early), socket.events()].concat();
        assert_eq!(text(&fold(&events)), number.to_string());
        assert!(events.iter().all(|event| event["stream_id"] == body(number)["stream_id"]));
    }
}

#[test]
fn a_frame_obeys_the_limit_of_a_body() {
    let client = Client::start();
    let mut socket = Socket::open(client.address);
    let frame = r#"{"type": "response.create", "input": "a"}"#;
    let padded = |size: usize| frame.to_owned() + &" ".repeat(size - frame.len());
    socket.send(&padded(8 << 20));
    assert_eq!(text(&fold(&socket.events())), "a");
    socket.send(&padded((8 << 20) + 1));
    assert_eq!((&socket.next()["status"], socket.close_code()), (&json!(413), CloseCode::Size));
}

#[test]
fn the_handshake_obeys_the_rules_of_access() {
    let settings = Settings { api_keys: vec!["k".into()], ..Settings::default() };
    let (client, key) =
        (Client::configured(settings, Setup::default()), ("authorization", "Bearer k"));
    let status = |host, headers: &[_]| Socket::try_open(client.address, host, headers).err();
    assert_eq!(status("localhost", &[key]), None);
    assert_eq!(status("localhost", &[]), Some(401));
    assert_eq!(status("localhost", &[key, ("origin", "https://chat.example")]), Some(403));
    assert_eq!(status("chat.example", &[key]), Some(403));
    assert_eq!(client.send_with("GET", RESPONSES, &[key], ()).status(), 400);
}

#[test]
fn closing_or_dropping_the_socket_cancels() {
    for is_polite in [true, false] {
        let (client, mut gate) = gated(EngineOptions::default());
        let mut socket = Socket::open(client.address);
        socket.create(&ask("abcdef"));
        gate.hold_after(1);
        if is_polite {
            socket.0.close(None).unwrap();
            while !socket.0.read().unwrap().is_close() {}
        } else {
            drop(socket);
        }
        gate.assert_cancelled(&client);
    }
}

#[test]
fn a_stopping_server_finishes_responses_and_closes_sockets() {
    let (client, mut gate) = gated(EngineOptions::default());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, (stop, stopped)) =
        (listener.local_addr().unwrap(), tokio::sync::oneshot::channel::<()>());
    let server = Server::new(Settings::default(), client.shelf.clone());
    let serving =
        runtime.spawn(async move { server.serve(listener, async { _ = stopped.await }).await });
    let (mut busy, mut idle) = (Socket::open(address), Socket::open(address));
    busy.create(&ask("abc"));
    gate.hold_after(0);

    drop(stop);
    assert_eq!(idle.close_code(), CloseCode::Away);
    drop(idle);
    busy.create(&ask("late"));
    let mut events = busy.events();
    assert_eq!(events.pop().unwrap()["status"], 503);
    assert!(!serving.is_finished());
    gate.open();
    events.extend(busy.events());
    assert_eq!((text(&fold(&events)), busy.close_code()), ("abc", CloseCode::Away));
    drop(busy);
    runtime.block_on(serving).unwrap().unwrap();
}

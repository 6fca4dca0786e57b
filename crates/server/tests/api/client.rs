//! A server on loopback, and a client for it.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokenmill_chat::reply::Generator;
use tokenmill_server::{Server, Settings};
use tokio::runtime::{Builder, Runtime};
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use crate::model::{GO, Setup};
use crate::shelf::Shelf;

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const WAITING: &str = "vllm:num_requests_waiting";
pub const RUNNING: &str = "vllm:num_requests_running";
pub const CANCELLED: &str = r#"tokenmill_requests_total{outcome="cancelled"}"#;
/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    pub server: Server,
    pub shelf: Arc<Shelf>,
    pub address: SocketAddr,
    agent: Agent,
    _runtime: Runtime,
}

impl Client {
    pub fn start() -> Self {
        Self::with(Setup::default())
    }

    pub fn with(setup: Setup) -> Self {
        Self::configured(Settings::default(), setup)
    }

    pub fn configured(settings: Settings, setup: Setup) -> Self {
        let client = Self::without_model(settings);
        client.add_model("parrot", &[], setup);
        client
    }

    pub fn add_model(&self, id: &str, aliases: &[&str], setup: Setup) {
        self.add_generator(id, aliases, setup.load());
    }

    pub fn add_generator(&self, id: &str, aliases: &[&str], generator: Generator) {
        self.shelf.add(id, aliases, generator.observed(self.server.observer(id)));
    }

    pub fn without_model(settings: Settings) -> Self {
        let shelf = Arc::new(Shelf::default());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (server, address) =
            (Server::new(settings, shelf.clone()), listener.local_addr().unwrap());
        let serving = server.clone();
        runtime.spawn(async move { serving.serve(listener, std::future::pending()).await });
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().into();
        Self { server, shelf, address, agent, _runtime: runtime }
    }

    /// Sends no Content-Type, which the server must not need.
    pub fn send(&self, method: &str, path: &str, body: impl ureq::AsSendBody) -> Response<Body> {
        self.send_with(method, path, &[], body)
    }

    pub fn send_with(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl ureq::AsSendBody,
    ) -> Response<Body> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |all, &(name, value)| all.header(name, value));
        self.agent.run(request.body(body).unwrap()).unwrap()
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        read(self.send("GET", path, ()))
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        read(self.send("POST", path, body.to_string()))
    }

    #[track_caller]
    pub fn ok(&self, path: &str, body: &Value) -> Value {
        let (status, reply) = self.post(path, body);
        assert_eq!(status, 200, "{body} gave {reply}");
        reply
    }

    /// The text of the first choice of a completion.
    #[track_caller]
    pub fn text(&self, body: &Value) -> String {
        self.ok(COMPLETIONS, body)["choices"][0]["text"].as_str().unwrap().into()
    }

    /// The lines of a stream that are not blank, as they arrive.
    pub fn lines(&self, path: &str, body: &Value) -> impl Iterator<Item = String> + use<> {
        let response = self.send("POST", path, with(body, json!({"stream": true})).to_string());
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        lines.map(Result::unwrap).filter(|line| !line.is_empty())
    }

    /// The chunks of a stream that ends well.
    pub fn chunks(&self, path: &str, body: &Value) -> Vec<Value> {
        let mut lines: Vec<_> =
            self.lines(path, body).filter(|line| !line.starts_with(':')).collect();
        assert_eq!(lines.pop().unwrap(), "data: [DONE]");
        lines.iter().map(|line| frame(line)).collect()
    }

    /// Posts a request and reads nothing. Dropping the result disconnects.
    pub fn connect(&self, path: &str, body: &Value) -> TcpStream {
        let (mut connection, body) = (TcpStream::connect(self.address).unwrap(), body.to_string());
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
        write!(connection, "{head}\r\n\r\n{body}").unwrap();
        connection
    }

    pub fn scrape(&self) -> String {
        let response = self.send("GET", "/metrics", ());
        assert_eq!(response.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
        response.into_body().read_to_string().unwrap()
    }

    /// The value of the first series that starts with `series`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.scrape();
        let line = text.lines().find(|line| line.starts_with(series));
        let Some(line) = line else { panic!("no {series} in {text}") };
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// Waits until a metric has `value`.
    #[track_caller]
    pub fn until(&self, series: &str, value: f64) {
        let deadline = Instant::now() + PATIENCE;
        while self.metric(series) != value {
            assert!(Instant::now() < deadline, "{series} is not {value} in {}", self.scrape());
            sleep(Duration::from_millis(2));
        }
    }

    /// How many requests have had this outcome.
    pub fn ended(&self, outcome: &str) -> f64 {
        self.metric(&format!("tokenmill_requests_total{{outcome=\"{outcome}\"}}"))
    }
}

pub fn read(response: Response<Body>) -> (u16, Value) {
    assert_eq!(response.headers()["content-type"], "application/json");
    let status = response.status().as_u16();
    (status, serde_json::from_slice(&response.into_body().read_to_vec().unwrap()).unwrap())
}

pub fn frame(line: &str) -> Value {
    serde_json::from_str(line.strip_prefix("data: ").unwrap()).unwrap()
}

/// The last frame before a stream's `[DONE]`.
pub fn last_frame(lines: impl Iterator<Item = String>) -> Value {
    frame(&lines.filter(|line| line.starts_with("data: {")).last().unwrap())
}

/// The cached prompt tokens that a reply or its last frame reports.
pub fn cached_tokens(reply: &Value) -> u64 {
    reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

/// `base` with the fields of `more`.
pub fn with(base: &Value, more: Value) -> Value {
    let mut fields = base.as_object().unwrap().clone();
    fields.extend(more.as_object().unwrap().clone());
    fields.into()
}

/// A completion request to which the model replies with `tokens`.
pub fn script(tokens: &[impl Copy + Into<u32>]) -> Value {
    let prompt: Vec<u32> = tokens.iter().map(|&token| token.into()).chain([GO]).collect();
    json!({"prompt": prompt, "max_tokens": 100})
}

/// A chat request to which the model replies with `text`.
pub fn say(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}]})
}

/// The value at a JSON pointer in each item of a list.
pub fn each<'a>(items: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Value {
    items.into_iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

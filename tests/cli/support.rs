use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama/hf");
pub const GGUF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama/model.gguf");
pub const ENCODER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/bert/hf");
pub const REWARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama-reward/hf");
const PATIENCE: Duration = Duration::from_secs(120);

pub fn fixture(path: &str) -> String {
    format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Whether a program that a test needs is there. If not, this says so where the harness cannot hide it.
pub fn is_installed(program: &str) -> bool {
    let is_there = Command::new(program).arg("--version").output().is_ok();
    if !is_there {
        _ = writeln!(io::stderr(), "SKIPPED: a test of the command needs {program}");
    }
    is_there
}

/// The binary, cut off from the hub and from the user's settings, cache, token and proxies.
pub fn tokenmill(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokenmill"));
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let starts = ["HF_", "HUGGING", "TOKENMILL_", "CONFIG_FILE", "RUST_LOG"];
        let is_bare = ["API_KEY", "HOST", "MODEL", "PORT", "SEED"].contains(&upper.as_str());
        if is_bare || starts.iter().any(|it| upper.starts_with(it)) || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    // Most tests expect the same bits, which no GPU promises.
    command.env("TOKENMILL_DEVICE", "cpu");
    command.env("HF_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("empty-hub"));
    command.env("HF_HUB_OFFLINE", "1").args(args);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap()
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) {
        assert!(matches!(self.code, Some(1 | 2)), "{:?}: {}", self.code, self.stderr);
        assert!(self.stderr.contains(words), "{}", self.stderr);
        assert_eq!(self.stdout, "");
    }
}

pub fn outcome(args: &[&str]) -> Outcome {
    Outcome::of(tokenmill(args).spawn().unwrap())
}

pub fn copy_checkpoint(to: &Path) {
    copy_folder(FOLDER, to);
}

fn copy_folder(from: &str, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// The toy folder with one of its JSON files changed.
pub fn edited_checkpoint(file: &str, edit: impl FnOnce(&mut Value)) -> TempDir {
    edited_copy(FOLDER, file, edit)
}

pub fn edited_copy(from: &str, file: &str, edit: impl FnOnce(&mut Value)) -> TempDir {
    let folder = TempDir::new().unwrap();
    copy_folder(from, folder.path());
    let path = folder.path().join(file);
    let mut json = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
    folder
}

/// A toy whose context is too long for a reply to reach its end during a test.
pub fn endless_checkpoint() -> TempDir {
    edited_checkpoint("config.json", |config| config["max_position_embeddings"] = 500_000.into())
}

/// A completion that ends after exactly `tokens`.
pub fn streamed(tokens: usize) -> Value {
    json!({"prompt": "hello", "max_tokens": tokens, "ignore_eos": true, "stream": true})
}

pub fn text_of(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Where a hub cache at `cache` keeps the files of `repository`.
pub fn snapshot(cache: &Path, repository: &str) -> PathBuf {
    let folder = cache.join(format!("models--{}", repository.replace('/', "--")));
    fs::create_dir_all(folder.join("refs")).unwrap();
    fs::write(folder.join("refs/main"), "abc").unwrap();
    fs::create_dir_all(folder.join("snapshots/abc")).unwrap();
    folder.join("snapshots/abc")
}

/// A file in a folder of its own, where `toy.gguf` is the toy model.
pub struct ConfigFile {
    pub folder: TempDir,
    name: String,
}

impl ConfigFile {
    pub fn new(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), content).unwrap();
        fs::copy(GGUF, folder.path().join("toy.gguf")).unwrap();
        Self { folder, name: name.into() }
    }

    pub fn json(content: &Value) -> Self {
        Self::new("site.json", content.to_string())
    }

    /// `tokenmill serve` with this file, run in its folder.
    pub fn command(&self) -> Command {
        let mut command = tokenmill(&["serve", "--config", &self.name]);
        command.current_dir(self.folder.path());
        command
    }

    pub fn serve(&self) -> Served {
        Served::started(&mut self.command())
    }
}

/// Runs a server that is expected not to start. One that does is ended, and fails the test.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let mut child = command.arg("--port=0").spawn().unwrap();
    let lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let said = Vec::from_iter(lines.take_while(|line| !line.contains("Ready"))).join("\n");
    let _ = child.kill();
    child.wait().unwrap();
    assert!(said.contains("error: "), "{said}");
    said
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in: {text}");
}

/// `tokenmill serve` on a free port. Dropping it ends the process.
pub struct Served {
    pub child: Child,
    pub address: String,
    /// Standard error, as far as it has been waited for.
    pub log: String,
    lines: Mutex<Receiver<String>>,
}

impl Served {
    pub fn ready(args: &[&str]) -> Self {
        Self::started(tokenmill(&["serve"]).args(args))
    }

    pub fn started(command: &mut Command) -> Self {
        let mut served = Self::listening(command);
        served.wait_for("Ready");
        served
    }

    pub fn listening(command: &mut Command) -> Self {
        let mut child = command.args(["--port", "0"]).spawn().unwrap();
        let (stderr, (sender, lines)) = (child.stderr.take().unwrap(), channel());
        // Every request is logged, and a full pipe would stop the server.
        std::thread::spawn(move || {
            BufReader::new(stderr).lines().try_for_each(|line| sender.send(line.unwrap() + "\n"))
        });
        let mut served =
            Self { child, address: String::new(), log: String::new(), lines: Mutex::new(lines) };
        let said = served.wait_for("Listening");
        let address = said.rsplit_once("://").unwrap().1.split(['"', '\n']).next();
        served.address = address.unwrap().into();
        served
    }

    /// Standard error up to the end of the next line with `words`.
    pub fn wait_for(&mut self, words: &str) -> String {
        let mut text = String::new();
        while !text.contains(words) {
            let line = self.lines.get_mut().unwrap().recv_timeout(PATIENCE);
            text += &line.unwrap_or_else(|_| panic!("no `{words}` in: {text}"));
        }
        self.log += &text;
        text
    }

    /// Ends the process, and gives all of standard error.
    pub fn whole_log(mut self) -> String {
        self.child.kill().unwrap();
        self.log.clone() + &String::from_iter(self.lines.get_mut().unwrap().iter())
    }

    /// Waits for the process to end with status 0, and gives the rest of standard error.
    #[cfg(unix)]
    pub fn ends_well(&mut self) -> String {
        let text = String::from_iter(self.lines.get_mut().unwrap().iter());
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{text}");
        text
    }

    #[cfg(unix)]
    pub fn terminate(&self) {
        use nix::sys::signal::{Signal, kill};
        kill(nix::unistd::Pid::from_raw(self.child.id() as i32), Signal::SIGTERM).unwrap();
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        self.send(&format!("GET {path}"), "").json()
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        self.send(&format!("POST {path}"), &body.to_string()).json()
    }

    /// A streamed answer's head arrives once the engine has accepted the request.
    pub fn begin(&self, completion: &Value) -> Answer {
        self.send("POST /v1/completions", &completion.to_string())
    }

    /// The first choice of a completion, less its clock reading, and its cached tokens.
    pub fn complete(&self, completion: &Value) -> (Value, u64) {
        let (status, reply) = self.begin(completion).json();
        assert_eq!(status, 200, "{reply}");
        let cached = &reply["usage"]["prompt_tokens_details"]["cached_tokens"];
        let mut choice = reply["choices"][0].clone();
        choice.as_object_mut().unwrap().remove("arrival_time");
        (choice, cached.as_u64().unwrap())
    }

    /// The ids and aliases on offer, each with its context.
    pub fn models(&self) -> Value {
        let (status, list) = self.get("/v1/models");
        assert_eq!(status, 200, "{list}");
        let models = list["data"].as_array().unwrap().iter();
        models
            .map(|model| (model["id"].as_str().unwrap(), model["max_model_len"].clone()))
            .collect()
    }

    /// The prompt that a user's "hi" becomes.
    pub fn chat_prompt(&self, mut request: Value) -> String {
        request["messages"] = json!([{"role": "user", "content": "hi"}]);
        (request["max_tokens"], request["return_token_ids"]) = (1.into(), true.into());
        let (status, reply) = self.post("/v1/chat/completions", &request);
        assert_eq!(status, 200, "{reply}");
        reply["choices"][0]["message"]["prompt_tokens"].as_str().unwrap().into()
    }

    /// The status of a request for the models with one header, which may be `host`.
    pub fn status_with(&self, header: &str) -> u16 {
        let host = if header.starts_with("host") { "" } else { "host: localhost\r\n" };
        self.exchange(&format!("GET /v1/models HTTP/1.0\r\n{host}{header}\r\n\r\n")).status
    }

    /// The first series of that name, which may have all its labels.
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.send("GET /metrics", "").text();
        let line = text
            .lines()
            .find(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{'])));
        line.expect(name).rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// HTTP/1.0 has neither chunks nor keep-alive, so the answer is all that arrives.
    fn send(&self, line: &str, body: &str) -> Answer {
        let (host, length) = (&self.address, body.len());
        let headers =
            format!("host: {host}\r\ncontent-type: application/json\r\ncontent-length: {length}");
        self.exchange(&format!("{line} HTTP/1.0\r\n{headers}\r\n\r\n{body}"))
    }

    fn exchange(&self, request: &str) -> Answer {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut body = BufReader::new(stream);
        let lines = body.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        Answer { status: head[0].split(' ').nth(1).unwrap().parse().unwrap(), body }
    }
}

/// An answer whose body is still to be read. Dropping it disconnects.
pub struct Answer {
    pub status: u16,
    body: BufReader<TcpStream>,
}

impl Answer {
    /// The data of each server-sent event.
    pub fn events(&mut self) -> impl Iterator<Item = String> {
        let lines = self.body.by_ref().lines().map(Result::unwrap);
        lines.filter_map(|line| line.strip_prefix("data: ").map(Into::into))
    }

    pub fn json(self) -> (u16, Value) {
        (self.status, serde_json::from_str(&self.text()).unwrap())
    }

    fn text(self) -> String {
        io::read_to_string(self.body).unwrap()
    }
}

/// Polls for something that the server does in the background.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("it never happened");
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

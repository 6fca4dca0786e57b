use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama/hf");
pub const GGUF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama/model.gguf");

/// The binary, cut off from the hub and from the user's cache, token and proxies.
pub fn tokenmill(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokenmill"));
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("HF_") || upper.starts_with("HUGGING") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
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
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(FOLDER).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// The toy folder with one of its JSON files changed.
pub fn edited_checkpoint(file: &str, edit: impl FnOnce(&mut Value)) -> TempDir {
    let folder = TempDir::new().unwrap();
    copy_checkpoint(folder.path());
    let path = folder.path().join(file);
    let mut json = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
    folder
}

/// `tokenmill serve` on a free port. Dropping it ends the process.
pub struct Served {
    pub child: Child,
    address: String,
    stderr: BufReader<ChildStderr>,
}

impl Served {
    pub fn ready(args: &[&str]) -> Self {
        let mut served = Self::listening(tokenmill(&["serve"]).args(args));
        served.wait_for("Ready");
        served
    }

    pub fn listening(command: &mut Command) -> Self {
        let mut child = command.args(["--port", "0"]).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut served = Self { child, address: String::new(), stderr };
        let line = served.wait_for("Listening");
        served.address = line.rsplit_once("http://").unwrap().1.trim().into();
        served
    }

    /// Standard error up to the end of the next line with `words`.
    pub fn wait_for(&mut self, words: &str) -> String {
        let mut text = String::new();
        while !text.contains(words) {
            assert_ne!(self.stderr.read_line(&mut text).unwrap(), 0, "no `{words}` in: {text}");
        }
        text
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        self.request(&format!("GET {path}"), "")
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        self.request(&format!("POST {path}"), &body.to_string())
    }

    /// HTTP/1.0 has neither chunks nor keep-alive, so the answer is all that arrives.
    fn request(&self, line: &str, body: &str) -> (u16, Value) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let (host, length) = (&self.address, body.len());
        let headers =
            format!("host: {host}\r\ncontent-type: application/json\r\ncontent-length: {length}");
        stream.write_all(format!("{line} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

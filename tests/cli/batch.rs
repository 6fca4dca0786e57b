use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{GGUF, Outcome, Served, assert_has, tokenmill};

/// An input and its output, in a folder of their own.
pub struct Batch {
    pub folder: TempDir,
    pub input: PathBuf,
    pub output: PathBuf,
}

impl Batch {
    pub fn new(content: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let [input, output] = ["in.jsonl", "out.jsonl"].map(|name| folder.path().join(name));
        fs::write(&input, content).unwrap();
        Self { folder, input, output }
    }

    pub fn command(&self, model: &str) -> Command {
        let mut command = tokenmill(&["run-batch", model, "--threads=1"]);
        command.arg("-i").arg(&self.input).arg("-o").arg(&self.output);
        command
    }

    pub fn run_on(&self, model: &str, flags: &[&str]) -> Outcome {
        Outcome::of(self.command(model).args(flags).spawn().unwrap())
    }

    pub fn run(&self, flags: &[&str]) -> Outcome {
        self.run_on(GGUF, flags)
    }

    pub fn written(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    pub fn rows(&self) -> Vec<Value> {
        rows(&self.written())
    }
}

fn rows(text: &str) -> Vec<Value> {
    assert!(text.ends_with('\n'), "{text}");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn line(id: &str, url: &str, body: &Value) -> String {
    format!("{}\n", json!({"custom_id": id, "method": "POST", "url": url, "body": body}))
}

pub fn completion(index: usize, tokens: usize) -> String {
    let prompt = format!("é😀 {index}");
    let body = json!({"prompt": prompt, "max_tokens": tokens, "ignore_eos": true, "seed": index});
    line(&format!("row-{index}"), "/v1/completions", &body)
}

pub fn completions(count: usize) -> String {
    (0..count).map(|index| completion(index, 3)).collect()
}

/// What is the same in every run.
pub fn essence(rows: &[Value]) -> Vec<[Value; 4]> {
    let parts = ["/id", "/custom_id", "/error", "/response/body/choices/0/text"];
    rows.iter().map(|row| parts.map(|it| row.pointer(it).cloned().unwrap_or_default())).collect()
}

#[test]
fn rows_get_the_replies_that_http_gives() {
    let messages = json!([{"role": "user", "content": "hello"}]);
    let chat = json!({"model": "any", "messages": messages, "max_tokens": 5});
    let cases = [
        ("/v1/chat/completions", chat.clone(), "/choices/0/message/content"),
        ("/v1/completions", json!({"prompt": "hello", "max_tokens": 5}), "/choices/0/text"),
        ("/v1/responses", json!({"input": "hi", "max_output_tokens": 16}), "/output/0/content"),
        ("/v1/messages", chat, "/content/0/text"),
    ];
    let flags = ["--chat-format=chatml", "--temperature=0", "--alias=toy", "--top-k", "-1"];
    let batch = Batch::new(String::from_iter(cases.iter().map(|it| line(it.0, it.0, &it.1))));
    assert_has(&batch.run(&flags).succeeds().stderr, "Done: 4 of 4 rows, 0 failed");
    let (served, rows) = (Served::ready(&[&[GGUF], &flags[..]].concat()), batch.rows());
    assert_eq!(rows.len(), cases.len());
    for ((url, body, part), row) in cases.iter().zip(&rows) {
        let (response, expected) = (&row["response"], served.post(url, body).1);
        assert_eq!((&row["custom_id"], &row["error"]), (&json!(url), &Value::Null));
        assert!(response["status_code"] == 200 && response["request_id"].is_string());
        assert_eq!(response["body"]["model"], "toy");
        assert_eq!(response["body"].pointer(part).unwrap(), expected.pointer(part).unwrap());
    }
    assert_eq!(rows[2]["response"]["body"]["store"], false);
}

#[test]
fn pooling_rows_get_the_replies_that_http_gives() {
    let embed = ("/v1/embeddings", json!({"input": ["hello", "there"]}), "data");
    let rerank = ("/v1/rerank", json!({"query": "hi", "documents": ["a", "b"]}), "results");
    let chat = json!({"messages": [{"role": "user", "content": "hello"}]});
    let reward = ("/v1/reward", chat, "data");
    let cases = [("bert", embed), ("bert-classifier", rerank), ("llama-reward", reward)];
    for (name, (url, body, part)) in cases {
        let model = format!("{}/tests/fixtures/{name}/hf", env!("CARGO_MANIFEST_DIR"));
        let batch = Batch::new(line("pooled", url, &body) + &completion(0, 1));
        let outcome = batch.run_on(&model, &["--chat-format=chatml"]);
        assert_eq!(outcome.code, Some(3), "{}", outcome.stderr);
        let (rows, served) = (batch.rows(), Served::ready(&[&model, "--chat-format=chatml"]));
        assert!(rows[0]["response"]["body"][part].is_array(), "{}", rows[0]);
        assert_eq!(rows[0]["response"]["body"][part], served.post(url, &body).1[part]);
        // None of these models generates.
        assert_eq!(rows[1]["response"]["status_code"], 400);
    }
}

#[test]
fn a_slow_row_keeps_its_place_and_the_rest_pass_it() {
    let quick = (1..60).map(|index| completion(index, 1));
    let batch = Batch::new(completion(0, 2000) + &String::from_iter(quick));
    let flags = ["--max-running=2", "--ctx=2048"];
    let ran = Outcome::of(batch.command(GGUF).args(flags).env("RUST_LOG", "info").spawn().unwrap());
    let log = ran.succeeds().stderr;
    let last = log.lines().rfind(|line| line.contains("completion_tokens")).unwrap();
    assert_has(last, "completion_tokens=2000");
    let ids = Vec::from_iter(batch.rows().iter().map(|row| row["custom_id"].clone()));
    assert_eq!(ids, Vec::from_iter((0..60).map(|index| format!("row-{index}"))));
}

#[test]
fn rows_beyond_what_a_servers_queue_holds_are_not_turned_away() {
    let body = json!({"prompt": [5], "n": 128, "max_tokens": 1});
    let lines = (0..12).map(|index| line(&index.to_string(), "/v1/completions", &body));
    let said = Batch::new(String::from_iter(lines)).run(&[]).succeeds().stderr;
    assert_has(&said, "Done: 12 of 12 rows, 0 failed");
    assert!(!said.contains("status="), "{said}");
}

#[test]
fn files_as_people_save_them_give_the_same_rows() {
    let clean = Batch::new(completions(3));
    clean.run(&[]).succeeds();
    let messy = format!("\r\n{}", completions(3).trim_end().replace('\n', " \r\n\t\r\n"));
    let marked = format!("\u{feff}{messy}");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 3] =
        [utf16(&marked, u16::to_le_bytes), utf16(&messy, u16::to_be_bytes), marked.into()];
    for form in forms {
        let batch = Batch::new(form);
        batch.run(&[]).succeeds();
        assert_eq!(essence(&batch.rows()), essence(&clean.rows()));
    }
}

#[test]
fn a_broken_line_costs_one_error_row_that_names_it() {
    let asking = |id, body: Value| line(id, "/v1/completions", &body).into_bytes();
    let edited = |from, to: &str| completion(99, 1).replace(from, to).into_bytes();
    let deep = format!("\"seed\":{}{}", "[".repeat(50_000), "]".repeat(50_000));
    let streamed = json!({"prompt": "a", "stream": true});
    let cases = [
        (b"{\"custom_id\": \"cut\n".to_vec(), "not valid JSON", None),
        (b"[\"a\", \"POST\"]\n".to_vec(), "not a JSON object", None),
        (b"{\"custom_id\": \"caf\xe9\"}\n".to_vec(), "Character 19 is not valid Unicode", None),
        (edited("é", &"a".repeat(8 << 20)), "limit of 8 MiB", None),
        (edited("\"row-99\"", "7"), "`custom_id` must be a string", None),
        (edited("POST", "GET"), "must be POST, not `GET`", None),
        (edited("/v1/completions", "/tokenize"), "one of /v1/chat/completions", None),
        (edited("body", "bod"), "`body` is required", None),
        (asking("list", json!([])), "`body` must be an object", None),
        (completion(0, 1).into(), "`custom_id` repeats that of line 1.", None),
        (edited("\"seed\":99", &deep), "recursion limit", Some(400)),
        (asking("stream", streamed), "`stream` must be false", Some(400)),
        (asking("hot", json!({"prompt": "a", "temperature": 9})), "temperature", Some(422)),
        (line("anthropic", "/v1/messages", &json!({})).into(), "required", Some(400)),
    ];
    let lines = cases.iter().enumerate().flat_map(|(index, (broken, ..))| {
        [completion(index, 1).as_bytes(), b"\n", broken].concat()
    });
    let batch = Batch::new(Vec::from_iter(lines));
    let (first, rows) = (batch.run(&[]), batch.rows());
    assert_eq!(rows.len(), 2 * cases.len());
    for (index, ((_, words, status), pair)) in cases.iter().zip(rows.chunks(2)).enumerate() {
        let (error, response, number) = (&pair[1]["error"], &pair[1]["response"], 3 * index + 3);
        assert!(pair[0]["error"].is_null() && pair[1]["custom_id"].is_string(), "{pair:?}");
        assert_has(error["message"].as_str().unwrap(), words);
        assert_has(error["message"].as_str().unwrap(), &format!("Line {number}: "));
        assert_eq!((response["status_code"].as_u64(), &error["line"]), (*status, &json!(number)));
    }
    for outcome in [first, batch.run(&[])] {
        assert_eq!(outcome.code, Some(3), "{}", outcome.stderr);
        assert_has(&outcome.stderr, "28 of 28 rows, 14 failed");
    }
    assert_eq!(batch.rows(), rows);
}

#[test]
fn a_dash_is_standard_input_or_output() {
    let batch = Batch::new(completions(3));
    batch.run(&[]).succeeds();
    let mut command = tokenmill(&["run-batch", GGUF, "-i", "-", "-o", "-"]);
    let piped = Outcome::of(command.stdin(fs::File::open(&batch.input).unwrap()).spawn().unwrap());
    assert_eq!(essence(&rows(&piped.succeeds().stdout)), essence(&batch.rows()));
}

#[test]
fn an_input_that_is_missing_or_no_text_leaves_no_output() {
    let batch = Batch::new(b"\x1f\x8b\x08\0\n\n");
    batch.run(&[]).fails_with("in.jsonl: it is compressed");
    fs::remove_file(&batch.input).unwrap();
    batch.run(&[]).fails_with("cannot read");
    assert!(!batch.output.exists());
    fs::write(&batch.input, "\n").unwrap();
    assert_has(&batch.run(&[]).succeeds().stderr, "Nothing to do: 0 of 0 rows");
    assert_eq!(batch.written(), "");
}

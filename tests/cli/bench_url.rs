use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::support::{GGUF, Outcome, Served, tokenmill};

/// A stream without usage.
const TWO_CHUNKS: &str = "HTTP/1.0 200 OK\r\n\r\n\
    data: {\"choices\":[{\"text\":\"a\"}]}\n\n\
    data: {\"choices\":[{\"text\":\"b\"}]}\n\n\
    data: [DONE]\n\n";
const CUT_SHORT: &str = "HTTP/1.0 200 OK\r\n\r\ndata: {\"choices\":[{\"text\":\"a\"}]}\n\n";
const BUSY: &str = "HTTP/1.0 429 Busy\r\n\r\n{\"error\":{\"message\":\"the queue is full\"}}";

/// A loopback server that records each request's head and body.
struct Mock {
    url: String,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Mock {
    /// `answer` gets the number of earlier requests.
    fn new(answer: impl Fn(usize) -> &'static str + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::new((answer, requests.clone()));
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let shared = shared.clone();
                thread::spawn(move || {
                    let (answer, requests) = &*shared;
                    let request = read_request(&stream);
                    let mut requests = requests.lock().unwrap();
                    let earlier = requests.len();
                    requests.push(request);
                    drop(requests);
                    stream.write_all(answer(earlier).as_bytes()).unwrap();
                });
            }
        });
        Self { url, requests }
    }
}

fn read_request(stream: &TcpStream) -> (String, Value) {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).unwrap() > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    (head, serde_json::from_slice(&body).unwrap_or_default())
}

fn bench(url: &str, flags: &str) -> Outcome {
    let mut command = tokenmill(&["bench", "--url", url]);
    command.args(flags.split_whitespace()).env("OPENAI_API_KEY", "from-environment");
    Outcome::of(command.spawn().unwrap())
}

fn report(url: &str, flags: &str) -> Value {
    serde_json::from_str(&bench(url, &format!("--json {flags}")).succeeds().stdout).unwrap()
}

#[test]
fn our_server_is_measured_on_both_endpoints() {
    let mut served = Served::listening(&mut tokenmill(&["serve", GGUF]));
    let ready = served.wait_for("Ready");
    let with_version = ready.split_whitespace().rfind(|word| word.starts_with("http://")).unwrap();
    let without = with_version.strip_suffix("/v1").unwrap();
    let (_, models) = served.get("/v1/models");
    for (url, endpoint) in [(with_version, "chat"), (without, "completions")] {
        let sizes = "--prompt-tokens=40 --shared-prefix=30 --output-tokens=12";
        let report = report(url, &format!("--endpoint={endpoint} --users=3 --requests=7 {sizes}"));
        assert_eq!(report["model"], models["data"][0]["id"]);
        assert_eq!((&report["succeeded"], &report["failures"]), (&json!(7), &json!({})));
        assert_eq!(report["total_output_tokens"], 7 * 12);
        assert_eq!(report["replies_without_usage"], 0);
        assert!(report["total_prompt_tokens"].as_u64().unwrap() >= 7 * 40);
        assert!(report["total_cached_tokens"].as_u64().unwrap() > 0);
        for latency in ["first_token_seconds", "between_tokens_seconds", "request_seconds"] {
            assert!(report[latency]["p99"].is_f64(), "{report}");
        }
    }

    let too_long = bench(without, "--prompt-tokens=3000");
    assert_eq!(too_long.code, Some(1));
    assert!(too_long.stdout.contains("4 x HTTP 400"), "{}", too_long.stdout);
    assert!(too_long.stderr.contains("every request failed"), "{}", too_long.stderr);
}

#[test]
fn requests_carry_the_key_the_prefix_and_the_extra_fields() {
    for (flag, key) in [("", "from-environment"), ("--api-key=from-flag", "from-flag")] {
        let mock = Mock::new(|_| TWO_CHUNKS);
        let flags =
            "named --endpoint=completions --requests=2 --prompt-tokens=30 --shared-prefix=20";
        let extra = r#"--extra-body={"ignore_eos":null,"top_k":5}"#;
        bench(&mock.url, &format!("{flags} {extra} {flag}")).succeeds();

        let requests = mock.requests.lock().unwrap();
        let [_trial, (head, first), (_, second)] = &requests[..] else { panic!("{requests:?}") };
        assert!(head.starts_with("POST /v1/completions "), "{head}");
        assert!(head.contains(&format!("authorization: Bearer {key}\r\n")), "{head}");
        assert_eq!((&first["model"], &first["top_k"]), (&json!("named"), &json!(5)));
        assert_eq!(first.get("ignore_eos"), None);
        let [first, second] = [first, second]
            .map(|body| body["prompt"].as_str().unwrap().split_whitespace().collect::<Vec<_>>());
        assert_eq!(first.len(), 30);
        assert_eq!(first[..20], second[..20]);
        assert_ne!(first[20..], second[20..]);
    }
}

#[test]
fn failures_are_grouped_and_counted_chunks_are_declared() {
    let mock = Mock::new(|earlier| [TWO_CHUNKS, BUSY, CUT_SHORT, BUSY, TWO_CHUNKS][earlier % 5]);
    let report = report(&mock.url, "named");
    assert_eq!(report["failures"]["HTTP 429"], json!({"count": 2, "example": "the queue is full"}));
    assert_eq!(report["failures"]["stream cut short"]["count"], 1);
    assert_eq!((&report["succeeded"], &report["total_output_tokens"]), (&json!(1), &json!(2)));
    assert_eq!(report["total_prompt_tokens"], Value::Null);

    let table = bench(&mock.url, "named").succeeds().stdout;
    for words in ["1 of 4 succeeded", "2 x HTTP 429", "counted as chunks", "p99", "Between tokens"]
    {
        assert!(table.contains(words), "{table}");
    }
}

#[test]
fn all_users_are_connected_at_once() {
    let everyone = Barrier::new(100);
    let mock = Mock::new(move |earlier| {
        if earlier > 0 {
            everyone.wait();
        }
        TWO_CHUNKS
    });
    assert_eq!(report(&mock.url, "named --users=100 --requests=200")["succeeded"], 200);
}

#[test]
fn a_server_that_cannot_be_measured_is_an_error_after_one_request() {
    for (answer, model, words) in [
        ("HTTP/1.0 401 No\r\n\r\n{\"error\":\"wrong key\"}", "", "HTTP 401: wrong key"),
        ("HTTP/1.0 404 No\r\n\r\n", "named", "/v1/chat/completions failed: HTTP 404: Not Found"),
        ("HTTP/1.0 200 OK\r\n\r\n<html>", "", "lists no model"),
        ("HTTP/1.0 200 OK\r\n\r\n{\"choices\":[]}", "named", "no stream"),
        ("", "named", "connection failed"),
    ] {
        let mock = Mock::new(move |_| answer);
        bench(&mock.url, model).fails_with(words);
        assert_eq!(mock.requests.lock().unwrap().len(), 1);
    }
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    bench(&url, "named --timeout=1").fails_with("timed out");
}

#[test]
fn bad_flags_are_refused_before_anything_is_sent() {
    let mock = Mock::new(|_| TWO_CHUNKS);
    for (flags, words) in [
        ("--users=10001", "--users must be at most"),
        ("--users=3 --requests=2", "--requests must be at least 3"),
        ("--prompt-tokens=99999999999", "--prompt-tokens must be at most"),
        ("--shared-prefix=513", "at most 512"),
        ("--extra-body=[1]", "expected a map"),
        ("--rounds=2", "cannot be used with"),
        ("--threads=2", "cannot be used with"),
        ("--device=cpu", "cannot be used with"),
    ] {
        bench(&mock.url, flags).fails_with(words);
    }
    bench(mock.url.trim_start_matches("http://"), "").fails_with("an http or https URL");
    assert!(mock.requests.lock().unwrap().is_empty());
    for flags in [&["bench"][..], &["bench", GGUF, "--requests=2"]] {
        Outcome::of(tokenmill(flags).spawn().unwrap()).fails_with("required arguments");
    }
}

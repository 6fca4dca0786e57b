use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{GGUF, Served, endless_checkpoint, eventually, streamed, text_of};

const ENDLESS: usize = 400_000;

#[test]
fn sigterm_closes_the_port_and_lets_running_and_queued_streams_end() {
    let model = endless_checkpoint();
    let flags = [text_of(model.path()), "--max-running=2", "--drain-timeout=600"];
    let mut served = Served::ready(&flags);
    let mut endless = served.begin(&streamed(ENDLESS));
    let mut running = served.begin(&streamed(2000));
    assert!(endless.events().next().is_some() && running.events().next().is_some());
    let mut queued = served.begin(&streamed(20));

    served.terminate();
    eventually(|| TcpStream::connect(&served.address).is_err());
    for stream in [&mut running, &mut queued] {
        let events = Vec::from_iter(stream.events());
        let [.., last, done] = &events[..] else { panic!("{events:?}") };
        assert!(last.contains(r#""finish_reason":"length""#) && done == "[DONE]", "{last} {done}");
    }
    assert_eq!(served.child.try_wait().unwrap(), None);
    drop(endless);
    served.ends_well();
}

#[test]
fn requests_that_outlast_the_drain_get_errors_and_their_pages_are_kept() {
    let (model, folder) = (endless_checkpoint(), tempdir().unwrap());
    let flags = [text_of(model.path()), "--disk-cache", text_of(folder.path())];
    let limits = ["--max-running=1", "--drain-timeout=0.1"];
    let mut served = Served::ready(&[&flags[..], &limits].concat());
    let prompt = [5, 6, 7, 8];
    let whole = json!({"prompt": prompt, "max_tokens": ENDLESS, "ignore_eos": true});
    let (status, reply, last_event) = thread::scope(|scope| {
        let running = scope.spawn(|| served.begin(&whole).json());
        eventually(|| served.metric("vllm:num_requests_running") == 1.0);
        let mut queued = served.begin(&streamed(ENDLESS));
        served.terminate();
        let last_event = queued.events().last().unwrap();
        let (status, reply) = running.join().unwrap();
        (status, reply, serde_json::from_str::<Value>(&last_event).unwrap())
    });
    assert_eq!(status, 500);
    for error in [reply, last_event] {
        assert!(error["error"]["message"].as_str().unwrap().contains("shutting down"), "{error}");
    }
    served.ends_well();
    assert_eq!(Served::ready(&flags).complete(&json!({"prompt": prompt, "max_tokens": 1})).1, 3);
}

#[test]
fn a_client_that_never_finishes_its_request_does_not_hold_the_process() {
    let mut served = Served::ready(&[GGUF, "--drain-timeout=0"]);
    let mut client = TcpStream::connect(&served.address).unwrap();
    let headers = format!("host: {}\r\ncontent-length: 9\r\nexpect: 100-continue", served.address);
    write!(client, "POST /v1/completions HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    let mut head = [0; 12];
    client.read_exact(&mut head).unwrap();
    assert_eq!(&head, b"HTTP/1.1 100");
    served.terminate();
    assert!(served.ends_well().contains("--drain-timeout has passed"));
}

#[test]
fn a_second_signal_stops_at_once() {
    let model = endless_checkpoint();
    let mut served = Served::ready(&[text_of(model.path()), "--drain-timeout=600"]);
    let _endless = served.begin(&streamed(ENDLESS));
    served.terminate();
    served.wait_for("Stopping");
    served.terminate();
    assert!(!served.ends_well().contains("--drain-timeout has passed"));
}

#[test]
fn during_the_delay_only_readiness_fails_and_each_reply_closes_its_connection() {
    let mut served = Served::ready(&[GGUF, "--drain-delay=600"]);
    let mut kept = BufReader::new(TcpStream::connect(&served.address).unwrap());
    let mut closes = || {
        write!(kept.get_mut(), "HEAD /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
        let lines = kept.by_ref().lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_eq!(head[0], "HTTP/1.1 200 OK");
        head.contains(&"connection: close".into())
    };
    assert!(!closes());

    served.terminate();
    served.wait_for("Taking requests");
    let (status, health) = served.get("/health");
    assert_eq!((status, &health["status"]), (503, &json!("draining")));
    assert!(closes());
    assert_eq!(kept.read(&mut [0]).unwrap(), 0);
    served.complete(&json!({"prompt": "hello", "max_tokens": 2}));
    served.terminate();
    served.ends_well();
}

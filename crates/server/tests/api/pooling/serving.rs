//! Large requests, failures, disconnects, metrics and the log.

use std::sync::mpsc;

use serde_json::{Value, json};

use super::{EMBEDDINGS, Fixture, RERANK, REWARD, serve};
use crate::client::{CANCELLED, PATIENCE, RUNNING, WAITING, cached_tokens, each, list, say, with};
use crate::requests::{assert_logged, capture_log};

#[test]
fn more_items_than_a_step_or_the_queue_holds_come_back_in_order() {
    let (client, texts) = (serve("bert"), ["a", "the mill", "water turns it"]);
    let embed = |count| {
        let body = json!({"input": Value::from_iter(texts.into_iter().cycle().take(count))});
        each(list(&client.ok(EMBEDDINGS, &body)["data"]), "/embedding")
    };
    let (few, many) = (embed(3), embed(3000));
    assert_eq!(many, Value::from_iter(list(&few).iter().cycle().take(3000).cloned()));
}

#[test]
fn a_disconnect_cancels_the_items_that_remain() {
    let ((arrive, arrivals), (permits, permit)) = (mpsc::channel(), mpsc::channel::<()>());
    let before_step = Box::new(move || {
        _ = arrive.send(());
        permit.recv_timeout(PATIENCE).or(Ok(()))
    });
    let client = Fixture { before_step, ..Fixture::new("bert") }.serve();
    let connection = client.connect(EMBEDDINGS, &json!({"input": vec!["a ".repeat(90); 500]}));
    arrivals.recv_timeout(PATIENCE).unwrap();
    drop(connection);
    client.until(CANCELLED, 1.0);
    drop(permits);
    client.until(WAITING, 0.0);
    client.until(RUNNING, 0.0);
    assert_eq!(arrivals.try_iter().count(), 0);
}

#[test]
fn a_failed_step_or_a_result_that_is_not_finite_is_an_error() {
    let fixture = || Fixture::new("bert-classifier");
    let body = with(&say("a"), json!({"query": "a", "documents": ["b", "c"]}));
    for (fixture, says) in [
        (Fixture { spoil: |scores| scores[0] = f32::NAN, ..fixture() }, "not a finite number"),
        (Fixture { spoil: |scores| scores[0] = f32::INFINITY, ..fixture() }, "not a finite number"),
        (Fixture { before_step: Box::new(|| Err("no luck".into())), ..fixture() }, "no luck"),
    ] {
        let client = fixture.serve();
        for path in [REWARD, RERANK] {
            let (status, reply) = client.post(path, &body);
            assert!(
                status == 500 && reply["error"]["message"].as_str().unwrap().contains(says),
                "{reply}"
            );
        }
        assert_eq!((client.ended("failed"), client.ended("cancelled")), (2.0, 0.0));
    }
}

#[test]
fn requests_are_counted_and_logged() {
    capture_log();
    let client = serve("bert");
    let body = json!({"input": ["a", "b"], "user": "embedder-1"}).to_string();
    let response = client.send_with("POST", EMBEDDINGS, &[("x-request-id", "e-1")], body);
    assert_eq!(response.headers()["x-request-id"], "e-1");
    assert_logged("embedder-1", &["e-1", EMBEDDINGS, "status=200", "prompt_tokens=6", "bert"]);
    client.post(EMBEDDINGS, &json!({"input": ""}));
    assert_eq!((client.ended("success"), client.ended("client_error")), (1.0, 1.0));
    assert_eq!(client.metric("tokenmill_prompt_tokens_total"), 6.0);
    assert_eq!(client.metric("tokenmill_request_duration_seconds_count"), 1.0);
    assert_eq!(client.metric("tokenmill_queue_time_seconds_count"), 1.0);
}

#[test]
fn a_decoder_reuses_prefixes_of_the_same_salt() {
    let (client, body) = (serve("llama-reward"), say(&"The water turns the wheel. ".repeat(12)));
    let cold = client.ok(REWARD, &body);
    let warm = client.ok(REWARD, &body);
    assert!(cached_tokens(&cold) == 0 && cached_tokens(&warm) > 0);
    assert_eq!(warm["data"], cold["data"]);
    assert_eq!(cached_tokens(&client.ok(REWARD, &with(&body, json!({"cache_salt": "s"})))), 0);
}

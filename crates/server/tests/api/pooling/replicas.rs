//! Pooling on two replicas.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokenmill_engine::{Engine, ReplicaOptions};

use super::{EMBEDDINGS, Fixture, RERANK, REWARD, Watched, context, serve};
use crate::client::{Client, say};
use crate::rig::{on, series};

/// The first core of replica 0 fails after `sound_steps` steps.
fn two_replicas(name: &'static str, sound_steps: usize) -> Client {
    let made = AtomicUsize::new(0);
    let engine = Engine::replicated(ReplicaOptions { count: 2, ..Default::default() }, move |_| {
        let is_first = made.fetch_add(1, Ordering::Relaxed) == 0;
        let mut steps = 0..if is_first { sound_steps } else { usize::MAX };
        let before_step = Box::new(move || steps.next().map(drop).ok_or("it fell over".into()));
        let (inner, options) = context(name);
        Ok((Watched { inner, before_step, spoil: |_| {} }, options))
    });
    Fixture::new(name).serve_over(engine.unwrap())
}

#[test]
fn a_preference_is_followed_on_every_route() {
    let pairs = json!({"query": "a", "documents": ["b", "c"]});
    for (name, path, request) in [
        ("bert", EMBEDDINGS, &json!({"input": ["a", "b"]})),
        ("llama-reward", REWARD, &say("a")),
        ("bert-classifier", RERANK, &pairs),
        ("bert-classifier", "/v2/rerank", &pairs),
    ] {
        let client = two_replicas(name, usize::MAX);
        for replica in [1, 1, 0] {
            client.ok(path, &on(replica, request));
        }
        let tokens = |replica| client.metric(&series("prompt_tokens_total", name, replica));
        assert!(tokens(0) > 0.0 && tokens(1) == 2.0 * tokens(0), "{path}");
        client.ok(path, &on(-1, request));
    }
}

#[test]
fn a_batch_whose_replica_fails_midway_comes_back_whole_and_in_order() {
    let texts = (0..200).map(|index| "the mill ".repeat(1 + index % 13));
    let request = json!({"input": Value::from_iter(texts)});
    let (client, expected) = (two_replicas("bert", 1), serve("bert").ok(EMBEDDINGS, &request));
    let got = client.ok(EMBEDDINGS, &on(0, &request));
    assert_eq!((&got["data"], &got["usage"]), (&expected["data"], &expected["usage"]));
    assert!(client.metric(&series("rescued_choices_total", "bert", 0)) > 0.0);
    assert_eq!((client.ended("success"), client.ended("failed")), (1.0, 0.0));
}

#[test]
fn a_large_batch_is_spread_over_the_replicas_unless_it_prefers_one() {
    let batch = |items| {
        let texts = (0..items).map(|index: usize| "the mill ".repeat(1 + index % 13));
        json!({"input": Value::from_iter(texts)})
    };
    let (client, large) = (two_replicas("bert", usize::MAX), batch(120));
    let tokens = || [0, 1].map(|it| client.metric(&series("prompt_tokens_total", "bert", it)));
    let spread = client.ok(EMBEDDINGS, &large);
    let [first, second] = tokens();
    assert!((first - second).abs() < 0.1 * first, "{first} and {second}");

    let whole = client.ok(EMBEDDINGS, &on(1, &large));
    assert_eq!((&spread["data"], &spread["usage"]), (&whole["data"], &whole["usage"]));
    assert_eq!(tokens(), [first, first + 2.0 * second]);
    client.ok(EMBEDDINGS, &batch(4));
    assert_eq!(tokens()[1], first + 2.0 * second);
    assert_eq!(client.ended("success"), 3.0);
}

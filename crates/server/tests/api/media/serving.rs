//! The encoder's queue and cache.

use super::*;
use crate::client::{CANCELLED, frame, say, with};

#[test]
fn a_picture_is_encoded_once_for_each_salt() {
    let client = serve("idefics3");
    let first = client.ok(CHAT, &ask([image("wide.png"), text("One?")]));
    let tokens = detail(&first, "image_tokens");
    let second = client.ok(CHAT, &ask([image("wide.png"), text("Two?")]));
    assert!(detail(&second, "cached_tokens") > tokens);
    let moved = client.ok(CHAT, &ask([text("Three?"), image("wide.png")]));
    assert!(detail(&moved, "cached_tokens") < tokens);
    assert_eq!(client.metric(ENCODED), tokens);

    let salted = with(&ask([image("wide.png"), text("One?")]), json!({"cache_salt": "other"}));
    assert_eq!(client.ok(CHAT, &salted)["choices"], first["choices"]);
    assert_eq!(client.metric(ENCODED), 2.0 * tokens);
}

#[test]
fn different_pictures_share_nothing_whatever_hashes_the_client_claims() {
    let client = serve("gemma3-vision");
    let [wide, tall] = ["wide.png", "tall.png"]
        .map(|name| client.ok(CHAT, &with(&ask([image(name)]), json!({"mm_hashes": ["1"]}))));
    assert_eq!(prompt_ids(&wide), prompt_ids(&tall));
    assert_ne!(wide["choices"][0]["logprobs"], tall["choices"][0]["logprobs"]);
    assert!(detail(&tall, "cached_tokens") < 8.0);
    assert_eq!(client.metric(ENCODED), 2.0 * detail(&wide, "image_tokens"));
}

#[test]
fn a_hybrid_model_resumes_after_the_picture() {
    let client = serve("qwen3_5-vision");
    let question = |it| ask([image("wide.png"), text(it)]);
    client.ok(CHAT, &question("One?"));
    let warm = client.ok(CHAT, &question("Two?"));
    assert!(detail(&warm, "cached_tokens") >= detail(&warm, "image_tokens"), "{}", warm["usage"]);
    let cold = client.ok(CHAT, &with(&question("Two?"), json!({"cache_salt": "cold"})));
    assert_eq!(warm["choices"], cold["choices"]);
}

#[test]
fn waiting_media_stall_nobody_and_are_encoded_once_or_not_at_all() {
    // With no cache, only requests in flight can share their rows.
    let (client, hold) = serve_held("idefics3", Settings::default(), 0);
    let body = with(&ask([image("wide.png")]), json!({"stream_options": {"include_usage": true}}));
    let abandoned = client.lines(CHAT, &ask([image("tall.png")]));
    let mut streams = [0, 1].map(|_| client.lines(CHAT, &body));
    assert_eq!(streams[0].next().unwrap(), ": keep-alive");
    client.ok(CHAT, &with(&say("Hi"), json!({"max_tokens": 2})));
    drop(abandoned);
    client.until(CANCELLED, 1.0);
    drop(hold);
    for stream in streams {
        let last = frame(&stream.filter(|line| line.starts_with("data: {")).last().unwrap());
        assert_eq!(client.metric(ENCODED), detail(&last, "image_tokens"));
    }
}

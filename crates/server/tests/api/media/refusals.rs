//! Bad media are refused by name, before a stream starts and before anything is encoded.

use super::*;
use crate::client::{read, with};
use crate::requests::{assert_logged, capture_log};

#[test]
fn bad_input_is_refused_while_the_encoder_is_busy() {
    let (client, _hold) = serve_held("idefics3", Settings::default(), 1 << 24);
    let (good, part) = (picture("wide.png"), "messages[0].content[1]");
    let after = |part: Value| ask([image("square.png"), part]);
    let linked = |url: Value| after(json!({"type": "image_url", "image_url": url}));
    let setting = |more: Value| with(&after(text("a")), more);
    let sound = json!({"type": "input_audio", "input_audio": {"data": "AAAA"}});
    for (body, status, param, words) in [
        (after(image_of(&good[..good.len() / 2])), 400, part, ""),
        (after(image_of(b"This is no picture.")), 400, part, ""),
        (linked("data:image/png;base64,@@".into()), 400, part, "base64"),
        (linked(json!({"url": 5})), 422, part, "a string as `url`"),
        (linked(json!({"url": url(&good), "detail": "fine"})), 422, part, "`detail`"),
        (linked(Value::Null), 422, part, "`url`"),
        (after(sound), 400, part, "takes text, images and video, not audio"),
        (ask(vec![image("wide.png"); 40]), 400, "messages", "maximum context length is 1024"),
        (ask(vec![image("square.png"); 513]), 400, "messages[0].content[512]", "512 media parts"),
        (setting(json!({"mm_processor_kwargs": {"hue": 1}})), 400, "mm_processor_kwargs", "hue"),
        (setting(json!({"prompt_token_ids": [1]})), 400, "prompt_token_ids", "media"),
        (setting(json!({"disable_chat_template": true})), 400, "messages[0].content[0].type", ""),
    ] {
        let (got, reply) = client.post(CHAT, &with(&body, json!({"stream": true})));
        assert_eq!((got, reply["error"]["param"].as_str()), (status, Some(param)), "{reply}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(words), "{reply}");
    }
    let pooled = json!({"messages": after(text("a"))["messages"]});
    let (status, reply) = client.post("/v1/embeddings", &pooled);
    assert_eq!((status, &reply["error"]["param"]), (400, &json!("messages[0].content[0].type")));
}

#[test]
fn a_text_model_says_what_it_takes() {
    let client = Client::start();
    let settings = with(&ask([text("a")]), json!({"mm_processor_kwargs": {"fps": 1}}));
    for body in [ask([image("square.png")]), settings] {
        let (status, reply) = client.post(CHAT, &body);
        assert_eq!(status, 400);
        assert!(reply.to_string().contains("this model takes only text"), "{reply}");
    }
}

#[test]
fn files_may_be_larger_than_text_and_stay_out_of_the_log() {
    capture_log();
    let settings = Settings { log_prompts: true, ..Settings::default() };
    let (client, _) = serve_held("idefics3", settings, 1 << 24);
    let mut padded = picture("square.png");
    padded.resize(7 << 20, 0);
    let body = ask([image_of(&padded), text("after-the-file")]);
    assert_eq!(client.post(CHAT, &body).0, 200);
    assert_logged("after-the-file", &[&format!("[{} bytes]", url(&padded).len())]);
    let (status, reply) = read(client.send("POST", CHAT, vec![b' '; (64 << 20) + 1]));
    assert!(status == 413 && reply.to_string().contains("64 MiB with media"), "{reply}");
}

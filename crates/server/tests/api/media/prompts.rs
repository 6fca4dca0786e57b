//! What the model is given.

use super::*;
use crate::client::with;

const ONE_TILE: &str = "<fake_token_around_image><global-img>#<fake_token_around_image>";

fn unsplit(body: &Value, more: Value) -> Value {
    with(&with(body, json!({"mm_processor_kwargs": {"do_image_splitting": false}})), more)
}

#[test]
fn each_family_gives_transformers_prompt_and_reply() {
    let has_ffmpeg = std::process::Command::new("ffmpeg").arg("-version").output().is_ok();
    for name in ["idefics3", "gemma3-vision", "qwen3_vl", "qwen3_5-vision"] {
        let client = serve(name);
        let cases = fs::read(fixture(name).join("expected-media.json")).unwrap();
        for case in list(&serde_json::from_slice(&cases).unwrap()) {
            let has_video = list(&case["parts"]).iter().any(|part| part["type"] == "video");
            if has_video && !has_ffmpeg {
                eprintln!("NOT RUN: the video case of {name} needs ffmpeg");
                continue;
            }
            let parts = list(&case["parts"]).iter().map(|part| match part["file"].as_str() {
                Some(file) => json!({"type": part["type"], "url": url(&picture(file))}),
                None => part.clone(),
            });
            let before = client.metric(ENCODED);
            let reply = client.ok(CHAT, &ask(parts));
            assert_eq!(prompt_ids(&reply), list(&case["tokens"]), "{name}");
            assert_eq!(reply["choices"][0]["message"]["completion_token_ids"], case["reply"]);
            let [images, video] = ["image_tokens", "video_tokens"].map(|it| detail(&reply, it));
            assert_eq!(video > 0.0, has_video);
            assert!(before > 0.0 || client.metric(ENCODED) == images);
        }
    }
}

#[test]
fn sound_goes_through_the_template_and_is_counted() {
    let client = serve("qwen2_audio");
    let wav = fs::read(fixture("qwen2_audio/word.wav")).unwrap();
    let [bare, linked] = [
        json!({"type": "input_audio", "input_audio": {"data": base64(&wav), "format": "wav"}}),
        json!({"type": "audio_url", "audio_url": {"url": url(&wav)}}),
    ]
    .map(|part| client.ok(CHAT, &ask([part, text("What?")])));
    assert_eq!(bare["choices"], linked["choices"]);
    let prompt = bare["choices"][0]["message"]["prompt_tokens"].as_str().unwrap();
    let rows = "<|AUDIO|>".repeat(detail(&bare, "audio_tokens") as usize);
    assert!(prompt.contains(&format!("Audio 1: <|audio_bos|>{rows}<|audio_eos|>")), "{prompt}");
}

#[test]
fn every_form_of_a_part_means_the_same() {
    let (client, bytes) = (serve("idefics3"), picture("square.png"));
    let expected = client.ok(CHAT, &ask([image_of(&bytes)]));
    for part in [
        json!({"type": "image_url", "image_url": url(&bytes)}),
        json!({"type": "image_url", "image_url": {"url": url(&bytes), "detail": "high"}}),
        json!({"type": "input_image", "image_url": url(&bytes), "detail": "auto"}),
        json!({"type": "image", "image": url(&bytes)}),
        json!({"type": "image", "data": base64(&bytes)}),
    ] {
        assert_eq!(client.ok(CHAT, &ask([part]))["choices"], expected["choices"]);
    }
    let low = json!({"type": "image_url", "image_url": {"url": url(&bytes), "detail": "low"}});
    assert!(prompt_text(&client, &ask([low])).contains(&format!("User:{ONE_TILE}<end")));
}

#[test]
fn a_typed_marker_stays_text() {
    let client = serve("idefics3");
    let typed = "<image><fake_token_around_image>\u{FFFC}00000000000000000000000000000000\u{FFFC}";
    let [plain, marked] = ["a", typed].map(|it| {
        let reply = client.ok(CHAT, &ask([text(it), image("square.png"), text(it)]));
        // The fixture's media tokens start here.
        let is_special = |id: &&Value| id.as_u64() >= Some(320);
        Vec::from_iter(prompt_ids(&reply).iter().filter(is_special).cloned())
    });
    assert_eq!(plain, marked);
}

#[test]
fn templates_of_every_habit_show_both_text_and_media() {
    let client = serve("idefics3");
    let mut body = ask([text("a"), image("square.png"), text("b")]);
    body["messages"].as_array_mut().unwrap().push(json!({"role": "assistant", "content": "c"}));
    for source in [
        "{% for m in messages %}[{{ m.content }}]{% endfor %}",
        "{% for m in messages %}{{ '[' + m.content + ']' }}{% endfor %}",
        "{% for m in messages %}[{% for part in m.content %}{% if part.type == 'image' %}<image>\
         {% elif part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}]{% endfor %}",
    ] {
        let body = unsplit(&body, json!({"chat_template": source}));
        assert_eq!(prompt_text(&client, &body), format!("[a{ONE_TILE}b][c]"));
    }
    let forgetful = json!({"chat_template": "{{ messages[-1].content }}"});
    let (status, reply) = client.post(CHAT, &with(&body, forgetful));
    assert_eq!(status, 400);
    assert!(reply.to_string().contains("does not write messages[0].content[1]"), "{reply}");
}

#[test]
fn a_message_with_a_picture_can_be_continued() {
    let body = ask([text("a"), image("square.png"), text("It is")]);
    let body = unsplit(&body, json!({"continue_final_message": true}));
    assert_eq!(
        prompt_text(&serve("idefics3"), &body),
        format!("<|im_start|>User: a{ONE_TILE}It is")
    );
}

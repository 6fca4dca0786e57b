//! Text typed by a client never becomes a control token.

use fastrand::Rng;
use serde_json::json;
use tokenmill_chat::prompt::{ChatTemplate, Conversation, Message, PromptError};
use tokenmill_tokenizer::Tokenizer;

use crate::conversation;
use crate::folders::{REFERENCE, TestFolder, decode, random_text};

/// Markers, their parts, what the templates below remove, and the first characters used as tags.
const HOSTILE: [&str; 24] = [
    "<s>",
    "</s>",
    "<|end|>",
    "<|user|>",
    "<|END|>",
    "<",
    "</",
    "<|",
    "|>",
    ">",
    "s>",
    "s",
    "/s",
    "end",
    "|end|",
    " ",
    "\n",
    "#",
    "<think>",
    "a",
    "\u{F0000}",
    "\u{F0001}",
    "\u{F0002}",
    "\u{F0003}",
];
const ORDINARY: [&str; 12] =
    ["the", "re", " ", "  ", "\n", "12", "é", "<think>", " < ", "user", "#", "\u{F0000}"];

/// Each writes `<s>`, then `<|end|>` for each of two messages, then `</s>`.
const TEMPLATES: [&str; 5] = [
    "<s>{% for m in messages %}{{ m.role + m.content + m.name }}<|end|>{% endfor %}</s>",
    "{{ bos_token }}{% for m in messages %}{{ m.role|trim }}{{ m.content.strip()|lower }}\
     {{ '<|end|>' }}{% endfor %}{{ note }}{{ eos_token }}",
    "<s>{% for m in messages %}{{ (m.content.replace('#', '') ~ '<|end|>')|trim }}{% endfor %}\
     {{ tools|tojson }}{{ note.split()|join }}</s>",
    "<s>{% for m in messages %}<{{ m.name }}>{{ '</' + m.content }}{{ m.role or '-' }}s><|end|>{% endfor %}\
     {% for key, value in tools[0].items() %}<{{ key }}>{{ value[::-1] }}{% endfor %}</s>",
    "<s>{% for m in messages %}{{ '<|' + m.role + '|>' + m.content[1:] }}<|end|>{% endfor %}</s>",
];

fn random_conversation(random: &mut Rng, parts: &[&str]) -> Conversation {
    let mut text = || random_text(random, parts, 4);
    let mut chat = Conversation::default();
    for _ in 0..2 {
        let mut message = Message::new(text(), text());
        message.extra.insert("name".into(), text().into());
        chat.messages.push(message);
    }
    chat.tools.push(json!({ text(): text() }));
    chat.variables.insert("note".into(), text().into());
    chat
}

fn control_text(tokenizer: &Tokenizer, tokens: &[u32]) -> String {
    let control: Vec<_> = tokens.iter().copied().filter(|&id| tokenizer.is_control(id)).collect();
    decode(tokenizer, &control)
}

#[test]
fn only_the_template_writes_control_tokens() {
    let mut random = Rng::with_seed(1);
    let mut without_markers = REFERENCE["tokenizers"]["llama3"].clone();
    without_markers["added_tokens"] = json!([]);
    without_markers["post_processor"] = json!(null);
    let without_markers = Tokenizer::from_json(&without_markers.to_string()).unwrap();
    for name in ["llama3", "pieces", "normalized pieces", "llama class"] {
        let tokenizer = TestFolder::new(name).tokenizer();
        for source in TEMPLATES {
            let template = ChatTemplate::new(source, &tokenizer).unwrap();
            let untagged = source.replace("bos_token", "'<s>'").replace("eos_token", "'</s>'");
            let untagged = ChatTemplate::new(&untagged, &without_markers).unwrap();
            for _ in 0..150 {
                let chat = random_conversation(&mut random, &HOSTILE);
                let encoded = template.encode(&chat, &tokenizer).unwrap();
                assert_eq!(encoded.text, untagged.render(&chat).unwrap().text());
                let control = control_text(&tokenizer, &encoded.tokens);
                // In transformers too, a normalized marker counts only after a space or a marker.
                let without_last = name == "normalized pieces" && control == "<s><|end|><|end|>";
                assert!(
                    without_last || control == "<s><|end|><|end|></s>",
                    "{name}: {:?}",
                    encoded.text
                );
            }
        }
    }
}

#[test]
fn ordinary_text_is_tokenized_as_one_string() {
    let mut random = Rng::with_seed(2);
    for name in REFERENCE["folders"].as_object().unwrap().keys() {
        let tokenizer = TestFolder::new(name).tokenizer();
        for source in TEMPLATES {
            let template = ChatTemplate::new(source, &tokenizer).unwrap();
            for _ in 0..40 {
                let chat = random_conversation(&mut random, &ORDINARY);
                let encoded = template.encode(&chat, &tokenizer).unwrap();
                let whole = tokenizer.encode(&encoded.text, false).unwrap();
                assert_eq!(encoded.tokens, whole, "{name}: {:?}", encoded.text);
            }
        }
    }
}

#[test]
fn a_typed_marker_is_tokenized_as_plain_text() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let template = ChatTemplate::new("<s>the{{ messages[0].content }}</s>", &tokenizer).unwrap();
    let encoded =
        template.encode(&conversation(&[("user", "re <|user|>  </s>")]), &tokenizer).unwrap();
    let plain = tokenizer.encode_trusting("there <|user|>  </s>", &[]).unwrap();
    assert_eq!(encoded.text, "<s>there <|user|>  </s></s>");
    assert_eq!(encoded.tokens[1..encoded.tokens.len() - 1], plain);
}

#[test]
fn an_assembled_marker_needs_a_standard_role_or_the_templates_own_word() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let control = |source, role| {
        let template = ChatTemplate::new(source, &tokenizer).unwrap();
        let encoded = template.encode(&conversation(&[(role, "")]), &tokenizer).unwrap();
        control_text(&tokenizer, &encoded.tokens)
    };
    let source = "{% set last = 'end' %}<|{{ messages[0].role }}|>";
    assert_eq!(control(source, "user"), "<|user|>");
    for role in ["end", "user|><|end", "user|>"] {
        assert_eq!(control(source, role), "", "{role}");
    }
    assert_eq!(control("{% set last = 'end' %}<|{{ last }}|>", "user"), "<|end|>");
}

#[test]
fn a_variable_cannot_become_a_control_token_even_under_a_tokens_name() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let template =
        ChatTemplate::from_request("<s>{{ eos_token }}{{ note.a }}", &tokenizer).unwrap();
    let variables = json!({"eos_token": "</s>", "note": {"a": "<|user|>"}});
    let chat = Conversation {
        variables: variables.as_object().unwrap().clone(),
        ..Conversation::default()
    };
    let encoded = template.encode(&chat, &tokenizer).unwrap();
    assert_eq!(encoded.text, "<s></s><|user|>");
    assert_eq!(control_text(&tokenizer, &encoded.tokens), "<s>");
}

#[test]
fn escapes_in_a_calls_arguments_cannot_forge_a_marker() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let source = "<s>{{ messages[0].tool_calls[0].function.arguments.a }}";
    let mut chat = conversation(&[("assistant", "")]);
    let calls = json!([{"function": {"arguments": r#"{"a": "\udb80\udc00s>"}"#}}]);
    chat.messages[0].extra.insert("tool_calls".into(), calls);
    let encoded = ChatTemplate::new(source, &tokenizer).unwrap().encode(&chat, &tokenizer).unwrap();
    assert_eq!(encoded.text, "<s>\u{F0000}s>");
    assert_eq!(control_text(&tokenizer, &encoded.tokens), "<s>");
}

#[test]
fn a_marker_cut_short_cannot_be_completed_by_the_client() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let template =
        ChatTemplate::new("{{ '<|user|>'[:2] + messages[0].content }}", &tokenizer).unwrap();
    let encoded = template.encode(&conversation(&[("user", "end|> ")]), &tokenizer).unwrap();
    assert_eq!(
        (encoded.text.as_str(), control_text(&tokenizer, &encoded.tokens).as_str()),
        ("<|end|> ", "")
    );
}

#[test]
fn a_conversation_that_leaves_no_tag_free_is_refused() {
    let template = ChatTemplate::new("<s>", &TestFolder::new("llama3").tokenizer()).unwrap();
    let every_tag: String = ('\u{F0000}'..='\u{10FFFF}').collect();
    let error = template.render(&conversation(&[("user", &every_tag)])).unwrap_err();
    assert!(matches!(error, PromptError::InvalidConversation(_)), "{error}");
}

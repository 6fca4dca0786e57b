use std::path::Path;

use serde_json::{Value, json};
use tokenmill_chat::prompt::{ChatTemplate, Conversation, Ending, Message, PromptError};
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use crate::folders::{TestFolder, ids};
use crate::{conversation, render};

#[test]
fn text_and_ids_are_those_of_transformers() {
    let recorded = include_str!("../../../tokenizer/tests/reference/templates.json");
    let recorded: Value = serde_json::from_str(recorded).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let messages = recorded["input"]["messages"].as_array().unwrap().iter();
    let conversation = Conversation {
        messages: messages.map(|m| Message::new(text(&m["role"]), text(&m["content"]))).collect(),
        tools: recorded["input"]["tools"].as_array().unwrap().clone(),
        ..Conversation::default()
    };
    for (name, case) in recorded["cases"].as_object().unwrap() {
        let tokenizer = TestFolder::new(&text(&case["folder"])).tokenizer();
        let template = ChatTemplate::new(&text(&case["source"]), &tokenizer).expect(name);
        let encoded = template.encode(&conversation, &tokenizer).expect(name);
        assert_eq!(encoded.text, text(&case["text"]), "{name}");
        assert_eq!(encoded.tokens, ids(&case["ids"]), "{name}");
    }
}

#[test]
fn a_template_that_writes_bos_gets_only_that_one() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let template = ChatTemplate::new("{{ bos_token }}a", &tokenizer).unwrap();
    let tokens = template.encode(&Conversation::default(), &tokenizer).unwrap().tokens;
    assert_eq!(tokens, tokenizer.encode("a", true).unwrap());
    assert_eq!((tokens.len(), Some(tokens[0])), (2, tokenizer.bos()));
}

#[test]
fn variables_fields_and_the_ending_reach_the_template() {
    let source = "{{ mode }} {{ messages[0].name }} {{ messages[0].content }} {{ tools }} \
                  {{ add_generation_prompt }}";
    let mut chat = Conversation { ending: Ending::Closed, ..conversation(&[("assistant", "")]) };
    chat.messages[0].content = None;
    chat.messages[0].extra.insert("name".into(), "Ann".into());
    chat.variables.insert("mode".into(), 3.into());
    assert_eq!(render(source, &chat).unwrap(), "3 Ann  None False");
    chat.variables.insert("messages".into(), json!([]));
    assert!(render(source, &chat).unwrap_err().to_string().contains("`messages`"));
}

#[test]
fn a_final_message_is_continued_as_in_transformers() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let source = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}\
                  {% if add_generation_prompt %}<s>{% endif %}";
    let continued = |source: &str, last: &str| {
        let chat = conversation(&[("user", last), ("assistant", last)]);
        let chat = Conversation { ending: Ending::ContinueFinalMessage, ..chat };
        ChatTemplate::new(source, &tokenizer)?.encode(&chat, &tokenizer)
    };
    let prompt = continued(source, "the ").unwrap();
    assert_eq!(prompt.text, "<s>the </s><s>the ");
    assert_eq!(prompt.tokens, tokenizer.encode(&prompt.text, false).unwrap());
    assert_eq!(continued(source, "").unwrap().text, "<s></s><s>");
    let trimming = source.replace("m.content", "m.content|trim");
    assert_eq!(continued(&trimming, "the ").unwrap().text, "<s>the</s><s>the");
    for altered in ["m.content|upper", "m.role"] {
        let error = continued(&source.replace("m.content", altered), "the").unwrap_err();
        assert!(error.to_string().contains("cannot be continued"), "{error}");
    }
    let empty = Conversation { ending: Ending::ContinueFinalMessage, ..Conversation::default() };
    assert!(matches!(render(source, &empty), Err(PromptError::InvalidConversation(_))));
}

#[test]
fn developer_becomes_system_unless_the_template_knows_it() {
    let chat = conversation(&[("developer", "")]);
    assert_eq!(render("{# developer #}{{ messages[0].role }}", &chat).unwrap(), "system");
    assert_eq!(render("{{ messages[0].role == 'developer' }}", &chat).unwrap(), "True");
}

#[test]
fn a_raised_message_reaches_the_caller() {
    let source = "{% macro check() %}{{ raise_exception('No </s> for ' + messages[0].role) }}\
                  {% endmacro %}{{ check() }}";
    let error = render(source, &conversation(&[("tool", "")])).unwrap_err();
    assert!(matches!(&error, PromptError::Refused(text) if text == "No </s> for tool"), "{error}");
}

#[test]
fn strftime_now_gives_the_local_date() {
    let today = || jiff::Zoned::now().strftime("%d %b %Y").to_string();
    let before = today();
    let text = render("{{ strftime_now('%d %b %Y') }}", &Conversation::default()).unwrap();
    assert!(text == before || text == today(), "{text}");
}

#[test]
fn errors_give_the_line() {
    let chat = Conversation::default();
    let error = render("{{ 'a\nb' }}\n{% if %}", &chat).unwrap_err();
    assert!(matches!(&error, PromptError::InvalidTemplate(text) if text.contains(":3")), "{error}");
    let error = render("\n{{ 1 + 'a' }}", &chat).unwrap_err();
    assert!(matches!(&error, PromptError::Render(text) if text.contains(":2")), "{error}");
}

#[test]
fn templates_are_found_in_the_order_of_transformers() {
    let folder = TestFolder::new("llama3");
    let with_tools = Conversation { tools: vec![json!({})], ..Conversation::default() };
    let found = || {
        let template = ChatTemplate::from_checkpoint(&folder.checkpoint(), &folder.tokenizer())?;
        let texts = template.map(|template| {
            [&Conversation::default(), &with_tools]
                .map(|chat| template.render(chat).unwrap().text().to_owned())
                .join(" ")
        });
        Ok::<_, PromptError>(texts)
    };
    assert_eq!(found().unwrap(), None);
    folder.write("chat_template.json", r#"{"chat_template": "json"}"#);
    assert_eq!(found().unwrap().unwrap(), "json json");
    let mut list = vec![json!({"name": "tool_use", "template": "tools"})];
    folder.write("tokenizer_config.json", json!({"chat_template": list}).to_string());
    assert!(found().unwrap_err().to_string().contains("\"default\""));
    list.push(json!({"name": "default", "template": "listed"}));
    folder.write("tokenizer_config.json", json!({"chat_template": list}).to_string());
    assert_eq!(found().unwrap().unwrap(), "listed tools");
    folder.write("chat_template.jinja", "\u{FEFF}file\r\n");
    assert_eq!(found().unwrap().unwrap(), "file file");
    folder.write("additional_chat_templates/tool_use.jinja", "extra");
    assert_eq!(found().unwrap().unwrap(), "file extra");
}

#[test]
fn a_gguf_file_gives_the_same_prompt_as_its_folder() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/llama");
    let [folder, file] = ["hf", "model.gguf"].map(|name| {
        let checkpoint = Checkpoint::open(&fixture.join(name)).unwrap();
        let tokenizer = Tokenizer::from_checkpoint(&checkpoint).unwrap();
        let template = ChatTemplate::from_checkpoint(&checkpoint, &tokenizer).unwrap().unwrap();
        template.encode(&conversation(&[("user", "Hi")]), &tokenizer).unwrap()
    });
    assert_eq!(file.text, "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
    assert_eq!(file, folder);
}

#[test]
fn text_added_to_a_safe_string_is_escaped_as_in_jinja() {
    let chat = conversation(&[("user", "<a href='/'>\"&")]);
    let escaped = "&lt;a href=&#39;/&#39;&gt;&#34;&amp;";
    for (expression, expected) in [
        ("'<'|safe + text + '>'", format!("<{escaped}&gt;")),
        ("text + '<'|safe + '>'|safe", format!("{escaped}<>")),
        ("text|e|escape", escaped.into()),
        ("'<'|safe ~ '>' ~ (1 + 2) ~ ([1] + [none])|safe", "<>3[1, None]".into()),
    ] {
        let source = format!("{{% set text = messages[0].content %}}{{{{ {expression} }}}}");
        assert_eq!(render(&source, &chat).unwrap(), expected, "{expression}");
    }
}

#[test]
fn strings_in_a_printed_list_are_quoted_as_in_python() {
    let texts = ["it's\\\n", "'\"\0\u{A0}\u{200B}\u{F0000}", "\u{301}e\u{301}日🦙"];
    let chat = conversation(&texts.map(|text| ("user", text)));
    let source = "{{ messages|map(attribute='content')|list + ['</s>'] }}";
    let escaped = r#"["it's\\\n", '\'"\x00\xa0\u200b\U000f0000'"#;
    assert_eq!(render(source, &chat).unwrap(), format!("{escaped}, '{}', '</s>']", texts[2]));
}

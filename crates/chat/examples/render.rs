//! Renders conversations, to compare them with another implementation. Each line of input is
//! `{template or format, tokenizer, messages, tools, variables, continue}`, with a `tokenizer.json`
//! as text. Each line of output is `{text, ids}` or `{error}`.

use std::error::Error;

use serde_json::{Value, json};
use tokenmill_chat::prompt::{ChatTemplate, Conversation, Ending, Message};
use tokenmill_tokenizer::Tokenizer;

fn main() -> Result<(), Box<dyn Error>> {
    for line in std::io::stdin().lines() {
        let result = render(&serde_json::from_str(&line?)?);
        println!("{}", result.unwrap_or_else(|error| json!({"error": error.to_string()})));
    }
    Ok(())
}

fn render(case: &Value) -> Result<Value, Box<dyn Error>> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let messages = case["messages"].as_array().into_iter().flatten().map(|message| Message {
        role: text(&message["role"]),
        content: message["content"].as_str().map(Into::into),
        extra: message.as_object().cloned().unwrap_or_default(),
    });
    let conversation = Conversation {
        messages: messages.collect(),
        tools: case["tools"].as_array().cloned().unwrap_or_default(),
        variables: case["variables"].as_object().cloned().unwrap_or_default(),
        ending: if case["continue"] == true {
            Ending::ContinueFinalMessage
        } else {
            Ending::GenerationPrompt
        },
    };
    let tokenizer = Tokenizer::from_json(&text(&case["tokenizer"]))?;
    let template = match case["format"].as_str() {
        Some(name) => ChatTemplate::named(name, &tokenizer)?,
        None => ChatTemplate::new(&text(&case["template"]), &tokenizer)?,
    };
    let encoded = template.encode(&conversation, &tokenizer)?;
    Ok(json!({"text": encoded.text, "ids": encoded.tokens}))
}

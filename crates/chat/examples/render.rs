//! Renders conversations with the template and tokenizer of the model named as its argument, for
//! `scripts/template_parity.py`. Each line of input is `{messages, tools, variables, ending}`, and
//! each line of output is `{text, ids}` or `{error}`.

use std::error::Error;
use std::path::PathBuf;

use serde_json::{Value, json};
use tokenmill_chat::prompt::{ChatTemplate, Conversation, Ending, Message};
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

fn main() -> Result<(), Box<dyn Error>> {
    let model = PathBuf::from(std::env::args_os().nth(1).ok_or("name a model's folder or file")?);
    let checkpoint = Checkpoint::open(&model)?;
    let tokenizer = Tokenizer::from_checkpoint(&checkpoint)?;
    let template = ChatTemplate::from_checkpoint(&checkpoint, &tokenizer)?;
    let template = template.ok_or("the model has no chat template")?;
    for line in std::io::stdin().lines() {
        let case = serde_json::from_str(&line?)?;
        match template.encode(&conversation(&case), &tokenizer) {
            Ok(prompt) => println!("{}", json!({"text": prompt.text, "ids": prompt.tokens})),
            Err(error) => println!("{}", json!({"error": error.to_string()})),
        }
    }
    Ok(())
}

fn conversation(case: &Value) -> Conversation {
    let messages = case["messages"].as_array().into_iter().flatten().map(|message| Message {
        role: message["role"].as_str().unwrap_or_default().into(),
        content: message["content"].as_str().map(Into::into),
        extra: message.as_object().cloned().unwrap_or_default(),
    });
    Conversation {
        messages: messages.collect(),
        tools: case["tools"].as_array().cloned().unwrap_or_default(),
        variables: case["variables"].as_object().cloned().unwrap_or_default(),
        ending: match case["ending"].as_str() {
            Some("closed") => Ending::Closed,
            Some("continue") => Ending::ContinueFinalMessage,
            _ => Ending::GenerationPrompt,
        },
        ..Conversation::default()
    }
}

#[path = "../../../tokenizer/tests/reference/folders.rs"]
mod folders;

mod history;
mod infill;
mod limits;
mod named;
mod rendering;
mod typed_markers;

use tokenmill_chat::prompt::{ChatTemplate, Conversation, Message, PromptError};

use crate::folders::TestFolder;

fn render(source: &str, conversation: &Conversation) -> Result<String, PromptError> {
    let template = ChatTemplate::new(source, &TestFolder::new("llama3").tokenizer())?;
    Ok(template.render(conversation)?.text().to_owned())
}

fn conversation(messages: &[(&str, &str)]) -> Conversation {
    let messages = messages.iter().map(|&(role, content)| Message::new(role, content)).collect();
    Conversation { messages, ..Conversation::default() }
}

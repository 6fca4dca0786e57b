#[path = "../../../tokenizer/tests/reference/folders.rs"]
mod folders;

mod limits;
mod rendering;
mod typed_markers;

use tokenmill_chat::prompt::{Conversation, Message};

fn conversation(messages: &[(&str, &str)]) -> Conversation {
    let messages = messages.iter().map(|&(role, content)| Message::new(role, content)).collect();
    Conversation { messages, ..Conversation::default() }
}

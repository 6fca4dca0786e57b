//! From a conversation's entries to a prompt, with the oldest left out if it must fit the context.

use tokenmill_chat::prompt::{Conversation, Message};
use tokenmill_chat::reply::{Generator, Prompt, Request};

use super::history::{self, Entry};

/// Truncation takes text with more bytes than this for each token of the context to be too long,
/// without tokenizing it.
const MAX_BYTES_PER_TOKEN: usize = 64;

/// What surrounds the entries in a prompt.
pub struct Framing<'a> {
    pub base: Conversation,
    pub instructions: Option<&'a str>,
    pub only_prefills: bool,
    pub drops_old_reasoning: bool,
}

impl Framing<'_> {
    pub fn prompt<'a>(&self, entries: impl Iterator<Item = &'a Entry> + Clone) -> Prompt {
        let media = entries.clone().filter_map(Entry::media).cloned().collect();
        let mut messages = Vec::from_iter(self.instructions.map(|it| Message::new("system", it)));
        messages.extend(history::messages(entries));
        if self.drops_old_reasoning {
            let last_user = messages.iter().rposition(|message| message.role == "user");
            for message in &mut messages[..last_user.unwrap_or(0)] {
                message.extra.shift_remove("reasoning_content");
            }
        }
        // Codex has its instructions computed before the user speaks, which some templates refuse.
        if self.only_prefills && messages.iter().all(|message| message.role != "user") {
            messages.push(Message::new("user", ""));
        }
        Prompt::Conversation(Conversation { messages, media, ..self.base.clone() })
    }

    /// Zero if all entries fit the context. Otherwise the first user message to keep, so that the
    /// reply has room too.
    pub fn cut(&self, entries: &[Entry], request: &Request, generator: &Generator) -> usize {
        let context = generator.engine().context();
        let exceeds = |cut: usize, tokens: usize| {
            let kept = history::truncated(entries, cut);
            let bytes: usize = kept.clone().map(Entry::text_bytes).sum();
            let trial = || Request {
                tool_use: request.tool_use.clone(),
                ..Request::new(self.prompt(kept))
            };
            // Any other fault is reported when the request is submitted.
            bytes > context * MAX_BYTES_PER_TOKEN
                || generator.count_tokens(trial()).is_ok_and(|count| count > tokens)
        };
        if !exceeds(0, context - 1) {
            return 0;
        }
        let room = request.max_tokens.unwrap_or(context).min(context / 4).max(1);
        let cuts: Vec<_> = (0..entries.len()).filter(|&at| entries[at].is_from_user()).collect();
        let first_to_fit = cuts.partition_point(|&cut| exceeds(cut, context - room));
        cuts.get(first_to_fit).or(cuts.last()).copied().unwrap_or(0)
    }
}

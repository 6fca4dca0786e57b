//! Building a response from a reply's deltas, with an event for each change.

use std::collections::HashMap;

use tokenmill_chat::reply::{CallDelta, CallOpening, Delta};
use tokenmill_tokenizer::Tokenizer;

use super::events::{Outbox, ResponseEvent as Event};
use super::free_text::Unwrapper;
use super::object::ResponseStatus::{self, Completed, InProgress};
use super::object::{ItemBody, OutputItem, OutputLogprob, OutputPart, ResponseObject};
use super::store;
use super::tools::Callable;

/// Only the last item of the output can be in progress.
pub struct Transcript {
    pub response: ResponseObject,
    pub outbox: Outbox,
    callables: HashMap<String, Callable>,
    /// For the custom call in progress.
    unwrapper: Unwrapper,
    /// Of tokens whose text has not come yet.
    scores: Vec<OutputLogprob>,
}

impl Transcript {
    pub fn begin(
        response: ResponseObject,
        outbox: Outbox,
        callables: HashMap<String, Callable>,
    ) -> Self {
        let (unwrapper, scores) = Default::default();
        let mut transcript = Self { response, outbox, callables, unwrapper, scores };
        transcript.announce("response.created");
        transcript.announce("response.in_progress");
        transcript
    }

    /// An event with the whole response as it stands.
    pub fn announce(&mut self, kind: &'static str) {
        self.outbox.push(kind, Event { response: Some(&self.response), ..Event::default() });
    }

    pub fn add(&mut self, delta: Delta, tokenizer: &Tokenizer) {
        let scores = delta.tokens.iter().filter_map(|token| token.scores.as_ref());
        self.scores.extend(scores.map(|scores| OutputLogprob::new(scores, tokenizer)));
        if !delta.reasoning.is_empty() {
            if !matches!(self.open_body(), Some(ItemBody::Reasoning { .. })) {
                self.open("rs", ItemBody::Reasoning { summary: Vec::new(), content: Vec::new() });
            }
            self.extend(&delta.reasoning);
        }
        if !delta.text.is_empty() {
            if !matches!(self.open_body(), Some(ItemBody::Message { .. })) {
                self.open_message();
                self.drop_scores_before(&delta.text);
            }
            self.extend(&delta.text);
        }
        if !delta.reasoning.is_empty() || !delta.calls.is_empty() {
            self.scores.clear();
        }
        for CallDelta { opening, arguments, complete, .. } in delta.calls {
            if let Some(opening) = opening {
                self.open_call(opening);
            }
            match self.open_body() {
                Some(ItemBody::FunctionCall { .. }) => self.extend(&arguments),
                Some(ItemBody::CustomToolCall { .. }) => {
                    let text = self.unwrapper.push(&arguments);
                    self.extend(&text);
                }
                _ => continue,
            }
            if complete {
                self.close(Completed);
            }
        }
    }

    /// Gives a reply that says nothing an empty message. Agents would otherwise ask again.
    pub fn ensure_answer(&mut self) {
        if self.response.output.iter().all(|item| matches!(item.body, ItemBody::Reasoning { .. })) {
            self.open_message();
        }
    }

    /// Markers, such as the one that ends thinking, are no part of the message that starts `text`.
    fn drop_scores_before(&mut self, text: &str) {
        let text = text.trim_ascii_start().as_bytes();
        let starts_text = |&at: &usize| {
            let bytes = self.scores[at..].iter().flat_map(|score| &score.chosen.bytes);
            bytes.skip_while(|byte| byte.is_ascii_whitespace()).take(text.len()).eq(text)
        };
        let start = (0..self.scores.len()).rev().find(starts_text);
        self.scores.drain(..start.unwrap_or(0));
    }

    fn open_body(&self) -> Option<&ItemBody> {
        self.response.output.last().filter(|item| item.status == InProgress).map(|item| &item.body)
    }

    fn open_message(&mut self) {
        self.open("msg", ItemBody::Message { role: "assistant", content: Vec::new() });
    }

    fn open_call(&mut self, CallOpening { id: call_id, name }: CallOpening) {
        let tool = self.callables.get(&name);
        let namespace = tool.and_then(|tool| tool.namespace.clone());
        let name = tool.map_or(name, |tool| tool.name.clone());
        if tool.is_some_and(|tool| tool.is_custom) {
            self.unwrapper = Unwrapper::default();
            let input = String::new();
            self.open("ctc", ItemBody::CustomToolCall { call_id, name, namespace, input });
        } else {
            let arguments = String::new();
            self.open("fc", ItemBody::FunctionCall { call_id, name, namespace, arguments });
        }
    }

    fn open(&mut self, prefix: &str, body: ItemBody) {
        self.close(Completed);
        let index = self.response.output.len();
        let id = store::item_id(prefix, &self.response.id, index);
        let mut item = OutputItem { id, status: InProgress, body };
        self.outbox.push("response.output_item.added", about_item(&item, index));
        let text = String::new();
        let opened = match &mut item.body {
            ItemBody::Reasoning { content, .. } => {
                Some((content, OutputPart::ReasoningText { text }))
            }
            ItemBody::Message { content, .. } => {
                let (annotations, logprobs) = Default::default();
                Some((content, OutputPart::OutputText { text, annotations, logprobs }))
            }
            ItemBody::FunctionCall { .. } | ItemBody::CustomToolCall { .. } => None,
        };
        if let Some((content, part)) = opened {
            let event = Event { part: Some(&part), ..within_part(&item.id, index) };
            self.outbox.push("response.content_part.added", event);
            content.push(part);
        }
        self.response.output.push(item);
    }

    /// Adds to the text, arguments or input of the item in progress.
    fn extend(&mut self, piece: &str) {
        let index = self.response.output.len().saturating_sub(1);
        let Some(item) = self.response.output.last_mut().filter(|_| !piece.is_empty()) else {
            return;
        };
        let delta = Some(piece);
        let (of_call, of_part) = (
            Event { delta, ..within_item(&item.id, index) },
            Event { delta, ..within_part(&item.id, index) },
        );
        let whole = match &mut item.body {
            ItemBody::FunctionCall { arguments, .. } => {
                self.outbox.push("response.function_call_arguments.delta", of_call);
                arguments
            }
            ItemBody::CustomToolCall { input, .. } => {
                self.outbox.push("response.custom_tool_call_input.delta", of_call);
                input
            }
            ItemBody::Reasoning { content, .. } | ItemBody::Message { content, .. } => {
                match &mut content[0] {
                    OutputPart::ReasoningText { text } => {
                        self.outbox.push("response.reasoning_text.delta", of_part);
                        text
                    }
                    OutputPart::OutputText { text, logprobs, .. } => {
                        let event = Event { logprobs: Some(&self.scores), ..of_part };
                        self.outbox.push("response.output_text.delta", event);
                        logprobs.append(&mut self.scores);
                        text
                    }
                }
            }
        };
        whole.push_str(piece);
    }

    /// Ends the item in progress, if there is one.
    pub fn close(&mut self, status: ResponseStatus) {
        let index = self.response.output.len().saturating_sub(1);
        let Some(item) = self.response.output.last_mut().filter(|item| item.status == InProgress)
        else {
            return;
        };
        item.status = status;
        let (of_call, of_part) = (within_item(&item.id, index), || within_part(&item.id, index));
        match &item.body {
            ItemBody::FunctionCall { name, arguments, .. } => {
                let event = Event { name: Some(name), arguments: Some(arguments), ..of_call };
                self.outbox.push("response.function_call_arguments.done", event);
            }
            ItemBody::CustomToolCall { input, .. } => {
                let event = Event { input: Some(input), ..of_call };
                self.outbox.push("response.custom_tool_call_input.done", event);
            }
            ItemBody::Reasoning { content, .. } | ItemBody::Message { content, .. } => {
                let part = &content[0];
                let (kind, logprobs) = match part {
                    OutputPart::ReasoningText { .. } => ("response.reasoning_text.done", None),
                    OutputPart::OutputText { logprobs, .. } => {
                        ("response.output_text.done", Some(&logprobs[..]))
                    }
                };
                self.outbox.push(kind, Event { text: Some(part.text()), logprobs, ..of_part() });
                self.outbox
                    .push("response.content_part.done", Event { part: Some(part), ..of_part() });
            }
        }
        self.outbox.push("response.output_item.done", about_item(item, index));
    }
}

fn about_item(item: &OutputItem, index: usize) -> Event<'_> {
    Event { output_index: Some(index), item: Some(item), ..Event::default() }
}

fn within_item(id: &str, index: usize) -> Event<'_> {
    Event { output_index: Some(index), item_id: Some(id), ..Event::default() }
}

fn within_part(id: &str, index: usize) -> Event<'_> {
    Event { content_index: Some(0), ..within_item(id, index) }
}

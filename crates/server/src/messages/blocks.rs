//! Cuts a reply's deltas into content blocks, of which one is open at a time.

use tokenmill_chat::reply::{CallOpening, Delta};

use super::events::{BlockDelta, Input, MessageEvent, OutputBlock};
use super::signature;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Thinking,
    ToolUse,
}

pub struct Blocks {
    /// The index of the open block, or else of the next.
    index: usize,
    open: Option<Kind>,
    /// If thinking is not to be shown, that of the open block.
    omitted: Option<String>,
    events: Vec<MessageEvent>,
}

impl Blocks {
    pub fn new(omits_thinking: bool) -> Self {
        Self { index: 0, open: None, omitted: omits_thinking.then(String::new), events: Vec::new() }
    }

    pub fn events(&mut self, delta: Delta) -> Vec<MessageEvent> {
        if !delta.reasoning.is_empty() {
            self.think(delta.reasoning);
        }
        if !delta.text.is_empty() {
            if self.open != Some(Kind::Text) {
                self.start(Kind::Text, OutputBlock::Text { text: String::new() });
            }
            self.add(BlockDelta::Text { text: delta.text });
        }
        for call in delta.calls {
            if let Some(CallOpening { id, name }) = call.opening {
                self.start(
                    Kind::ToolUse,
                    OutputBlock::ToolUse { id, name, input: Input::default() },
                );
            }
            if !call.arguments.is_empty() {
                self.add(BlockDelta::InputJson { partial_json: call.arguments });
            }
            if call.complete {
                self.stop();
            }
        }
        if delta.finish.is_some() {
            self.stop();
        }
        std::mem::take(&mut self.events)
    }

    fn think(&mut self, thinking: String) {
        if self.open != Some(Kind::Thinking) {
            let empty = OutputBlock::Thinking { thinking: String::new(), signature: String::new() };
            self.start(Kind::Thinking, empty);
        }
        match &mut self.omitted {
            Some(omitted) => *omitted += &thinking,
            None => self.add(BlockDelta::Thinking { thinking }),
        }
    }

    fn start(&mut self, kind: Kind, content_block: OutputBlock) {
        self.stop();
        self.open = Some(kind);
        self.events.push(MessageEvent::ContentBlockStart { index: self.index, content_block });
    }

    fn add(&mut self, delta: BlockDelta) {
        self.events.push(MessageEvent::ContentBlockDelta { index: self.index, delta });
    }

    fn stop(&mut self) {
        let Some(kind) = self.open.take() else { return };
        if kind == Kind::Thinking {
            let omitted = self.omitted.as_mut().map(std::mem::take).unwrap_or_default();
            self.add(BlockDelta::Signature { signature: signature::write(&omitted) });
        }
        self.events.push(MessageEvent::ContentBlockStop { index: self.index });
        self.index += 1;
    }
}

//! One choice's text, split into reasoning, answer and calls.

use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::format::Part;
use tokenmill_tools::{Format, Parser, Piece};

use super::decoder::Decoder;
use super::delta::{CallDelta, CallOpening, Delta, Finish};
use super::stop::StopMatcher;

#[derive(Clone)]
pub(super) struct Splitter {
    parser: Parser,
    format: &'static Format,
    must_call: bool,
    /// Read, and not yet in a delta.
    pieces: Vec<Piece>,
    /// The end of a resumed answer, which the parser holds back and the client has already.
    repeated: String,
    calls: usize,
    complete_calls: usize,
}

impl Splitter {
    pub fn new(parser: Parser, format: &'static Format, must_call: bool) -> Self {
        let (pieces, repeated) = (Vec::new(), String::new());
        Self { parser, format, must_call, pieces, repeated, calls: 0, complete_calls: 0 }
    }

    /// Goes on from an answer's first tokens. Of those, only a call that they leave open is given
    /// out, because the rest of it would be of no use alone.
    pub fn after(mut self, resumed: &[u32], tokenizer: &Tokenizer) -> Self {
        let mut decoder = Decoder::new(false);
        for &token in resumed {
            let (bytes, mut text) = (tokenizer.token_bytes(token), String::new());
            decoder.push(bytes, &mut text);
            self.read(&text, tokenizer.is_control(token));
        }
        let is_within_call = |piece: &&Piece| matches!(piece, Piece::Call(_) | Piece::Arguments(_));
        let open = self.pieces.iter().rev().take_while(is_within_call).count();
        self.pieces.drain(..self.pieces.len() - open);
        let mut held = Vec::new();
        self.parser.clone().finish(&mut held);
        if let [Piece::Text(text) | Piece::Reasoning(text)] = &mut held[..] {
            self.repeated = std::mem::take(text);
        }
        self
    }

    pub fn is_thinking(&self) -> bool {
        self.parser.is_thinking()
    }

    pub fn read(&mut self, text: &str, is_control: bool) {
        self.parser.push(text, is_control, &mut self.pieces);
    }

    /// A call that is cut off before its arguments is neither a call nor text.
    pub fn read_end(&mut self, reason: Finish) {
        let mut held = Vec::new();
        self.parser.finish(&mut held);
        let first = self.format.opening.first().or(self.format.layouts[0].first());
        held.retain(|piece| match (piece, first) {
            (Piece::Text(_), _) if self.must_call => false,
            _ if reason != Finish::Length => true,
            (Piece::Text(text) | Piece::Reasoning(text), Some(Part::Marker(marker))) => {
                self.calls == 0 && !text.trim_start().starts_with(marker)
            }
            _ => true,
        });
        self.pieces.extend(held);
    }

    /// Moves what has been read into `delta`. Only the answer passes through `stops`; returns true
    /// if one of them is complete.
    pub fn write(&mut self, stops: &mut StopMatcher, may_stop: bool, delta: &mut Delta) -> bool {
        for piece in std::mem::take(&mut self.pieces) {
            if !matches!(piece, Piece::Text(_)) {
                stops.finish(&mut delta.text);
            }
            match piece {
                Piece::Text(text) => {
                    if stops.push(self.unrepeated(&text), may_stop, &mut delta.text) {
                        return true;
                    }
                }
                Piece::Reasoning(text) => delta.reasoning += self.unrepeated(&text),
                Piece::Call(name) => {
                    self.repeated.clear();
                    self.calls += 1;
                    let opening = Some(CallOpening { id: self.format.call_id(), name });
                    delta.add_call(CallDelta { opening, ..self.latest_call() });
                }
                Piece::Arguments(arguments) => {
                    delta.add_call(CallDelta { arguments, ..self.latest_call() });
                }
                Piece::CallEnd => {
                    self.complete_calls += 1;
                    delta.add_call(CallDelta { complete: true, ..self.latest_call() });
                }
            }
        }
        false
    }

    /// What a choice that ends for this `reason` reports.
    pub fn finish(&self, reason: Finish) -> Finish {
        match reason {
            _ if self.complete_calls < self.calls => Finish::Length,
            Finish::Stop if self.calls > 0 => Finish::ToolCalls,
            same => same,
        }
    }

    fn latest_call(&self) -> CallDelta {
        CallDelta { index: self.calls.saturating_sub(1), ..CallDelta::default() }
    }

    fn unrepeated<'a>(&mut self, text: &'a str) -> &'a str {
        let repeated = std::mem::take(&mut self.repeated);
        if let Some(later) = repeated.strip_prefix(text) {
            self.repeated = later.into();
            return "";
        }
        text.strip_prefix(&repeated).unwrap_or(text)
    }
}

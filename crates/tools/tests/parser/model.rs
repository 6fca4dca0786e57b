//! A syntax over a toy vocabulary, and a reply folded from the parser's pieces.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::format::{THINK_BRACKETS, THINK_TAGS, THOUGHT_CHANNEL};
use tokenmill_tools::{Format, Parser, Piece, Start, Syntax, Tool};

pub const MARKERS: &str = "<tool_call> </tool_call> <think> </think> <|tool_call> <tool_call|> \
    <|\"|> <|channel> <channel|> <|tool_response> <|start|> <|channel|> <|message|> <|constrain|> \
    <|end|> <|call|> <|return|> [TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK] <|python_tag|> \
    <|eom_id|> <|im_end|>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Markers {
    Control,
    Added,
    Spelled,
}

pub fn tokenizer(markers: Markers) -> Tokenizer {
    let added = MARKERS.split(' ').zip(1..).filter(|_| markers != Markers::Spelled);
    let added = added.map(|(text, id)| {
        json!({"id": id, "content": text, "special": markers == Markers::Control,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let model = json!({"type": "BPE", "vocab": {"a": 0}, "merges": []});
    let file = json!({"version": "1.0", "added_tokens": added.collect::<Value>(), "model": model});
    Tokenizer::from_json(&file.to_string()).unwrap()
}

pub struct Model {
    pub syntax: Syntax,
    pub markers: Markers,
    pub tools: Option<Arc<[Tool]>>,
    pub start: Start,
}

impl Model {
    /// It is offered the tools `f` and `g`.
    pub fn new(format: &str, markers: Markers) -> Self {
        let thinking = match format {
            "gemma" => &THOUGHT_CHANNEL,
            _ if format.starts_with("mistral") => &THINK_BRACKETS,
            _ => &THINK_TAGS,
        };
        let format = Format::named(format).unwrap();
        let syntax = Syntax::new(format, Some(thinking), &tokenizer(markers));
        let mut model = Self { syntax, markers, tools: None, start: Start::Turn };
        model.offer(json!({"properties": {"k": {"type": "string"}, "n": {"type": "integer"}}}));
        model
    }

    pub fn offer(&mut self, parameters: Value) {
        let tool = |name| json!({"function": {"name": name, "parameters": parameters}});
        self.tools = Some(Tool::list(&["f", "g"].map(tool)).unwrap().into());
    }

    pub fn parser(&self) -> Parser {
        Parser::new(&self.syntax, self.tools.clone(), self.start)
    }

    /// Parses `output` in tokens that end at the byte offsets `is_cut` picks, and at control tokens.
    pub fn parse_cut(&self, output: &str, mut is_cut: impl FnMut(usize) -> bool) -> Reply {
        let mut parser = self.parser().keeping_control_tokens(true);
        let mut reply = Reply::default();
        let (mut start, mut end) = (0, 0);
        while let Some(character) = output[end..].chars().next() {
            let mut controls = MARKERS.split(' ').filter(|_| self.markers == Markers::Control);
            let control = controls.find(|marker| output[end..].starts_with(marker));
            if control.is_some() || is_cut(end) {
                reply.push(&mut parser, &output[start..end], false);
                start = end;
            }
            end += control.map_or(character.len_utf8(), str::len);
            if let Some(control) = control {
                reply.push(&mut parser, control, true);
                start = end;
            }
        }
        reply.push(&mut parser, &output[start..], false);
        reply.finish(&mut parser);
        reply
    }

    /// The reply, which must be the same whole, cut in two at every place, and cut everywhere.
    pub fn parse(&self, output: &str) -> Reply {
        let whole = self.parse_cut(output, |_| false);
        for (cut, _) in output.char_indices() {
            assert_eq!(self.parse_cut(output, |at| at == cut), whole, "{output:?} cut at {cut}");
        }
        assert_eq!(self.parse_cut(output, |_| true), whole, "{output:?} cut everywhere");
        whole
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: String,
    pub is_whole: bool,
}

impl Reply {
    pub fn new(reasoning: &str, text: &str, calls: &[(&str, &str)]) -> Self {
        let calls = calls.iter().map(|&(name, arguments)| Call {
            name: name.into(),
            arguments: arguments.into(),
            is_whole: true,
        });
        Self { reasoning: reasoning.into(), text: text.into(), calls: calls.collect() }
    }

    /// The same with its last call left open.
    pub fn broken_off(mut self) -> Self {
        self.calls.last_mut().unwrap().is_whole = false;
        self
    }

    pub fn push(&mut self, parser: &mut Parser, text: &str, is_control: bool) {
        let mut pieces = Vec::new();
        parser.push(text, is_control, &mut pieces);
        self.fold(pieces);
    }

    pub fn finish(&mut self, parser: &mut Parser) {
        let mut pieces = Vec::new();
        parser.finish(&mut pieces);
        self.fold(pieces);
    }

    fn fold(&mut self, pieces: Vec<Piece>) {
        for piece in pieces {
            let open = self.calls.last_mut().filter(|call| !call.is_whole);
            match piece {
                Piece::Reasoning(text) => self.reasoning += &text,
                Piece::Text(text) => self.text += &text,
                Piece::Arguments(text) => open.unwrap().arguments += &text,
                Piece::CallEnd => open.unwrap().is_whole = true,
                Piece::Call(name) => {
                    self.calls.push(Call { name, arguments: String::new(), is_whole: false });
                }
            }
        }
    }
}

/// Checks a reply with each kind of marker and at every cut.
#[track_caller]
pub fn check(format: &str, output: &str, expected: Reply) {
    for markers in [Markers::Control, Markers::Added, Markers::Spelled] {
        assert_eq!(Model::new(format, markers).parse(output), expected, "{markers:?}: {output:?}");
    }
}

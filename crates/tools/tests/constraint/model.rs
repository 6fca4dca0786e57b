//! A small vocabulary with each kind of marker, and a request to try texts on.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::{Map, Value, json};
use tokenmill_formats::Checkpoint;
use tokenmill_grammar::{Compiler, Grammar};
use tokenmill_sampling::Constraint;
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::constraint::{self, BuildError, Demands};
use tokenmill_tools::format::{THINK_BRACKETS, THINK_TAGS, THOUGHT_CHANNEL};
use tokenmill_tools::{Format, Parser, Piece, Start, Syntax, Tool};

pub const END: &str = "<|im_end|>";
const MARKERS: &str = "<tool_call> </tool_call> <think> </think> <|tool_call> <tool_call|> <|\"|> \
    <|channel> <channel|> <|start|> <|channel|> <|message|> <|constrain|> <|end|> [TOOL_CALLS] \
    [ARGS] [CALL_ID] [THINK] [/THINK] <|python_tag|> <|tool_response>";

/// Many of these run across the end of a marker or of a value.
const WORDS: &str = ">\n|>\n\n|>{\"|>x|><|]{|][|]get|\":|\":{\"|\": |\",|\"}|}}|}},|}]|{\"| {\"|{}|\
    \n\n|\n</|</parameter>|parameter|tool_call|name|get|_x|=get|true|null|12|é";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Markers {
    Control,
    Added,
    Spelled,
}

pub const KINDS: [Markers; 3] = [Markers::Control, Markers::Added, Markers::Spelled];

static COMPILERS: LazyLock<[Compiler; 3]> = LazyLock::new(|| KINDS.map(compiler));

/// Ids below 256 are the bytes.
fn compiler(markers: Markers) -> Compiler {
    let is_shown = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
    let letter = |byte: u8| match is_shown(&byte) {
        true => char::from(byte),
        false => char::from_u32(256 + (0..byte).filter(|b| !is_shown(b)).count() as u32).unwrap(),
    };
    let words = WORDS.split('|').map(|word| word.bytes().map(letter).collect::<String>());
    let tokens = (0..=255).map(|byte| letter(byte).to_string()).chain(words);
    let vocab: Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, json!(id))).collect();
    let controls = [END, "<|call|>", "<|pad|>"].map(|text| (text, true));
    let own = MARKERS.split(' ').filter(|_| markers != Markers::Spelled);
    let added = controls.into_iter().chain(own.map(|text| (text, markers == Markers::Control)));
    let added = added.zip(vocab.len()..).map(|((content, special), id)| {
        json!({"id": id, "content": content, "special": special, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false})
    });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let tokenizer = json!({
        "added_tokens": added.collect::<Vec<_>>(), "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "ignore_merges": true},
    });
    let folder = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/llama3/hf");
    fs::copy(fixture.join("model.safetensors"), folder.path().join("model.safetensors")).unwrap();
    let config = json!({"eos_token_id": vocab.len()});
    for (name, value) in
        [("tokenizer", &tokenizer), ("config", &config), ("generation_config", &config)]
    {
        fs::write(folder.path().join(name).with_extension("json"), value.to_string()).unwrap();
    }
    let tokenizer = Tokenizer::from_checkpoint(&Checkpoint::open(folder.path()).unwrap()).unwrap();
    let size = tokenizer.vocab_size();
    Compiler::new(Arc::new(tokenizer), size)
}

#[derive(Clone)]
pub struct Request {
    pub compiler: &'static Compiler,
    pub syntax: Syntax,
    pub start: Start,
    pub tools: Vec<Tool>,
    pub callable: Vec<usize>,
    pub required: bool,
    pub parallel: bool,
    pub answer: Option<Grammar>,
    pub limit: Option<usize>,
    pub sentence: Option<&'static str>,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub raw: String,
    pub reasoning: String,
    pub text: String,
    /// Each with its name, its arguments and whether they are whole.
    pub calls: Vec<(String, String, bool)>,
}

impl Request {
    /// The tools are `get` and `get_x`, each with an integer `n`.
    pub fn new(format: &str, markers: Markers) -> Self {
        let thinking = match format {
            "gemma" => &THOUGHT_CHANNEL,
            _ if format.starts_with("mistral") => &THINK_BRACKETS,
            _ => &THINK_TAGS,
        };
        let compiler = &COMPILERS[markers as usize];
        let syntax =
            Syntax::new(Format::named(format).unwrap(), Some(thinking), compiler.tokenizer());
        let parameters = json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]});
        let tool =
            |name: &str| Tool { name: name.into(), parameters: parameters.clone(), strict: true };
        Self {
            compiler,
            syntax,
            start: Start::Turn,
            tools: vec![tool("get"), tool("get_x")],
            callable: vec![0, 1],
            required: false,
            parallel: true,
            answer: None,
            limit: None,
            sentence: None,
        }
    }

    /// Requires one call to a tool `get` with this schema.
    pub fn with_tool(self, parameters: Value, strict: bool) -> Self {
        let tools = vec![Tool { name: "get".into(), parameters, strict }];
        Self {
            tools,
            callable: vec![0],
            required: true,
            parallel: false,
            start: Start::Turn,
            ..self
        }
    }

    pub fn without_tools(self) -> Self {
        Self { tools: Vec::new(), callable: Vec::new(), ..self }
    }

    pub fn try_build(&self) -> Result<Option<Box<dyn Constraint>>, BuildError> {
        let demands = Demands {
            syntax: &self.syntax,
            start: self.start,
            tools: &self.tools,
            callable: &self.callable,
            required: self.required,
            parallel: self.parallel,
            answer: self.answer.as_ref(),
            max_thinking_tokens: self.limit,
            stop_sentence: self.sentence,
        };
        constraint::build(self.compiler, demands)
    }

    pub fn build(&self) -> Box<dyn Constraint> {
        self.try_build()
            .unwrap_or_else(|error| panic!("{}: {error}", self.syntax.format.name))
            .unwrap()
    }

    pub fn bytes(&self, token: u32) -> &'static [u8] {
        self.compiler.tokenizer().token_bytes(token)
    }

    /// The longest tokens that spell `text`.
    pub fn tokens(&self, text: &str) -> Vec<u32> {
        let (mut rest, mut tokens) = (text.as_bytes(), Vec::new());
        while !rest.is_empty() {
            tokens.push(self.spellings(rest)[0]);
            rest = &rest[self.bytes(tokens[tokens.len() - 1]).len()..];
        }
        tokens
    }

    /// The tokens that `text` starts with, longest first.
    fn spellings(&self, text: &[u8]) -> Vec<u32> {
        let tokenizer = self.compiler.tokenizer();
        let is_taught =
            |text: &[u8]| self.syntax.format.is_generic() && text.ends_with(b"tool_call>");
        let starts_marker = |text: &[u8]| {
            let mut markers = tokenizer.control_markers().iter().map(String::as_bytes);
            markers.any(|marker| text.starts_with(marker) && !is_taught(marker))
        };
        let longer = (256..self.compiler.vocab_size() as u32).filter(|&token| {
            let bytes = self.bytes(token);
            text.starts_with(bytes)
                && !(tokenizer.is_control(token) && is_taught(bytes))
                && !(1..bytes.len()).any(|offset| starts_marker(&text[offset..]))
        });
        let mut tokens: Vec<_> = longer.chain([text[0].into()]).collect();
        tokens.sort_by_key(|&token| std::cmp::Reverse(self.bytes(token).len()));
        tokens
    }

    /// Writes `text` with the longest allowed tokens. A control token has no other spelling.
    pub fn feed(&self, constraint: &mut dyn Constraint, text: &str) -> bool {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let mut options = self.spellings(rest);
            if self.compiler.tokenizer().is_control(options[0]) {
                options.truncate(1);
            }
            let allowed = allowed(constraint);
            let Some(&token) = options.iter().find(|token| allowed.contains(token)) else {
                return false;
            };
            constraint.accept(token).unwrap();
            rest = &rest[self.bytes(token).len()..];
        }
        true
    }

    /// Checks whole replies, given without their end token.
    #[track_caller]
    pub fn check(&self, valid: &[&str], invalid: &[&str]) {
        let (start, name) = (self.build(), self.syntax.format.name);
        let accepts = |text: &str| self.feed(&mut *start.fork(), &[text, END].concat());
        for text in valid {
            assert!(accepts(text), "{name}: {text:?} was refused");
        }
        for text in invalid {
            assert!(!accepts(text), "{name}: {text:?} was accepted");
        }
    }

    /// Draws allowed tokens until one ends the reply. Where it can, it often writes one of
    /// `phrases`, or some of one.
    pub fn walk(&self, start: &dyn Constraint, phrases: &[String], rng: &mut Rng) -> Option<Reply> {
        let ends = self.syntax.end_tokens(self.compiler.tokenizer());
        let (mut constraint, mut tokens, mut planned) = (start.fork(), Vec::new(), Vec::new());
        for _ in 0..3000 {
            let options = allowed(&mut *constraint);
            assert!(!options.is_empty(), "a dead end after {:?}", self.parse(&tokens).raw);
            if rng.u8(..50) == 0
                && let Some(first) = constraint.forced().first()
            {
                assert!(options.contains(first));
            }
            if planned.is_empty() && rng.u8(..3) == 0 {
                planned = self.tokens(rng.choice(phrases).unwrap());
                planned.reverse();
            }
            let mut wanted = planned.pop().filter(|token| options.contains(token));
            if wanted.is_none() {
                planned.clear();
                let closes = |token: &u32| {
                    ends.contains(token)
                        || self.bytes(*token).iter().any(|byte| b"\"}],<>\n".contains(byte))
                };
                wanted = rng
                    .choice(options.iter().copied().filter(closes).collect::<Vec<_>>())
                    .filter(|_| rng.bool());
            }
            let token = wanted.or_else(|| rng.choice(options)).unwrap();
            constraint
                .accept(token)
                .unwrap_or_else(|error| panic!("{error} after {:?}", self.parse(&tokens).raw));
            if ends.contains(&token) {
                return Some(self.parse(&tokens));
            }
            tokens.push(token);
        }
        None
    }

    pub fn parse(&self, tokens: &[u32]) -> Reply {
        let tools = (!self.tools.is_empty()).then(|| self.tools.clone().into());
        let mut parser =
            Parser::new(&self.syntax, tools, self.start).with_answer_grammar(self.answer.is_some());
        let (mut reply, mut pieces) = (Reply::default(), Vec::new());
        let is_control = |token: &u32| self.compiler.tokenizer().is_control(*token);
        for run in tokens.chunk_by(|a, b| !is_control(a) && !is_control(b)) {
            let bytes: Vec<_> = run.iter().flat_map(|&token| self.bytes(token)).copied().collect();
            let text = String::from_utf8_lossy(&bytes);
            parser.push(&text, is_control(&run[0]), &mut pieces);
            reply.raw += &text;
        }
        parser.finish(&mut pieces);
        for piece in pieces {
            match piece {
                Piece::Reasoning(text) => reply.reasoning += &text,
                Piece::Text(text) => reply.text += &text,
                Piece::Call(name) => reply.calls.push((name, String::new(), false)),
                Piece::Arguments(text) => reply.calls.last_mut().unwrap().1 += &text,
                Piece::CallEnd => reply.calls.last_mut().unwrap().2 = true,
            }
        }
        reply
    }
}

pub fn allowed(constraint: &mut dyn Constraint) -> Vec<u32> {
    let words = constraint.allowed().unwrap();
    (0..words.len() as u32 * 32)
        .filter(|id| words[*id as usize / 32] >> (id % 32) & 1 == 1)
        .collect()
}

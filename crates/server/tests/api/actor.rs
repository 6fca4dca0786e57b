//! A model that tries to say its line, whatever the prompt, for tests of tools and reasoning.
//!
//! Its turn starts at the last [`GO`]. Where a grammar forbids the line's next token, it takes what
//! ends the reply soonest, and then tries again. A forced marker moves it on to that marker.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tokenmill_engine::EngineOptions;
use tokenmill_server::Settings;

use crate::client::Client;
use crate::model::{END, GO, Setup, VOCAB};

/// Knows tools in the `<tool_call>` JSON format, and `<think>`. Like Qwen's, it closes the thinking
/// if `enable_thinking` is false. With the variable `opens_thinking` it opens it.
pub const AGENT_TEMPLATE: &str = r#"
{%- if reasoning_effort is defined %}effort: {{ reasoning_effort }}<end>{% endif %}
{%- if tools %}tools: {{ tools | tojson }} Call one with <tool_call>
{"name": NAME, "arguments": ARGUMENTS}
</tool_call><end>{% endif %}
{%- for m in messages %}
  {%- if m.role == 'assistant' %}<go>
    {%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
    {{- m.content or '' }}
    {%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}
  {%- elif m.role == 'tool' %}tool {{ m.tool_call_id }}: {{ m.content }}
  {%- else %}{{ m.role }}: {{ m.content }}{% endif %}<end>
{%- endfor %}
{%- if add_generation_prompt %}<go>
  {%- if enable_thinking is false %}<think></think>{% elif opens_thinking %}<think>{% endif %}
{%- endif %}"#;

const AGENT_MARKERS: &[&str] = &["<think>", "</think>", "<tool_call>", "</tool_call>"];
/// In falling order of preference.
const CLOSERS: &[u8] = b"}]\"0,:{[";

#[derive(Clone)]
pub struct Actor {
    /// The text of each id from [`END`] on.
    markers: Arc<[&'static str]>,
    line: Arc<Mutex<Vec<u32>>>,
    heard: Arc<Mutex<Vec<u32>>>,
    /// Of the latest step. Going on from it spares a long reply from being read again at each token.
    progress: Arc<Mutex<Progress>>,
}

/// What a turn holds so far.
#[derive(Default)]
struct Progress {
    history: Vec<u32>,
    /// Where the turn starts in `history`.
    turn: usize,
    /// How much of the line has been said or skipped.
    done: usize,
    is_quoting: bool,
    markers: Vec<u32>,
}

impl Progress {
    fn push(&mut self, token: u32, line: &[u32]) {
        self.history.push(token);
        if token == GO {
            let history = std::mem::take(&mut self.history);
            *self = Self { turn: history.len(), history, ..Self::default() };
            return;
        }
        let rest = &line[self.done..];
        let reach = if token >= END { rest.len() } else { 1 };
        if let Some(at) = rest.iter().take(reach).position(|&next| next == token) {
            self.done += at + 1;
        }
        self.is_quoting ^= token == u32::from(b'"');
        if token >= END {
            self.markers.push(token);
        }
    }
}

impl Actor {
    /// A server with [`AGENT_TEMPLATE`].
    pub fn start() -> (Client, Self) {
        Self::configured(Settings::default())
    }

    pub fn configured(settings: Settings) -> (Client, Self) {
        let (setup, actor) = Self::agent();
        (Client::configured(settings, setup), actor)
    }

    pub fn agent() -> (Setup, Self) {
        Self::setup(AGENT_TEMPLATE, AGENT_MARKERS, false)
    }

    /// A model with a token for each of `markers`, and a context of 8192. Other tokens are bytes.
    pub fn setup(
        template: &'static str,
        markers: &[&'static str],
        are_control: bool,
    ) -> (Setup, Self) {
        let actor = Self {
            markers: [&["<end>", "<go>", "<mark>"], markers].concat().into(),
            line: Arc::default(),
            heard: Arc::default(),
            progress: Arc::default(),
        };
        let mut setup = Setup {
            options: EngineOptions { context: 8192, ..EngineOptions::default() },
            template: Some(template),
            actor: Some(actor.clone()),
            ..Setup::default()
        };
        let added = markers.iter().zip(VOCAB..).map(|(content, id)| {
            json!({"id": id, "content": content, "special": are_control, "normalized": false,
                   "single_word": false, "lstrip": false, "rstrip": false})
        });
        setup.tokenizer["added_tokens"].as_array_mut().unwrap().extend(added);
        (setup, actor)
    }

    /// Sets the reply to every request from now on. [`END`] follows it.
    pub fn will_say(&self, line: &str) {
        let mut own = self.line.lock().unwrap();
        *own = self.encode(line);
        *self.progress.lock().unwrap() = Progress::default();
    }

    /// The latest prompt, up to the start of the model's turn.
    pub fn heard(&self) -> String {
        let spell = |&id: &u32| match id.checked_sub(END) {
            Some(marker) => self.markers[marker as usize].as_bytes().to_vec(),
            None => vec![id as u8],
        };
        String::from_utf8(self.heard.lock().unwrap().iter().flat_map(spell).collect()).unwrap()
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        let (mut rest, mut ids) = (text.as_bytes(), Vec::new());
        while let Some(&byte) = rest.first() {
            let marker =
                self.markers.iter().zip(END..).find(|it| rest.starts_with(it.0.as_bytes()));
            let (length, id) = marker.map_or((1, byte.into()), |(marker, id)| (marker.len(), id));
            ids.push(id);
            rest = &rest[length..];
        }
        ids
    }

    pub fn vocab_size(&self) -> usize {
        END as usize + self.markers.len()
    }

    pub fn logits(&self, history: &[u32]) -> Vec<f32> {
        let (line, mut progress) = (self.line.lock().unwrap(), self.progress.lock().unwrap());
        if !history.starts_with(&progress.history) {
            *progress = Progress::default();
        }
        for &token in &history[progress.history.len()..] {
            progress.push(token, &line);
        }
        history[..progress.turn].clone_into(&mut self.heard.lock().unwrap());
        let rest = &line[progress.done..];
        let quote = progress.is_quoting.then_some(b'"'.into());
        let markers = (VOCAB as u32..self.vocab_size() as u32).rev();
        let (used, fresh): (Vec<_>, Vec<_>) = markers.partition(|it| progress.markers.contains(it));
        let closers = CLOSERS.iter().map(|&byte| byte.into());
        let liked = rest.first().copied().into_iter().chain([END]).chain(quote).chain(fresh);
        let liked = liked.chain(closers).chain(used).chain((0..127).rev());
        let mut logits = vec![-30_000.0; self.vocab_size()];
        for (place, token) in liked.enumerate() {
            logits[token as usize] = (-100.0 * place as f32).max(logits[token as usize]);
        }
        logits
    }
}

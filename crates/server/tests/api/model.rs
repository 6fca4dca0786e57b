//! A model whose replies the tests choose.
//!
//! After [`GO`] it repeats the tokens that came before it, and then says [`END`]. Without [`GO`] it
//! babbles lower-case letters, with logits that depend on everything so far.

use std::fs;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::{Format, Generator, SamplingOverrides, TemplateSettings};
use tokenmill_engine::{
    Batch, Core, CoreError, DraftSource, Drafting, Engine, EngineOptions, Memory, PAGE_TOKENS,
    Page, PageKind,
};
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use crate::actor::Actor;

// Ids below 256 are bytes.
pub const ANN: u32 = 256;
pub const QUESTION_NEWLINE: u32 = 257;
pub const END: u32 = 258;
pub const GO: u32 = 259;
pub const MARK: u32 = 260;
pub const VOCAB: usize = 261;

/// Runs before each step, with its tokens, to delay or fail it.
type Hook = Box<dyn FnMut(&[u32]) -> Result<(), CoreError> + Send>;

pub struct Setup {
    pub options: EngineOptions,
    pub tokenizer: Value,
    pub template: Option<&'static str>,
    /// A named format, in place of `template`.
    pub format: Option<&'static str>,
    pub template_settings: TemplateSettings,
    pub generation_config: Value,
    pub hook: Hook,
    /// Gives the logits, in place of [`logits`].
    pub actor: Option<Actor>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            options: EngineOptions { context: 256, ..EngineOptions::default() },
            tokenizer: byte_level_tokenizer(),
            template: Some("{% for message in messages %}{{ message.content }}{% endfor %}<go>"),
            format: None,
            template_settings: TemplateSettings::default(),
            generation_config: json!({}),
            hook: Box::new(|_| Ok(())),
            actor: None,
        }
    }
}

impl Setup {
    /// A model that gives `template` tools and calls as they are, whatever it does with them.
    pub fn with_tools_for(template: &'static str) -> Self {
        let tool_format = Format::named("hermes");
        let template_settings = TemplateSettings { tool_format, ..TemplateSettings::default() };
        Self { template: Some(template), template_settings, ..Self::default() }
    }

    pub fn load(mut self) -> Generator {
        let hook = std::mem::replace(&mut self.hook, Box::new(|_| Ok(())));
        let core =
            Scripted { actor: self.actor.take(), ..Scripted::new(self.options.context, 1.0, hook) };
        let engine = Engine::start(core, std::mem::take(&mut self.options)).unwrap();
        self.load_over(engine)
    }

    /// Writes the model's files and loads them as a real model's are.
    pub fn load_over(mut self, engine: Engine) -> Generator {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
        self.generation_config["eos_token_id"] = END.into();
        write("config.json", b"{}");
        write("generation_config.json", self.generation_config.to_string().as_bytes());
        write("tokenizer.json", self.tokenizer.to_string().as_bytes());
        write("model.safetensors", b"\x02\0\0\0\0\0\0\0{}");
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let tokenizer = Tokenizer::from_checkpoint(&checkpoint).unwrap();
        let template = self.template.map(|source| ChatTemplate::new(source, &tokenizer).unwrap());
        let template =
            self.format.map(|it| ChatTemplate::named(it, &tokenizer).unwrap()).or(template);
        let defaults = SamplingOverrides::from_checkpoint(&checkpoint).unwrap();
        Generator::new(engine, Arc::new(tokenizer), template, defaults)
            .with_template_settings(self.template_settings)
    }
}

/// A draft model whose logits are half of the model's.
pub fn half_as_sure() -> Drafting {
    let core = Scripted::new(Setup::default().options.context, 0.5, Box::new(|_| Ok(())));
    Drafting { source: DraftSource::Model(Box::new(core)), fixed_tokens: Some(3) }
}

/// Byte-level BPE with no merges, so that text encodes to its bytes.
fn byte_level_tokenizer() -> Value {
    let mut stand_ins = (256..).filter_map(char::from_u32);
    let mut vocab: Map<String, Value> = (0..=255u8)
        .map(|byte| match byte {
            33..=126 | 161..=172 | 174.. => (char::from(byte).to_string(), byte.into()),
            _ => (stand_ins.next().unwrap().to_string(), byte.into()),
        })
        .collect();
    vocab.extend([("ĠAnn".into(), ANN.into()), ("?Ċ".into(), QUESTION_NEWLINE.into())]);
    let added = [(END, "<end>"), (GO, "<go>"), (MARK, "<mark>")].map(|(id, content)| {
        json!({"id": id, "content": content, "special": true, "normalized": false,
               "single_word": false, "lstrip": false, "rstrip": false})
    });
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    json!({
        "added_tokens": added, "pre_tokenizer": byte_level, "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}

/// The same ids in SentencePiece's manner: [`MARK`] and a space are put before each text.
pub fn sentencepiece_tokenizer() -> Value {
    let mut vocab: Map<String, Value> =
        (0..=255u8).map(|byte| (format!("<0x{byte:02X}>"), byte.into())).collect();
    vocab.extend([("▁Ann".into(), ANN.into()), ("▁".into(), QUESTION_NEWLINE.into())]);
    let marks = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"});
    let single = json!([{"SpecialToken": {"id": "<mark>", "type_id": 0}},
                        {"Sequence": {"id": "A", "type_id": 0}}]);
    let mark = json!({"<mark>": {"id": "<mark>", "ids": [MARK], "tokens": ["<mark>"]}});
    json!({
        "added_tokens": byte_level_tokenizer()["added_tokens"], "pre_tokenizer": marks,
        "decoder": {"type": "Sequence", "decoders": [marks, {"type": "ByteFallback"}]},
        "post_processor":
            {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": mark},
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
    })
}

pub fn logits(history: &[u32]) -> Vec<f32> {
    let mut logits = vec![-60.0; VOCAB];
    if let Some(go) = history.iter().position(|&token| token == GO) {
        let next = *history[..go].get(history.len() - go - 1).unwrap_or(&END);
        // Two runners-up that both print as U+FFFD.
        (logits[0x80], logits[0x81]) = (-40.0, -45.0);
        logits[next as usize] = 0.0;
    } else {
        let seed =
            history.iter().fold(1u64, |hash, &token| hash.wrapping_mul(263) ^ u64::from(token));
        let mut rng = fastrand::Rng::with_seed(seed);
        logits[b'a'.into()..=b'z'.into()].fill_with(|| 1.0 + rng.f32());
    }
    logits
}

pub struct Scripted {
    memory: Memory,
    /// Each slot holds its token.
    pages: Vec<[u32; PAGE_TOKENS]>,
    logits: Vec<f32>,
    factor: f32,
    hook: Hook,
    actor: Option<Actor>,
}

impl Scripted {
    pub fn new(context: usize, factor: f32, hook: Hook) -> Self {
        let pages = 8 * context.div_ceil(PAGE_TOKENS);
        let (memory, pages) = (Memory::new(pages), vec![[0; PAGE_TOKENS]; pages]);
        Self { memory, pages, logits: Vec::new(), factor, hook, actor: None }
    }
}

impl Core for Scripted {
    fn vocab_size(&self) -> usize {
        self.actor.as_ref().map_or(VOCAB, Actor::vocab_size)
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        for (_, from, to) in self.memory.take_copies() {
            self.pages[to as usize] = self.pages[from as usize];
        }
        (self.hook)(batch.tokens())?;
        self.logits.clear();
        for span in batch.spans() {
            let table = self.memory.page_table(span.sequence);
            let mut history = Vec::with_capacity(table.len() * PAGE_TOKENS);
            table.iter().for_each(|&page| history.extend_from_slice(&self.pages[page as usize]));
            history.truncate(self.memory.len(span.sequence));
            for row in span.rows.clone() {
                let (slot, token) = (history.len(), batch.tokens()[row]);
                self.pages[table[slot / PAGE_TOKENS] as usize][slot % PAGE_TOKENS] = token;
                history.push(token);
                if batch.logit_rows().contains(&(row as u32)) {
                    let logits = match &self.actor {
                        Some(actor) => actor.logits(&history),
                        None => logits(&history),
                    };
                    self.logits.extend(logits.iter().map(|logit| logit * self.factor));
                }
            }
            self.memory.advance(span.sequence, span.rows.len());
        }
        Ok(&self.logits)
    }

    fn save_page(&mut self, _: PageKind, _: Page) -> Result<Vec<u8>, CoreError> {
        unreachable!("these tests have no disk cache")
    }

    fn restore_page(&mut self, _: PageKind, _: Page, _: &[u8]) -> bool {
        unreachable!("these tests have no disk cache")
    }
}

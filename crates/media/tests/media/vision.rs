//! Tiny vision models against transformers, from file to logits.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, from_value};
use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_media::{Bitmap, Limits, Piece, Processor};
use tokenmill_model::{
    Batch, CacheType, Context, LoadOptions, MediaSpan, Modality, Model, Tower, TowerRunner,
};
use tokenmill_tokenizer::Tokenizer;

use crate::videos::has_ffmpeg;

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(path)
}

struct Loaded {
    model: Arc<Model>,
    tokenizer: Tokenizer,
    processor: Processor,
    runner: TowerRunner,
    is_causal: bool,
}

impl Loaded {
    fn new(files: [PathBuf; 2]) -> Self {
        let [text, vision] = files.map(|file| Checkpoint::open(&file).unwrap());
        let (cpu, options) = (Arc::new(Cpu::new(2)), LoadOptions::default());
        let model = Arc::new(Model::load(&text, cpu.clone(), &options).unwrap());
        let tower = Arc::new(Tower::load(&vision, cpu, &options).unwrap().unwrap());
        tower.info().check_fits(model.info()).unwrap();
        let tokenizer = Tokenizer::from_checkpoint(&text).unwrap();
        let processor = Processor::new(&vision, tower.info(), &tokenizer).unwrap();
        let is_causal = tower.info().is_causal;
        Self { model, tokenizer, processor, runner: tower.runner(), is_causal }
    }

    /// Replaces each marker in the case's rendered prompt.
    fn prompt(&mut self, case: &Value) -> (Vec<u32>, Vec<MediaSpan>) {
        let limits = Limits::default();
        let options = self.processor.options(&Map::new(), &limits).unwrap();
        let (mut tokens, mut spans) = (Vec::new(), Vec::new());
        let (mut text, mut rest) = (String::new(), case["prompt"].as_str().unwrap());
        for part in case["parts"].as_array().unwrap() {
            let Some(file) = part["file"].as_str() else { continue };
            let kind = if part["type"] == "video" { Modality::Video } else { Modality::Image };
            let before;
            (before, rest) = rest.split_once(self.processor.marker(kind).unwrap()).unwrap();
            text += before;
            let bytes = fs::read(fixture("vision-media").join(file)).unwrap();
            let bitmap = Bitmap::decode(kind, bytes.into(), &limits).unwrap();
            for piece in self.processor.pieces(&bitmap, &options).unwrap() {
                let chunk = match piece {
                    Piece::Text(more) => {
                        text += &more;
                        continue;
                    }
                    Piece::Chunk(chunk) => chunk,
                };
                tokens.extend(self.tokenizer.encode(&text, false).unwrap());
                text.clear();
                spans.push(MediaSpan {
                    start: tokens.len(),
                    len: chunk.tokens,
                    rows: self.runner.encode(&[&chunk.input().unwrap()], &|| false).unwrap().into(),
                    grid: chunk.grid,
                    is_causal: self.is_causal,
                    digest: chunk.digest,
                });
                tokens.resize(tokens.len() + chunk.tokens, chunk.placeholder);
            }
        }
        tokens.extend(self.tokenizer.encode(&(text + rest), false).unwrap());
        (tokens, spans)
    }

    /// Compares the prompt's ids and the greedy reply, and gives the mean logprob error.
    fn compare(&mut self, case: &Value, name: &str) -> f64 {
        let ids = |key| from_value::<Vec<u32>>(case[key].clone()).unwrap();
        let (tokens, spans) = self.prompt(case);
        assert_eq!(tokens, ids("tokens"), "{name}");
        let (reply, vocab) = (ids("reply"), self.model.info().vocab_size);
        let len = tokens.len() + reply.len();
        let mut context = Context::new(self.model.clone(), len, CacheType::F16).unwrap();
        let sequence = context.memory().create(&[], 0);
        let mut feed = |tokens: &[u32]| {
            let mut batch = Batch::default();
            batch.push(sequence, context.memory().len(sequence), tokens, tokens.len());
            batch.add_media(&spans);
            context.step(&batch).unwrap().to_vec()
        };
        let logits = feed(&tokens);
        let mut last = logits[logits.len() - vocab..].to_vec();
        for token in reply {
            let best = (0..vocab).max_by(|&a, &b| last[a].total_cmp(&last[b]));
            assert_eq!(best, Some(token as usize), "{name}: the reply differs");
            last = feed(&[token]);
        }
        let wanted: Vec<f64> = from_value(case["logprobs"].clone()).unwrap();
        let error = |((row, &next), wanted): ((&[f32], &u32), &f64)| {
            let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
            (f64::from(row[next as usize]) - total.ln() - wanted).abs()
        };
        let errors = logits.chunks(vocab).zip(&tokens[1..]).zip(&wanted).map(error);
        errors.sum::<f64>() / wanted.len() as f64
    }
}

fn matches_transformers(family: &str, with_video: bool) {
    let root = fixture(family);
    let cases = fs::read(root.join("expected-media.json")).unwrap();
    let mut cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    cases.retain(|case| case["parts"].to_string().contains("\"video\"") == with_video);
    assert!(!cases.is_empty());
    for files in [["hf", "hf"], ["model.gguf", "mmproj.gguf"]] {
        let mut loaded = Loaded::new(files.map(|file| root.join(file)));
        for (index, case) in cases.iter().enumerate() {
            let name = format!("{family}/{}, case {index}", files[1]);
            let error = loaded.compare(case, &name);
            println!("{name}: {error:.5}");
            assert!(error < 0.002, "{name}: mean logprob error {error}");
        }
    }
}

#[test]
fn smolvlm_matches_transformers() {
    matches_transformers("idefics3", false);
}

#[test]
fn gemma3_matches_transformers() {
    matches_transformers("gemma3-vision", false);
}

#[test]
fn qwen3_vl_matches_transformers() {
    matches_transformers("qwen3_vl", false);
}

#[test]
fn qwen3_5_matches_transformers() {
    matches_transformers("qwen3_5-vision", false);
}

#[test]
fn qwen_video_matches_transformers() {
    if has_ffmpeg() {
        matches_transformers("qwen3_vl", true);
        matches_transformers("qwen3_5-vision", true);
    }
}

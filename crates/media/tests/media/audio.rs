//! The tiny Qwen2-Audio against transformers, from sound files to logits.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_media::{Bitmap, Chunk, Limits, Modality, Piece, Processor};
use tokenmill_model::{
    Batch, CacheType, Context, EncodeError, LoadOptions, MediaSpan, Model, Tower, TowerInput,
};
use tokenmill_tokenizer::Tokenizer;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/qwen2_audio").join(name)
}

struct Listener {
    tokenizer: Tokenizer,
    tower: Arc<Tower>,
    processor: Processor,
}

impl Listener {
    fn new([text, tower]: [&str; 2], threads: usize) -> Self {
        let [text, checkpoint] = [text, tower].map(|it| Checkpoint::open(&fixture(it)).unwrap());
        let tokenizer = Tokenizer::from_checkpoint(&text).unwrap();
        let tower = Tower::load(&checkpoint, Arc::new(Cpu::new(threads)), &LoadOptions::default());
        let tower = Arc::new(tower.unwrap().unwrap());
        let processor = Processor::new(&checkpoint, tower.info(), &tokenizer).unwrap();
        Self { tokenizer, tower, processor }
    }

    fn chunks(&self, file: Vec<u8>) -> Vec<Chunk> {
        let limits = Limits::default();
        let bitmap = Bitmap::decode(Modality::Audio, file.into(), &limits).unwrap();
        let options = self.processor.options(&Default::default(), &limits).unwrap();
        let pieces = self.processor.pieces(&bitmap, &options).unwrap().into_iter();
        let chunk = |piece| match piece {
            Piece::Chunk(chunk) => chunk,
            Piece::Text(text) => panic!("the template writes all markers, but got {text}"),
        };
        pieces.map(chunk).collect()
    }

    fn encode(&self, chunks: &[Chunk]) -> Vec<f32> {
        let inputs: Vec<_> = chunks.iter().map(|chunk| chunk.input().unwrap()).collect();
        self.tower.runner().encode(&inputs.iter().collect::<Vec<_>>(), &|| false).unwrap()
    }
}

#[test]
fn both_formats_match_transformers() {
    let json: Value = serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap();
    let numbers = |key| serde_json::from_value::<Vec<f64>>(json[key].clone()).unwrap();
    for files in [["hf", "hf"], ["model.gguf", "mmproj.gguf"]] {
        let listener = Listener::new(files, 2);
        let marker = listener.processor.marker(Modality::Audio).unwrap();
        let texts = json["prompt"].as_str().unwrap().split(marker);
        let mut texts = texts.map(|text| listener.tokenizer.encode(text, false).unwrap());
        let (mut tokens, mut spans) = (texts.next().unwrap(), Vec::new());
        for (sound, text) in ["long.flac", "word.wav"].into_iter().zip(texts) {
            for chunk in listener.chunks(fs::read(fixture(sound)).unwrap()) {
                let Chunk { tokens: len, grid, digest, placeholder, .. } = chunk;
                let (start, rows) = (tokens.len(), listener.encode(&[chunk]).into());
                spans.push(MediaSpan { start, len, rows, grid, is_causal: true, digest });
                tokens.resize(start + len, placeholder);
            }
            tokens.extend(text);
        }
        assert_eq!(Value::from(&tokens[..]), json["tokens"]);
        assert_eq!(spans.len(), 3);

        let checkpoint = Checkpoint::open(&fixture(files[0])).unwrap();
        let model = Model::load(&checkpoint, Arc::new(Cpu::new(2)), &LoadOptions::default());
        let model = Arc::new(model.unwrap());
        listener.tower.info().check_fits(model.info()).unwrap();
        let mut context = Context::new(model, tokens.len(), CacheType::F16).unwrap();
        let mut batch = Batch::default();
        batch.push(context.memory().create(&[], 0), 0, &tokens, tokens.len());
        batch.add_media(&spans);
        let logits = context.step(&batch).unwrap();
        let rows = logits.chunks(logits.len() / tokens.len());
        let errors =
            rows.zip(&tokens[1..]).zip(numbers("logprobs")).map(|((row, &next), wanted)| {
                let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
                (f64::from(row[next as usize]) - total.ln() - wanted).abs()
            });
        let error = errors.sum::<f64>() / (tokens.len() - 1) as f64;
        println!("{files:?}: {error:.5}");
        assert!(error < 0.002, "{files:?}: mean logprob error {error}");
    }
}

#[test]
fn batching_and_threads_do_not_change_a_bit() {
    let [one, three] = [1, 3].map(|threads| Listener::new(["hf"; 2], threads));
    let chunks = one.chunks(fs::read(fixture("long.flac")).unwrap());
    let alone: Vec<_> = chunks.chunks(1).flat_map(|chunk| one.encode(chunk)).collect();
    assert_eq!(alone, three.encode(&chunks));
}

#[test]
fn every_sample_is_in_a_chunk_of_its_own_digest_with_the_rows_that_it_promises() {
    let listener = Listener::new(["hf"; 2], 1);
    let header = [&fs::read(fixture("word.wav")).unwrap()[..40], &[0xff; 4]].concat();
    let mut digests = std::collections::HashSet::new();
    // The fixture's window is 32,000 samples. transformers gives no token for up to 320.
    let cases: [(usize, &[usize]); 7] = [
        (1, &[1]),
        (321, &[1]),
        (960, &[1]),
        (961, &[2]),
        (32_000, &[50]),
        (32_001, &[50, 1]),
        (65_000, &[50, 50, 2]),
    ];
    for (samples, expected) in cases {
        let chunks = listener.chunks([&header[..], &vec![1; 2 * samples]].concat());
        assert_eq!(chunks.iter().map(|chunk| chunk.tokens).collect::<Vec<_>>(), expected);
        assert!(chunks.iter().all(|chunk| digests.insert(chunk.digest)));
        let (rows, width) = (listener.encode(&chunks), listener.tower.info().row_width);
        assert_eq!(rows.len(), expected.iter().sum::<usize>() * width);
        assert!(rows.iter().all(|value| value.is_finite()));
    }
}

#[test]
fn the_tower_refuses_other_sizes() {
    let mut runner = Listener::new(["hf"; 2], 1).tower.runner();
    for size in [[1, 80, 9], [2, 128, 9], [1, 128, 3], [1, 128, 8], [1, 128, 203]] {
        let input = TowerInput { values: vec![0.0; size.iter().product()], size };
        let result = runner.encode(&[&input], &|| false);
        assert!(matches!(result, Err(EncodeError::BadInput { .. })), "{size:?}");
    }
}

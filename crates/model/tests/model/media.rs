//! Rows that carry embeddings.

use std::sync::Arc;

use serde_json::json;
use tokenmill_cpu::Cpu;
use tokenmill_model::{Batch, CacheType, Context, MediaSpan, Model, StepError};

use crate::support::{edited, fixture, load};

const TOKENS: [u32; 20] = [9; 20];

/// The last row's logits, from steps of `chunk` rows.
fn logits(model: &Arc<Model>, media: &[MediaSpan], chunk: usize) -> Result<Vec<f32>, StepError> {
    let mut context = Context::new(model.clone(), 64, CacheType::F16)?;
    let (sequence, mut last) = (context.memory().create(&[], 0), Vec::new());
    for (index, tokens) in TOKENS.chunks(chunk).enumerate() {
        let mut batch = Batch::default();
        batch.push(sequence, index * chunk, tokens, 1);
        batch.add_media(media);
        last = context.step(&batch)?.to_vec();
    }
    Ok(last)
}

/// The last 12 rows, each of as many parts as there are `gains`.
fn span(model: &Model, gains: &[f32]) -> MediaSpan {
    let width = model.info().hidden_size;
    let part = move |row, gain| (0..width).map(move |at| ((row * width + at) as f32).sin() * gain);
    let rows = (0..12).flat_map(|row| gains.iter().flat_map(move |&gain| part(row, gain)));
    let (rows, digest) = (rows.collect(), [0; 32]);
    MediaSpan { start: 8, len: 12, rows, grid: None, is_causal: true, digest }
}

#[test]
fn a_grid_moves_what_follows_on_by_its_longest_side() {
    let grid = |start, grid| {
        let (rows, digest) = ([0.0; 6].into(), [0; 32]);
        MediaSpan { start, len: 6, rows, grid: Some(grid), is_causal: true, digest }
    };
    let (sequence, mut batch) = (tokenmill_model::Memory::new(1).create(&[], 0), Batch::default());
    batch.push(sequence, 4, &TOKENS[..12], 1);
    batch.add_media(&[grid(1, [2, 3]), grid(8, [3, 2])]);
    let first = [[1, 2, 1], [1, 2, 2], [1, 2, 3], [4; 3]];
    let second = [[5, 5, 5], [5, 5, 6], [5, 6, 5], [5, 6, 6], [5, 7, 5], [5, 7, 6], [8; 3], [9; 3]];
    assert_eq!(batch.axes(), [&first[..], &second].concat());
    assert_eq!(batch.embedded().rows, [0, 1, 2, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn every_stacked_part_counts_in_any_chunks_up_to_one_for_each_layer() {
    let folder = edited("qwen3", "config.json", "model_type", json!("qwen3_vl"));
    let model = load(folder.path(), Cpu::new(2), &Default::default()).unwrap();
    let with = |gains: &[f32], chunk| {
        logits(&model, &[MediaSpan { grid: Some([3, 4]), ..span(&model, gains) }], chunk)
    };
    let plain = with(&[1.0], 20).unwrap();
    assert_eq!(with(&[1.0, 0.0, 0.0], 20).unwrap(), plain);
    for gains in [&[1.0, 1.0][..], &[1.0, 0.0, 1.0]] {
        let whole = with(gains, 20).unwrap();
        assert!(whole != plain && whole == with(gains, 3).unwrap());
    }
    assert!(matches!(with(&[1.0; 9], 20), Err(StepError::BadBatch(_))));
}

#[test]
fn rows_that_see_each_other_differ_from_causal_ones_and_cannot_be_split() {
    for name in ["gemma3/hf", "gemma4/hf"] {
        let model = load(&fixture(name), Cpu::new(2), &Default::default()).unwrap();
        let causal = [span(&model, &[1.0])];
        let mutual = [MediaSpan { is_causal: false, ..causal[0].clone() }];
        assert_ne!(logits(&model, &mutual, 20).unwrap(), logits(&model, &causal, 20).unwrap());
        let error = logits(&model, &mutual, 10).unwrap_err();
        assert!(error.to_string().contains("in one step"), "{error}");
    }
}

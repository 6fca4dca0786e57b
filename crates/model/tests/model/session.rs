//! One scripted run through all that a context does, for comparing devices.

use std::sync::Arc;

use tokenmill_formats::Checkpoint;
use tokenmill_model::{
    Batch, CacheType, Context, LoadOptions, MediaSpan, Model, has_next_token_head,
};

use crate::support::{Loader, fixture};

/// What each of three sequences asks of a step.
#[derive(Clone, Copy)]
enum Ask {
    Nothing,
    /// So many rows, and the logits or the states of so many.
    Logits(usize, usize),
    States(usize, usize),
}
use Ask::{Logits, Nothing, States};

const STEPS: [[Ask; 3]; 6] = [
    [Logits(45, 0), Logits(5, 0), Nothing],
    [Logits(2, 1), Logits(30, 3), States(7, 2)],
    [States(1, 1), Nothing, States(3, 1)],
    [Logits(1, 1), Logits(4, 4), Logits(1, 1)],
    [Logits(1, 1), Logits(1, 1), Logits(2, 2)],
    [Nothing, Logits(1, 1), Nothing],
];

/// With its next-token head, if it has one.
pub fn whole_model(load: Loader, path: &str) -> Arc<Model> {
    let next_token_head = has_next_token_head(&Checkpoint::open(&fixture(path)).unwrap());
    load(path, &LoadOptions { next_token_head, ..Default::default() })
}

/// All the logits and states of mixed steps, with a picture, drafts, a rewind and a fork.
pub fn session(model: Arc<Model>, cache_type: CacheType) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    let rows = (0..6 * model.info().input_size).map(|_| rng.f32() - 0.5).collect();
    let grid = model.has_axes().then_some([2, 3]);
    let picture = [MediaSpan { start: 3, len: 6, rows, grid, is_causal: false, digest: [0; 32] }];
    let mut context = Context::with_capacity(model.clone(), [8, 8, 4], cache_type).unwrap();
    let mut sequences = [(); 3].map(|()| context.memory().create(&[], 0));
    let mut results = Vec::new();
    for (step, asks) in STEPS.into_iter().enumerate() {
        let memory = context.memory();
        if step == 3 {
            memory.keep_revocable(sequences[1], 4);
        } else if step == 4 {
            memory.truncate(sequences[1], memory.len(sequences[1]) - 2).unwrap();
            memory.remove(sequences[2]);
            sequences[2] = memory.fork(sequences[1]);
        }
        let mut batch = Batch::default();
        for (sequence, ask) in sequences.into_iter().zip(asks) {
            let (Logits(rows, wanted) | States(rows, wanted)) = ask else { continue };
            let tokens = Vec::from_iter((0..rows).map(|_| rng.u32(..100)));
            match ask {
                Logits(..) => batch.push(sequence, memory.len(sequence), &tokens, wanted),
                _ => batch.push_pooled(sequence, memory.len(sequence), &tokens, wanted, None),
            }
            batch.add_media(if sequence == sequences[0] { &picture } else { &[] });
        }
        results.extend(context.step(&batch).unwrap());
        results.extend(context.states().unwrap());
    }
    let state = context.logit_states().unwrap().to_vec();
    results.extend(context.logits_of(&state).unwrap());
    if model.has_head() {
        let mut batch = Batch::default();
        batch.push(sequences[1], context.len(sequences[1]), &[7], 1);
        results.extend(context.step_head(&batch, &state, 0).unwrap());
        results.extend(context.logit_states().unwrap());
    }
    results
}

//! What a step costs besides arithmetic.

use std::sync::Arc;

use tokenmill_gpu::{Features, Gpu};
use tokenmill_model::{Batch, CacheType, Context, Model, Part};

use super::{open, with_cpu};
use crate::session::whole_model;
use crate::support::{on, split};

/// The submissions of a decoding step, in which a second sequence asks for its state.
fn submissions(gpu: &Gpu, model: Arc<Model>) -> u64 {
    let mut context = Context::with_capacity(model.clone(), [2; 3], CacheType::F16).unwrap();
    let [first, second] = [(); 2].map(|()| context.memory().create(&[], 0));
    let mut step = |position| {
        let (mut batch, before) = (Batch::default(), gpu.counters());
        batch.push(first, position, &[5], 1);
        batch.push_pooled(second, position, &[6], 1, None);
        context.step(&batch).unwrap();
        assert_eq!(context.states().unwrap().len(), model.info().hidden_size);
        if model.has_head() {
            assert_eq!(context.logit_states().unwrap().len(), model.info().hidden_size);
        }
        gpu.counters() - before
    };
    // Buffers change places, so it takes some steps for each to have been everywhere.
    (0..WARM_STEPS).for_each(|position| _ = step(position));
    let steady = step(WARM_STEPS);
    let made = [steady.buffers_made, steady.bind_groups_made, steady.pipelines_made];
    assert_eq!((made, steady.read_backs), ([0; 3], steady.submissions));
    steady.submissions
}

const WARM_STEPS: usize = 16;

#[test]
fn a_step_makes_nothing_and_waits_once_for_each_time_that_it_leaves_the_gpu() {
    let Some(gpu) = open(Features::ALL) else { return };
    for path in ["llama/hf", "gemma4/hf", "gpt-oss/hf", "qwen3_5-moe/hf"] {
        println!("{path}");
        assert_eq!(submissions(&gpu, whole_model(&on(gpu.clone()), path)), 1, "{path}");
    }
    let on_cpu = |path, is_on_cpu: fn(Part) -> bool| {
        let load = split(with_cpu(&gpu), |part| is_on_cpu(part).into());
        submissions(&gpu, whole_model(&load, path))
    };
    assert_eq!(on_cpu("llama/hf", |part| matches!(part, Part::Input | Part::Layer(0))), 1);
    assert_eq!(on_cpu("llama/hf", |part| matches!(part, Part::Layer(1) | Part::Output)), 1);
    assert_eq!(on_cpu("qwen3_moe/hf", |part| matches!(part, Part::Experts(_))), 3);
    // A tied table is on the GPU, so the step also starts there.
    assert_eq!(on_cpu("gemma3/hf", |part| part == Part::Layer(0)), 2);
}

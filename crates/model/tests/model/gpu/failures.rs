//! A device that is lost or full gives errors, and never results.

use tokenmill_formats::Checkpoint;
use tokenmill_gpu::Features;
use tokenmill_model::{
    BackendError, Batch, CacheType, Context, Devices, LoadError, Model, PageKind, Part, Scope,
    Selection, StateError, StepError,
};

use super::{feed, open, with_cpu};
use crate::session::whole_model;
use crate::support::{alternating, fixture, on, split};

#[test]
fn nothing_comes_out_of_a_model_that_has_lost_a_device() {
    let Some(gpu) = open(Features::NONE) else { return };
    let path = "qwen3_moe/hf";
    let models = [
        whole_model(&on(gpu.clone()), path),
        whole_model(&split(with_cpu(&gpu), alternating), path),
        whole_model(&split(with_cpu(&gpu), |part| usize::from(part != Part::Layer(0))), path),
    ];
    let started = models.map(|model| {
        let mut context = Context::new(model, 64, CacheType::F16).unwrap();
        let id = context.memory().create(&[], 0);
        feed(&mut context, id, &[1, 2, 3]).unwrap();
        (context, id)
    });
    gpu.close();
    for (mut context, id) in started {
        assert!(context.save_page(PageKind::Full, 0).is_err());
        let sequences = vec![(0, id, &[0, 1, 2][..])];
        let selection = Selection { scope: Scope::Sequence, tokens: &[], sequences };
        let saved = context.save(&selection, &[0; 32], &mut [0; 1 << 16]);
        assert!(matches!(saved, Err(StateError::Backend(_))));
        for logits in [1, 0, 1] {
            let mut batch = Batch::default();
            batch.push(id, 3, &[4, 5], logits);
            assert!(matches!(context.step(&batch), Err(StepError::Backend(_))));
        }
        assert_eq!(context.len(id), 3);
    }
}

#[test]
fn what_does_not_fit_is_refused_and_experts_on_the_cpu_make_room() {
    let Some(gpu) = open(Features::NONE) else { return };
    let files = Checkpoint::open(&fixture("qwen3_moe/hf")).unwrap();
    let load = |places: &[(Part, usize)]| {
        Model::load(&files, Devices::new(with_cpu(&gpu), places.to_vec()), &Default::default())
    };
    let whole = load(&[]).map(|_model| gpu.allocated_bytes()).unwrap();
    let gpu = gpu.clone().with_memory_limit(whole - 1024);
    assert!(matches!(load(&[]), Err(LoadError::Backend(BackendError::OutOfMemory { .. }))));

    let model = load(&[(Part::Experts(0), 1), (Part::Experts(1), 1)]).unwrap();
    let experts =
        model.parts(CacheType::F16).into_iter().filter(|it| matches!(it.part, Part::Experts(_)));
    let experts: usize = experts.map(|it| it.weight_bytes).sum();
    assert!(gpu.allocated_bytes() <= whole - experts);
    let cache = Context::new(model.into(), 1 << 16, CacheType::F16);
    assert!(matches!(cache, Err(BackendError::OutOfMemory { .. })));
}

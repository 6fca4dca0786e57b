//! The check at start-up that an instruction set gives the reference's answers on this processor.

use bytemuck::cast_slice;
use fastrand::Rng;
use half::f16;
use tokenmill_backend::{Activation, Backend, CacheType, PAGE_TOKENS, Product};
use tokenmill_formats::WeightType;

use crate::Cpu;
use crate::kernels::{DeltaRow, Kernels, MAX_STREAM_TOKENS, STRIP, Segment, partial_len};
use crate::layout::{GROUP, Layout};
use crate::rowwise::Norm;
use crate::samples::{encoded, noise, packed};
use crate::scalar::Scalar;

/// Of the largest expected value: ten times what the tests allow.
const TOLERANCE: f32 = 1e-4;

/// The first of `candidates` that agrees with the reference, or else the reference.
pub(crate) fn first_sound(candidates: &[&'static dyn Kernels]) -> &'static dyn Kernels {
    let mut candidates = candidates.iter().copied().filter(|it| it.name() != Scalar.name());
    let is_sound = |&kernels: &&'static dyn Kernels| {
        let Some(operation) = disagreement(kernels) else { return true };
        tracing::warn!(
            "the {} kernels got {operation} wrong in their self-check, so slower ones are used",
            kernels.name()
        );
        false
    };
    candidates.find(is_sound).unwrap_or(&Scalar)
}

/// The first operation whose results are not the reference's.
pub(crate) fn disagreement(kernels: &'static dyn Kernels) -> Option<String> {
    let differs = |operation: &dyn Fn(&'static dyn Kernels, &mut Rng) -> Vec<f32>| {
        let [actual, expected] = [kernels, &Scalar].map(|it| operation(it, &mut Rng::with_seed(1)));
        let limit = TOLERANCE * expected.iter().fold(0.0f32, |peak, value| peak.max(value.abs()));
        !actual.iter().zip(&expected).all(|(actual, expected)| (actual - expected).abs() <= limit)
    };
    for ty in WeightType::ALL {
        if differs(&|kernels, rng| products(kernels, rng, ty)) {
            return Some(format!("a product with {ty} weights"));
        }
    }
    for cache_type in [None, Some(CacheType::F16), Some(CacheType::Int8)] {
        if differs(&|kernels, rng| attention(kernels, rng, cache_type)) {
            return Some("attention".into());
        }
    }
    if differs(&delta_rule) {
        return Some("the delta rule".into());
    }
    differs(&rowwise).then(|| "a norm or an activation".into())
}

/// One slab, in the way of decoding and in the way of prefill.
fn products(kernels: &'static dyn Kernels, rng: &mut Rng, ty: WeightType) -> Vec<f32> {
    let (cpu, columns, mut all) = (Cpu::with(kernels, 1), Layout::of(ty).columns, Vec::new());
    let weight = &packed(&cpu, ty, &encoded(rng, ty, GROUP, columns, None), columns)
        .expect("a few kilobytes can be had");
    let mut executor = cpu.executor();
    let (mut input, mut out) = (executor.buffer(), executor.buffer());
    for tokens in [1, MAX_STREAM_TOKENS + 1] {
        executor.write(&noise(rng, tokens * columns), columns, &mut input);
        let product = Product { weight, bias: None, out: &mut out, accumulate: false };
        executor.matmul(&input, &mut [product]);
        all.extend(executor.read(&out).expect("the processor's buffers can be read"));
    }
    all
}

fn attention(kernels: &dyn Kernels, rng: &mut Rng, cache_type: Option<CacheType>) -> Vec<f32> {
    const HEAD_SIZE: usize = 32;
    let len = 2 * PAGE_TOKENS * HEAD_SIZE;
    // Kept as floats for their alignment.
    let page = match cache_type {
        None => noise(rng, len),
        Some(CacheType::F16) => {
            let pair = |_| bytemuck::cast([(); 2].map(|()| f16::from_f32(rng.f32() - 0.5)));
            (0..len / 2).map(pair).collect()
        }
        Some(CacheType::Int8) => {
            let mut page = Vec::from_iter((0..len / 4).map(|_| f32::from_bits(rng.u32(..))));
            page.extend((0..2 * PAGE_TOKENS).map(|_| rng.f32() / 127.0));
            page
        }
    };
    let pages = &[cast_slice(&page)];
    let segment = Segment { head_size: HEAD_SIZE, cache_type, pages, upcoming: &[] };
    let visible = [0..5, 3..PAGE_TOKENS];
    let mut partials = vec![0.0; visible.len() * partial_len(HEAD_SIZE)];
    kernels.attend(&segment, &noise(rng, visible.len() * HEAD_SIZE), &visible, &mut partials);
    partials
}

fn delta_rule(kernels: &'static dyn Kernels, rng: &mut Rng) -> Vec<f32> {
    let (mut state, mut out) = (noise(rng, 4 * STRIP), [[0.0; STRIP]; 2]);
    let (keys, value) = (noise(rng, 8), &[(); STRIP].map(|()| rng.f32()));
    let (first, second) = keys.split_at(4);
    let row = |(query, key)| DeltaRow { query, key, value, fade: 0.9, strength: 0.7 };
    let rows = [(first, second), (second, first)].map(row);
    kernels.delta_rule(state.as_chunks_mut().0, &rows, &mut out);
    [&state, out.as_flattened()].concat()
}

fn rowwise(kernels: &'static dyn Kernels, rng: &mut Rng) -> Vec<f32> {
    let [input, weight, mut normed, mut sums, mut silu, mut gelu] =
        [(); 6].map(|()| noise(rng, 70));
    let norm = Norm { is_centred: true, weight: &weight, bias: Some(&input), epsilon: 1e-5 };
    kernels.normalize(&norm, &input, &mut normed);
    kernels.add_products(&mut sums, &input, &weight);
    kernels.activate(Activation::Silu, &mut silu, Some(&weight));
    kernels.activate(Activation::Gelu, &mut gelu, None);
    [normed, sums, silu, gelu].concat()
}

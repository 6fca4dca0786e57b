use tokenmill_backend::{Activation, Experts, Stack};
use tokenmill_formats::WeightType::{self, F32, Mxfp4, Q4_0};

use super::{Bench, HALF, SINGLE, Weights, all_kinds, matches_on};
use crate::tests::{buffer, device, gpus, narrow_gpu, random, skipped};
use crate::{Features, Gpu};

struct Case {
    /// Gate, up and down.
    weights: [Weights; 3],
    chosen: usize,
    /// With biases, scales, a clamp, and a softmax over all experts.
    is_ornate: bool,
}

impl Case {
    fn new(
        ty: WeightType,
        [count, width, inner]: [usize; 3],
        chosen: usize,
        is_ornate: bool,
    ) -> Self {
        let shapes = [(inner, width, 1), (inner, width, 2), (width, inner, 3)];
        let weights =
            shapes.map(|(rows, columns, seed)| Weights::new(ty, [count, rows, columns], seed));
        Self { weights, chosen, is_ornate }
    }

    fn run(&self, bench: &mut Bench, scores: &[f32]) -> Vec<f32> {
        let [count, _, width] = self.weights[0].shape;
        let vector = |len| self.is_ornate.then(|| bench.backend.vector(random(len as u64, len)));
        let [gate, up, down] = self.weights.each_ref().map(|weights| Stack {
            weight: bench.load(weights),
            bias: vector(count * weights.shape[1]),
        });
        let activation = match self.is_ornate {
            true => Activation::ClampedSwish { slope: 1.7, limit: 1.0 },
            false => Activation::Silu,
        };
        let (chosen, renormalizes, scales) = (self.chosen, !self.is_ornate, vector(count));
        let experts = Experts { gate, up, down, activation, chosen, renormalizes, scales };
        let (executor, len) = (&mut *bench.executor, scores.len() / count * width);
        let [input, mut out] = [4, 5].map(|seed| buffer(executor, &random(seed, len), width));
        let scores = buffer(executor, scores, count);
        executor.add_experts(&experts, &input, &scores, &mut out);
        executor.read(&out).unwrap().to_vec()
    }

    fn check(&self, gpus: &[Gpu], scores: &[f32]) {
        let (ty, count) = (self.weights[0].weight_type, self.weights[0].shape[0]);
        let tokens = scores.len() / count;
        let tolerance = if ty != F32 && tokens * self.chosen > 16 * count { HALF } else { SINGLE };
        let label = format!("{count} experts of {ty} on {tokens} tokens");
        matches_on(gpus, &label, tolerance, |bench| self.run(bench, scores));
    }
}

#[test]
fn each_token_gets_its_best_experts_in_any_batch() {
    let cases = [
        (all_kinds(), Case::new(Q4_0, [5, 96, 64], 2, false)),
        (gpus(), Case::new(Mxfp4, [5, 96, 160], 3, true)),
        (gpus(), Case::new(F32, [5, 24, 45], 5, true)),
    ];
    for (gpus, case) in cases {
        for tokens in [1, 2, 9, 200] {
            case.check(gpus, &random(tokens as u64, tokens * 5));
        }
        assert!(gpus.iter().all(|gpu| case.run(&mut Bench::on(gpu), &[]).is_empty()));
    }
}

#[test]
fn there_may_be_more_experts_than_threads() {
    let case = Case::new(F32, [300, 8, 8], 8, true);
    for tokens in [1, 70] {
        case.check(gpus(), &random(6, tokens * 300));
    }
}

#[test]
fn of_equal_scores_the_first_wins_even_if_all_tokens_agree() {
    let case = Case::new(F32, [5, 24, 45], 2, false);
    for scores in
        [[0.5; 5], [-1.0, -0.0, -0.0, 0.0, -2.0], [f32::NEG_INFINITY, 90.0, 3.0, 91.0, 3.0]]
    {
        for tokens in [1, 9, 130] {
            case.check(gpus(), &scores.repeat(tokens));
        }
    }
}

#[test]
fn a_score_that_is_no_number_spoils_only_its_token() {
    let case = Case::new(F32, [5, 24, 45], 2, false);
    for gpu in gpus() {
        let mut scores = random(7, 9 * 5);
        let clean = case.run(&mut Bench::on(gpu), &scores);
        scores[3] = -f32::NAN;
        scores[5..10].fill(f32::NAN);
        let out = case.run(&mut Bench::on(gpu), &scores);
        assert!(out[..2 * 24].iter().all(|value| value.is_nan()));
        assert!(out[2 * 24..] == clean[2 * 24..]);
    }
}

#[test]
fn stacks_and_batches_larger_than_a_buffer_are_split() {
    if skipped() {
        return;
    }
    // A piece has two experts in the first, and part of one in the second.
    let gpus = [narrow_gpu(32 << 10)];
    for case in [Case::new(F32, [5, 32, 100], 2, true), Case::new(F32, [5, 32, 300], 2, true)] {
        for tokens in [1, 90] {
            case.check(&gpus, &random(8, tokens * 5));
        }
    }
}

#[test]
fn a_token_reads_only_its_experts_and_the_host_waits_once() {
    if skipped() {
        return;
    }
    let (gpu, case) = (Gpu::on(device(Features::NONE)), Case::new(Q4_0, [16, 512, 512], 2, false));
    case.check(std::slice::from_ref(&gpu), &random(9, 16));
    let (cost, all) = (gpu.counters(), 3 * case.weights[0].bytes.len() as u64);
    assert_eq!((cost.dispatches, cost.read_backs), (6, 1));
    assert!((all / 8..all / 7).contains(&cost.device_bytes), "{} of {all}", cost.device_bytes);
}

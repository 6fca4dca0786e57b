use std::slice::from_ref;

use tokenmill_backend::{Backend, BackendError, MatrixSource, Product};
use tokenmill_formats::FormatError;
use tokenmill_formats::WeightType::{self, *};

use super::{Bench, HALF, SINGLE, TOKENS, Weights, all_kinds, matches_on, tolerance};
use crate::tests::{assert_close, buffer, device, gpus, narrow_gpu, random, skipped};
use crate::{Features, Gpu};

fn multiply(bench: &mut Bench, weights: &Weights, input: &[f32]) -> Vec<f32> {
    let (weight, executor) = (&bench.load(weights), &mut *bench.executor);
    let (input, mut out) = (buffer(executor, input, weights.shape[2]), executor.buffer());
    executor
        .matmul(&input, &mut [Product { weight, bias: None, out: &mut out, accumulate: false }]);
    executor.read(&out).unwrap().to_vec()
}

fn check_product(gpus: &[Gpu], weights: &Weights, tokens: usize) {
    let (ty, input) = (weights.weight_type, random(9, tokens * weights.shape[2]));
    let label = format!("{ty} {:?} on {tokens} tokens", weights.shape);
    matches_on(gpus, &label, tolerance(ty, tokens), |bench| multiply(bench, weights, &input));
}

fn check_lookups(gpu: &Gpu, weights: &Weights) {
    let ([_, rows, columns], executor) = (weights.shape, &mut *gpu.executor());
    let (table, ids) = (weights.load(gpu), Vec::from_iter((0..rows as u32).rev()));
    let expected = Vec::from_iter(weights.values().rchunks(columns).flatten().copied());
    let mut out = executor.buffer();
    executor.embed(&table, &ids, &mut out);
    assert!(executor.read(&out).unwrap() == expected, "{}", weights.weight_type);
    executor.add_embedding(&table, &ids, &mut out);
    let doubled = Vec::from_iter(expected.iter().map(|value| 2.0 * value));
    assert!(executor.read(&out).unwrap() == doubled, "{}", weights.weight_type);
}

/// Rows end within a group and a tile, and there is an odd count of blocks.
fn awkward(ty: WeightType) -> Weights {
    Weights::new(ty, [1, 77, if ty.block_len() == 256 { 768 } else { 352 }], 1)
}

#[test]
fn every_type_unpacks_exactly() {
    for gpu in gpus().iter().take(1) {
        WeightType::ALL.into_iter().for_each(|ty| check_lookups(gpu, &awkward(ty)));
        check_lookups(gpu, &Weights::new(BF16, [1, 5, 45], 2));
    }
}

#[test]
fn every_type_is_streamed_and_tiled() {
    // Kernels are slow to compile, and meet a type only in `unpack`, its columns and its table.
    let [with_features, plain] = gpus() else { return };
    for ty in WeightType::ALL {
        check_product(from_ref(with_features), &awkward(ty), 1);
        check_product(from_ref(plain), &awkward(ty), 70);
    }
    for ty in [Q6K, Mxfp4] {
        TOKENS.into_iter().for_each(|tokens| check_product(gpus(), &awkward(ty), tokens));
    }
}

#[test]
fn any_count_of_tokens_and_any_shape_multiplies() {
    for tokens in [2, 3, 4, 5, 16, 17, 32, 33, 64, 129] {
        check_product(all_kinds(), &awkward(Q4_0), tokens);
    }
    let shapes = [(F32, 1, 1), (F32, 9, 45), (F16, 130, 6), (Q4_0, 64, 1056), (Q4_0, 9, 28672)];
    for (ty, rows, columns) in shapes {
        let weights = Weights::new(ty, [1, rows, columns], 3);
        TOKENS.into_iter().for_each(|tokens| check_product(gpus(), &weights, tokens));
    }
    for gpu in gpus() {
        assert!(multiply(&mut Bench::on(gpu), &awkward(Q4_0), &[]).is_empty());
    }
}

#[test]
fn products_of_different_types_share_an_input_and_take_bias_and_residual() {
    let weights = [Weights::new(Q4_0, [1, 70, 64], 4), Weights::new(F32, [1, 19, 64], 5)];
    for tokens in TOKENS {
        matches_on(all_kinds(), "two products", tolerance(Q4_0, tokens), |bench| {
            let [first, second] = weights.each_ref().map(|weights| bench.load(weights));
            let (bias, executor) = (bench.backend.vector(random(1, 70)), &mut *bench.executor);
            let input = buffer(executor, &random(2, tokens * 64), 64);
            let (mut a, mut b) = (executor.buffer(), buffer(executor, &random(3, tokens * 19), 19));
            let mut products = [
                Product { weight: &first, bias: Some(&bias), out: &mut a, accumulate: false },
                Product { weight: &second, bias: None, out: &mut b, accumulate: true },
            ];
            executor.matmul(&input, &mut products);
            [a, b].map(|out| executor.read(&out).unwrap().to_vec()).concat()
        });
    }
}

#[test]
fn inputs_far_outside_the_range_of_f16_keep_their_precision() {
    let (weights, sizes) = (awkward(Q4_0), [1e-20, 1e-7, 1.0, 1e6, 1e20]);
    let resize = |values: &mut [f32], width, power| {
        for (row, size) in values.chunks_mut(width).zip(sizes.iter().cycle()) {
            row.iter_mut().for_each(|value| *value *= f32::powi(*size, power));
        }
    };
    let mut input = random(6, 40 * 352);
    resize(&mut input, 352, 1);
    matches_on(all_kinds(), "sizes", HALF, |bench| {
        let mut out = multiply(bench, &weights, &input);
        resize(&mut out, 77, -1);
        out
    });
}

#[test]
fn zeros_give_zeros_and_nan_stays_in_its_own_token() {
    for weights in [awkward(Q4_0), Weights::new(F32, [1, 9, 45], 7)] {
        let [_, rows, columns] = weights.shape;
        for (gpu, tokens) in all_kinds().iter().flat_map(|gpu| [(gpu, 3), (gpu, 40)]) {
            let mut input = vec![0.0; tokens * columns];
            input[columns] = f32::NAN;
            let out = multiply(&mut Bench::on(gpu), &weights, &input);
            for (token, row) in out.chunks(rows).enumerate() {
                let is_right =
                    |value: &f32| if token == 1 { value.is_nan() } else { *value == 0.0 };
                assert!(row.iter().all(is_right), "token {token} of {tokens}");
            }
        }
    }
}

#[test]
fn every_mxfp4_exponent_gives_its_scale() {
    // A GPU may take the two subnormal scales for zero.
    let blocks = (2..=250).flat_map(|exponent| [[exponent].as_slice(), &[0x7f; 16]].concat());
    let weights = Weights { weight_type: Mxfp4, shape: [1, 249, 32], bytes: blocks.collect() };
    gpus().iter().take(1).for_each(|gpu| check_lookups(gpu, &weights));
}

#[test]
fn a_matrix_larger_than_a_buffer_is_split() {
    if skipped() {
        return;
    }
    let (gpu, weights) = (narrow_gpu(100_000), Weights::new(F32, [1, 200, 320], 8));
    for tokens in TOKENS {
        check_product(from_ref(&gpu), &weights, tokens);
    }
    let (table, ids, executor) = (weights.load(&gpu), [199, 0, 72, 71, 144], &mut *gpu.executor());
    let (mut out, values) = (executor.buffer(), weights.values());
    let before = gpu.counters();
    executor.embed(&table, &ids, &mut out);
    assert_eq!((gpu.counters() - before).dispatches, 3);
    let expected = ids.map(|id| &values[id as usize * 320..][..320]).concat();
    assert_close("lookups", executor.read(&out).unwrap(), &expected, 0.0);
}

#[test]
fn a_matrix_taller_than_a_dispatch_is_split() {
    if skipped() {
        return;
    }
    let mut device = device(Features::NONE);
    device.limits.max_compute_workgroups_per_dimension = 4;
    check_product(&[Gpu::on(device)], &awkward(Q4_0), 1);
}

#[test]
fn weights_take_their_size_in_the_file_and_a_token_reads_them_once() {
    if skipped() {
        return;
    }
    let gpu = Gpu::on(device(Features::NONE));
    for ty in WeightType::ALL {
        let weights = Weights::new(ty, [3, 16, 512], 9);
        let _matrix = weights.load(&gpu);
        assert_eq!(gpu.allocated_bytes(), weights.bytes.len(), "{ty}");
    }
    // Large enough to be loaded in several reads.
    let (weights, before) = (Weights::new(Q4_0, [1, 1000, 2048], 10), gpu.counters());
    check_product(from_ref(&gpu), &weights, 1);
    let cost = gpu.counters() - before;
    assert_eq!(cost.dispatches, 1);
    let overhead = cost.device_bytes as usize - weights.bytes.len();
    assert!(overhead < weights.bytes.len() / 20, "{overhead}");
}

#[test]
fn a_matrix_that_cannot_be_read_or_held_is_an_error() {
    if skipped() {
        return;
    }
    let gpu = narrow_gpu(4096);
    let problem = "unreadable";
    let read = &|_, _: &mut [u8]| Err(FormatError::Quantize { ty: F32, problem: problem.into() });
    let source = |columns| MatrixSource { count: 1, rows: 8, columns, weight_type: F32, read };
    assert!(matches!(gpu.matrix(&source(32)), Err(error) if error.to_string().contains(problem)));
    assert!(matches!(gpu.matrix(&source(256)), Err(BackendError::OutOfMemory { .. })));
    assert_eq!(gpu.allocated_bytes(), 0);
}

#[test]
fn a_low_rank_product_reaches_only_its_rows() {
    for (ty, rank, half_tolerance) in [(F32, 3, SINGLE), (F16, 6, HALF)] {
        let weights = [Weights::new(ty, [1, rank, 45], 11), Weights::new(ty, [1, 70, rank], 12)];
        for tokens in [0, 1, 7, 70] {
            let rows = Vec::from_iter((0..tokens).map(|row| 2 * row + 1));
            let tolerance = if tokens > 16 { half_tolerance } else { SINGLE };
            matches_on(gpus(), &format!("{ty} on {tokens} rows"), tolerance, |bench| {
                let [down, up] = weights.each_ref().map(|weights| bench.load(weights));
                let executor = &mut *bench.executor;
                let input = buffer(executor, &random(1, 141 * 45), 45);
                let mut out = buffer(executor, &random(2, 141 * 70), 70);
                executor.add_low_rank(&input, [&down, &up], 0.3, &rows, &mut out);
                executor.read(&out).unwrap().to_vec()
            });
        }
    }
}

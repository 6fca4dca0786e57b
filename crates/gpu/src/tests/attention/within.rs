//! An encoder's attention.

use std::ops::Range;

use tokenmill_backend::Executor;

use super::agrees;
use crate::tests::{agrees_on, buffer, narrow_gpu, random, skipped};

fn attend(executor: &mut dyn Executor, size: usize, spans: &[Range<usize>]) -> Vec<f32> {
    let (rows, width) = (spans.last().map_or(0, |span| span.end), 2 * size);
    let parts = [1, 2, 3].map(|seed| buffer(executor, &random(seed, rows * width), width));
    let mut out = executor.buffer();
    executor.attend_within(parts.each_ref(), size, spans, 0.7, &mut out);
    executor.read(&out).unwrap().to_vec()
}

/// One executor meets more rows, fewer rows and other heads.
#[test]
fn each_row_sees_its_whole_span_and_nothing_else() {
    agrees("attention within spans", 2e-5, |_, executor| {
        let (few, many) = ([0..2, 2..5], [0..1, 1..34, 34..334, 334..341]);
        let calls = [(32, &few[..]), (32, &many), (32, &few), (26, &many), (72, &few), (72, &[])];
        calls.into_iter().flat_map(|(size, spans)| attend(executor, size, spans)).collect()
    });
}

#[test]
fn keys_and_values_may_together_exceed_what_a_kernel_can_bind() {
    if skipped() {
        return;
    }
    agrees_on(&[narrow_gpu(1 << 16)], "attention within shards", 2e-5, |_, executor| {
        attend(executor, 32, &[0..170, 170..176])
    });
}

//! Operations that treat each row alone and are cheap enough in portable code.

use tokenmill_backend::{Pairing, Rotary};

use crate::pool::Pool;

/// Floats that make a task worth handing to another thread.
const TASK_FLOATS: usize = 4096;

/// Runs `task` on each `row_len` items, which stand for about `floats` values' worth of work.
pub(crate) fn for_each_row<T: Send>(
    pool: &Pool,
    items: &mut [T],
    row_len: usize,
    floats: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    let rows = TASK_FLOATS.div_ceil(floats);
    pool.for_each_chunk(items, rows * row_len, |chunk, items| {
        (chunk * rows..).zip(items.chunks_mut(row_len)).for_each(|(index, row)| task(index, row));
    });
}

pub(crate) fn rms_norm(input: &[f32], weight: &[f32], epsilon: f32, out: &mut [f32]) {
    // Separate lanes let the compiler use vectors without changing the order of the sum.
    let mut lanes = [0.0f32; 16];
    let (whole, rest) = input.as_chunks::<16>();
    for values in whole {
        lanes.iter_mut().zip(values).for_each(|(lane, value)| *lane += value * value);
    }
    lanes.iter_mut().zip(rest).for_each(|(lane, value)| *lane += value * value);
    let scale = 1.0 / (lanes.iter().sum::<f32>() / input.len() as f32 + epsilon).sqrt();
    for ((out, value), weight) in out.iter_mut().zip(input).zip(weight) {
        *out = value * scale * weight;
    }
}

/// Writes every pair's cosine, then every pair's sine.
pub(crate) fn rotary_angles(rotary: &Rotary, position: u32, out: &mut [f32]) {
    let (cosines, sines) = out.split_at_mut(rotary.frequencies.len());
    for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(&rotary.frequencies) {
        // The product is rounded to f32, as it was when the model was trained.
        let (sine, cosine) = (position as f32 * frequency).sin_cos();
        (*cos, *sin) = (cosine * rotary.magnitude, sine * rotary.magnitude);
    }
}

pub(crate) fn rotate(rotary: &Rotary, angles: &[f32], row: &mut [f32]) {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    let turn = |a: &mut f32, b: &mut f32, (cos, sin): (&f32, &f32)| {
        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
    };
    for head in row.chunks_exact_mut(rotary.head_size) {
        let angles = cosines.iter().zip(sines);
        match rotary.pairing {
            Pairing::Halves => {
                let (first, second) = head.split_at_mut(cosines.len());
                first.iter_mut().zip(second).zip(angles).for_each(|((a, b), by)| turn(a, b, by));
            }
            Pairing::Adjacent => {
                let (pairs, _) = head.as_chunks_mut();
                pairs.iter_mut().zip(angles).for_each(|([a, b], by)| turn(a, b, by));
            }
        }
    }
}

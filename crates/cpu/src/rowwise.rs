//! Operations that treat each row alone and are cheap enough in portable code.

use tokenmill_backend::{Pairing, Rotary};

use crate::pool::Pool;
use crate::rows::Rows;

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

pub(crate) fn gather(pool: &Pool, input: &Rows, rows: &[u32], out: &mut Rows) {
    out.reshape(rows.len(), input.width());
    out.for_each(pool, |index, row| row.copy_from_slice(input.row(rows[index] as usize)));
}

pub(crate) fn scatter(pool: &Pool, input: &Rows, places: &[u32], accumulate: bool, out: &mut Rows) {
    out.for_each(pool, |index, row| match places.binary_search(&(index as u32)) {
        Ok(from) if accumulate => add(row, input.row(from), 1.0),
        Ok(from) => row.copy_from_slice(input.row(from)),
        Err(_) => {}
    });
}

pub(crate) fn add(sums: &mut [f32], values: &[f32], factor: f32) {
    assert_eq!(sums.len(), values.len());
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * factor);
}

#[inline(always)]
pub(crate) fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
    for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
        *sum += a * b;
    }
}

pub(crate) struct Norm<'a> {
    /// Whether the mean is taken away first.
    pub is_centred: bool,
    pub weight: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub epsilon: f32,
}

impl Norm<'_> {
    /// Inlined, so that each instruction set vectorises it in its own way.
    #[inline(always)]
    pub fn apply(&self, input: &[f32], out: &mut [f32]) {
        let len = self.weight.len();
        for (input, out) in input.chunks(len).zip(out.chunks_mut(len)) {
            self.apply_to_run(input, out);
        }
    }

    #[inline(always)]
    fn apply_to_run(&self, input: &[f32], out: &mut [f32]) {
        let centre = if self.is_centred { mean(input, |value| value) } else { 0.0 };
        let variance = mean(input, |value| (value - centre) * (value - centre));
        let scale = 1.0 / (variance + self.epsilon).sqrt();
        for ((out, value), weight) in out.iter_mut().zip(input).zip(self.weight) {
            *out = (value - centre) * scale * weight;
        }
        for (out, bias) in out.iter_mut().zip(self.bias.unwrap_or_default()) {
            *out += bias;
        }
    }
}

/// Separate lanes let the compiler use vectors without changing the order of the sum.
#[inline(always)]
fn mean(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut lanes = [0.0f32; 32];
    let (whole, rest) = values.as_chunks::<32>();
    for values in whole {
        for (lane, &value) in lanes.iter_mut().zip(values) {
            *lane += term(value);
        }
    }
    for width in [16, 8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] += lanes[lane + width];
        }
    }
    rest.iter().fold(lanes[0], |sum, &value| sum + term(value)) / values.len() as f32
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

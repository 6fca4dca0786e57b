//! The reference: plain loops that every other instruction set is tested against.

use std::f64::consts::{FRAC_2_PI, SQRT_2};
use std::ops::Range;

use bytemuck::cast_slice;
use half::f16;
use tokenmill_backend::{Activation, CacheType, PAGE_TOKENS};

use crate::input::{HALVES_ZERO, Input, NIBBLE_ZERO, NarrowBlock, WideBlock, first_blocks};
use crate::kernels::{DeltaRow, Kernels, STRIP, Segment, Strip, Sums, partial_len};
use crate::layout::{BLOCK, Form, GROUP};
use crate::matmul::Target;
use crate::matrix::PackedMatrix;
use crate::rowwise::{self, Norm};

pub(crate) struct Scalar;

/// The scale that maps a block's largest value to `limit`, and the block in units of it.
fn quantize(values: &[f32; BLOCK], limit: f32) -> (f32, [f32; BLOCK]) {
    let largest = values.iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
    let inverse = limit / largest.max(crate::input::SMALLEST_PEAK);
    // `max` skips NaN, which must not vanish into the integers.
    let scale = if values.iter().any(|value| value.is_nan()) { f32::NAN } else { largest / limit };
    (scale, values.map(|value| (value * inverse).round_ties_even()))
}

fn dot<T: Copy + Into<f32>>(weights: &[f32], values: &[T; BLOCK]) -> f32 {
    weights.iter().zip(values).map(|(weight, &value)| weight * value.into()).sum()
}

fn multiply(
    matrix: &PackedMatrix,
    group: usize,
    input: &Input,
    tokens: Range<usize>,
    sums: &mut [Sums],
) {
    let mut weights = vec![0.0; matrix.columns];
    for row in 0..GROUP {
        matrix.row(group * GROUP + row, &mut weights);
        for (token, sums) in tokens.clone().zip(&mut *sums) {
            for (at, weights) in (token..).step_by(input.stride).zip(weights.chunks(BLOCK)) {
                sums.0[row] += match matrix.layout.form {
                    Form::Narrow => input.narrow[at].scale * dot(weights, &input.narrow[at].values),
                    Form::Wide => input.wide[at].scale * dot(weights, &input.wide[at].numbers()),
                    Form::Float => dot(weights, &input.float[at]),
                };
            }
        }
    }
}

pub(crate) fn activation_of(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * libm::erfc(-x / SQRT_2),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
        }
        Activation::Relu if x < 0.0 => 0.0,
        Activation::Relu => x,
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::ClampedSwish { slope, limit } => {
            let x = x.clamp(f64::NEG_INFINITY, limit.into());
            x / (1.0 + (-f64::from(slope) * x).exp())
        }
    }
}

/// One number of a slot's page, from its keys (part 0) or its values (part 1).
fn stored(segment: &Segment, slot: usize, part: usize, index: usize) -> f32 {
    let (page, part_len) = (segment.pages[slot / PAGE_TOKENS], segment.head_size * PAGE_TOKENS);
    match segment.cache_type {
        None => cast_slice(page)[part * part_len + index],
        Some(CacheType::F16) => cast_slice::<_, f16>(page)[part * part_len + index].to_f32(),
        Some(CacheType::Int8) => {
            let scales: &[f32] = cast_slice(&page[2 * part_len..]);
            let scale = scales[part * PAGE_TOKENS + slot % PAGE_TOKENS];
            f32::from(page[part * part_len + index] as i8) * scale
        }
    }
}

impl Kernels for Scalar {
    fn name(&self) -> &'static str {
        "scalar"
    }

    fn narrow(&self, rows: &[f32], stride: usize, out: &mut [NarrowBlock]) {
        for (values, out) in first_blocks(rows, stride).zip(out) {
            let (scale, values) = quantize(values, i8::MAX.into());
            let start = |half: &[f32]| -HALVES_ZERO * half.iter().sum::<f32>() as i32;
            *out = NarrowBlock {
                values: values.map(|value| value as i8),
                scale,
                shift: scale * (-NIBBLE_ZERO * values.iter().sum::<f32>()),
                half_starts: [start(&values[..BLOCK / 2]), start(&values[BLOCK / 2..])],
            };
        }
    }

    fn wide(&self, rows: &[f32], stride: usize, out: &mut [WideBlock]) {
        for (values, out) in first_blocks(rows, stride).zip(out) {
            let (scale, values) = quantize(values, WideBlock::LIMIT.into());
            *out = WideBlock::new(values.map(|value| value as i16), scale);
        }
    }

    fn multiply_streams(
        &self,
        matrix: &PackedMatrix,
        groups: &[usize],
        input: &Input,
        tokens: Range<usize>,
        sums: &mut [Sums],
    ) {
        for (&group, sums) in groups.iter().zip(sums.chunks_mut(tokens.len())) {
            multiply(matrix, group, input, tokens.clone(), sums);
        }
    }

    fn panel_groups(&self) -> usize {
        1
    }

    unsafe fn multiply_panel(
        &self,
        target: &Target,
        groups: Range<usize>,
        input: &Input,
        tokens: Range<usize>,
    ) {
        let mut sums = vec![Sums::ZERO; tokens.len()];
        multiply(target.matrix, groups.start, input, tokens.clone(), &mut sums);
        for (token, sums) in tokens.zip(sums) {
            // SAFETY: by the caller's word.
            unsafe { target.write(groups.start, token, sums) };
        }
    }

    fn normalize(&self, norm: &Norm, input: &[f32], out: &mut [f32]) {
        norm.apply(input, out);
    }

    fn activate(&self, activation: Activation, row: &mut [f32], times: Option<&[f32]>) {
        for (index, value) in row.iter_mut().enumerate() {
            let factor = times.map_or(1.0, |times| match activation {
                Activation::ClampedSwish { limit, .. } => times[index].clamp(-limit, limit) + 1.0,
                _ => times[index],
            });
            *value = activation_of(activation, f64::from(*value)) as f32 * factor;
        }
    }

    fn add_products(&self, sums: &mut [f32], a: &[f32], b: &[f32]) {
        rowwise::add_products(sums, a, b);
    }

    fn delta_rule(&self, state: &mut [Strip], rows: &[DeltaRow], out: &mut [Strip]) {
        for (row, out) in rows.iter().zip(out) {
            for column in 0..STRIP {
                let read = |state: &[Strip], by: &[f32]| -> f32 {
                    state.iter().zip(by).map(|(values, by)| values[column] * by).sum()
                };
                let change = (row.value[column] - read(state, row.key) * row.fade) * row.strength;
                for (values, key) in state.iter_mut().zip(row.key) {
                    values[column] = values[column] * row.fade + key * change;
                }
                out[column] = read(state, row.query);
            }
        }
    }

    fn attend(
        &self,
        segment: &Segment,
        queries: &[f32],
        visible: &[Range<usize>],
        partials: &mut [f32],
    ) {
        let size = segment.head_size;
        let (Some(first), Some(last)) = (visible.first(), visible.last()) else { return };
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for slot in first.start..last.end {
            let place = slot % PAGE_TOKENS;
            keys.extend((0..size).map(|at| stored(segment, slot, 0, at * PAGE_TOKENS + place)));
            values.extend((0..size).map(|at| stored(segment, slot, 1, place * size + at)));
        }
        let results = partials.chunks_mut(partial_len(size));
        for ((query, visible), partial) in queries.chunks(size).zip(visible).zip(results) {
            let seen = (visible.start - first.start) * size..(visible.end - first.start) * size;
            let score = |key: &[f32]| query.iter().zip(key).map(|(query, key)| query * key).sum();
            let scores: Vec<f32> = keys[seen.clone()].chunks(size).map(score).collect();
            partial.fill(0.0);
            partial[size] = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            for (value, score) in values[seen].chunks(size).zip(&scores) {
                let weight = (score - partial[size]).exp();
                partial[size + 1] += weight;
                partial.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
}

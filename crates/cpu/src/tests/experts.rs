use fastrand::Rng;
use tokenmill_backend::{Activation, Backend, Experts, Matrix, MatrixSource, Stack};
use tokenmill_formats::WeightType;

use super::{assert_close, buffer, cpus, noise, values};
use crate::Cpu;

const EXPERTS: usize = 5;
const WIDTH: usize = 24;
const INNER: usize = 40;
const ROWS: usize = 30;

fn matrix(weights: &[f32], rows: usize, columns: usize) -> Matrix {
    let read = &|first, out: &mut [u8]| {
        out.copy_from_slice(&bytemuck::cast_slice(&weights[first * columns..])[..out.len()]);
        Ok(())
    };
    let (count, weight_type) = (weights.len() / (rows * columns), WeightType::F32);
    Cpu::new(2).matrix(&MatrixSource { count, rows, columns, weight_type, read }).unwrap()
}

fn product(weights: &[f32], input: &[f32]) -> Vec<f32> {
    let dot = |row: &[f32]| row.iter().zip(input).map(|(a, b)| a * b).sum();
    weights.chunks(input.len()).map(dot).collect()
}

#[test]
fn each_row_gets_its_best_experts_with_the_same_bits_in_any_batch() {
    let rng = &mut Rng::with_seed(11);
    let shapes = [(INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)];
    let layers =
        shapes.map(|(rows, columns)| [rows * columns, rows].map(|len| noise(rng, EXPERTS * len)));
    let [input, residual] = [(); 2].map(|()| noise(rng, ROWS * WIDTH));
    let (scores, scales) = (noise(rng, ROWS * EXPERTS), noise(rng, EXPERTS));
    let apply = |layer: usize, expert: usize, input: &[f32]| -> Vec<f32> {
        let ([weights, bias], rows) = (&layers[layer], shapes[layer].0);
        let all = product(weights, input).into_iter().zip(bias).map(|(sum, bias)| sum + bias);
        all.skip(expert * rows).take(rows).collect()
    };
    for renormalizes in [false, true] {
        let mut expected = residual.clone();
        for (row, scores) in scores.chunks(EXPERTS).enumerate() {
            let mut order = Vec::from_iter(0..EXPERTS);
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let pool = &order[..if renormalizes { 2 } else { EXPERTS }];
            let total: f32 = pool.iter().map(|&expert| scores[expert].exp()).sum();
            for &expert in &order[..2] {
                let [gates, ups] =
                    [0, 1].map(|layer| apply(layer, expert, &input[row * WIDTH..][..WIDTH]));
                let gated = gates.iter().zip(ups).map(|(gate, up)| {
                    gate.min(1.0) / (1.0 + (-1.7 * gate.min(1.0)).exp())
                        * (up.clamp(-1.0, 1.0) + 1.0)
                });
                for (sum, value) in
                    expected[row * WIDTH..].iter_mut().zip(apply(2, expert, &Vec::from_iter(gated)))
                {
                    *sum += value * scores[expert].exp() / total * scales[expert];
                }
            }
        }
        for [one, three] in cpus() {
            let [gate, up, down] = [0, 1, 2].map(|layer| Stack {
                weight: matrix(&layers[layer][0], shapes[layer].0, shapes[layer].1),
                bias: Some(one.vector(layers[layer][1].clone())),
            });
            let activation = Activation::ClampedSwish { slope: 1.7, limit: 1.0 };
            let scales = Some(one.vector(scales.clone()));
            let experts = Experts { gate, up, down, activation, chosen: 2, renormalizes, scales };
            let run = |cpu: &Cpu, first: usize, count: usize| {
                let part =
                    |all: &[f32], width| buffer(&all[first * width..][..count * width], width);
                let mut out = part(&residual, WIDTH);
                cpu.executor().add_experts(
                    &experts,
                    &part(&input, WIDTH),
                    &part(&scores, EXPERTS),
                    &mut out,
                );
                values(&out)
            };
            let whole = run(&one, 0, ROWS);
            assert_close(&whole, &expected, 1e-5, &one.description());
            for (first, count) in [(0, 0), (3, 1), (7, 9)] {
                assert!(run(&three, first, count) == whole[first * WIDTH..][..count * WIDTH]);
            }
        }
    }
}

#[test]
fn a_low_rank_product_reaches_only_its_rows() {
    let rng = &mut Rng::with_seed(12);
    let [down, up, input, before] =
        [3 * WIDTH, INNER * 3, 4 * WIDTH, 4 * INNER].map(|len| noise(rng, len));
    let mut expected = before.clone();
    for row in [1, 3] {
        let change = product(&up, &product(&down, &input[row * WIDTH..][..WIDTH]));
        expected[row * INNER..].iter_mut().zip(change).for_each(|(sum, change)| *sum += change);
    }
    let (matrices, mut out) =
        ([&matrix(&down, 3, WIDTH), &matrix(&up, INNER, 3)], buffer(&before, INNER));
    Cpu::new(2).executor().add_low_rank(&buffer(&input, WIDTH), matrices, 1.0, &[1, 3], &mut out);
    assert_close(&values(&out), &expected, 1e-5, "low rank");
}

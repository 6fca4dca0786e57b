use fastrand::Rng;
use tokenmill_backend::{Backend, Matrix, Product};
use tokenmill_formats::{WeightType, dequantize};

use super::{assert_close, buffer, cpus, noise, values};
use crate::Cpu;
use crate::layout::{Form, Layout};
use crate::samples::{encoded, packed};

struct Case {
    matrix: Matrix,
    weights: Vec<f32>,
    rows: usize,
    columns: usize,
}

impl Case {
    fn new(rng: &mut Rng, ty: WeightType, rows: usize, columns: usize, fill: Option<u8>) -> Self {
        Self::from_bytes(ty, &encoded(rng, ty, rows, columns, fill), columns)
    }

    fn from_bytes(ty: WeightType, bytes: &[u8], columns: usize) -> Self {
        let rows = bytes.len() / ty.row_bytes(columns);
        let mut weights = vec![0.0; rows * columns];
        dequantize(ty, bytes, &mut weights);
        Self { matrix: packed(&Cpu::new(2), ty, bytes, columns).unwrap(), weights, rows, columns }
    }

    fn multiply(&self, cpu: &Cpu, input: &[f32]) -> Vec<f32> {
        let mut out = buffer(&[], 1);
        let product =
            Product { weight: &self.matrix, bias: None, out: &mut out, accumulate: false };
        cpu.executor().matmul(&buffer(input, self.columns), &mut [product]);
        values(&out)
    }

    fn exact(&self, input: &[f32]) -> Vec<f32> {
        let dot = |x: &[f32], w: &[f32]| {
            x.iter().zip(w).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum::<f64>() as f32
        };
        let row = |x| self.weights.chunks(self.columns).map(move |w| dot(x, w));
        input.chunks(self.columns).flat_map(row).collect()
    }
}

/// Ragged groups, several panels, and for floats a ragged last block.
fn cases(rng: &mut Rng) -> Vec<(WeightType, Case)> {
    let mut all = Vec::new();
    for ty in WeightType::ALL {
        let ragged = if ty.block_len() == 1 { 13 } else { 0 };
        for (rows, columns) in [(5, ty.block_len()), (277, 256 + ragged), (37, 1280)] {
            all.push((ty, Case::new(rng, ty, rows, columns, None)));
        }
    }
    all
}

#[test]
fn products_match_the_reference_and_the_reference_matches_exact_sums() {
    let mut rng = Rng::with_seed(1);
    for (ty, case) in cases(&mut rng) {
        let input = noise(&mut rng, 7 * case.columns);
        let reference = case.multiply(&Cpu::scalar(1), &input);
        let rounding = match Layout::of(ty).form {
            Form::Narrow => 2e-2,
            Form::Wide => 1e-4,
            Form::Float => 1e-5,
        };
        assert_close(&reference, &case.exact(&input), rounding, &format!("scalar {ty}"));
        for [cpu, _] in cpus() {
            let what = format!("{} {ty}", cpu.description());
            assert_close(&case.multiply(&cpu, &input), &reference, 1e-5, &what);
        }
    }
}

#[test]
fn the_largest_weights_and_inputs_do_not_saturate() {
    let mut rng = Rng::with_seed(2);
    for ty in WeightType::ALL {
        // The nibbles 0 and 8 are both zero in MXFP4, whose largest is 7.
        let fills =
            if ty == WeightType::Mxfp4 { &[0xff, 0x77][..] } else { &[0xff, 0x80, 0x7f, 0] };
        for &fill in fills {
            let case = Case::new(&mut rng, ty, 16, 256, Some(fill));
            let input = [[1.0; 256], [-1.0; 256]].concat();
            for [cpu, _] in cpus() {
                let what = format!("{} {ty} {fill}", cpu.description());
                assert_close(&case.multiply(&cpu, &input), &case.exact(&input), 1e-4, &what);
            }
        }
    }
}

#[test]
fn every_mxfp4_exponent_gives_its_scale() {
    let cpus = cpus();
    // Beyond these, a block's sum in units of the input's scale is not finite.
    for exponent in 0..240 {
        let case =
            Case::from_bytes(WeightType::Mxfp4, &[&[exponent][..], &[0x77; 16]].concat(), 32);
        let input = [if exponent < 128 { 1e10 } else { 1e-10 }; 32];
        for [cpu, _] in &cpus {
            let what = format!("{} {exponent}", cpu.description());
            assert_close(&case.multiply(cpu, &input), &case.exact(&input), 1e-5, &what);
        }
    }
}

#[test]
fn a_token_has_the_same_bits_in_any_batch_on_any_threads() {
    let mut rng = Rng::with_seed(3);
    for (ty, case) in cases(&mut rng) {
        let input = noise(&mut rng, 261 * case.columns);
        for [one, three] in cpus() {
            let whole = case.multiply(&one, &input);
            for tokens in [1, 2, 3, 4, 5, 6, 7, 8, 11, 130] {
                let first = rng.usize(..261 - tokens);
                let part =
                    case.multiply(&three, &input[first * case.columns..][..tokens * case.columns]);
                assert!(part == whole[first * case.rows..][..part.len()], "{ty}, {tokens} tokens");
            }
        }
    }
}

#[test]
fn a_product_in_several_waves_has_the_same_bits() {
    let mut rng = Rng::with_seed(16);
    let (case, cpu) = (Case::new(&mut rng, WeightType::F32, 2000, 8, None), Cpu::new(1));
    let input = noise(&mut rng, 600 * 8);
    let halves = input.chunks(300 * 8).flat_map(|half| case.multiply(&cpu, half));
    assert!(case.multiply(&cpu, &input) == Vec::from_iter(halves));
}

#[test]
fn products_of_different_types_share_an_input_and_take_bias_and_residual() {
    let mut rng = Rng::with_seed(4);
    let first = Case::new(&mut rng, WeightType::Q4K, 40, 256, None);
    let second = Case::new(&mut rng, WeightType::F16, 19, 256, None);
    for tokens in [1, 9] {
        let (input, bias) = (noise(&mut rng, tokens * 256), noise(&mut rng, 40));
        let residual = noise(&mut rng, tokens * 19);
        let cpu = Cpu::new(2);
        let (mut a, mut b) = (buffer(&[], 1), buffer(&residual, 19));
        let bias_vector = cpu.vector(bias.clone());
        cpu.executor().matmul(
            &buffer(&input, 256),
            &mut [
                Product {
                    weight: &first.matrix,
                    bias: Some(&bias_vector),
                    out: &mut a,
                    accumulate: false,
                },
                Product { weight: &second.matrix, bias: None, out: &mut b, accumulate: true },
            ],
        );
        let plus = |sums: Vec<f32>, more: &[f32]| -> Vec<f32> {
            sums.iter().zip(more.iter().cycle()).map(|(sum, more)| sum + more).collect()
        };
        assert_eq!(values(&a), plus(first.multiply(&cpu, &input), &bias));
        assert_eq!(values(&b), plus(second.multiply(&cpu, &input), &residual));
    }
}

#[test]
fn zeros_give_zeros_and_nan_stays_in_its_own_token() {
    let mut rng = Rng::with_seed(5);
    for ty in WeightType::ALL {
        let case = Case::new(&mut rng, ty, 16, 256, None);
        let mut input = vec![0.0; 512];
        input[300] = f32::NAN;
        for [cpu, _] in cpus() {
            let out = case.multiply(&cpu, &input);
            assert_eq!(out[..16], [0.0; 16], "{ty}");
            assert!(out[16..].iter().all(|value| value.is_nan()), "{ty}");
        }
    }
}

#[test]
fn embedding_rows_come_back_exactly() {
    for (ty, case) in cases(&mut Rng::with_seed(6)) {
        let (tokens, mut out) = ((0..case.rows as u32).collect::<Vec<_>>(), buffer(&[], 1));
        Cpu::new(1).executor().embed(&case.matrix, &tokens, &mut out);
        assert!(values(&out) == case.weights, "{ty}");
    }
}

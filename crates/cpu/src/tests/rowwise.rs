use bytemuck::Zeroable;
use fastrand::Rng;
use tokenmill_backend::Activation::{Gelu, GeluTanh, Relu, Sigmoid, Silu, Tanh};
use tokenmill_backend::{Backend, Pairing, Rotary};

use super::{assert_close, buffer, cpus, noise, values};
use crate::Cpu;
use crate::input::{NarrowBlock, WideBlock};
use crate::scalar::activation_of;

#[test]
fn inputs_are_rounded_exactly_as_the_reference_rounds_them() {
    let mut row = noise(&mut Rng::with_seed(8), 256);
    row[..32].fill(0.0);
    row[32..64].iter_mut().for_each(|value| *value *= 1e-36);
    row[70] = -3e4;
    let rounded = |cpu: &Cpu| {
        let (mut narrow, mut wide) = ([NarrowBlock::zeroed(); 8], [WideBlock::zeroed(); 8]);
        cpu.kernels.narrow(&row, 32, &mut narrow);
        cpu.kernels.wide(&row, 32, &mut wide);
        let starts = narrow.map(|block| block.half_starts);
        let narrow = narrow.map(|block| (block.values, block.scale, block.shift));
        ((narrow, wide.map(|block| (block.values, block.scale))), starts)
    };
    let (expected, expected_starts) = rounded(&Cpu::scalar(1));
    let sum_of_words = |start: i32| (start >> 16) + i32::from(start as i16);
    for [cpu, _] in cpus() {
        let (blocks, starts) = rounded(&cpu);
        assert_eq!(blocks, expected);
        assert!([starts, starts.map(|both| both.map(sum_of_words))].contains(&expected_starts));
    }
}

#[test]
fn every_16_bit_input_is_kept_exactly() {
    let limit = WideBlock::LIMIT;
    let all = Vec::from_iter(-limit..=limit);
    let blocks =
        Vec::from_iter(all.chunks(31).map(|some| {
            std::array::from_fn::<_, 32, _>(|at| some.get(at).copied().unwrap_or(limit))
        }));
    let row = Vec::from_iter(blocks.as_flattened().iter().map(|&value| f32::from(value)));
    for [cpu, _] in cpus() {
        let mut wide = vec![WideBlock::zeroed(); blocks.len()];
        cpu.kernels.wide(&row, 32, &mut wide);
        let kept = wide.iter().map(WideBlock::numbers);
        assert!(kept.eq(blocks.iter().copied()), "{}", cpu.description());
    }
}

#[test]
fn activations_are_accurate_over_the_whole_range() {
    let mut gate: Vec<f32> = (-2000..=2000).map(|step| step as f32 / 50.0).collect();
    gate.extend([-1e4, 1e4, -100.0, 100.0]);
    let up = noise(&mut Rng::with_seed(9), gate.len());
    let kinds = [
        (Silu, 1e-20),
        (Gelu, 4e-7),
        (GeluTanh, 1e-7),
        (Relu, 0.0),
        (Tanh, 2e-7),
        (Sigmoid, 1e-20),
    ];
    for [cpu, _] in cpus() {
        for (kind, floor) in kinds {
            let [mut gated, mut plain] = [(); 2].map(|()| buffer(&gate, gate.len()));
            cpu.executor().activate(kind, &mut gated, Some(&buffer(&up, up.len())));
            cpu.executor().activate(kind, &mut plain, None);
            for (index, (gated, plain)) in
                values(&gated).into_iter().zip(values(&plain)).enumerate()
            {
                let exact = activation_of(kind, gate[index].into());
                let error = (f64::from(plain) - exact).abs();
                assert!(error <= 1e-6 * exact.abs() + floor, "{kind:?} of {}", gate[index]);
                assert_eq!(gated, plain * up[index]);
            }
        }
    }
}

#[test]
fn layer_norm_takes_the_mean_away_first() {
    let input = [vec![1003.0; 35], vec![997.0; 35]].concat();
    for [cpu, _] in cpus() {
        let [weight, bias] = [2.0, 0.5].map(|value| cpu.vector(vec![value; 70]));
        let mut out = buffer(&[], 1);
        cpu.executor().layer_norm(&buffer(&input, 70), &weight, Some(&bias), 16.0, &mut out);
        assert_close(&values(&out), &[vec![1.7; 35], vec![-0.7; 35]].concat(), 1e-6, "norm");
    }
}

#[test]
fn rms_norm_divides_by_the_root_mean_square() {
    let cpu = Cpu::new(1);
    let mut out = buffer(&[], 1);
    let input = [vec![3.0; 18], vec![-4.0; 18]].concat();
    cpu.executor().rms_norm(&buffer(&input, 18), &cpu.vector(vec![2.0; 18]), 16.0, &mut out);
    let expected = [vec![1.2; 18], vec![-std::f32::consts::SQRT_2; 18]].concat();
    assert_close(&values(&out), &expected, 1e-6, "norm");
}

#[test]
fn each_pair_turns_by_its_own_axis_and_equal_axes_keep_their_bits() {
    let angles = |axes: &[u8], position| {
        let (frequencies, axes) = (vec![1.0, 0.5, 0.25, 0.125], axes.to_vec());
        let rotary =
            Rotary { head_size: 8, frequencies, axes, magnitude: 1.0, pairing: Pairing::Halves };
        let mut angles = buffer(&[], 1);
        Cpu::new(1).executor().rotary_angles(&rotary, &[position], &mut angles);
        values(&angles)
    };
    let turns = [3.0f32, 2.5, 1.75, 0.375];
    let expected = [turns.map(f32::cos), turns.map(f32::sin)].concat();
    assert_close(&angles(&[0, 1, 2, 0], [3, 5, 7]), &expected, 1e-6, "angles");
    assert_eq!(angles(&[0, 1, 2, 0], [9; 3]), angles(&[], [9, 0, 0]));
}

#[test]
fn scattered_rows_replace_or_join_those_in_their_places() {
    for (accumulate, expected) in [(false, [7.0, 2.0, 8.0]), (true, [8.0, 2.0, 11.0])] {
        let mut out = buffer(&[1.0, 2.0, 3.0], 1);
        Cpu::new(1).executor().scatter(&buffer(&[7.0, 8.0], 1), &[0, 2], accumulate, &mut out);
        assert_eq!(values(&out), expected);
    }
}

#[test]
fn each_pairing_turns_its_own_pairs() {
    let quarter_turn = std::f32::consts::FRAC_PI_2;
    for (pairing, expected) in [
        (Pairing::Halves, [-6.0, 4.0, 2.0, 8.0, 5.0]),
        (Pairing::Adjacent, [-4.0, 2.0, 6.0, 8.0, 5.0]),
    ] {
        let frequencies = vec![quarter_turn / 3.0, 0.0];
        let rotary = Rotary { head_size: 5, frequencies, axes: vec![], magnitude: 2.0, pairing };
        let (mut angles, mut head) = (buffer(&[], 1), buffer(&[1.0, 2.0, 3.0, 4.0, 5.0], 5));
        let mut executor = Cpu::new(1).executor();
        executor.rotary_angles(&rotary, &[[3, 0, 0]], &mut angles);
        executor.rotate(&rotary, &angles, &mut head);
        assert_close(&values(&head), &expected, 1e-6, "rotation");
    }
}

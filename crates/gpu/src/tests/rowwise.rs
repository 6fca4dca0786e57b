use tokenmill_backend::Activation::{ClampedSwish, Gelu, GeluTanh, Relu, Sigmoid, Silu, Tanh};
use tokenmill_backend::Backend;
use tokenmill_cpu::Cpu;

use super::{agrees, buffer, gpus, random};

#[test]
fn rows_move_exactly() {
    // The last shape has more workgroups than one line of the grid.
    for (count, width) in [(9, 3), (12, 130), (140, 1001)] {
        agrees(&format!("moving {count} x {width}"), 0.0, |_, executor| {
            let mut rows = buffer(executor, &random(1, count * width), width);
            let other = buffer(executor, &random(2, count * 5), 5);
            let [mut part, mut joined] = [(); 2].map(|()| executor.buffer());
            executor.columns(&rows, 1..width - 1, &mut part);
            executor.join(&other, &part, &mut joined);
            let few = buffer(executor, &random(3, 3 * width), width);
            executor.scatter(&few, &[0, 4, 8], false, &mut rows);
            executor.scatter(&few, &[1, 4, 7], true, &mut rows);
            let kept: Vec<u32> = (1..count as u32).filter(|row| row % 6 != 5).collect();
            executor.keep_rows(&mut rows, &kept);
            executor.keep_rows(&mut part, &[0, 1]);
            executor.regroup(&mut part, 2);
            let shape = |it| [executor.height(it) as f32, executor.width(it) as f32];
            let shapes = [&rows, &part, &joined].map(shape).concat();
            let values = [rows, part, joined].map(|it| executor.read(&it).unwrap().to_vec());
            [shapes, values.concat()].concat()
        });
    }
}

#[test]
fn rows_are_added_and_scaled() {
    agrees("adding", 2e-7, |_, executor| {
        let [mut sums, rows] = [1, 2].map(|seed| buffer(executor, &random(seed, 7 * 67), 67));
        let factors = buffer(executor, &random(3, 7), 1);
        executor.add(&rows, None, &mut sums);
        executor.scale(&mut sums, -2.5);
        executor.add(&rows, Some(&factors), &mut sums);
        executor.read(&sums).unwrap().to_vec()
    });
}

#[test]
fn norms_treat_rows_and_heads() {
    for (count, width, run) in [(1, 576, 576), (3, 5000, 5000), (130, 72, 8), (2, 7, 7)] {
        for (is_centred, has_bias) in [(false, false), (true, false), (true, true)] {
            agrees(&format!("a norm of {count} x {width} by {run}"), 1e-5, |backend, executor| {
                let mut values: Vec<_> =
                    random(1, count * width).iter().map(|it| it + 3.0).collect();
                if count > 1 {
                    values[..run].fill(0.0);
                }
                let (input, mut out) = (buffer(executor, &values, width), executor.buffer());
                let [weight, bias] = [2, 3].map(|seed| backend.vector(random(seed, run)));
                if is_centred {
                    executor.layer_norm(&input, &weight, has_bias.then_some(&bias), 1e-3, &mut out);
                } else {
                    executor.rms_norm(&input, &weight, 1e-3, &mut out);
                }
                executor.read(&out).unwrap().to_vec()
            });
        }
    }
}

#[test]
fn activations_are_accurate_over_the_whole_range() {
    let mut gate: Vec<f32> = (-1000..=1000).map(|step| step as f32 / 50.0).collect();
    gate.extend([-1e6, 1e6, -100.0, 100.0]);
    let up: Vec<f32> = random(1, gate.len()).iter().map(|value| 10.0 * value).collect();
    let swish = ClampedSwish { slope: 1.702, limit: 7.0 };
    for kind in [Silu, Gelu, GeluTanh, Relu, Tanh, Sigmoid, swish] {
        for (is_gated, floor) in [(false, 1e-6), (true, 1e-5)] {
            let run = |backend: &dyn Backend| {
                let executor = &mut *backend.executor();
                let [mut rows, times] = [&gate, &up].map(|it| buffer(executor, it, 5));
                executor.activate(kind, &mut rows, is_gated.then_some(&times));
                executor.read(&rows).unwrap().to_vec()
            };
            let expected = run(&Cpu::scalar(1));
            for gpu in gpus() {
                for ((got, expected), x) in run(gpu).iter().zip(&expected).zip(&gate) {
                    let is_close = (got - expected).abs() <= 1e-5 * expected.abs() + floor;
                    assert!(is_close, "{kind:?} of {x} is {got}, not {expected}");
                }
            }
        }
    }
}

#[test]
fn no_rows_are_no_work() {
    for gpu in gpus() {
        let executor = &mut *gpu.executor();
        let (mut rows, mut out) = (buffer(executor, &[1.0; 8], 4), executor.buffer());
        executor.keep_rows(&mut rows, &[]);
        executor.rms_norm(&rows, &gpu.vector(vec![1.0; 4]), 1e-5, &mut out);
        executor.activate(Silu, &mut out, Some(&rows));
        assert_eq!((executor.height(&out), executor.width(&out)), (0, 4));
        assert_eq!([&rows, &out].map(|it| executor.read(it).unwrap().len()), [0, 0]);
    }
}

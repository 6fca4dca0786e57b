use fastrand::Rng;
use tokenmill_backend::{
    Backend, Buffer, Cache, DeltaNet, DeltaShape, Executor, MAX_REVOCABLE, StateShape, StateSpan,
};

use super::{assert_close, buffer, cpus, noise, values};
use crate::Cpu;

const ROWS: usize = 70;
const SHAPE: DeltaShape =
    DeltaShape { key_heads: 2, key_size: 12, value_heads: 4, value_size: 40, taps: 4 };

/// Feeds `inputs` in random steps, each with wrong rows after it that are then revoked. With no
/// `rng` it is one plain step.
fn feed(
    cpu: &Cpu,
    shape: StateShape,
    inputs: &[Vec<f32>],
    mut rng: Option<Rng>,
    step: impl Fn(&mut dyn Executor, &[Buffer], &mut Cache, &[StateSpan], &mut Buffer),
) -> Vec<f32> {
    let mut executor = cpu.executor();
    let mut states = executor.states(shape, 2).unwrap();
    executor.write_page(&mut states, 1, &vec![0xff; shape.bytes()]);
    let (mut all, mut done, mut kept, mut out) = (Vec::new(), 0, 0, buffer(&[], 1));
    while done < ROWS {
        let (right, wrong, revocable) = rng.as_mut().map_or((ROWS, 0, 0), |rng| {
            let (right, wrong) = (rng.usize(1..12).min(ROWS - done), rng.usize(..4));
            (right, wrong, rng.usize(wrong..=MAX_REVOCABLE.min(kept + right + wrong)))
        });
        let inputs = Vec::from_iter(inputs.iter().map(|input| {
            let width = input.len() / ROWS;
            buffer(
                &[&input[done * width..][..right * width], &input[..wrong * width]].concat(),
                width,
            )
        }));
        let span =
            StateSpan { rows: 0..right + wrong, slot: 1, is_new: done == 0, kept, revocable };
        step(&mut *executor, &inputs, &mut states, &[span], &mut out);
        let results = values(&out);
        all.extend(&results[..results.len() / (right + wrong) * right]);
        (done, kept) = (done + right, revocable - wrong);
    }
    all
}

fn exact(
    [mixed, a, b]: &[Vec<f32>; 3],
    [weights, rates, biases]: &[Vec<f32>; 3],
    is_tiled: bool,
) -> Vec<f32> {
    let (channels, mut out) = (SHAPE.channels(), Vec::new());
    let mut states = [[[0.0f32; 12]; 40]; 4];
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let unit = |x: &[f32]| Vec::from_iter(x.iter().map(|value| value / (dot(x, x) + 1e-6).sqrt()));
    for row in 0..ROWS {
        let convolved = Vec::from_iter((0..channels).map(|at| {
            let term =
                |back| mixed[(row - back) * channels + at] * weights[(3 - back) * channels + at];
            let x: f32 = (0..=row.min(3)).map(term).sum();
            x / (1.0 + (-x).exp())
        }));
        for (head, state) in states.iter_mut().enumerate() {
            let shared = 12 * if is_tiled { head % 2 } else { head / 2 };
            let [query, key] = [shared, 24 + shared].map(|at| unit(&convolved[at..at + 12]));
            let fade = (rates[head] * (a[4 * row + head] + biases[head]).exp().ln_1p()).exp();
            for (column, value) in state.iter_mut().zip(&convolved[48 + 40 * head..]) {
                *column = column.map(|held| held * fade);
                let change = (value - dot(column, &key)) / (1.0 + (-b[4 * row + head]).exp());
                column.iter_mut().zip(&key).for_each(|(held, key)| *held += key * change);
                out.push(dot(column, &query) / 12f32.sqrt());
            }
        }
    }
    out
}

#[test]
fn the_delta_net_follows_its_definition_with_the_same_bits_through_steps_and_revocations() {
    let rng = &mut Rng::with_seed(13);
    let inputs = [SHAPE.channels(), 4, 4].map(|width| noise(rng, ROWS * width));
    let weights =
        [noise(rng, 4 * SHAPE.channels()), vec![-0.01, -0.3, -2.0, -200.0], noise(rng, 4)];
    for is_tiled in [false, true] {
        for [one, three] in cpus() {
            let [convolution, rates, biases] = weights.clone().map(|values| one.vector(values));
            let net = DeltaNet { shape: SHAPE, convolution, rates, biases, is_tiled };
            let run = |cpu, rng| {
                feed(
                    cpu,
                    StateShape::Delta(SHAPE),
                    &inputs,
                    rng,
                    |executor, all, states, spans, out| {
                        executor.delta_net(&net, [&all[0], &all[1], &all[2]], states, spans, out);
                    },
                )
            };
            let whole = run(&one, None);
            assert_close(&whole, &exact(&inputs, &weights, is_tiled), 1e-5, &one.description());
            assert!(run(&three, Some(rng.fork())) == whole, "{}", three.description());
        }
    }
}

#[test]
fn a_delay_gives_the_row_before_through_steps_and_revocations() {
    let (input, rng) = ([noise(&mut Rng::with_seed(14), ROWS * 3)], Some(Rng::with_seed(15)));
    let delayed = feed(
        &Cpu::new(1),
        StateShape::Delay(3),
        &input,
        rng,
        |executor, all, states, spans, out| {
            executor.delay(&all[0], states, spans, out);
        },
    );
    assert_eq!(delayed, [&[0.0; 3], &input[0][..3 * (ROWS - 1)]].concat());
}

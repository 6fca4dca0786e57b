//! Layers that keep a state.

use fastrand::Rng;
use tokenmill_backend::{
    Backend, Cache, DeltaNet, DeltaShape, Executor, MAX_REVOCABLE, Page, StateShape, StateSpan,
};
use tokenmill_cpu::Cpu;

use super::agrees;
use crate::tests::{agrees_on, assert_close, buffer, gpu, narrow_gpu, random, skipped};

const SMALL: DeltaShape =
    DeltaShape { key_heads: 2, key_size: 12, value_heads: 4, value_size: 40, taps: 4 };
const TOLERANCE: f32 = 2e-5;

/// One layer's states on one device, which start as NaN.
struct Layer<'a> {
    executor: &'a mut dyn Executor,
    shape: StateShape,
    net: Option<DeltaNet>,
    states: Cache,
}

impl<'a> Layer<'a> {
    const SLOTS: Page = 12;

    fn new(
        backend: &dyn Backend,
        executor: &'a mut dyn Executor,
        shape: StateShape,
        is_tiled: bool,
    ) -> Self {
        let mut states = executor.states(shape, Self::SLOTS as usize).unwrap();
        let junk = vec![0xff; shape.bytes()];
        (0..Self::SLOTS).for_each(|slot| executor.write_page(&mut states, slot, &junk));
        let net = match shape {
            StateShape::Delay(_) => None,
            StateShape::Delta(shape) => {
                // The last of these heads fades slowly, by a large rate times a tiny softplus.
                let heads = |four: [f32; 4]| backend.vector(four[..shape.value_heads].to_vec());
                let (rates, biases) =
                    (heads([-0.01, -0.3, -200.0, -90.0]), heads([0.5, 21.0, 0.0, -9.0]));
                let convolution = backend.vector(random(1, shape.taps * shape.channels()));
                Some(DeltaNet { shape, convolution, rates, biases, is_tiled })
            }
        };
        Self { executor, shape, net, states }
    }

    fn step(&mut self, seed: u64, spans: &[StateSpan]) -> Vec<f32> {
        let (rows, mut out) = (spans.last().unwrap().rows.end, self.executor.buffer());
        let mut input =
            |part: u64, width| buffer(self.executor, &random(3 * seed + part, rows * width), width);
        match self.shape {
            StateShape::Delay(width) => {
                let input = input(0, width);
                self.executor.delay(&input, &mut self.states, spans, &mut out);
            }
            StateShape::Delta(shape) => {
                let (net, heads) = (self.net.as_ref().unwrap(), shape.value_heads);
                let inputs = [input(0, shape.channels()), input(1, heads), input(2, heads)];
                self.executor.delta_net(net, inputs.each_ref(), &mut self.states, spans, &mut out);
            }
        }
        self.executor.read(&out).unwrap().to_vec()
    }

    /// Four sequences start, pause, lose some of their revocable rows and start again.
    fn wander(&mut self, steps: u64) -> Vec<f32> {
        let (rng, mut revocables) = (&mut Rng::with_seed(2), [None; 4]);
        Vec::from_iter((0..steps).flat_map(|step| {
            let mut spans = Vec::<StateSpan>::new();
            for (slot, before) in [11, 0, 5, 1].into_iter().zip(&mut revocables) {
                if slot != 11 && rng.usize(..4) == 0 {
                    continue;
                }
                let continued = before.filter(|_| rng.usize(..8) > 0);
                let kept = continued.map_or(0, |before| rng.usize(0..=before));
                let (first, len) =
                    (spans.last().map_or(0, |it| it.rows.end), [1, 1, 2, 5, 19][rng.usize(..5)]);
                let revocable = *before.insert(rng.usize(..=MAX_REVOCABLE.min(kept + len)));
                let is_new = continued.is_none();
                spans.push(StateSpan { rows: first..first + len, slot, is_new, kept, revocable });
            }
            self.step(step, &spans)
        }))
    }
}

#[test]
fn recurrent_layers_agree_through_steps_and_revocations() {
    let real = DeltaShape { key_heads: 1, key_size: 128, value_heads: 2, value_size: 128, taps: 4 };
    let odd = DeltaShape { key_heads: 3, value_heads: 3, value_size: 7, taps: 1, ..SMALL };
    let nets = [(SMALL, false), (SMALL, true), (real, false), (odd, false)];
    let nets = nets.map(|(shape, is_tiled)| (StateShape::Delta(shape), is_tiled));
    for (shape, is_tiled) in nets.into_iter().chain([(StateShape::Delay(45), false)]) {
        agrees(&format!("{shape:?}"), TOLERANCE, |backend, executor| {
            Layer::new(backend, executor, shape, is_tiled).wander(12)
        });
    }
}

/// Rounding must not build up, and no driver may cut the loop over rows short.
#[test]
fn a_long_prompt_agrees_to_its_end() {
    let shape =
        StateShape::Delta(DeltaShape { key_heads: 1, key_size: 128, value_size: 8, ..SMALL });
    agrees("a long prompt", TOLERANCE, |backend, executor| {
        let span = StateSpan { rows: 0..2048, slot: 0, is_new: true, kept: 0, revocable: 0 };
        Layer::new(backend, executor, shape, false).step(1, &[span])
    });
}

#[test]
fn states_may_exceed_what_a_kernel_can_bind() {
    const LIMIT: usize = 1 << 16;
    if skipped() {
        return;
    }
    let gpu = [narrow_gpu(LIMIT)];
    for shape in [StateShape::Delta(SMALL), StateShape::Delay(200)] {
        assert!(Layer::SLOTS as usize * shape.bytes() > LIMIT);
        agrees_on(&gpu, &format!("{shape:?}"), TOLERANCE, |backend, executor| {
            Layer::new(backend, executor, shape, false).wander(8)
        });
    }
}

#[test]
fn a_state_goes_on_from_another_device_with_its_revocable_rows() {
    if skipped() {
        return;
    }
    let (cpu, gpu) = (Cpu::scalar(1), gpu().clone());
    for shape in [StateShape::Delta(SMALL), StateShape::Delay(45)] {
        let journey = |from: &dyn Backend, to: &dyn Backend| {
            let (mut source, mut target) = (from.executor(), to.executor());
            let mut source = Layer::new(from, &mut *source, shape, false);
            source.step(
                1,
                &[StateSpan { rows: 0..20, slot: 1, is_new: true, kept: 0, revocable: 5 }],
            );
            let mut saved = vec![0; shape.saved_bytes(5)];
            source.executor.export_rows(&source.states, 1, 5, &mut saved);

            let mut target = Layer::new(to, &mut *target, shape, false);
            target.executor.import_rows(&mut target.states, 2, 5, &saved);
            target.executor.copy_page(&mut target.states, 2, 7);
            let span =
                |rows, slot, kept| StateSpan { rows, slot, is_new: false, kept, revocable: 0 };
            target.step(2, &[span(0..3, 2, 0), span(3..6, 7, 5)])
        };
        let expected = journey(&cpu, &cpu);
        assert_close("to the GPU", &journey(&cpu, &gpu), &expected, TOLERANCE);
        assert_close("from the GPU", &journey(&gpu, &cpu), &expected, TOLERANCE);
    }
}

#[test]
fn keys_that_a_thread_cannot_hold_are_refused() {
    if skipped() {
        return;
    }
    for key_size in [10, 260] {
        let shape = StateShape::Delta(DeltaShape { key_size, ..SMALL });
        let error = gpu().executor().states(shape, 1).err().unwrap();
        assert!(error.to_string().contains(&format!("keys have {key_size} values")), "{error}");
    }
}

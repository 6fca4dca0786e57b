//! A mixture of experts, routed on the device: the host never sees who chose what.

use std::ops::Range;

use tokenmill_backend::{Experts, Stack};

use super::kernels::Way;
use super::matrix::PackedMatrix;
use super::product::{Input, Routes, Selection, Term};
use crate::kernel::Kernel;
use crate::memory::{Floats, Scratch};
use crate::recorder::{Bind, Recorder};
use crate::rows::Rows;
use crate::rowwise;
use crate::runs::runs;

/// Tokens go in waves, so that no working buffer is larger than this.
const WAVE_BYTES: usize = 64 << 20;

const MIX_THREADS: usize = 64;

/// A *choice* is one token's use of one expert. They are numbered token by token, best first, and
/// each has a row in `gates`, `ups` and `outputs`.
#[derive(Default)]
pub(super) struct Mixture {
    choices: Scratch,
    shares: Scratch,
    tallies: Scratch,
    sorted: Scratch,
    exponents: Scratch,
    gates: Rows,
    ups: Rows,
    outputs: Rows,
}

impl Mixture {
    pub fn run(
        &mut self,
        rec: &mut Recorder,
        experts: &Experts,
        [input, scores]: [&Rows; 2],
        out: &Rows,
    ) {
        assert_eq!((out.count(), scores.count()), (input.count(), input.count()));
        let widest = out.width().max(experts.gate.weight.get::<PackedMatrix>().rows);
        let device = rec.device();
        let most_choices = (WAVE_BYTES.min(device.max_binding) / (4 * widest))
            .min(device.limits.max_compute_workgroups_per_dimension as usize);
        for tokens in runs(0..input.count(), most_choices / experts.chosen) {
            self.choose(rec, experts, scores, &tokens);
            self.apply(rec, experts, input, scores.width(), &tokens);
            self.mix(rec, experts.chosen, &tokens, out);
        }
    }

    fn choose(
        &mut self,
        rec: &mut Recorder,
        experts: &Experts,
        scores: &Rows,
        tokens: &Range<usize>,
    ) {
        let kernel =
            Kernel { name: "choose", parts: &[include_str!("choose.wgsl")], constants: &[] };
        let choices = tokens.len() * experts.chosen;
        self.choices.reserve(rec, job_bytes(Way::One) * choices);
        self.shares.reserve(rec, 4 * choices);
        let scales = experts.scales.as_ref().map(|scales| scales.get::<Floats>().read());
        let parameters = [
            tokens.start,
            scores.width(),
            experts.chosen,
            experts.renormalizes.into(),
            scales.is_some().into(),
        ];
        let scales = scales.unwrap_or(Bind::Unused);
        let binds = [scores.read(), scales, self.choices.write(), self.shares.write()];
        let bytes = 4 * tokens.len() * scores.width() + (job_bytes(Way::One) + 4) * choices;
        rec.dispatch(&kernel, &parameters.map(|it| it as u32), &binds, [tokens.len(), 1, 1], bytes);
    }

    /// Gives the count of jobs in `sorted`, some of which may be spare.
    fn sort(&mut self, rec: &mut Recorder, way: Way, choices: usize, members: usize) -> usize {
        let kernel = Kernel { name: "sort", parts: &[include_str!("sort.wgsl")], constants: &[] };
        // Each expert leaves at most one job partly filled.
        let jobs = (choices / way.tokens() + members).min(choices);
        self.tallies.reserve(rec, 4 * members);
        self.sorted.reserve(rec, jobs * job_bytes(way));
        let parameters = [choices, members, jobs, way.tokens()].map(|it| it as u32);
        let binds = [self.choices.read(), self.tallies.write(), self.sorted.write()];
        rec.dispatch(&kernel, &parameters, &binds, [1; 3], 12 * choices + 8 * jobs);
        jobs
    }

    fn apply(
        &mut self,
        rec: &mut Recorder,
        experts: &Experts,
        input: &Rows,
        members: usize,
        tokens: &Range<usize>,
    ) {
        let rows = tokens.len() * experts.chosen;
        // While most chosen experts have one token, sorting would gain nothing.
        let way = Way::of(rows.div_ceil(members));
        let jobs = if way == Way::One { rows } else { self.sort(rec, way, rows, members) };
        let Self { choices, sorted, exponents, gates, ups, outputs, .. } = self;
        let memory = if way == Way::One { choices } else { sorted };
        let routes = Routes { memory, way, jobs, rows, first_input: 0, fan_out: 1 };

        let spread = Routes { first_input: tokens.start, fan_out: experts.chosen, ..routes };
        let mut input = Input::new(input, Selection::Routed(spread), exponents);
        multiply(rec, &mut input, &experts.gate, rows, gates);
        multiply(rec, &mut input, &experts.up, rows, ups);
        rowwise::activate(rec, experts.activation, gates, Some(ups));
        let mut gated = Input::new(gates, Selection::Routed(routes), exponents);
        multiply(rec, &mut gated, &experts.down, rows, outputs);
    }

    fn mix(&self, rec: &mut Recorder, chosen: usize, tokens: &Range<usize>, out: &Rows) {
        let constants = &[("THREADS", MIX_THREADS as u32)];
        let kernel = Kernel { name: "mix", parts: &[include_str!("mix.wgsl")], constants };
        let parameters = [tokens.start, chosen, out.width()].map(|it| it as u32);
        let binds = [self.outputs.read(), self.shares.read(), out.write()];
        let groups = [out.width().div_ceil(MIX_THREADS), tokens.len(), 1];
        let bytes = self.outputs.bytes() + 8 * tokens.len() * out.width();
        rec.dispatch(&kernel, &parameters, &binds, groups, bytes);
    }
}

fn multiply(rec: &mut Recorder, input: &mut Input, stack: &Stack, rows: usize, out: &mut Rows) {
    let matrix: &PackedMatrix = stack.weight.get();
    out.reshape(rec, rows, matrix.rows);
    input.multiply(rec, &Term::new(matrix, stack.bias.as_ref(), out));
}

/// A member, a count of tokens, and room for their rows.
fn job_bytes(way: Way) -> usize {
    4 * (2 + way.tokens())
}

//! Operations that treat each row alone.

use tokenmill_backend::Activation;

use crate::kernel::Kernel;
use crate::memory::Floats;
use crate::recorder::{Bind, Recorder, flat};
use crate::rows::Rows;

/// Invocations in a workgroup of these kernels.
const LANES: usize = 128;

const CONSTANTS: &[(&str, u32)] = &[("LANES", LANES as u32)];
static MOVE: Kernel =
    Kernel { name: "move", parts: &[include_str!("move.wgsl")], constants: CONSTANTS };
static MAP: Kernel =
    Kernel { name: "map", parts: &[include_str!("map.wgsl")], constants: CONSTANTS };
static NORM: Kernel =
    Kernel { name: "norm", parts: &[include_str!("norm.wgsl")], constants: CONSTANTS };

/// A block of values that goes from one buffer to another.
#[derive(Default)]
struct Move<'a> {
    count: usize,
    width: usize,
    /// The rows that it takes and fills, if not the first ones.
    rows: [Option<&'a [u32]>; 2],
    first_columns: [usize; 2],
    /// Has the values added, times this.
    factor: Option<f32>,
    row_factors: Option<&'a Rows>,
}

impl Move<'_> {
    fn record(&self, rec: &mut Recorder, from: &Rows, to: &Rows) {
        let mut side = |index: usize, buffer: &Rows| {
            let rows = self.rows[index].map_or(u32::MAX, |rows| rec.table(rows));
            [rows, buffer.width() as u32, self.first_columns[index] as u32]
        };
        let (len, adds) = (self.count * self.width, self.factor.is_some());
        let factor = self.factor.unwrap_or(1.0).to_bits();
        let parameters = [
            side(0, from),
            side(1, to),
            [len as u32, self.width as u32, adds.into()],
            [factor, self.row_factors.is_some().into(), 0],
        ];
        let binds = [from.read(), self.row_factors.map_or(Bind::Unused, Rows::read), to.write()];
        let bytes = 4 * len * (2 + usize::from(adds));
        rec.dispatch(&MOVE, &parameters, &binds, flat(len.div_ceil(LANES)), bytes);
    }
}

fn all_of(rows: &Rows) -> Move<'static> {
    Move { count: rows.count(), width: rows.width(), ..Move::default() }
}

fn gather(rec: &mut Recorder, input: &Rows, rows: &[u32], out: &mut Rows) {
    out.reshape(rec, rows.len(), input.width());
    Move { rows: [Some(rows), None], ..all_of(out) }.record(rec, input, out);
}

/// With a `factor`, adds the rows times it.
pub(crate) fn scatter(
    rec: &mut Recorder,
    rows: &Rows,
    places: &[u32],
    factor: Option<f32>,
    out: &mut Rows,
) {
    let count = places.len();
    Move { count, rows: [None, Some(places)], factor, ..all_of(rows) }.record(rec, rows, out);
}

/// `spare` holds the rows on their way, since they may land on others that are yet to move.
pub(crate) fn keep(rec: &mut Recorder, rows: &mut Rows, kept: &[u32], spare: &mut Rows) {
    if kept.last().is_some_and(|&last| last as usize >= kept.len()) {
        gather(rec, rows, kept, spare);
        all_of(spare).record(rec, spare, rows);
    }
    rows.reshape(rec, kept.len(), rows.width());
}

pub(crate) fn columns(
    rec: &mut Recorder,
    input: &Rows,
    first: usize,
    width: usize,
    out: &mut Rows,
) {
    out.reshape(rec, input.count(), width);
    Move { first_columns: [first, 0], ..all_of(out) }.record(rec, input, out);
}

pub(crate) fn join(rec: &mut Recorder, left: &Rows, right: &Rows, out: &mut Rows) {
    out.reshape(rec, left.count(), left.width() + right.width());
    all_of(left).record(rec, left, out);
    Move { first_columns: [0, left.width()], ..all_of(right) }.record(rec, right, out);
}

pub(crate) fn add(rec: &mut Recorder, rows: &Rows, row_factors: Option<&Rows>, out: &mut Rows) {
    Move { factor: Some(1.0), row_factors, ..all_of(out) }.record(rec, rows, out);
}

/// The `kind`, `slope` and `limit` of the prelude's `activate`.
fn activation_words(activation: Activation) -> [u32; 3] {
    match activation {
        Activation::Silu => [0, 0, 0],
        Activation::Gelu => [1, 0, 0],
        Activation::GeluTanh => [2, 0, 0],
        Activation::Relu => [3, 0, 0],
        Activation::Tanh => [4, 0, 0],
        Activation::Sigmoid => [5, 0, 0],
        Activation::ClampedSwish { slope, limit } => {
            [6, slope.to_bits(), limit.min(f32::MAX).to_bits()]
        }
    }
}

pub(crate) fn activate(
    rec: &mut Recorder,
    activation: Activation,
    rows: &mut Rows,
    times: Option<&Rows>,
) {
    map(rec, activation_words(activation), rows, times);
}

pub(crate) fn scale(rec: &mut Recorder, rows: &mut Rows, factor: f32) {
    map(rec, [7, factor.to_bits(), 0], rows, None);
}

fn map(rec: &mut Recorder, [kind, slope, limit]: [u32; 3], rows: &Rows, times: Option<&Rows>) {
    let parameters = [rows.len() as u32, kind, slope, limit, times.is_some().into()];
    let binds = [rows.write(), times.map_or(Bind::Unused, Rows::read)];
    let bytes = rows.bytes() * (2 + usize::from(times.is_some()));
    rec.dispatch(&MAP, &parameters, &binds, flat(rows.len().div_ceil(LANES)), bytes);
}

pub(crate) struct Norm<'a> {
    /// Whether the mean is taken away first.
    pub is_centred: bool,
    pub weight: &'a Floats,
    pub bias: Option<&'a Floats>,
    pub epsilon: f32,
}

impl Norm<'_> {
    pub fn record(&self, rec: &mut Recorder, input: &Rows, out: &mut Rows) {
        out.reshape(rec, input.count(), input.width());
        let (len, has_bias) = (self.weight.len(), self.bias.is_some());
        let runs = input.len() / len;
        let parameters = [
            runs as u32,
            len as u32,
            self.is_centred.into(),
            has_bias.into(),
            self.epsilon.to_bits(),
        ];
        let bias = self.bias.map_or(Bind::Unused, Floats::read);
        let binds = [input.read(), self.weight.read(), bias, out.write()];
        let bytes = 2 * input.bytes() + 4 * len * (1 + usize::from(has_bias));
        rec.dispatch(&NORM, &parameters, &binds, flat(runs), bytes);
    }
}

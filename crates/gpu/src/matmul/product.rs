//! Recording one input's products with weight matrices.

use tokenmill_backend::Vector;

use super::kernels::Way;
use super::matrix::PackedMatrix;
use crate::kernel::Kernel;
use crate::memory::{Floats, Scratch};
use crate::recorder::{Bind, Recorder, flat};
use crate::rows::Rows;

/// Which rows of the output are made, and from what.
#[derive(Clone, Copy)]
pub(super) enum Selection<'a> {
    All,
    /// Each from the same row of the input.
    Listed(&'a [u32]),
    Routed(Routes<'a>),
}

/// Jobs that the device has written, each naming a matrix of the stack and rows of the output.
#[derive(Clone, Copy)]
pub(super) struct Routes<'a> {
    pub memory: &'a Scratch,
    pub way: Way,
    pub jobs: usize,
    /// Rows in all the jobs.
    pub rows: usize,
    /// Output row `i` is made from input row `first_input + i / fan_out`.
    pub first_input: usize,
    pub fan_out: usize,
}

/// `scale * input x matrix^T + bias`, put in `out` or added to it. `out` has its shape already.
pub(super) struct Term<'a> {
    pub matrix: &'a PackedMatrix,
    pub bias: Option<&'a Vector>,
    pub scale: f32,
    pub accumulate: bool,
    pub out: &'a Rows,
}

impl<'a> Term<'a> {
    pub fn new(matrix: &'a PackedMatrix, bias: Option<&'a Vector>, out: &'a Rows) -> Self {
        Self { matrix, bias, scale: 1.0, accumulate: false, out }
    }
}

pub(super) struct Input<'a> {
    rows: &'a Rows,
    selection: Selection<'a>,
    /// What brings each row into f16's range. Found when a product first needs it.
    exponents: &'a mut Scratch,
    has_exponents: bool,
}

impl<'a> Input<'a> {
    pub fn new(rows: &'a Rows, selection: Selection<'a>, exponents: &'a mut Scratch) -> Self {
        Self { rows, selection, exponents, has_exponents: false }
    }

    pub fn multiply(&mut self, rec: &mut Recorder, term: &Term) {
        let Term { matrix, bias, scale, accumulate, out } = *term;
        let (selection, count, list, routes) = match self.selection {
            Selection::All => (0, self.rows.count(), 0, None),
            Selection::Listed(rows) => (1, rows.len(), rec.table(rows) as usize, None),
            Selection::Routed(routes) => (2, routes.rows, 0, Some(routes)),
        };
        if count == 0 {
            return;
        }
        assert_eq!((self.rows.width(), out.width()), (matrix.columns, matrix.rows));
        let way = routes.map_or(Way::of(count), |routes| routes.way);
        let jobs = routes.map_or(count.div_ceil(way.tokens()), |routes| routes.jobs);
        let (first_input, fan_out) = routes.map_or((0, 1), |it| (it.first_input, it.fan_out));
        let uses_halves = way.uses_halves(rec.device(), matrix);
        if uses_halves {
            self.find_exponents(rec);
        }
        let (parts, constants) = way.shader(rec.device(), matrix);
        let kernel = Kernel { name: "matmul", parts: &parts, constants: &constants };
        let members = matrix.pieces.last().map_or(1, |piece| piece.members.end);
        for piece in &matrix.pieces {
            let parameters = [
                matrix.columns,
                matrix.units(),
                matrix.rows,
                piece.members.start,
                piece.members.len(),
                piece.rows.start,
                piece.rows.len(),
                selection,
                count,
                list,
                first_input,
                fan_out,
                bias.is_some().into(),
                accumulate.into(),
                scale.to_bits() as usize,
            ];
            let binds = [
                piece.memory.read(),
                self.rows.read(),
                bias.map_or(Bind::Unused, |bias| bias.get::<Floats>().read()),
                routes.map_or(Bind::Unused, |routes| routes.memory.read()),
                out.write(),
                if uses_halves { self.exponents.read() } else { Bind::Unused },
            ];
            // The host never learns which experts were chosen: it counts an even spread.
            let floats = count / fan_out * matrix.columns
                + count * piece.rows.len() * (1 + usize::from(accumulate));
            let bytes =
                piece.memory.bytes() * count.min(members) + 4 * floats * piece.members.len();
            let groups = [jobs, piece.rows.len().div_ceil(way.band()), 1];
            rec.dispatch(&kernel, &parameters.map(|it| it as u32), &binds, groups, bytes / members);
        }
    }

    fn find_exponents(&mut self, rec: &mut Recorder) {
        if std::mem::replace(&mut self.has_exponents, true) {
            return;
        }
        let kernel =
            Kernel { name: "shrink", parts: &[include_str!("shrink.wgsl")], constants: &[] };
        let (count, width) = (self.rows.count(), self.rows.width());
        self.exponents.reserve(rec, 4 * count);
        let binds = [self.rows.read(), self.exponents.write()];
        rec.dispatch(
            &kernel,
            &[count as u32, width as u32],
            &binds,
            flat(count),
            self.rows.bytes(),
        );
    }
}

//! The operations that read weight matrices, which stay in their own types on the device.
//!
//! A shader is put together from a type's unpacker (`weights/`) and a kernel that knows no type:
//! `stream.wgsl` for a few tokens, `tile.wgsl` for many, `embed.wgsl` for lookups. Experts and
//! adapters use the same kernels, and only select rows differently.

mod experts;
mod kernels;
mod layout;
mod matrix;
mod product;

use tokenmill_backend::{BackendError, Experts, Matrix, MatrixSource, Product};

use self::experts::Mixture;
use self::matrix::PackedMatrix;
use self::product::{Input, Selection, Term};
use crate::device::Device;
use crate::kernel::Kernel;
use crate::memory::Scratch;
use crate::recorder::{Recorder, flat};
use crate::rows::Rows;

const EMBED_THREADS: usize = 64;

pub(crate) fn load(device: &Device, source: &MatrixSource) -> Result<Matrix, BackendError> {
    PackedMatrix::load(device, source).map(Matrix::new)
}

/// One executor's working memory.
#[derive(Default)]
pub(crate) struct Multiplier {
    exponents: Scratch,
    thin: Rows,
    mixture: Mixture,
}

impl Multiplier {
    pub fn embed(
        &mut self,
        rec: &mut Recorder,
        table: &Matrix,
        ids: &[u32],
        accumulate: bool,
        out: &mut Rows,
    ) {
        let table: &PackedMatrix = table.get();
        assert!(ids.iter().all(|&id| (id as usize) < table.rows), "ids are within their table");
        shape(rec, out, ids.len(), table.columns, accumulate);
        let (mut parts, mut constants) = table.shader();
        parts.push(include_str!("embed.wgsl"));
        constants.push(("THREADS", EMBED_THREADS as u32));
        let kernel = Kernel { name: "embed", parts: &parts, constants: &constants };
        let groups = flat((ids.len() * 2 * table.units()).div_ceil(EMBED_THREADS));
        let (list, columns) = (rec.table(ids) as usize, table.columns);
        let row_bytes =
            table.weight_type.row_bytes(columns) + 4 * columns * (1 + usize::from(accumulate));
        for piece in &table.pieces {
            let (first, rows) = (piece.rows.start, piece.rows.len());
            let parameters =
                [list, ids.len(), columns, table.units(), first, rows, accumulate.into()];
            let found = ids.iter().filter(|&&id| piece.rows.contains(&(id as usize))).count();
            let binds = [piece.memory.read(), out.write()];
            rec.dispatch(
                &kernel,
                &parameters.map(|it| it as u32),
                &binds,
                groups,
                found * row_bytes,
            );
        }
    }

    pub fn matmul(&mut self, rec: &mut Recorder, rows: &Rows, products: &mut [Product<'_>]) {
        let mut input = Input::new(rows, Selection::All, &mut self.exponents);
        for Product { weight, bias, out, accumulate } in products {
            let (matrix, out): (&PackedMatrix, _) = (weight.get(), out.get_mut());
            shape(rec, out, rows.count(), matrix.rows, *accumulate);
            input.multiply(rec, &Term { accumulate: *accumulate, ..Term::new(matrix, *bias, out) });
        }
    }

    pub fn add_low_rank(
        &mut self,
        rec: &mut Recorder,
        input: &Rows,
        down_up: [&Matrix; 2],
        scale: f32,
        rows: &[u32],
        out: &mut Rows,
    ) {
        let (Self { exponents, thin, .. }, selection) = (self, Selection::Listed(rows));
        let [down, up] = down_up.map(Matrix::get::<PackedMatrix>);
        thin.reshape(rec, input.count(), down.rows);
        Input::new(input, selection, exponents).multiply(rec, &Term::new(down, None, thin));
        let term = Term { scale, accumulate: true, ..Term::new(up, None, out) };
        Input::new(thin, selection, exponents).multiply(rec, &term);
    }

    pub fn add_experts(
        &mut self,
        rec: &mut Recorder,
        experts: &Experts,
        input: &Rows,
        scores: &Rows,
        out: &mut Rows,
    ) {
        self.mixture.run(rec, experts, [input, scores], out);
    }
}

fn shape(rec: &mut Recorder, out: &mut Rows, count: usize, width: usize, accumulate: bool) {
    assert!(!accumulate || out.len() == count * width, "a sum's terms have one shape");
    out.reshape(rec, count, width);
}

//! The [`Executor`] operations, each handed to its driver or kernel.

use tokenmill_backend::{
    BackendError, Buffer, Cache, CacheShape, CacheType, Executor, Matrix, Page, Placement, Product,
    Rotary, Vector,
};

use crate::attention::Attention;
use crate::cache::PagedCache;
use crate::input::Input;
use crate::matrix::PackedMatrix;
use crate::rows::Rows;
use crate::{Cpu, matmul, rowwise};

pub(crate) struct CpuExecutor {
    cpu: Cpu,
    input: Input,
    attention: Attention,
    row_bytes: Vec<u8>,
}

impl CpuExecutor {
    pub fn new(cpu: Cpu) -> Self {
        Self {
            cpu,
            input: Input::default(),
            attention: Attention::default(),
            row_bytes: Vec::new(),
        }
    }

    fn for_each_row(&self, rows: &mut Rows, task: impl Fn(usize, &mut [f32]) + Sync) {
        let width = rows.width();
        rowwise::for_each_row(&self.cpu.pool, rows.values_mut(), width, width, task);
    }
}

fn shaped(buffer: &mut Buffer, count: usize, width: usize) -> &mut Rows {
    let rows: &mut Rows = buffer.get_mut();
    rows.reshape(count, width);
    rows
}

impl Executor for CpuExecutor {
    fn buffer(&mut self) -> Buffer {
        Buffer::new(Rows::default())
    }

    fn cache(
        &mut self,
        shape: CacheShape,
        cache_type: CacheType,
        pages: usize,
    ) -> Result<Cache, BackendError> {
        PagedCache::new(shape, cache_type, pages).map(Cache::new)
    }

    fn copy_page(&mut self, cache: &mut Cache, from: Page, to: Page) {
        cache.get_mut::<PagedCache>().copy_page(from, to);
    }

    fn read_page(&mut self, cache: &Cache, page: Page, out: &mut [u8]) {
        out.copy_from_slice(cache.get::<PagedCache>().page(page));
    }

    fn write_page(&mut self, cache: &mut Cache, page: Page, bytes: &[u8]) {
        cache.get_mut::<PagedCache>().page_mut(page).copy_from_slice(bytes);
    }

    fn embed(&mut self, table: &Matrix, tokens: &[u32], out: &mut Buffer) {
        let table: &PackedMatrix = table.get();
        let out = shaped(out, tokens.len(), table.columns).values_mut();
        for (&token, row) in tokens.iter().zip(out.chunks_mut(table.columns)) {
            table.row(token as usize, &mut self.row_bytes, row);
        }
    }

    fn keep_rows(&mut self, buffer: &mut Buffer, kept: &[u32]) {
        let rows: &mut Rows = buffer.get_mut();
        let width = rows.width();
        for (to, &from) in kept.iter().enumerate() {
            let from = from as usize * width;
            rows.values_mut().copy_within(from..from + width, to * width);
        }
        rows.reshape(kept.len(), width);
    }

    fn rms_norm(&mut self, input: &Buffer, weight: &Vector, epsilon: f32, out: &mut Buffer) {
        let (input, weight): (&Rows, &Vec<f32>) = (input.get(), weight.get());
        self.for_each_row(shaped(out, input.count(), input.width()), |index, row| {
            rowwise::rms_norm(input.row(index), weight, epsilon, row);
        });
    }

    fn matmul(&mut self, input: &Buffer, products: &mut [Product<'_>]) {
        matmul::matmul(&self.cpu, &mut self.input, input.get(), products);
    }

    fn swiglu(&mut self, gate: &mut Buffer, up: &Buffer) {
        let (up, kernels): (&Rows, _) = (up.get(), self.cpu.kernels);
        self.for_each_row(gate.get_mut(), |index, row| kernels.swiglu(row, up.row(index)));
    }

    fn rotary_angles(&mut self, rotary: &Rotary, positions: &[u32], angles: &mut Buffer) {
        let angles = shaped(angles, positions.len(), 2 * rotary.frequencies.len());
        self.for_each_row(angles, |index, row| {
            rowwise::rotary_angles(rotary, positions[index], row)
        });
    }

    fn rotate(&mut self, rotary: &Rotary, angles: &Buffer, heads: &mut Buffer) {
        let angles: &Rows = angles.get();
        self.for_each_row(heads.get_mut(), |index, row| {
            rowwise::rotate(rotary, angles.row(index), row)
        });
    }

    fn store(&mut self, keys: &Buffer, values: &Buffer, placement: &Placement, cache: &mut Cache) {
        cache.get_mut::<PagedCache>().store(&self.cpu.pool, keys.get(), values.get(), placement);
    }

    fn attend(
        &mut self,
        queries: &Buffer,
        cache: &Cache,
        placement: &Placement,
        scale: f32,
        out: &mut Buffer,
    ) {
        self.attention.run(&self.cpu, queries.get(), cache.get(), placement, scale, out.get_mut());
    }

    fn read<'a>(&'a mut self, buffer: &'a Buffer) -> Result<&'a [f32], BackendError> {
        Ok(buffer.get::<Rows>().values())
    }
}

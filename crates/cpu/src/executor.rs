//! The [`Executor`] operations, each handed to its driver or kernel.

use std::ops::Range;

use smallvec::SmallVec;
use tokenmill_backend::{
    Activation, BackendError, Buffer, Cache, CacheShape, CacheType, Executor, Matrix, Page,
    Placement, Product, Rotary, Vector,
};

use crate::attention::Attention;
use crate::cache::PagedCache;
use crate::input::Input;
use crate::matrix::PackedMatrix;
use crate::rows::Rows;
use crate::rowwise::Norm;
use crate::turns::Seat;
use crate::within::{Heads, Within};
use crate::{Cpu, matmul, rowwise};

pub(crate) struct CpuExecutor {
    cpu: Cpu,
    input: Input,
    attention: Attention,
    within: Within,
    seat: Seat,
}

impl CpuExecutor {
    pub fn new(cpu: Cpu) -> Self {
        Self {
            seat: Seat::new(cpu.turns.clone()),
            cpu,
            input: Input::default(),
            attention: Attention::default(),
            within: Within::default(),
        }
    }

    fn for_each_row(&self, rows: &mut Rows, task: impl Fn(usize, &mut [f32]) + Sync) {
        let width = rows.width();
        rowwise::for_each_row(&self.cpu.pool, rows.values_mut(), width, width, task);
    }

    fn normalize(&self, norm: &Norm, input: &Rows, out: &mut Buffer) {
        self.for_each_row(shaped(out, input.count(), input.width()), |index, row| {
            self.cpu.kernels.normalize(norm, input.row(index), row);
        });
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
        self.for_each_row(shaped(out, tokens.len(), table.columns), |index, row| {
            table.row(tokens[index] as usize, row);
        });
    }

    fn add_embedding(&mut self, table: &Matrix, ids: &[u32], out: &mut Buffer) {
        let table: &PackedMatrix = table.get();
        self.for_each_row(out.get_mut(), |index, row| {
            let mut found = SmallVec::<[f32; 1024]>::from_elem(0.0, row.len());
            table.row(ids[index] as usize, &mut found);
            row.iter_mut().zip(&found).for_each(|(value, found)| *value += found);
        });
    }

    fn write(&mut self, values: &[f32], width: usize, out: &mut Buffer) {
        shaped(out, values.len() / width, width).values_mut().copy_from_slice(values);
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
        self.normalize(&Norm { is_centred: false, weight, bias: None, epsilon }, input, out);
    }

    fn layer_norm(
        &mut self,
        input: &Buffer,
        weight: &Vector,
        bias: Option<&Vector>,
        epsilon: f32,
        out: &mut Buffer,
    ) {
        let (input, weight): (&Rows, &Vec<f32>) = (input.get(), weight.get());
        let bias = bias.map(|bias| bias.get::<Vec<f32>>().as_slice());
        let norm = Norm { is_centred: true, weight, bias, epsilon };
        self.normalize(&norm, input, out);
    }

    fn matmul(&mut self, input: &Buffer, products: &mut [Product<'_>]) {
        self.seat.take_turn();
        matmul::matmul(&self.cpu, &mut self.input, input.get(), products);
    }

    fn activate(&mut self, activation: Activation, rows: &mut Buffer, times: Option<&Buffer>) {
        let (times, kernels) = (times.map(Buffer::get::<Rows>), self.cpu.kernels);
        self.for_each_row(rows.get_mut(), |index, row| {
            kernels.activate(activation, row, times.map(|times| times.row(index)));
        });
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
        self.seat.take_turn();
        self.attention.run(&self.cpu, queries.get(), cache.get(), placement, scale, out.get_mut());
    }

    fn attend_within(
        &mut self,
        heads: [&Buffer; 3],
        head_size: usize,
        spans: &[Range<usize>],
        scale: f32,
        out: &mut Buffer,
    ) {
        let heads = Heads { rows: heads.map(Buffer::get), size: head_size, scale };
        self.within.run(&self.cpu, &mut self.seat, &heads, spans, out.get_mut());
    }

    fn read<'a>(&'a mut self, buffer: &'a Buffer) -> Result<&'a [f32], BackendError> {
        self.seat.leave();
        Ok(buffer.get::<Rows>().values())
    }
}

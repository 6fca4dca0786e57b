//! The [`Executor`] operations, each handed to its driver or kernel.

use std::ops::Range;

use smallvec::SmallVec;
use tokenmill_backend::{
    Activation, BackendError, Buffer, Cache, CacheShape, CacheType, DeltaNet, Executor, Experts,
    Matrix, Page, Placement, Product, Rotary, Scoring, StateShape, StateSpan, Vector,
};

use crate::attention::Attention;
use crate::cache::PagedCache;
use crate::delta::Delta;
use crate::experts::Mixture;
use crate::input::Input;
use crate::matmul::{Part, multiply};
use crate::matrix::PackedMatrix;
use crate::rows::Rows;
use crate::rowwise::Norm;
use crate::slots::Slots;
use crate::turns::Seat;
use crate::within::{Heads, Within};
use crate::{Cpu, history, portable, rowwise};

pub(crate) struct CpuExecutor {
    cpu: Cpu,
    input: Input,
    attention: Attention,
    within: Within,
    mixture: Mixture,
    delta: Delta,
    low_rank: [Rows; 2],
    seat: Seat,
}

impl CpuExecutor {
    pub fn new(cpu: Cpu) -> Self {
        Self {
            seat: Seat::new(cpu.turns.clone(), cpu.pulse.clone()),
            cpu,
            input: Input::default(),
            attention: Attention::default(),
            within: Within::default(),
            mixture: Mixture::default(),
            delta: Delta::default(),
            low_rank: Default::default(),
        }
    }

    fn normalize(&self, norm: &Norm, input: &Rows, out: &mut Buffer) {
        shaped(out, input.count(), input.width()).for_each(&self.cpu.pool, |index, row| {
            self.cpu.kernels.normalize(norm, input.row(index), row);
        });
    }
}

/// What a [`Cache`] holds.
enum Store {
    Pages(PagedCache),
    States(Slots, StateShape),
}

impl Store {
    fn slots(&self) -> &Slots {
        let (Self::Pages(PagedCache { pages: slots, .. }) | Self::States(slots, _)) = self;
        slots
    }

    fn pieces(&self, rows: usize) -> portable::Pieces {
        match self {
            Self::Pages(cache) => portable::page_pieces(cache.shape, cache.cache_type, rows),
            Self::States(_, shape) => portable::state_pieces(*shape, rows),
        }
    }
}

fn slots(cache: &mut Cache) -> &mut Slots {
    let (Store::Pages(PagedCache { pages: slots, .. }) | Store::States(slots, _)) = cache.get_mut();
    slots
}

const NOT_PAGES: &str = "attention is given a cache of keys and values";

fn shaped(buffer: &mut Buffer, count: usize, width: usize) -> &mut Rows {
    let rows: &mut Rows = buffer.get_mut();
    rows.reshape(count, width);
    rows
}

impl Executor for CpuExecutor {
    fn limit_threads(&mut self, threads: usize) {
        self.cpu.pool.limit(threads);
    }

    fn buffer(&mut self) -> Buffer {
        Buffer::new(Rows::default())
    }

    fn cache(
        &mut self,
        shape: CacheShape,
        cache_type: CacheType,
        pages: usize,
    ) -> Result<Cache, BackendError> {
        PagedCache::new(shape, cache_type, pages).map(Store::Pages).map(Cache::new)
    }

    fn states(&mut self, shape: StateShape, slots: usize) -> Result<Cache, BackendError> {
        Slots::new(shape.bytes(), slots).map(|slots| Cache::new(Store::States(slots, shape)))
    }

    fn copy_page(&mut self, cache: &mut Cache, from: Page, to: Page) {
        slots(cache).copy(from, to);
    }

    fn read_page(&mut self, cache: &Cache, page: Page, out: &mut [u8]) {
        out.copy_from_slice(cache.get::<Store>().slots().get(page));
    }

    fn write_page(&mut self, cache: &mut Cache, page: Page, bytes: &[u8]) {
        slots(cache).get_mut(page).copy_from_slice(bytes);
    }

    fn export_rows(&mut self, cache: &Cache, page: Page, rows: usize, out: &mut [u8]) {
        let store: &Store = cache.get();
        portable::gather(&store.pieces(rows), store.slots().get(page), out);
    }

    fn import_rows(&mut self, cache: &mut Cache, page: Page, rows: usize, bytes: &[u8]) {
        let pieces = cache.get::<Store>().pieces(rows);
        portable::scatter(&pieces, bytes, slots(cache).get_mut(page));
    }

    fn embed(&mut self, table: &Matrix, tokens: &[u32], out: &mut Buffer) {
        let table: &PackedMatrix = table.get();
        shaped(out, tokens.len(), table.columns).for_each(&self.cpu.pool, |index, row| {
            table.row(tokens[index] as usize, row);
        });
    }

    fn add_embedding(&mut self, table: &Matrix, ids: &[u32], out: &mut Buffer) {
        let table: &PackedMatrix = table.get();
        out.get_mut::<Rows>().for_each(&self.cpu.pool, |index, row| {
            let mut found = SmallVec::<[f32; 1024]>::from_elem(0.0, row.len());
            table.row(ids[index] as usize, &mut found);
            rowwise::add(row, &found, 1.0);
        });
    }

    fn write(&mut self, values: &[f32], width: usize, out: &mut Buffer) {
        shaped(out, values.len() / width, width).values_mut().copy_from_slice(values);
    }

    fn height(&self, buffer: &Buffer) -> usize {
        buffer.get::<Rows>().count()
    }

    fn width(&self, buffer: &Buffer) -> usize {
        buffer.get::<Rows>().width()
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

    fn scatter(&mut self, rows: &Buffer, places: &[u32], accumulate: bool, out: &mut Buffer) {
        rowwise::scatter(&self.cpu.pool, rows.get(), places, accumulate, out.get_mut());
    }

    fn regroup(&mut self, buffer: &mut Buffer, width: usize) {
        let len = buffer.get::<Rows>().values().len();
        assert!(len.is_multiple_of(width), "rows are regrouped whole");
        shaped(buffer, len / width, width);
    }

    fn columns(&mut self, input: &Buffer, columns: Range<usize>, out: &mut Buffer) {
        let input: &Rows = input.get();
        shaped(out, input.count(), columns.len()).for_each(&self.cpu.pool, |index, row| {
            row.copy_from_slice(&input.row(index)[columns.clone()]);
        });
    }

    fn join(&mut self, left: &Buffer, right: &Buffer, out: &mut Buffer) {
        let (left, right): (&Rows, &Rows) = (left.get(), right.get());
        let out = shaped(out, left.count(), left.width() + right.width());
        out.for_each(&self.cpu.pool, |index, row| {
            row[..left.width()].copy_from_slice(left.row(index));
            row[left.width()..].copy_from_slice(right.row(index));
        });
    }

    fn add(&mut self, rows: &Buffer, factors: Option<&Buffer>, out: &mut Buffer) {
        let (rows, factors): (&Rows, _) = (rows.get(), factors.map(Buffer::get::<Rows>));
        out.get_mut::<Rows>().for_each(&self.cpu.pool, |index, row| {
            rowwise::add(row, rows.row(index), factors.map_or(1.0, |it| it.row(index)[0]));
        });
    }

    fn scale(&mut self, rows: &mut Buffer, factor: f32) {
        let scale = |_, row: &mut [f32]| row.iter_mut().for_each(|value| *value *= factor);
        rows.get_mut::<Rows>().for_each(&self.cpu.pool, scale);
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
        let parts = products
            .iter_mut()
            .map(|it| Part::new(it.weight, it.bias, it.out.get_mut(), it.accumulate));
        let (rows, all) = (input.get(), 0..input.get::<Rows>().count());
        multiply(&self.cpu, (&mut self.input, &mut self.seat), rows, &[all], parts);
    }

    fn add_low_rank(
        &mut self,
        input: &Buffer,
        [down, up]: [&Matrix; 2],
        scale: f32,
        rows: &[u32],
        out: &mut Buffer,
    ) {
        let (Self { cpu, input: prepared, seat, low_rank: [wide, thin], .. }, all) =
            (self, 0..rows.len());
        let all = &[all];
        rowwise::gather(&cpu.pool, input.get(), rows, wide);
        multiply(cpu, (prepared, seat), wide, all, [Part::new(down, None, thin, false)]);
        multiply(cpu, (prepared, seat), thin, all, [Part::new(up, None, wide, false)]);
        out.get_mut::<Rows>().for_each(&cpu.pool, |index, row| {
            if let Ok(place) = rows.binary_search(&(index as u32)) {
                rowwise::add(row, wide.row(place), scale);
            }
        });
    }

    fn add_experts(
        &mut self,
        experts: &Experts,
        input: &Buffer,
        scores: &Buffer,
        out: &mut Buffer,
    ) {
        self.seat.take_turn();
        let inputs = [input.get(), scores.get()];
        self.mixture.run(
            &self.cpu,
            (&mut self.input, &mut self.seat),
            experts,
            inputs,
            out.get_mut(),
        );
    }

    fn activate(&mut self, activation: Activation, rows: &mut Buffer, times: Option<&Buffer>) {
        let (times, kernels) = (times.map(Buffer::get::<Rows>), self.cpu.kernels);
        rows.get_mut::<Rows>().for_each(&self.cpu.pool, |index, row| {
            kernels.activate(activation, row, times.map(|times| times.row(index)));
        });
    }

    fn rotary_angles(&mut self, rotary: &Rotary, positions: &[[u32; 3]], angles: &mut Buffer) {
        let angles = shaped(angles, positions.len(), 2 * rotary.frequencies.len());
        angles.for_each(&self.cpu.pool, |index, row| rotary.angles(positions[index], row));
    }

    fn rotate(&mut self, rotary: &Rotary, angles: &Buffer, heads: &mut Buffer) {
        let angles: &Rows = angles.get();
        heads
            .get_mut::<Rows>()
            .for_each(&self.cpu.pool, |index, row| rowwise::rotate(rotary, angles.row(index), row));
    }

    fn store(&mut self, keys: &Buffer, values: &Buffer, placement: &Placement, cache: &mut Cache) {
        let Store::Pages(cache) = cache.get_mut() else { panic!("{NOT_PAGES}") };
        cache.store(&self.cpu.pool, keys.get(), values.get(), placement);
    }

    fn attend(
        &mut self,
        queries: &Buffer,
        cache: &Cache,
        placement: &Placement,
        scoring: &Scoring,
        out: &mut Buffer,
    ) {
        self.seat.take_turn();
        let Store::Pages(cache) = cache.get() else { panic!("{NOT_PAGES}") };
        self.attention.run(&self.cpu, queries.get(), cache, placement, scoring, out.get_mut());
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

    fn delta_net(
        &mut self,
        net: &DeltaNet,
        inputs: [&Buffer; 3],
        states: &mut Cache,
        spans: &[StateSpan],
        out: &mut Buffer,
    ) {
        self.seat.take_turn();
        self.delta.run(
            &self.cpu,
            net,
            inputs.map(Buffer::get),
            slots(states),
            spans,
            out.get_mut(),
        );
    }

    fn delay(&mut self, input: &Buffer, states: &mut Cache, spans: &[StateSpan], out: &mut Buffer) {
        history::delay(input.get(), slots(states), spans, out.get_mut());
    }

    fn read<'a>(&'a mut self, buffer: &'a Buffer) -> Result<&'a [f32], BackendError> {
        self.seat.leave();
        Ok(buffer.get::<Rows>().values())
    }
}

//! Choosing the device for each operation of a split step.

use std::ops::Range;

use tokenmill_backend::{
    Activation, BackendError, Buffer, Cache, CacheShape, CacheType, DeltaNet, Executor, Experts,
    Matrix, Page, Placement, Product, Rotary, Scoring, StateShape, StateSpan, Vector,
};

use super::copies::Copies;

/// An operation runs where its weight or its cache lies, and one with neither on `current`.
pub(super) struct Split {
    copies: Copies,
    /// The device of the latest weight. Experts and shared caches are only visited.
    current: usize,
}

/// What an operation does to its output.
#[derive(Clone, Copy)]
enum Out<'a> {
    Replaces(&'a Buffer),
    Updates(&'a Buffer),
}
use Out::{Replaces, Updates};

impl Split {
    pub fn new(executors: Vec<Box<dyn Executor>>) -> Self {
        Self { copies: Copies::new(executors), current: 0 }
    }

    fn enter(&mut self, device: usize) -> usize {
        self.current = device;
        device
    }

    /// Gives `operation` the device's own copies of `inputs` and of the output.
    fn run<const N: usize>(
        &mut self,
        device: usize,
        inputs: [&Buffer; N],
        output: Out,
        operation: impl FnOnce(&mut dyn Executor, [&Buffer; N], &mut Buffer),
    ) {
        let (Replaces(out) | Updates(out)) = output;
        let updated = matches!(output, Updates(_)).then_some(out);
        self.copies.bring(device, inputs.into_iter().chain(updated));
        let mut own_out = self.copies.take(device, out);
        {
            let (executor, own) = self.copies.on(device);
            operation(executor, inputs.map(own), &mut own_out);
        }
        self.copies.put_back(device, out, own_out);
    }

    /// An operation on one buffer alone is not worth moving it for.
    fn change(&mut self, rows: &Buffer, operation: impl FnOnce(&mut dyn Executor, &mut Buffer)) {
        let elsewhere = self.copies.holder(rows).filter(|_| !self.copies.is_on(self.current, rows));
        let device = elsewhere.unwrap_or(self.current);
        self.run(device, [], Updates(rows), |it, [], rows| operation(it, rows));
    }

    fn owner(&mut self, cache: &Cache) -> &mut dyn Executor {
        self.copies.on(cache.device()).0
    }
}

impl Executor for Split {
    fn limit_threads(&mut self, threads: usize) {
        self.copies.limit_threads(threads);
    }

    fn buffer(&mut self) -> Buffer {
        self.copies.buffer()
    }

    fn cache(
        &mut self,
        shape: CacheShape,
        cache_type: CacheType,
        pages: usize,
    ) -> Result<Cache, BackendError> {
        Ok(self.copies.on(self.current).0.cache(shape, cache_type, pages)?.on(self.current))
    }

    fn states(&mut self, shape: StateShape, slots: usize) -> Result<Cache, BackendError> {
        Ok(self.copies.on(self.current).0.states(shape, slots)?.on(self.current))
    }

    fn copy_page(&mut self, cache: &mut Cache, from: Page, to: Page) {
        self.owner(cache).copy_page(cache, from, to);
    }

    fn read_page(&mut self, cache: &Cache, page: Page, out: &mut [u8]) {
        self.owner(cache).read_page(cache, page, out);
    }

    fn write_page(&mut self, cache: &mut Cache, page: Page, bytes: &[u8]) {
        self.owner(cache).write_page(cache, page, bytes);
    }

    fn export_rows(&mut self, cache: &Cache, page: Page, rows: usize, out: &mut [u8]) {
        self.owner(cache).export_rows(cache, page, rows, out);
    }

    fn import_rows(&mut self, cache: &mut Cache, page: Page, rows: usize, bytes: &[u8]) {
        self.owner(cache).import_rows(cache, page, rows, bytes);
    }

    fn embed(&mut self, table: &Matrix, tokens: &[u32], out: &mut Buffer) {
        let device = self.enter(table.device());
        self.run(device, [], Replaces(out), |it, [], out| it.embed(table, tokens, out));
    }

    fn add_embedding(&mut self, table: &Matrix, ids: &[u32], out: &mut Buffer) {
        let device = self.enter(table.device());
        self.run(device, [], Updates(out), |it, [], out| it.add_embedding(table, ids, out));
    }

    fn write(&mut self, values: &[f32], width: usize, out: &mut Buffer) {
        self.copies.set_values(out, values, width);
    }

    fn height(&self, buffer: &Buffer) -> usize {
        self.copies.shape(buffer)[0]
    }

    fn width(&self, buffer: &Buffer) -> usize {
        self.copies.shape(buffer)[1]
    }

    fn keep_rows(&mut self, buffer: &mut Buffer, rows: &[u32]) {
        match self.copies.positions_mut(buffer) {
            Some(all) => *all = rows.iter().map(|&row| all[row as usize]).collect(),
            None => self.change(buffer, |it, buffer| it.keep_rows(buffer, rows)),
        }
    }

    fn scatter(&mut self, rows: &Buffer, places: &[u32], accumulate: bool, out: &mut Buffer) {
        self.run(self.current, [rows], Updates(out), |it, [rows], out| {
            it.scatter(rows, places, accumulate, out);
        });
    }

    fn regroup(&mut self, buffer: &mut Buffer, width: usize) {
        self.change(buffer, |it, buffer| it.regroup(buffer, width));
    }

    fn columns(&mut self, input: &Buffer, columns: Range<usize>, out: &mut Buffer) {
        self.run(self.current, [input], Replaces(out), |it, [input], out| {
            it.columns(input, columns, out);
        });
    }

    fn join(&mut self, left: &Buffer, right: &Buffer, out: &mut Buffer) {
        self.run(self.current, [left, right], Replaces(out), |it, [left, right], out| {
            it.join(left, right, out);
        });
    }

    fn add(&mut self, rows: &Buffer, factors: Option<&Buffer>, out: &mut Buffer) {
        let inputs = [rows, factors.unwrap_or(rows)];
        self.run(self.current, inputs, Updates(out), |it, [rows, own], out| {
            it.add(rows, factors.and(Some(own)), out);
        });
    }

    fn scale(&mut self, rows: &mut Buffer, factor: f32) {
        self.change(rows, |it, rows| it.scale(rows, factor));
    }

    fn rms_norm(&mut self, input: &Buffer, weight: &Vector, epsilon: f32, out: &mut Buffer) {
        let device = self.enter(weight.device());
        self.run(device, [input], Replaces(out), |it, [input], out| {
            it.rms_norm(input, weight, epsilon, out);
        });
    }

    fn layer_norm(
        &mut self,
        input: &Buffer,
        weight: &Vector,
        bias: Option<&Vector>,
        epsilon: f32,
        out: &mut Buffer,
    ) {
        let device = self.enter(weight.device());
        self.run(device, [input], Replaces(out), |it, [input], out| {
            it.layer_norm(input, weight, bias, epsilon, out);
        });
    }

    /// The weights are of one part.
    fn matmul(&mut self, input: &Buffer, products: &mut [Product<'_>]) {
        let Some(first) = products.first() else { return };
        let (device, copies) = (self.enter(first.weight.device()), &mut self.copies);
        let updated = products.iter().filter(|it| it.accumulate).map(|it| &*it.out);
        copies.bring(device, updated.chain([input]));
        let mut outs = Vec::from_iter(products.iter().map(|it| copies.take(device, it.out)));
        {
            let pairs = products.iter().zip(&mut outs);
            let mut products = Vec::from_iter(pairs.map(|(it, out)| Product { out, ..*it }));
            let (executor, own) = copies.on(device);
            executor.matmul(own(input), &mut products);
        }
        products.iter().zip(outs).for_each(|(it, out)| copies.put_back(device, it.out, out));
    }

    fn add_low_rank(
        &mut self,
        input: &Buffer,
        down_up: [&Matrix; 2],
        scale: f32,
        rows: &[u32],
        out: &mut Buffer,
    ) {
        self.run(down_up[0].device(), [input], Updates(out), |it, [input], out| {
            it.add_low_rank(input, down_up, scale, rows, out);
        });
    }

    fn add_experts(
        &mut self,
        experts: &Experts,
        input: &Buffer,
        scores: &Buffer,
        out: &mut Buffer,
    ) {
        let device = experts.down.weight.device();
        self.run(device, [input, scores], Updates(out), |it, [input, scores], out| {
            it.add_experts(experts, input, scores, out);
        });
    }

    fn activate(&mut self, activation: Activation, rows: &mut Buffer, times: Option<&Buffer>) {
        let Some(times) = times else {
            return self.change(rows, |it, rows| it.activate(activation, rows, None));
        };
        self.run(self.current, [times], Updates(rows), |it, [times], rows| {
            it.activate(activation, rows, Some(times));
        });
    }

    fn rotary_angles(&mut self, _: &Rotary, positions: &[[u32; 3]], angles: &mut Buffer) {
        self.copies.set_positions(angles, positions);
    }

    fn rotate(&mut self, rotary: &Rotary, angles: &Buffer, heads: &mut Buffer) {
        self.copies.bring_angles(self.current, rotary, angles);
        self.run(self.current, [angles], Updates(heads), |it, [angles], heads| {
            it.rotate(rotary, angles, heads);
        });
    }

    fn store(&mut self, keys: &Buffer, values: &Buffer, placement: &Placement, cache: &mut Cache) {
        self.copies.bring(cache.device(), [keys, values]);
        let (executor, own) = self.copies.on(cache.device());
        executor.store(own(keys), own(values), placement, cache);
    }

    fn attend(
        &mut self,
        queries: &Buffer,
        cache: &Cache,
        placement: &Placement,
        scoring: &Scoring,
        out: &mut Buffer,
    ) {
        self.run(cache.device(), [queries], Replaces(out), |it, [queries], out| {
            it.attend(queries, cache, placement, scoring, out);
        });
    }

    fn attend_within(
        &mut self,
        heads: [&Buffer; 3],
        head_size: usize,
        spans: &[Range<usize>],
        scale: f32,
        out: &mut Buffer,
    ) {
        self.run(self.current, heads, Replaces(out), |it, heads, out| {
            it.attend_within(heads, head_size, spans, scale, out);
        });
    }

    fn delta_net(
        &mut self,
        net: &DeltaNet,
        inputs: [&Buffer; 3],
        states: &mut Cache,
        spans: &[StateSpan],
        out: &mut Buffer,
    ) {
        self.run(states.device(), inputs, Replaces(out), |it, inputs, out| {
            it.delta_net(net, inputs, states, spans, out);
        });
    }

    fn delay(&mut self, input: &Buffer, states: &mut Cache, spans: &[StateSpan], out: &mut Buffer) {
        self.run(states.device(), [input], Replaces(out), |it, [input], out| {
            it.delay(input, states, spans, out);
        });
    }

    fn read<'a>(&'a mut self, buffer: &'a Buffer) -> Result<&'a [f32], BackendError> {
        self.read_with(buffer, &mut [])
    }

    fn read_with<'a>(
        &'a mut self,
        buffer: &'a Buffer,
        others: &mut [(&Buffer, &mut Vec<f32>)],
    ) -> Result<&'a [f32], BackendError> {
        self.copies.finish(&Vec::from_iter(others.iter().map(|it| it.0).chain([buffer])))?;
        others.iter_mut().for_each(|(other, out)| self.copies.values(other).clone_into(out));
        Ok(self.copies.values(buffer))
    }

    fn health(&self) -> Result<(), BackendError> {
        self.copies.health()
    }
}

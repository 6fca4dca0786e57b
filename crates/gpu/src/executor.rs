//! The [`Executor`] operations, each handed to the module that records it.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;
use tokenmill_backend::{
    Activation, BackendError, Buffer, Cache, CacheShape, CacheType, DeltaNet, Executor, Experts,
    Matrix, Page, Placement, Product, Rotary, Scoring, StateShape, StateSpan, Vector,
};

use crate::attention::cache::{self, as_pages, as_states};
use crate::attention::{Attender, rotary};
use crate::matmul::Multiplier;
use crate::memory::Scratch;
use crate::recorder::Recorder;
use crate::rows::Rows;
use crate::rowwise::{self, Norm};
use crate::transfer::Download;

pub(crate) struct GpuExecutor {
    rec: Recorder,
    multiplier: Multiplier,
    attender: Attender,
    /// A DeltaNet's rows after the convolution.
    prepared: Scratch,
    spare: Rows,
    /// What was last read.
    host: Vec<f32>,
}

impl GpuExecutor {
    pub fn new(rec: Recorder) -> Self {
        let (multiplier, attender, prepared, spare, host) = Default::default();
        Self { rec, multiplier, attender, prepared, spare, host }
    }
}

impl Executor for GpuExecutor {
    fn buffer(&mut self) -> Buffer {
        Buffer::new(Rows::default())
    }

    fn cache(
        &mut self,
        shape: CacheShape,
        cache_type: CacheType,
        pages: usize,
    ) -> Result<Cache, BackendError> {
        cache::of_pages(&mut self.rec, shape, cache_type, pages)
    }

    fn states(&mut self, shape: StateShape, slots: usize) -> Result<Cache, BackendError> {
        cache::of_states(&mut self.rec, shape, slots)
    }

    fn copy_page(&mut self, cache: &mut Cache, from: Page, to: Page) {
        cache::copy_page(&mut self.rec, cache, from, to);
    }

    fn read_page(&mut self, cache: &Cache, page: Page, out: &mut [u8]) {
        cache::read_page(&mut self.rec, cache, page, out);
    }

    fn write_page(&mut self, cache: &mut Cache, page: Page, bytes: &[u8]) {
        cache::write_page(&mut self.rec, cache, page, bytes);
    }

    fn export_rows(&mut self, cache: &Cache, page: Page, rows: usize, out: &mut [u8]) {
        cache::export_rows(&mut self.rec, cache, page, rows, out);
    }

    fn import_rows(&mut self, cache: &mut Cache, page: Page, rows: usize, bytes: &[u8]) {
        cache::import_rows(&mut self.rec, cache, page, rows, bytes);
    }

    fn embed(&mut self, table: &Matrix, tokens: &[u32], out: &mut Buffer) {
        self.multiplier.embed(&mut self.rec, table, tokens, false, out.get_mut());
    }

    fn add_embedding(&mut self, table: &Matrix, ids: &[u32], out: &mut Buffer) {
        self.multiplier.embed(&mut self.rec, table, ids, true, out.get_mut());
    }

    fn write(&mut self, values: &[f32], width: usize, out: &mut Buffer) {
        out.get_mut::<Rows>().fill(&mut self.rec, values, width);
    }

    fn height(&self, buffer: &Buffer) -> usize {
        buffer.get::<Rows>().count()
    }

    fn width(&self, buffer: &Buffer) -> usize {
        buffer.get::<Rows>().width()
    }

    fn keep_rows(&mut self, buffer: &mut Buffer, rows: &[u32]) {
        rowwise::keep(&mut self.rec, buffer.get_mut(), rows, &mut self.spare);
    }

    fn scatter(&mut self, rows: &Buffer, places: &[u32], accumulate: bool, out: &mut Buffer) {
        let factor = accumulate.then_some(1.0);
        rowwise::scatter(&mut self.rec, rows.get(), places, factor, out.get_mut());
    }

    fn regroup(&mut self, buffer: &mut Buffer, width: usize) {
        let rows: &mut Rows = buffer.get_mut();
        assert!(rows.len().is_multiple_of(width), "rows are regrouped whole");
        rows.reshape(&mut self.rec, rows.len() / width, width);
    }

    fn columns(&mut self, input: &Buffer, columns: Range<usize>, out: &mut Buffer) {
        rowwise::columns(&mut self.rec, input.get(), columns.start, columns.len(), out.get_mut());
    }

    fn join(&mut self, left: &Buffer, right: &Buffer, out: &mut Buffer) {
        rowwise::join(&mut self.rec, left.get(), right.get(), out.get_mut());
    }

    fn add(&mut self, rows: &Buffer, factors: Option<&Buffer>, out: &mut Buffer) {
        rowwise::add(&mut self.rec, rows.get(), factors.map(Buffer::get), out.get_mut());
    }

    fn scale(&mut self, rows: &mut Buffer, factor: f32) {
        rowwise::scale(&mut self.rec, rows.get_mut(), factor);
    }

    fn rms_norm(&mut self, input: &Buffer, weight: &Vector, epsilon: f32, out: &mut Buffer) {
        let norm = Norm { is_centred: false, weight: weight.get(), bias: None, epsilon };
        norm.record(&mut self.rec, input.get(), out.get_mut());
    }

    fn layer_norm(
        &mut self,
        input: &Buffer,
        weight: &Vector,
        bias: Option<&Vector>,
        epsilon: f32,
        out: &mut Buffer,
    ) {
        let (weight, bias) = (weight.get(), bias.map(Vector::get));
        let norm = Norm { is_centred: true, weight, bias, epsilon };
        norm.record(&mut self.rec, input.get(), out.get_mut());
    }

    fn matmul(&mut self, input: &Buffer, products: &mut [Product<'_>]) {
        self.multiplier.matmul(&mut self.rec, input.get(), products);
    }

    fn add_low_rank(
        &mut self,
        input: &Buffer,
        down_up: [&Matrix; 2],
        scale: f32,
        rows: &[u32],
        out: &mut Buffer,
    ) {
        let (input, out) = (input.get(), out.get_mut());
        self.multiplier.add_low_rank(&mut self.rec, input, down_up, scale, rows, out);
    }

    fn add_experts(
        &mut self,
        experts: &Experts,
        input: &Buffer,
        scores: &Buffer,
        out: &mut Buffer,
    ) {
        let (input, scores, out) = (input.get(), scores.get(), out.get_mut());
        self.multiplier.add_experts(&mut self.rec, experts, input, scores, out);
    }

    fn activate(&mut self, activation: Activation, rows: &mut Buffer, times: Option<&Buffer>) {
        rowwise::activate(&mut self.rec, activation, rows.get_mut(), times.map(Buffer::get));
    }

    fn rotary_angles(&mut self, rotary: &Rotary, positions: &[[u32; 3]], angles: &mut Buffer) {
        rotary::angles(&mut self.rec, rotary, positions, angles.get_mut());
    }

    fn rotate(&mut self, rotary: &Rotary, angles: &Buffer, heads: &mut Buffer) {
        rotary::rotate(&mut self.rec, rotary, angles.get(), heads.get_mut());
    }

    fn store(&mut self, keys: &Buffer, values: &Buffer, placement: &Placement, cache: &mut Cache) {
        as_pages(cache).store(&mut self.rec, keys.get(), values.get(), placement);
    }

    fn attend(
        &mut self,
        queries: &Buffer,
        cache: &Cache,
        placement: &Placement,
        scoring: &Scoring,
        out: &mut Buffer,
    ) {
        let (queries, out) = (queries.get(), out.get_mut());
        self.attender.attend(&mut self.rec, queries, as_pages(cache), placement, scoring, out);
    }

    fn attend_within(
        &mut self,
        heads: [&Buffer; 3],
        head_size: usize,
        spans: &[Range<usize>],
        scale: f32,
        out: &mut Buffer,
    ) {
        let (heads, out) = (heads.map(Buffer::get), out.get_mut());
        self.attender.attend_within(&mut self.rec, heads, head_size, spans, scale, out);
    }

    fn delta_net(
        &mut self,
        net: &DeltaNet,
        inputs: [&Buffer; 3],
        states: &mut Cache,
        spans: &[StateSpan],
        out: &mut Buffer,
    ) {
        let (inputs, out) = (inputs.map(Buffer::get), out.get_mut());
        as_states(states).delta_net(&mut self.rec, net, inputs, spans, &mut self.prepared, out);
    }

    fn delay(&mut self, input: &Buffer, states: &mut Cache, spans: &[StateSpan], out: &mut Buffer) {
        as_states(states).delay(&mut self.rec, input.get(), spans, out.get_mut());
    }

    fn health(&self) -> Result<(), BackendError> {
        self.rec.health()
    }

    fn read<'a>(&'a mut self, buffer: &'a Buffer) -> Result<&'a [f32], BackendError> {
        self.read_with(buffer, &mut [])
    }

    fn read_with<'a>(
        &'a mut self,
        buffer: &'a Buffer,
        others: &mut [(&Buffer, &mut Vec<f32>)],
    ) -> Result<&'a [f32], BackendError> {
        let others = others.iter_mut().map(|(buffer, out)| (*buffer, &mut **out));
        let downloads = others.chain([(buffer, &mut self.host)]).filter_map(|(buffer, out)| {
            let rows: &Rows = buffer.get();
            out.resize(rows.len(), 0.0);
            let from = rows.memory().filter(|_| !out.is_empty())?;
            Some(Download { from, offset: 0, out: cast_slice_mut(out) })
        });
        self.rec.finish(&mut downloads.collect::<SmallVec<[_; 4]>>())?;
        Ok(&self.host)
    }
}

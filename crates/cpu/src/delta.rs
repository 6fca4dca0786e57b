//! The gated DeltaNet, as one recurrence for prompts and replies alike.
//!
//! A slot holds each value head's state as `[strip][key_size][STRIP]`, and then the histories of
//! the three inputs. A strip's columns depend on no others, so it stays in the first-level cache
//! while all rows pass over it.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;
use tokenmill_backend::{Activation, DeltaNet, DeltaShape, StateSpan};

use crate::Cpu;
use crate::history::{self, History};
use crate::kernels::{DeltaRow, STRIP, Strip};
use crate::pool::Disjoint;
use crate::rows::Rows;
use crate::rowwise::Norm;
use crate::slots::Slots;

/// Rows in one call of the kernel.
const RUN: usize = 32;

/// Below this the fade counts as complete, which keeps slow subnormals out of the state.
const LOWEST_LOG_FADE: f32 = -60.0;

#[derive(Default)]
pub(crate) struct Delta {
    /// The kept and new rows of every span, each as its span and its index there.
    sources: Vec<(usize, usize)>,
    /// For each of those: the convolved channels, the unit queries and keys, and each head's fade
    /// and strength.
    prepared: Rows,
    /// Weights that turn a root-mean-square norm into the queries' length, and then the keys'.
    lengths: Vec<f32>,
}

impl Delta {
    pub fn run(
        &mut self,
        cpu: &Cpu,
        net: &DeltaNet,
        inputs: [&Rows; 3],
        states: &mut Slots,
        spans: &[StateSpan],
        out: &mut Rows,
    ) {
        let DeltaShape { key_size, value_heads, value_size, taps, .. } = net.shape;
        assert_eq!(inputs.map(Rows::width), [net.shape.channels(), value_heads, value_heads]);
        history::begin(states, spans);
        let head_floats = key_size * value_size.next_multiple_of(STRIP);
        let mixed = History { input: inputs[0], lead: taps - 1, start: value_heads * head_floats };
        let fades = History { input: inputs[1], lead: 0, start: mixed.end() };
        let strengths = History { input: inputs[2], lead: 0, start: fades.end() };
        let histories = [mixed, fades, strengths];
        self.prepare(cpu, net, &histories, states, spans);
        for span in spans {
            histories.iter().for_each(|history| history.advance(states, span));
        }

        let (slot_floats, width) = (states.slot_bytes / size_of::<f32>(), value_heads * value_size);
        out.reshape(inputs[0].count(), width);
        let out = Disjoint::new(out.values_mut());
        let states = Disjoint::<f32>::new(cast_slice_mut(&mut states.data));
        cpu.pool.run(spans.len() * value_heads, |task, _| {
            let (index, head) = (task / value_heads, task % value_heads);
            let (span, first) = (&spans[index], self.sources.partition_point(|it| it.0 < index));
            let (own, end) = (first + span.kept, first + span.kept + span.rows.len());
            let start = span.slot as usize * slot_floats + head * head_floats;
            // SAFETY: spans share no slot, and each head of one belongs to one task.
            let state = unsafe { states.slice(start..start + head_floats) }.as_chunks_mut().0;
            for (strip, column) in state.chunks_mut(key_size).zip((0..).step_by(STRIP)) {
                let len = STRIP.min(value_size - column);
                let write = |row: usize, values: &Strip| {
                    let Some(row) = row.checked_sub(own) else { return };
                    let at = (span.rows.start + row) * width + head * value_size + column;
                    // SAFETY: spans share no row, and each head of one belongs to one task.
                    unsafe { out.slice(at..at + len) }.copy_from_slice(&values[..len]);
                };
                let settled = end - span.revocable;
                self.apply(cpu, net, [head, column], first..settled, strip, write);
                if settled < end {
                    let copy = &mut SmallVec::<[Strip; 128]>::from_slice(strip);
                    self.apply(cpu, net, [head, column], settled..end, copy, write);
                }
            }
        });
    }

    fn prepare(
        &mut self,
        cpu: &Cpu,
        net: &DeltaNet,
        [mixed, fades, strengths]: &[History; 3],
        states: &Slots,
        spans: &[StateSpan],
    ) {
        let DeltaShape { key_heads, key_size, value_heads, taps, .. } = net.shape;
        let (channels, size) = (net.shape.channels(), key_size as f32);
        self.sources.clear();
        for (index, span) in spans.iter().enumerate() {
            self.sources.extend((0..span.kept + span.rows.len()).map(|row| (index, row)));
        }
        self.lengths.clear();
        self.lengths.resize(key_size, size.recip());
        self.lengths.resize(2 * key_size, size.sqrt().recip());
        let [weights, rates, biases] =
            [&net.convolution, &net.rates, &net.biases].map(|vector| vector.get::<Vec<f32>>());

        // The last strip of values may be read past its end.
        let width = channels + 2 * (key_heads * key_size + value_heads) + STRIP;
        self.prepared.reshape(self.sources.len(), width.next_multiple_of(16));
        self.prepared.for_each(&cpu.pool, |index, row| {
            let (span, index) = (&spans[self.sources[index].0], self.sources[index].1);
            let (convolved, rest) = row.split_at_mut(channels);
            let (units, gates) = rest.split_at_mut(2 * key_heads * key_size);
            convolved.fill(0.0);
            for (tap, weights) in (0..taps).zip(weights.chunks(channels)) {
                cpu.kernels.add_products(convolved, mixed.row(states, span, index + tap), weights);
            }
            cpu.kernels.activate(Activation::Silu, convolved, None);
            let halves = units.chunks_mut(key_heads * key_size).zip(self.lengths.chunks(key_size));
            for ((out, weight), input) in halves.zip(convolved.chunks(key_heads * key_size)) {
                let norm = Norm { is_centred: false, weight, bias: None, epsilon: 1e-6 / size };
                cpu.kernels.normalize(&norm, input, out);
            }
            gates.fill(0.0);
            let [fades, strengths] = [fades, strengths].map(|it| it.row(states, span, index));
            for (head, gates) in (0..value_heads).zip(gates.as_chunks_mut().0) {
                let x = fades[head] + biases[head];
                let log = rates[head] * if x > 20.0 { x } else { x.exp().ln_1p() };
                let fade = if log < LOWEST_LOG_FADE { 0.0 } else { log.exp() };
                *gates = [fade, 1.0 / (1.0 + (-strengths[head]).exp())];
            }
        });
    }

    /// Passes prepared `rows` over the strip of `head` that starts at `column`.
    fn apply(
        &self,
        cpu: &Cpu,
        net: &DeltaNet,
        [head, column]: [usize; 2],
        rows: Range<usize>,
        strip: &mut [Strip],
        write: impl Fn(usize, &Strip),
    ) {
        let DeltaShape { key_heads, key_size, value_heads, value_size, .. } = net.shape;
        let key_head =
            if net.is_tiled { head % key_heads } else { head / (value_heads / key_heads) };
        let (keys, channels) = (key_heads * key_size, net.shape.channels());
        let (query, gates) = (channels + key_head * key_size, channels + 2 * (keys + head));
        let value = 2 * keys + head * value_size + column;
        let mut results = [[0.0; STRIP]; RUN];
        for first in rows.clone().step_by(RUN) {
            let run = (first..rows.end.min(first + RUN)).map(|index| self.prepared.row(index));
            let run = SmallVec::<[DeltaRow; RUN]>::from_iter(run.map(|row| DeltaRow {
                query: &row[query..][..key_size],
                key: &row[query + keys..][..key_size],
                value: &row[value..].as_chunks().0[0],
                fade: row[gates],
                strength: row[gates + 1],
            }));
            cpu.kernels.delta_rule(strip, &run, &mut results[..run.len()]);
            (first..).zip(&results[..run.len()]).for_each(|(row, values)| write(row, values));
        }
    }
}

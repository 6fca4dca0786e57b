//! Layers that keep a state: the gated DeltaNet and the delay.
//!
//! A DeltaNet's slot holds `[value head][key][value]`, and then the histories of its three inputs,
//! each with room for all the revocable rows. A delay's holds its one history.

use bytemuck::{Pod, Zeroable};
use tokenmill_backend::{BackendError, DeltaNet, DeltaShape, MAX_REVOCABLE, StateShape, StateSpan};

use super::slots::Slots;
use crate::device::Device;
use crate::kernel::Kernel;
use crate::memory::{Floats, Memory, Scratch};
use crate::recorder::Recorder;
use crate::rows::Rows;

const STATES: &str = include_str!("shaders/states.wgsl");
const HISTORY: &str = include_str!("shaders/history.wgsl");

const FLOAT: usize = size_of::<f32>();

/// A workgroup's columns, and the lanes that share a history's rows.
const COLUMNS: usize = 32;
const LANES: usize = 4;
const HISTORY_CONSTANTS: &[(&str, u32)] = &[
    ("COLUMNS", COLUMNS as u32),
    ("LANES", LANES as u32),
    ("MAX_REVOCABLE", MAX_REVOCABLE as u32),
];

/// A thread holds a whole column of a head's state, four values to a vector.
const MAX_KEY_SIZE: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Params {
    /// The table of spans.
    spans: u32,
    channels: u32,
    taps: u32,
    key_heads: u32,
    value_heads: u32,
    value_size: u32,
    is_tiled: u32,
    /// Where the histories start in a slot.
    history: u32,
    /// The width of a prepared row.
    stride: u32,
}

/// The spans whose states lie in one shard.
struct Pass<'a> {
    states: &'a Memory,
    table: u32,
    spans: usize,
    /// Kept and new ones.
    rows: usize,
}

pub(crate) struct States {
    pub shape: StateShape,
    pub(super) slots: Slots,
}

impl States {
    pub fn new(device: &Device, shape: StateShape, count: usize) -> Result<Self, BackendError> {
        if let StateShape::Delta(DeltaShape { key_size, .. }) = shape
            && (key_size > MAX_KEY_SIZE || !key_size.is_multiple_of(4))
        {
            return Err(BackendError::Device(format!(
                "DeltaNet keys have {key_size} values, and a GPU takes a multiple of 4 up to \
                 {MAX_KEY_SIZE}"
            )));
        }
        Ok(Self { shape, slots: Slots::new(device, shape.bytes(), count, "recurrent states")? })
    }

    pub fn delay(&self, rec: &mut Recorder, input: &Rows, spans: &[StateSpan], out: &mut Rows) {
        out.reshape(rec, input.count(), input.width());
        let parts = &[STATES, HISTORY, include_str!("shaders/delay.wgsl")];
        let kernel = Kernel { name: "delay", parts, constants: HISTORY_CONSTANTS };
        for Pass { states, table, spans, rows } in self.passes(rec, spans) {
            rec.dispatch(
                &kernel,
                &Params { spans: table, channels: input.width() as u32, ..Params::zeroed() },
                &[states.write(), input.read(), out.write()],
                [input.width().div_ceil(COLUMNS), spans, 1],
                2 * (rows + spans) * input.width() * FLOAT,
            );
        }
    }

    pub fn delta_net(
        &self,
        rec: &mut Recorder,
        net: &DeltaNet,
        inputs: [&Rows; 3],
        spans: &[StateSpan],
        prepared: &mut Scratch,
        out: &mut Rows,
    ) {
        let DeltaShape { key_heads, key_size, value_heads, value_size, taps } = net.shape;
        let (channels, width) = (net.shape.channels(), value_heads * value_size);
        assert_eq!(inputs.map(Rows::width), [channels, value_heads, value_heads]);
        out.reshape(rec, inputs[0].count(), width);
        let stride = (channels + 2 * value_heads).next_multiple_of(4);
        let passes = self.passes(rec, spans);
        prepared.reserve(rec, passes.iter().map(|it| it.rows).max().unwrap_or(0) * stride * FLOAT);

        let parts = &[STATES, HISTORY, include_str!("shaders/convolve.wgsl")];
        let convolve = Kernel { name: "convolve", parts, constants: HISTORY_CONSTANTS };
        let delta_rule = Kernel {
            name: "delta rule",
            parts: &[STATES, include_str!("shaders/delta_rule.wgsl")],
            constants: &[("COLUMNS", COLUMNS as u32), ("KEY_SIZE", key_size as u32)],
        };
        let [mixed, fades, strengths] = inputs;
        let [weights, rates, biases] =
            [&net.convolution, &net.rates, &net.biases].map(|vector| vector.get::<Floats>());
        for Pass { states, table, spans, rows } in passes {
            let params = Params {
                spans: table,
                channels: channels as u32,
                taps: taps as u32,
                key_heads: key_heads as u32,
                value_heads: value_heads as u32,
                value_size: value_size as u32,
                is_tiled: net.is_tiled.into(),
                history: (key_size * width) as u32,
                stride: stride as u32,
            };
            let binds = [
                states.write(),
                mixed.read(),
                fades.read(),
                strengths.read(),
                weights.read(),
                prepared.write(),
            ];
            let floats = 2 * rows * stride + (taps + 2 * spans * (taps - 1)) * channels;
            let groups = [stride.div_ceil(COLUMNS), spans, 1];
            rec.dispatch(&convolve, &params, &binds, groups, floats * FLOAT);

            let binds = [states.write(), prepared.read(), rates.read(), biases.read(), out.write()];
            let floats = rows * (stride + width) + 2 * spans * key_size * width;
            let groups = [value_size.div_ceil(COLUMNS), spans, value_heads];
            rec.dispatch(&delta_rule, &params, &binds, groups, floats * FLOAT);
        }
    }

    fn passes(&self, rec: &mut Recorder, spans: &[StateSpan]) -> Vec<Pass<'_>> {
        StateSpan::check(spans);
        let shards = self.slots.shards_of(spans.iter().map(|span| span.slot));
        Vec::from_iter(shards.into_iter().map(|shard| {
            let (mut table, mut rows) = (Vec::new(), 0);
            for span in spans.iter().filter(|span| shard.slots.contains(&span.slot)) {
                let state =
                    (span.slot - shard.slots.start) as usize * self.slots.slot_bytes / FLOAT;
                let StateSpan { rows: ref own, is_new, kept, revocable, .. } = *span;
                // `Span` in `states.wgsl`
                let fields = [own.start, own.len(), state, is_new.into(), kept, revocable, rows];
                table.push(fields.map(|field| field as u32));
                rows += kept + own.len();
            }
            let (spans, table) = (table.len(), rec.table(table.as_flattened()));
            Pass { states: shard.memory, table, spans, rows }
        }))
    }
}

//! The operations that mix rows: attention and recurrent layers, with their caches.

mod attend;
mod cache;
mod pages;
mod portable;
mod recurrence;
mod rotary;
mod slots;
mod tiles;

pub(crate) use cache::{cache, copy_page, export_rows, import_rows, read_page, states, write_page};

use std::ops::Range;

use tokenmill_backend::{Cache, DeltaNet, Placement, Rotary, Scoring, StateSpan};

use crate::memory::Scratch;
use crate::recorder::Recorder;
use crate::rows::Rows;
use attend::Attender;
use cache::{as_pages, as_states};

#[derive(Default)]
pub(crate) struct Attention {
    attender: Attender,
    /// A DeltaNet's rows after the convolution.
    prepared: Scratch,
}

impl Attention {
    pub fn rotary_angles(
        &mut self,
        rec: &mut Recorder,
        rotary: &Rotary,
        positions: &[[u32; 3]],
        angles: &mut Rows,
    ) {
        rotary::angles(rec, rotary, positions, angles);
    }

    pub fn rotate(&mut self, rec: &mut Recorder, rotary: &Rotary, angles: &Rows, heads: &mut Rows) {
        rotary::rotate(rec, rotary, angles, heads);
    }

    pub fn store(
        &mut self,
        rec: &mut Recorder,
        keys: &Rows,
        values: &Rows,
        placement: &Placement,
        cache: &mut Cache,
    ) {
        as_pages(cache).store(rec, keys, values, placement);
    }

    pub fn attend(
        &mut self,
        rec: &mut Recorder,
        queries: &Rows,
        cache: &Cache,
        placement: &Placement,
        scoring: &Scoring,
        out: &mut Rows,
    ) {
        self.attender.attend(rec, queries, as_pages(cache), placement, scoring, out);
    }

    pub fn attend_within(
        &mut self,
        rec: &mut Recorder,
        heads: [&Rows; 3],
        head_size: usize,
        spans: &[Range<usize>],
        scale: f32,
        out: &mut Rows,
    ) {
        self.attender.attend_within(rec, heads, head_size, spans, scale, out);
    }

    pub fn delta_net(
        &mut self,
        rec: &mut Recorder,
        net: &DeltaNet,
        inputs: [&Rows; 3],
        states: &mut Cache,
        spans: &[StateSpan],
        out: &mut Rows,
    ) {
        as_states(states).delta_net(rec, net, inputs, spans, &mut self.prepared, out);
    }

    pub fn delay(
        &mut self,
        rec: &mut Recorder,
        input: &Rows,
        states: &mut Cache,
        spans: &[StateSpan],
        out: &mut Rows,
    ) {
        as_states(states).delay(rec, input, spans, out);
    }
}

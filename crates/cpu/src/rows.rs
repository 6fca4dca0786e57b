//! A buffer of activations.

use bytemuck::{Pod, Zeroable};

use crate::pool::Pool;
use crate::rowwise::for_each_row;

/// Keeps the buffer aligned, so that threads writing neighbouring columns share no cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; 16]);

/// Rows of floats. Its allocation only grows, so a steady workload allocates nothing.
#[derive(Default)]
pub(crate) struct Rows {
    lines: Vec<Line>,
    count: usize,
    width: usize,
}

impl Rows {
    /// The values stay where they are, and any further ones are unspecified.
    pub fn reshape(&mut self, count: usize, width: usize) {
        let lines = (count * width).div_ceil(16);
        if lines > self.lines.len() {
            self.lines.resize(lines, Line::zeroed());
        }
        (self.count, self.width) = (count, width);
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn values(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.count * self.width]
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.count * self.width]
    }

    pub fn for_each(&mut self, pool: &Pool, task: impl Fn(usize, &mut [f32]) + Sync) {
        let width = self.width;
        for_each_row(pool, self.values_mut(), width, width, task);
    }

    pub fn row_mut(&mut self, index: usize) -> &mut [f32] {
        let width = self.width;
        &mut self.values_mut()[index * width..][..width]
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.values()[index * self.width..][..self.width]
    }
}

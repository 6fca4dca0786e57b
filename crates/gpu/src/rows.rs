//! A buffer of activations.

use crate::memory::{Memory, Scratch};
use crate::recorder::{Bind, Recorder};

/// Rows of f32, one after another with no padding.
#[derive(Default)]
pub(crate) struct Rows {
    scratch: Scratch,
    count: usize,
    width: usize,
}

impl Rows {
    /// The values stay where they are unless there are now more of them.
    pub fn reshape(&mut self, rec: &mut Recorder, count: usize, width: usize) {
        (self.count, self.width) = (count, width);
        self.scratch.reserve(rec, self.bytes());
    }

    /// Replaces it with rows of `width` values from the host.
    pub fn fill(&mut self, rec: &mut Recorder, values: &[f32], width: usize) {
        self.reshape(rec, values.len() / width, width);
        if let Some(memory) = self.memory() {
            rec.write(memory, 0, bytemuck::cast_slice(values));
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn len(&self) -> usize {
        self.count * self.width
    }

    pub fn bytes(&self) -> usize {
        self.len() * size_of::<f32>()
    }

    /// None if it never had a value, or after a failure.
    pub fn memory(&self) -> Option<&Memory> {
        self.scratch.memory()
    }

    pub fn read(&self) -> Bind<'_> {
        self.scratch.read()
    }

    pub fn write(&self) -> Bind<'_> {
        self.scratch.write()
    }
}

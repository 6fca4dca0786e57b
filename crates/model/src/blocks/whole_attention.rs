//! Attention in which every row sees its whole input, as in encoders and towers. It has no cache.

use std::ops::Range;

use tokenmill_backend::{Buffer, Rotary};

use super::{Linear, Runner, Workspace};
use crate::LoadError;
use crate::config::{Config, Names};

pub(crate) struct WholeAttention {
    pub head_size: usize,
    /// Queries, keys and values.
    pub projections: [Linear; 3],
    pub output: Linear,
}

impl WholeAttention {
    /// How many heads the setting `names` asks for, and their size.
    pub fn heads(config: Config, names: Names, width: usize) -> Result<[usize; 2], LoadError> {
        let heads = config.size(names)?;
        if !width.is_multiple_of(heads) {
            let problem = format!("is {heads}, which does not divide the width of {width}");
            return Err(config.invalid(names, problem));
        }
        Ok([heads, width / heads])
    }

    /// Fills the first three scratch buffers. With `rotary`, the workspace has the rows' angles.
    pub fn prepare(&self, rotary: Option<&Rotary>, work: &mut Workspace) {
        let Workspace { executor, normed, angles, scratch: [queries, keys, values, ..], .. } = work;
        let [query, key, value] = &self.projections;
        executor
            .project(normed, [query.writing(queries), key.writing(keys), value.writing(values)]);
        if let Some(rotary) = rotary {
            executor.rotate(rotary, angles, queries);
            executor.rotate(rotary, angles, keys);
        }
    }

    /// Attends within each of `inputs`, by way of `spare`, and adds the result to `out`.
    pub fn finish(
        &self,
        executor: &mut Runner,
        heads: [&Buffer; 3],
        inputs: &[Range<usize>],
        spare: &mut Buffer,
        out: &mut Buffer,
    ) {
        let scale = 1.0 / (self.head_size as f32).sqrt();
        executor.attend_within(heads, self.head_size, inputs, scale, spare);
        executor.project(spare, [self.output.adding_to(out)]);
    }
}

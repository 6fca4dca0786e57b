//! Narrowing [`Weights`]: to a layer, a prefix, some rows of a fused tensor or a precision.

use tokenmill_formats::{Checkpoint, WeightType};

use super::{Cut, Weights};
use crate::Part;
use crate::config::Names;

impl<'a> Weights<'a> {
    /// Names are then looked up within this layer.
    pub fn layer(self, index: usize) -> Self {
        self.layer_in("layers", index)
    }

    pub fn layer_in(self, list: &'static str, index: usize) -> Self {
        Self { layer: Some((list, index)), owner: Part::Layer(index), ..self }
    }

    /// Without this, weights belong to their layer, or else to the output.
    pub fn owned_by(self, owner: Part) -> Self {
        Self { owner, ..self }
    }

    /// For a layer's experts, which may lie on another device than the rest of it.
    pub fn experts(self) -> Self {
        match self.owner {
            Part::Layer(index) => self.owned_by(Part::Experts(index)),
            _ => self,
        }
    }

    /// For layers that GGUF does not keep in `blk`.
    pub fn gguf_list(self, gguf_list: &'static str) -> Self {
        Self { gguf_list, ..self }
    }

    /// Names then start with the first of these that some tensor has, in either format.
    pub fn under(self, prefixes: &[&'static str]) -> Self {
        let names = || self.checkpoint.tensor_names();
        let used = prefixes.iter().find(|&prefix| names().any(|name| name.starts_with(prefix)));
        Self { prefix: used.copied().unwrap_or_default(), ..self }
    }

    /// Names are then those of heads, which lie outside the base model.
    pub fn outside(self) -> Self {
        Self { prefix: "", ..self }
    }

    /// Names are then looked up in a further checkpoint that belongs to the model.
    pub fn of(self, checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, ..self.outside() }
    }

    /// Tensors are then `count` equal ones stacked, and the one at `index` is meant.
    pub fn part(self, index: usize, count: usize) -> Self {
        Self { cut: Cut::Part { index, count, run: None }, ..self }
    }

    /// As [`Self::part`], where the parts take turns every `run` rows.
    pub fn interleaved(self, index: usize, count: usize, run: usize) -> Self {
        Self { cut: Cut::Part { index, count, run: Some(run) }, ..self }
    }

    /// Tensors then have `total` rows, and those from `start` on are meant.
    pub fn rows_from(self, start: usize, total: usize) -> Self {
        Self { cut: Cut::Range { start, total }, ..self }
    }

    /// For a part of a fused tensor: its own names where it is not fused, which adapters may use.
    pub fn unfused(self, names: Names) -> Self {
        Self { unfused: Some(names), ..self }
    }

    /// For small matrices, where quantising would cost accuracy and save nothing.
    pub fn exact(self) -> Self {
        Self { quantize: None, ..self }
    }

    /// For the embeddings and the output head, where four bits cost too much accuracy.
    pub fn sensitive(self) -> Self {
        Self { quantize: self.quantize.and(Some(WeightType::Q8_0)), ..self }
    }
}

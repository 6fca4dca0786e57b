//! The orders in which llama.cpp's converter leaves a projection's rows and columns. They matter
//! when a model and its adapter differ in format.

use tokenmill_backend::{DeltaShape, StateShape};

use crate::LayerState;

/// The families whose projections the converter leaves as they are.
const UNCHANGED: [&str; 11] = [
    "bert",
    "ernie45",
    "ernie45moe",
    "gemma3",
    "gemma4",
    "gptoss",
    "nomicbert",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3moe",
];

/// One name for what a folder and GGUF call an architecture.
pub(super) fn family(architecture: &str) -> String {
    let name = architecture.trim_end_matches("_text").replace(['_', '-'], "");
    match name.as_str() {
        "mistral" | "mistral3" | "ministral" | "ministral3" => "llama".into(),
        "roberta" | "xlmroberta" => "bert".into(),
        "gemma4unified" => "gemma4".into(),
        _ => name,
    }
}

#[derive(Clone, Copy)]
pub(super) enum GgufOrder {
    Unchanged,
    /// In each query and key head of this size, the two halves take turns.
    Pairs(usize),
    /// The value heads that share a key head are spread out, rather than neighbours.
    Tiled(DeltaShape),
}

/// For each of a weight's rows and columns, which of the adapter's belongs there.
pub(super) struct Sources {
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
}

impl GgufOrder {
    /// `None` for a family that nobody has compared with the converter.
    pub fn of(architecture: &str, layers: &[LayerState]) -> Option<Self> {
        let family = family(architecture);
        layers
            .iter()
            .find_map(|layer| match (family.as_str(), *layer) {
                ("llama", LayerState::Paged(shape) | LayerState::Windowed(shape, _)) => {
                    Some(Self::Pairs(shape.head_size))
                }
                ("qwen35" | "qwen35moe", LayerState::Recurrent(StateShape::Delta(shape))) => {
                    Some(Self::Tiled(shape))
                }
                _ => None,
            })
            .or(UNCHANGED.contains(&family.as_str()).then_some(Self::Unchanged))
    }

    /// `module` is the weight's name in a folder. The adapter is in the other format.
    pub fn sources(self, module: &str, shape: [usize; 2], is_gguf: bool) -> Sources {
        let [mut rows, mut columns] = shape.map(|len| Vec::from_iter(0..len));
        // GGUF has the transpose of each `[outer, inner]` grid of runs of `run` lines.
        let transpose = |lines: &mut [usize], [outer, inner]: [usize; 2], run: usize| {
            let [outer, inner] = if is_gguf { [outer, inner] } else { [inner, outer] };
            for grid in lines.chunks_mut(outer * inner * run) {
                let first = grid[0];
                for (index, line) in grid.iter_mut().enumerate() {
                    let (place, within) = (index / run, index % run);
                    *line = first + (place % outer * inner + place / outer) * run + within;
                }
            }
        };
        match (self, module.rsplit('.').next().unwrap_or_default()) {
            (Self::Pairs(size), "q_proj" | "k_proj") => transpose(&mut rows, [2, size / 2], 1),
            (Self::Tiled(DeltaShape { key_heads, value_heads, value_size, .. }), name) => {
                let grid = [key_heads, value_heads / key_heads];
                let values = shape[0].saturating_sub(value_heads * value_size);
                match name {
                    "in_proj_qkv" | "in_proj_z" => transpose(&mut rows[values..], grid, value_size),
                    "in_proj_a" | "in_proj_b" => transpose(&mut rows, grid, 1),
                    "out_proj" => transpose(&mut columns, grid, value_size),
                    _ => {}
                }
            }
            _ => {}
        }
        Sources { rows, columns }
    }
}

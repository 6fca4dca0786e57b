//! Qwen3-VL and Qwen 3.5: pictures of any size, with patches that span two frames.
//!
//! Qwen3-VL also merges the states of some inner layers (deepstack). Those lie after the row proper,
//! for the decoder to add after its first layers.

use serde_json::{Value, json};
use tokenmill_backend::{Activation, Pairing, Rotary};

use super::block::{Block, Shape};
use super::patches::{CHANNELS, Grid, Patches};
use super::siglip::PATCH_SIZE;
use super::{EncodeError, Loaded, Network, Pass, TowerFamily, TowerInfo, TowerInput};
use crate::LoadError;
use crate::blocks::{LayerNorm, Linear, Mlp};
use crate::config::{Config, Names};
use crate::weights::Weights;

/// Fixed in the model's code. An mmproj file states the text model's instead.
const EPSILON: f64 = 1e-6;

struct Qwen3Vl {
    patches: Patches,
    /// A square of `side` by `side` rows, which is stretched over each picture.
    positions: Vec<f32>,
    side: usize,
    rotary: Rotary,
    /// Each with the merger that reads its result, if any.
    blocks: Vec<(Block, Option<Merger>)>,
    merger: Merger,
    info: TowerInfo,
}

struct Merger {
    /// Over each patch in the last merger, and over a whole square in the others.
    norm: LayerNorm,
    mlp: Mlp,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Loaded, LoadError> {
    const POSITIONS: Names = ["pos_embed", "position_embd"];
    let defaults = json!({"vision_config": {
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16,
        "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2, "out_hidden_size": 3584,
    }, "vision.spatial_merge_size": 2});
    let config = config.with_defaults(&defaults);
    config.ignore(["", "vision.attention.layer_norm_epsilon"]);
    let shape @ Shape { width, .. } = Shape::of_vision(config, EPSILON)?;
    let hidden = config.size(["vision_config.out_hidden_size", "vision.projection_dim"])?;
    let outside = weights;
    let weights = weights.under(&["model.visual.", "visual.", "v."]);
    let patches = patches(config, weights, width)?;
    let square = patches.merge * patches.merge;
    let merged = width.saturating_mul(square);
    let side = weights.rows(POSITIONS)?.isqrt();
    config.require(["vision_config.num_position_embeddings", ""], &[(side * side).into()])?;

    let merger = |weights: Weights, norm, [up, down]: [Names; 2]| {
        let weights = weights.sensitive();
        let activated = Linear::load(weights, up, [merged; 2], Some(true))?;
        let down = Linear::load(weights, down, [hidden, merged], Some(true))?;
        let mlp = Mlp { activation: Activation::Gelu, activated, factor: None, down };
        Ok::<_, LoadError>(Merger { norm, mlp })
    };
    let blocks = Block::load_all(weights, "blocks", shape)?;
    let mut blocks: Vec<_> = blocks.into_iter().map(|block| (block, None)).collect();
    let taps = deepstack_layers(config, shape.depth)?;
    for (index, &layer) in taps.iter().enumerate() {
        let index = if config.is_gguf() { layer } else { index };
        let weights = weights.layer_in("deepstack_merger_list", index).gguf_list("deepstack");
        let norm = LayerNorm::with_epsilon(weights, ["norm"; 2], merged, EPSILON)?;
        let names = [["linear_fc1", "fc1"], ["linear_fc2", "fc2"]];
        blocks[layer].1 = Some(merger(weights, norm, names)?);
    }
    let norm = LayerNorm::with_epsilon(weights, ["merger.norm", "post_ln"], width, EPSILON)?;
    let names = [["merger.linear_fc1", "mm.0"], ["merger.linear_fc2", "mm.2"]];
    let merger = merger(if config.is_gguf() { outside } else { weights }, norm, names)?;
    let info = TowerInfo {
        family: TowerFamily::Qwen3Vl,
        hidden_size: hidden,
        row_width: hidden * (1 + taps.len()),
        is_causal: true,
        input_size: None,
        patch_size: patches.size,
        merge_size: patches.merge,
        temporal_patch_size: patches.frames,
        work_bytes_per_row: (shape.work_bytes() + width * size_of::<f32>()) * square,
        parameters: 0,
        weight_bytes: 0,
    };
    let positions = weights.floats(POSITIONS, "weight", &[side * side, width])?;
    let rotary = rotary(config, shape.head_size)?;
    Ok((info.clone(), Box::new(Qwen3Vl { patches, positions, side, rotary, blocks, merger, info })))
}

fn patches(config: Config, weights: Weights, width: usize) -> Result<Patches, LoadError> {
    const NAMES: Names = ["patch_embed.proj", "patch_embd"];
    let size = config.size(PATCH_SIZE)?;
    let frames = config.optional_size(["vision_config.temporal_patch_size", ""])?.unwrap_or(2);
    let kernel = if config.is_gguf() {
        let frame = |suffix| weights.floats(NAMES, suffix, &[width, CHANNELS, size, size]);
        let (first, second) = (frame("weight")?, frame("weight.1")?);
        let planes = first.chunks(size * size).zip(second.chunks(size * size));
        planes.flat_map(|(first, second)| first.iter().chain(second)).copied().collect()
    } else {
        weights.floats(NAMES, "weight", &[width, CHANNELS, frames, size, size])?
    };
    let bias = Some(weights.vector(NAMES, "bias", width)?);
    let merge = config.size(["vision_config.spatial_merge_size", "vision.spatial_merge_size"])?;
    Ok(Patches {
        projection: Linear::of(weights.exact(), &kernel, width, bias)?,
        size,
        frames,
        merge,
    })
}

fn deepstack_layers(config: Config, depth: usize) -> Result<Vec<usize>, LoadError> {
    const NAMES: Names = ["vision_config.deepstack_visual_indexes", "vision.is_deepstack_layers"];
    let layers: Vec<_> = match config.architecture() {
        _ if config.is_gguf() => {
            let flags = config.list(NAMES, "true or false", Value::as_bool)?.unwrap_or_default();
            (0..flags.len()).filter(|&layer| flags[layer]).collect()
        }
        "qwen3_5" | "qwen3_5_moe" => Vec::new(),
        _ => {
            let layer = |value: &Value| value.as_u64().map(|layer| layer as usize);
            config.list(NAMES, "layer numbers", layer)?.unwrap_or(vec![8, 16, 24])
        }
    };
    if !layers.is_sorted_by(|a, b| a < b) || layers.last().is_some_and(|&last| last >= depth) {
        return Err(config.invalid(NAMES, format!("must name some of {depth} layers, in order")));
    }
    Ok(layers)
}

/// The first half of the pairs turn with a patch's row, and the second half with its column.
fn rotary(config: Config, head_size: usize) -> Result<Rotary, LoadError> {
    config.require(["vision_config.rope_parameters.rope_type", ""], &["axial".into()])?;
    let base = config.positive(["vision_config.rope_parameters.rope_theta", ""])?.unwrap_or(1e4);
    if !head_size.is_multiple_of(4) {
        let problem = format!("gives heads of {head_size} values, which is no multiple of 4");
        return Err(
            config.invalid(["vision_config.num_heads", "vision.attention.head_count"], problem)
        );
    }
    let pairs = head_size / 4;
    let frequency = |pair| (1.0 / base.powf((pair % pairs) as f64 / pairs as f64)) as f32;
    let frequencies = (0..2 * pairs).map(frequency).collect();
    let axes = (0..2 * pairs).map(|pair| (pair / pairs) as u8).collect();
    Ok(Rotary { head_size, frequencies, axes, magnitude: 1.0, pairing: Pairing::Halves })
}

impl Qwen3Vl {
    /// Interpolates the table bilinearly, with its corners on the grid's.
    fn stretch(&self, grid: &Grid) -> Vec<f32> {
        let (side, width) = (self.side, self.positions.len() / self.side.pow(2));
        let neighbours = |index: usize, count: usize| {
            let place = (index * (side - 1)) as f32 / (count - 1).max(1) as f32;
            [
                (place as usize, 1.0 - place.fract()),
                ((place as usize + 1).min(side - 1), place.fract()),
            ]
        };
        let mut out = vec![0.0; grid.places.len() * width];
        for (out, &[row, column]) in out.chunks_mut(width).zip(&grid.places) {
            for (y, down) in neighbours(row, grid.sides[0]) {
                for (x, across) in neighbours(column, grid.sides[1]) {
                    let learnt = &self.positions[(y * side + x) * width..][..width];
                    out.iter_mut().zip(learnt).for_each(|(sum, it)| *sum += it * (down * across));
                }
            }
        }
        out
    }
}

impl Network for Qwen3Vl {
    fn encode(
        &self,
        input: &TowerInput,
        pass: &mut Pass,
        out: &mut Vec<f32>,
    ) -> Result<(), EncodeError> {
        let TowerInfo { hidden_size, row_width, merge_size, .. } = self.info;
        let (grid, square) = (self.patches.grid(input)?, merge_size * merge_size);
        let positions = self.stretch(&grid);
        let width = positions.len() / grid.places.len();
        let places: Vec<_> = grid.places.iter().map(|&[y, x]| [y as u32, x as u32, 0]).collect();
        pass.work.executor.rotary_angles(&self.rotary, &places, &mut pass.work.angles);
        // Fills one part of each row.
        let merge = |merger: &Merger, part: usize, pass: &mut Pass, rows: &mut [f32]| {
            let work = &mut *pass.work;
            work.executor.regroup(&mut work.hidden, width * square);
            merger.norm.apply(work);
            work.executor.regroup(&mut work.hidden, width);
            merger.mlp.apply_apart(work);
            let merged = work.executor.read(&work.normed)?.chunks(hidden_size);
            for (row, merged) in rows.chunks_mut(row_width).zip(merged) {
                row[part * hidden_size..][..hidden_size].copy_from_slice(merged);
            }
            Ok::<_, EncodeError>(())
        };
        for frame in self.patches.starts(input) {
            pass.work.executor.write(&positions, width, &mut pass.work.hidden);
            self.patches.add(input, frame, &grid, pass.work);
            let (start, mut part) = (out.len(), 0);
            out.resize(start + grid.places.len() / square * row_width, 0.0);
            for (block, merger) in &self.blocks {
                block.apply(Some(&self.rotary), pass)?;
                if let Some(merger) = merger {
                    part += 1;
                    merge(merger, part, pass, &mut out[start..])?;
                }
            }
            merge(&self.merger, 0, pass, &mut out[start..])?;
        }
        Ok(())
    }
}

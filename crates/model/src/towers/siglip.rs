//! SigLIP, the picture encoder of SmolVLM and Gemma 3.

use tokenmill_backend::Matrix;

use super::block::{Block, Shape};
use super::patches::{CHANNELS, Patches};
use super::{EncodeError, Pass, TowerFamily, TowerInfo, TowerInput};
use crate::LoadError;
use crate::blocks::{LayerNorm, Linear, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;

pub(super) const TEXT_WIDTH: Names = ["hidden_size", "vision.projection_dim"];
pub(super) const PATCH_SIZE: Names = ["vision_config.patch_size", "vision.patch_size"];
pub(super) const IMAGE_SIZE: Names = ["vision_config.image_size", "vision.image_size"];

pub(super) struct Siglip {
    pub shape: Shape,
    patches: Patches,
    image_size: usize,
    positions: Matrix,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Siglip {
    /// `merge` patches each way will make one row, as the setting `cause` asks.
    pub fn load(
        config: Config,
        weights: Weights,
        (merge, cause): (usize, Names),
    ) -> Result<Self, LoadError> {
        const PATCHES: Names = ["embeddings.patch_embedding", "patch_embd"];
        const POSITIONS: Names = ["embeddings.position_embedding", "position_embd"];
        const EPSILON: Names =
            ["vision_config.layer_norm_eps", "vision.attention.layer_norm_epsilon"];
        let weights = weights.under(&[
            "model.vision_model.",
            "model.vision_tower.vision_model.",
            "model.vision_tower.",
            "vision_tower.vision_model.",
            "vision_tower.",
            "v.",
        ]);
        weights.ignore(&["head.", "embeddings.position_ids"]);
        let shape @ Shape { width, epsilon, .. } =
            Shape::of_vision(config, config.positive(EPSILON)?.unwrap_or(1e-6))?;
        let (size, image_size) = (config.size(PATCH_SIZE)?, config.size(IMAGE_SIZE)?);
        let side = image_size / size;
        if side == 0 || !side.is_multiple_of(merge) {
            let problem = format!("does not suit a picture of {side} by {side} patches");
            return Err(config.invalid(cause, problem));
        }
        let kernel = weights.floats(PATCHES, "weight", &[width, CHANNELS, size, size])?;
        let bias = Some(weights.vector(PATCHES, "bias", width)?);
        let projection = Linear::of(weights.exact(), &kernel, width, bias)?;
        Ok(Self {
            shape,
            patches: Patches { projection, size, frames: 1, merge },
            image_size,
            positions: weights.exact().matrix(POSITIONS, side * side, width)?,
            blocks: Block::load_all(weights, "encoder.layers", shape)?,
            norm: LayerNorm::with_epsilon(weights, ["post_layernorm", "post_ln"], width, epsilon)?,
        })
    }

    pub fn info(&self, family: TowerFamily, hidden_size: usize) -> TowerInfo {
        let Patches { size, merge, .. } = self.patches;
        TowerInfo {
            family,
            hidden_size,
            row_width: hidden_size,
            is_causal: true,
            input_size: Some([self.image_size; 2]),
            patch_size: size,
            merge_size: merge,
            temporal_patch_size: 1,
            work_bytes_per_row: self.shape.work_bytes() * merge * merge,
            parameters: 0,
            weight_bytes: 0,
        }
    }

    /// For each frame, `project` finds the patches of each row side by side in `normed`, and leaves
    /// the rows in `hidden`.
    pub fn encode(
        &self,
        input: &TowerInput,
        pass: &mut Pass,
        out: &mut Vec<f32>,
        project: impl Fn(&mut Workspace),
    ) -> Result<(), EncodeError> {
        let grid = self.patches.grid(input)?;
        // A patch takes the learnt position in which its corner falls.
        let ([rows, columns], side) = (grid.sides, self.image_size / self.patches.size);
        let id = |&[y, x]: &[usize; 2]| (y * side / rows * side + x * side / columns) as u32;
        let ids: Vec<_> = grid.places.iter().map(id).collect();
        for frame in self.patches.starts(input) {
            pass.work.executor.embed(&self.positions, &ids, &mut pass.work.hidden);
            self.patches.add(input, frame, &grid, pass.work);
            self.blocks.iter().try_for_each(|block| block.apply(None, pass))?;
            let work = &mut *pass.work;
            self.norm.apply(work);
            work.executor.regroup(&mut work.normed, self.shape.width * self.patches.merge.pow(2));
            project(work);
            out.extend_from_slice(work.executor.read(&work.hidden)?);
        }
        Ok(())
    }
}

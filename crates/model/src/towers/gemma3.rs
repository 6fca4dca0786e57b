//! Gemma 3: SigLIP, the mean of each square of patches, a norm and a projection.

use serde_json::json;

use super::siglip::{IMAGE_SIZE, PATCH_SIZE, Siglip, TEXT_WIDTH};
use super::{EncodeError, Loaded, Network, Pass, TowerFamily, TowerInfo, TowerInput};
use crate::LoadError;
use crate::blocks::{Linear, RmsNorm, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;

struct Gemma3 {
    siglip: Siglip,
    /// Patches in a row's square.
    pooled: usize,
    norm: RmsNorm,
    projection: Linear,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Loaded, LoadError> {
    const POOLING: Names = ["mm_tokens_per_image", "vision.projector.scale_factor"];
    const NORM: Names = ["mm_soft_emb_norm", "soft_emb_norm"];
    const PROJECTION: Names = ["mm_input_projection_weight", "input_projection"];
    let defaults = json!({
        "hidden_size": 2304, "mm_tokens_per_image": 256, "vision.projector.scale_factor": 4,
        "vision_config": {
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
            "num_attention_heads": 12, "image_size": 224, "patch_size": 16,
        },
    });
    let config = config.with_defaults(&defaults);
    let (hidden, pooling) = (config.size(TEXT_WIDTH)?, config.size(POOLING)?);
    let side = config.size(IMAGE_SIZE)? / config.size(PATCH_SIZE)?;
    // A folder counts the rows instead. One that fits no squares gets 0, which is refused.
    let squares =
        Some(side / pooling.isqrt()).filter(|merge| merge * merge * pooling == side * side);
    let merge = if config.is_gguf() { pooling } else { squares.unwrap_or(0) };
    let siglip = Siglip::load(config, weights, (merge, POOLING))?;
    let (width, epsilon) = (siglip.shape.width, siglip.shape.epsilon);

    let weights = weights.under(&["model.multi_modal_projector.", "multi_modal_projector.", "mm."]);
    // Both formats have its inputs first.
    let stored = weights.floats(PROJECTION, "weight|", &[width, hidden])?;
    let column = |output| stored[output..].iter().step_by(hidden).copied();
    let transposed: Vec<_> = (0..hidden).flat_map(column).collect();
    let info = TowerInfo { is_causal: false, ..siglip.info(TowerFamily::Gemma3, hidden) };
    let network = Gemma3 {
        siglip,
        pooled: merge * merge,
        norm: RmsNorm::centered(config, weights, NORM, width, epsilon)?,
        projection: Linear::of(weights.sensitive(), &transposed, hidden, None)?,
    };
    Ok((info, Box::new(network)))
}

impl Gemma3 {
    fn project(&self, work: &mut Workspace) {
        let (Workspace { executor, hidden, normed, scratch: [patch, ..], .. }, width) =
            (&mut *work, self.siglip.shape.width);
        executor.columns(normed, 0..width, hidden);
        for index in 1..self.pooled {
            executor.columns(normed, index * width..(index + 1) * width, patch);
            executor.add(patch, None, hidden);
        }
        executor.scale(hidden, 1.0 / self.pooled as f32);
        self.norm.apply(work);
        work.executor.project(&work.normed, [self.projection.writing(&mut work.hidden)]);
    }
}

impl Network for Gemma3 {
    fn encode(
        &self,
        input: &TowerInput,
        pass: &mut Pass,
        out: &mut Vec<f32>,
    ) -> Result<(), EncodeError> {
        self.siglip.encode(input, pass, out, |work| self.project(work))
    }
}

//! SmolVLM and Idefics 3: SigLIP, and one projection of each square of patches.

use serde_json::json;

use super::siglip::{Siglip, TEXT_WIDTH};
use super::{EncodeError, Loaded, Network, Pass, TowerFamily, TowerInput};
use crate::LoadError;
use crate::blocks::Linear;
use crate::config::{Config, Names};
use crate::weights::Weights;

struct Idefics3 {
    siglip: Siglip,
    projection: Linear,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Loaded, LoadError> {
    const MERGE: Names = ["scale_factor", "vision.projector.scale_factor"];
    const PROJECTION: Names = ["model.connector.modality_projection.proj", "mm.model.fc"];
    let defaults = json!({
        "hidden_size": 4096, "scale_factor": 2,
        "vision_config": {
            "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
            "num_attention_heads": 16, "image_size": 224, "patch_size": 32,
        },
    });
    let config = config.with_defaults(&defaults);
    let (hidden, merge) = (config.size(TEXT_WIDTH)?, config.size(MERGE)?);
    let siglip = Siglip::load(config, weights, (merge, MERGE))?;
    let shape = [hidden, siglip.shape.width * merge * merge];
    let projection = Linear::load(weights.sensitive(), PROJECTION, shape, Some(false))?;
    Ok((siglip.info(TowerFamily::Idefics3, hidden), Box::new(Idefics3 { siglip, projection })))
}

impl Network for Idefics3 {
    fn encode(
        &self,
        input: &TowerInput,
        pass: &mut Pass,
        out: &mut Vec<f32>,
    ) -> Result<(), EncodeError> {
        self.siglip.encode(input, pass, out, |work| {
            work.executor.project(&work.normed, [self.projection.writing(&mut work.hidden)]);
        })
    }
}

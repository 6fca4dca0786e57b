//! Gemma 4's experts, which work beside the MLP with norms of their own.

use tokenmill_backend::Activation;

use super::{Moe, RmsNorm, Workspace};
use crate::LoadError;
use crate::config::Config;
use crate::weights::Weights;

pub(crate) struct SideExperts {
    width: usize,
    moe: Moe,
    router_norm: RmsNorm,
    input_norm: RmsNorm,
    output_norm: RmsNorm,
    mlp_output_norm: RmsNorm,
}

impl SideExperts {
    pub fn load(
        config: Config,
        weights: Weights,
        width: usize,
        activation: Activation,
    ) -> Result<Self, LoadError> {
        let (epsilon, [count, _]) = (RmsNorm::epsilon(config)?, Moe::counts(config)?);
        let scales = ["router.per_expert_scale", "ffn_down_exps.scale"];
        let mut moe = Moe::load(config, weights, width)?;
        moe.experts.activation = activation;
        moe.experts.scales = Some(weights.experts().vector(scales, "", count)?);
        let gains = weights.floats(["router.scale", "ffn_gate_inp.scale"], "", &[width])?;
        let gains = gains.into_iter().map(|gain| gain / (width as f32).sqrt()).collect();
        let norm = |names| RmsNorm::load(weights, names, width, epsilon);
        Ok(Self {
            width,
            moe,
            router_norm: RmsNorm::of(weights, gains, epsilon),
            input_norm: norm(["pre_feedforward_layernorm_2", "pre_ffw_norm_2"])?,
            output_norm: norm(["post_feedforward_layernorm_2", "post_ffw_norm_2"])?,
            mlp_output_norm: norm(["post_feedforward_layernorm_1", "post_ffw_norm_1"])?,
        })
    }

    /// Joins the experts' result for `hidden` to the MLP's, which is in `normed`.
    pub fn apply(&self, work: &mut Workspace) {
        let Workspace { executor, hidden, normed, scratch: [rows, scores, sum, ..], .. } = work;
        self.router_norm.write(executor, hidden, rows);
        executor.project(rows, [self.moe.router.writing(scores)]);
        self.input_norm.write(executor, hidden, rows);
        // Zeros of the right shape, for the experts to add to.
        executor.columns(rows, 0..self.width, sum);
        executor.scale(sum, 0.0);
        executor.add_experts(&self.moe.experts, rows, scores, sum);
        self.mlp_output_norm.in_place(executor, normed, rows);
        self.output_norm.write(executor, sum, rows);
        executor.add(rows, None, normed);
    }
}

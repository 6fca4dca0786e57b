//! A mixture of experts in the place of an MLP.

use tokenmill_backend::{Activation, Experts, Stack};

use super::{Linear, Workspace};
use crate::LoadError;
use crate::config::{Config, Names};
use crate::weights::Weights;

pub(crate) struct Moe {
    pub router: Linear,
    pub experts: Experts,
}

impl Moe {
    /// How many experts a layer has, and how many of them each row gets.
    pub fn counts(config: Config) -> Result<[usize; 2], LoadError> {
        const CHOSEN: Names =
            ["num_experts_per_tok|top_k_experts|experts_per_token", "expert_used_count"];
        let count = config.size(["num_experts|num_local_experts", "expert_count"])?;
        let chosen = config.size(CHOSEN)?;
        if chosen > count {
            return Err(
                config.invalid(CHOSEN, format!("is {chosen}, but there are {count} experts"))
            );
        }
        Ok([count, chosen])
    }

    /// SwiGLU experts without biases, whose weights sum to 1. Gates and up projections may be
    /// fused, stacked or one tensor each.
    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        const FUSED: Names = ["mlp.experts.gate_up_proj|experts.gate_up_proj", "ffn_gate_up_exps"];
        const DOWN: Names = ["mlp.experts.down_proj|experts.down_proj", "ffn_down_exps"];
        const ROUTER: Names = ["mlp.gate|router.proj", "ffn_gate_inp"];
        let [count, chosen] = Self::counts(config)?;
        let inner = config.size(["moe_intermediate_size", "expert_feed_forward_length"])?;
        let (widening, narrowing) = ([count, inner, hidden], [count, hidden, inner]);
        let router = Linear::load(weights.exact(), ROUTER, [count, hidden], Some(false))?;
        let weights = weights.experts();
        let matrices = if weights.has(FUSED, "weight|")? {
            // Qwen3-VL's are published transposed, and saved either way.
            let stack = |weights: Weights, names, shape| match config.architecture()
                == "qwen3_vl_moe"
                && !weights.fits(names, shape)?
            {
                true => weights.transposed_stack(names, shape),
                false => weights.stack(names, shape),
            };
            let half = |index| stack(weights.part(index, 2), FUSED, widening);
            [half(0)?, half(1)?, stack(weights, DOWN, narrowing)?]
        } else if config.is_gguf() {
            let stack = |name| weights.stack(["", name], widening);
            [stack("ffn_gate_exps")?, stack("ffn_up_exps")?, weights.stack(DOWN, narrowing)?]
        } else {
            let stack = |name, shape| weights.stack_of("mlp.experts", name, shape);
            let gate = stack("gate_proj", widening)?;
            [gate, stack("up_proj", widening)?, stack("down_proj", narrowing)?]
        };
        let [gate, up, down] = matrices.map(|weight| Stack { weight, bias: None });
        let activation = Activation::Silu;
        let experts =
            Experts { gate, up, down, activation, chosen, renormalizes: true, scales: None };
        Ok(Self { router, experts })
    }

    pub fn apply(&self, work: &mut Workspace) {
        let Workspace { executor, normed, hidden, scratch: [scores, ..], .. } = work;
        executor.project(normed, [self.router.writing(scores)]);
        executor.add_experts(&self.experts, normed, scores, hidden);
    }
}

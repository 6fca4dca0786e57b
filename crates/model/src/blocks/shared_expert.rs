//! The MLP that every row gets beside its chosen experts, weighted by a gate of its own.

use tokenmill_backend::Activation;

use super::{Linear, Mlp, Workspace};
use crate::LoadError;
use crate::config::{Config, Names};
use crate::weights::Weights;

pub(crate) struct SharedExpert {
    mlp: Mlp,
    gate: Linear,
}

impl SharedExpert {
    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        const INNER: Names =
            ["shared_expert_intermediate_size", "expert_shared_feed_forward_length"];
        const GATE: Names = ["mlp.shared_expert_gate", "ffn_gate_inp_shexp"];
        const MLP: [Names; 3] = [
            ["mlp.shared_expert.gate_proj", "ffn_gate_shexp"],
            ["mlp.shared_expert.up_proj", "ffn_up_shexp"],
            ["mlp.shared_expert.down_proj", "ffn_down_shexp"],
        ];
        Ok(Self {
            mlp: Mlp::gated(weights, MLP, [hidden, config.size(INNER)?], Some(false))?,
            gate: Linear::load(weights.exact(), GATE, [1, hidden], Some(false))?,
        })
    }

    pub fn apply(&self, work: &mut Workspace) {
        self.mlp.expand(work);
        let Workspace { executor, normed, hidden, scratch: [inner, result, gates, ..], .. } = work;
        executor.project(inner, [self.mlp.down.writing(result)]);
        executor.project(normed, [self.gate.writing(gates)]);
        executor.activate(Activation::Sigmoid, gates, None);
        executor.add(result, Some(gates), hidden);
    }
}

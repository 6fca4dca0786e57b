//! The input of a next-token (MTP) head, which guesses what follows a token from that token and the
//! model's final state of the row before it.

use tokenmill_formats::Checkpoint;

use super::{Linear, RmsNorm, Workspace};
use crate::LoadError;
use crate::config::Config;
use crate::weights::Weights;

pub(crate) struct HeadInput {
    token_norm: RmsNorm,
    state_norm: RmsNorm,
    merge: Linear,
}

/// Known before any weight is read.
pub fn has_next_token_head(checkpoint: &Checkpoint) -> bool {
    let is_merge = |name: &str| name == "mtp.fc.weight" || name.ends_with(".nextn.eh_proj.weight");
    checkpoint.tensor_names().any(is_merge)
}

impl HeadInput {
    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        let epsilon = RmsNorm::epsilon(config)?;
        let norm = |names| RmsNorm::centered(config, weights, names, hidden, epsilon);
        let shape = [hidden, 2 * hidden];
        Ok(Self {
            token_norm: norm(["mtp.pre_fc_norm_embedding", "nextn.enorm"])?,
            state_norm: norm(["mtp.pre_fc_norm_hidden", "nextn.hnorm"])?,
            merge: Linear::load(weights, ["mtp.fc", "nextn.eh_proj"], shape, Some(false))?,
        })
    }

    /// Merges the states in `normed` into the tokens' embeddings in `hidden`.
    pub fn apply(&self, work: &mut Workspace) {
        let Workspace { executor, hidden, normed, scratch: [tokens, states, both, ..], .. } = work;
        self.token_norm.write(executor, hidden, tokens);
        self.state_norm.write(executor, normed, states);
        executor.join(tokens, states, both);
        executor.project(both, [self.merge.writing(hidden)]);
    }
}

//! BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in how they number positions.

use tokenmill_backend::{Activation, Matrix};

use super::Architecture;
use crate::blocks::{
    Embeddings, Encoder, EncoderLayer, LayerNorm, Linear, Mlp, WholeAttention, Workspace,
};
use crate::config::{Config, setting};
use crate::weights::Weights;
use crate::{Batch, LoadError, Part};

struct Bert {
    embeddings: Embeddings,
    positions: Matrix,
    max_context: usize,
    /// RoBERTa gives this token the position of the same number, and counts the others from there.
    padding: Option<u32>,
    encoder: Encoder,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    config.require(["position_embedding_type", ""], &["absolute".into()])?;
    let hidden = config.size(setting::HIDDEN_SIZE)?;
    let inner = config.size(setting::MLP_SIZE)?;
    let head_size = Encoder::head_size(config, hidden)?;
    let activation = config.activation(setting::ACTIVATION, Activation::Gelu)?;

    let layer = |index| {
        let weights = weights.layer_in("encoder.layer", index);
        let linear = |names, shape| Linear::load(weights, names, shape, Some(true));
        let square = |names| linear(names, [hidden, hidden]);
        let norm = |names| LayerNorm::load(config, weights, names, hidden);
        Ok(EncoderLayer {
            attention: WholeAttention {
                head_size,
                projections: [
                    square(["attention.self.query", "attn_q"])?,
                    square(["attention.self.key", "attn_k"])?,
                    square(["attention.self.value", "attn_v"])?,
                ],
                output: square(["attention.output.dense", "attn_output"])?,
            },
            attention_norm: norm(["attention.output.LayerNorm", "attn_output_norm"])?,
            mlp: Mlp {
                activation,
                activated: linear(["intermediate.dense", "ffn_up"], [inner, hidden])?,
                factor: None,
                down: linear(["output.dense", "ffn_down"], [hidden, inner])?,
            },
            mlp_norm: norm(["output.LayerNorm", "layer_output_norm"])?,
        })
    };
    // In GGUF, RoBERTa is `bert`, and the converter has cut the rows that this would skip.
    let padding = match config.architecture() {
        "bert" => None,
        _ => Some(config.token(["pad_token_id", ""])?.unwrap_or(1)),
    };
    let rows = config.size(setting::POSITIONS)?;
    let max_context = rows.saturating_sub(padding.map_or(0, |id| id as usize + 1));
    if max_context == 0 {
        return Err(config.invalid(setting::POSITIONS, "leaves no position after `pad_token_id`"));
    }
    let table = ["embeddings.position_embeddings", "position_embd"];
    Ok(Box::new(Bert {
        encoder: Encoder::load(config, weights, hidden, layer)?,
        embeddings: Embeddings::for_encoder(config, weights, hidden)?,
        positions: weights.owned_by(Part::Input).exact().matrix(table, rows, hidden)?,
        max_context,
        padding,
    }))
}

impl Architecture for Bert {
    fn embeddings(&self) -> &Embeddings {
        &self.embeddings
    }

    fn max_context(&self) -> Option<usize> {
        Some(self.max_context)
    }

    fn forward(&self, batch: &Batch, work: &mut Workspace) {
        self.embeddings.embed(batch, work);
        let positions = match self.padding {
            Some(padding) => count_after(padding, batch, &mut work.ids),
            None => batch.positions(),
        };
        work.executor.add_embedding(&self.positions, positions, &mut work.hidden);
        self.encoder.apply(batch, None, work);
    }
}

fn count_after<'a>(padding: u32, batch: &Batch, positions: &'a mut Vec<u32>) -> &'a [u32] {
    positions.clear();
    for span in batch.spans() {
        let mut last = padding;
        for &token in &batch.tokens()[span.rows.clone()] {
            last += u32::from(token != padding);
            positions.push(if token == padding { padding } else { last });
        }
    }
    positions
}

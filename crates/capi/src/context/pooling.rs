//! One vector for each sequence of a batch, from its rows' final states.

use std::ffi::c_int;

use anyhow::{Result, bail};
use tokenmill_model::{Context, Head, Model, Pooler, PoolingMode, StepError};

use crate::constants::{
    LLAMA_POOLING_TYPE_CLS, LLAMA_POOLING_TYPE_LAST, LLAMA_POOLING_TYPE_MEAN,
    LLAMA_POOLING_TYPE_NONE, LLAMA_POOLING_TYPE_RANK, LLAMA_POOLING_TYPE_UNSPECIFIED,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pooling {
    None,
    /// The caller's choice, with no layer after it.
    Plain(PoolingMode),
    /// As the model's files say, with their dense layers. C knows it by this mode.
    Own(PoolingMode),
    Rank,
}

/// The width of the model's embeddings, if its own pooling makes that differ from a state's.
pub(super) fn pooled_width(model: &Model) -> Option<usize> {
    model.info().abilities.embedding_size.filter(|&width| width != model.info().hidden_size)
}

impl Pooling {
    pub fn new(model: Option<&Model>, pooling_type: c_int) -> Result<Self> {
        let stated = model.map_or(&[][..], Model::stated_pooling);
        let ranks = model.is_some_and(|model| model.info().abilities.labels.is_some());
        let by = |mode| if stated == [mode] { Self::Own(mode) } else { Self::Plain(mode) };
        let pooling = match pooling_type {
            LLAMA_POOLING_TYPE_UNSPECIFIED | LLAMA_POOLING_TYPE_RANK if ranks => Self::Rank,
            LLAMA_POOLING_TYPE_UNSPECIFIED => stated.first().copied().map_or(Self::None, Self::Own),
            LLAMA_POOLING_TYPE_NONE => Self::None,
            LLAMA_POOLING_TYPE_MEAN => by(PoolingMode::Mean),
            LLAMA_POOLING_TYPE_CLS => by(PoolingMode::First),
            LLAMA_POOLING_TYPE_LAST => by(PoolingMode::Last),
            LLAMA_POOLING_TYPE_RANK => bail!("pooling_type is RANK, but the model gives no scores"),
            other => bail!("pooling_type cannot be {other}"),
        };
        match (pooling, model.and_then(pooled_width)) {
            (Self::None, Some(_)) if pooling_type == LLAMA_POOLING_TYPE_UNSPECIFIED => {
                Ok(Self::Own(PoolingMode::Mean))
            }
            (Self::None | Self::Plain(_), Some(width)) => bail!(
                "pooling_type must be the model's own: no other gives its {width} values of n_embd"
            ),
            _ => Ok(pooling),
        }
    }

    /// The modes that C has no number for count as a mean.
    pub fn number(self) -> c_int {
        match self {
            Self::None => LLAMA_POOLING_TYPE_NONE,
            Self::Rank => LLAMA_POOLING_TYPE_RANK,
            Self::Plain(mode) | Self::Own(mode) => match mode {
                PoolingMode::First => LLAMA_POOLING_TYPE_CLS,
                PoolingMode::Last => LLAMA_POOLING_TYPE_LAST,
                _ => LLAMA_POOLING_TYPE_MEAN,
            },
        }
    }

    /// The vector for one sequence's `tokens`, given the state of each.
    pub fn apply<'a>(
        self,
        core: &mut Context,
        tokens: &[u32],
        states: impl Iterator<Item = &'a [f32]>,
    ) -> Result<Vec<f32>, StepError> {
        let info = core.model().info();
        let (hidden, n_embd) = (info.hidden_size, pooled_width(core.model()));
        let mut pooler = match self {
            Self::None => return Ok(Vec::new()),
            Self::Plain(mode) => Pooler::new(Head::Embedding, &[mode], hidden, 0..tokens.len()),
            Self::Own(_) => core.pooler(Head::Embedding, tokens, 0),
            Self::Rank => core.pooler(Head::Scores, tokens, 0),
        };
        states.skip(pooler.next_row()).for_each(|state| pooler.add(state));
        let mut values = match self {
            Self::Plain(_) => pooler.pooled(),
            _ => core.finish(&pooler)?,
        };
        // `Llama.embed` reads `n_embd` values even of scores.
        values.resize(values.len().max(n_embd.unwrap_or(hidden)), 0.0);
        Ok(values)
    }
}

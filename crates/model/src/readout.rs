//! What follows any architecture's final states: pooling, then dense layers or a classifier.

use std::path::Path;

use tokenmill_backend::{Activation, BackendError};
use tokenmill_formats::{Checkpoint, PoolingMode, SentenceFiles, SentenceModule};

use crate::blocks::{Linear, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;
use crate::{Head, LoadError, Pooler};

const GGUF_POOLING: Names = ["", "pooling_type"];

enum Stage {
    Dense(Linear, Option<Activation>),
    Normalize,
    Truncate(usize),
}

/// Which rows are pooled.
enum Rows {
    All,
    AfterPrompt,
    First,
    /// The last that is not this padding token.
    LastBut(Option<u32>),
}

pub(crate) struct Readout {
    rows: Rows,
    pub modes: Vec<PoolingMode>,
    /// Whether the model's files call for it.
    pub is_stated: bool,
    stages: Vec<Stage>,
    /// The length of the result.
    pub size: usize,
}

impl Readout {
    /// The classification head, if the model has one.
    pub fn scores(
        config: Config,
        weights: Weights,
        hidden: usize,
        is_encoder: bool,
    ) -> Result<Option<Self>, LoadError> {
        let output =
            [if is_encoder { "classifier|classifier.out_proj" } else { "score" }, "cls.output"];
        const DENSE: Names = ["classifier.dense", "cls"];
        let (base, weights) = (weights.exact(), weights.exact().outside());
        let (has_dense, has_output) =
            (weights.has(DENSE, "weight")?, weights.has(output, "weight")?);
        if !(config.is_classifier() || config.is_gguf() && (has_dense || has_output)) {
            return Ok(None);
        }
        let mut stages = Vec::new();
        let rows = if is_encoder {
            if config.is_gguf() && !(has_dense && has_output) {
                return Err(LoadError::HalfAHead);
            }
            config.require(["", "classifier.activation"], &["tanh".into()])?;
            config.require(["", "classifier.pooling_type"], &[2.into()])?;
            // RoBERTa's head has a layer of its own where BERT's uses the base model's pooler.
            let (weights, names) =
                if has_dense { (weights, DENSE) } else { (base, ["pooler.dense", ""]) };
            let dense = Linear::load(weights, names, [hidden, hidden], None)?;
            stages.push(Stage::Dense(dense, Some(Activation::Tanh)));
            Rows::First
        } else {
            Rows::LastBut(config.token(["pad_token_id", ""])?)
        };
        let size = weights.rows(output)?;
        stages.push(Stage::Dense(Linear::load(weights, output, [size, hidden], None)?, None));
        Ok(Some(Self { rows, modes: vec![PoolingMode::Last], is_stated: true, stages, size }))
    }

    /// As the model's files say, and otherwise in the `usual` mode, if there is one.
    pub fn embedding(
        config: Config,
        weights: Weights,
        hidden: usize,
        files: &SentenceFiles,
        usual: Option<PoolingMode>,
    ) -> Result<Option<Self>, LoadError> {
        let mut modes = files.pooling.clone();
        let mut is_stated = true;
        if modes.is_empty() {
            let Some(usual) = usual else { return Ok(None) };
            let stated = config.token(GGUF_POOLING)?;
            is_stated = stated.is_some_and(|number| number > 0);
            modes.push(match stated {
                None => usual,
                Some(1) => PoolingMode::Mean,
                Some(2) => PoolingMode::First,
                Some(3) => PoolingMode::Last,
                Some(0) if usual == PoolingMode::Last => usual,
                Some(other) => {
                    let problem = format!("is {other}; supported: 1 (mean), 2 (cls), 3 (last)");
                    return Err(config.invalid(GGUF_POOLING, problem));
                }
            });
        }
        let mut size = modes.len() * hidden;
        let mut stages = Vec::new();
        for module in &files.modules {
            let stage;
            (stage, size) = match module {
                SentenceModule::Dense(path) => dense(weights, path, size).map_err(|cause| {
                    LoadError::Module { path: path.clone(), cause: Box::new(cause) }
                })?,
                SentenceModule::Normalize => (Stage::Normalize, size),
                &SentenceModule::Truncate(kept) => (Stage::Truncate(kept), size.min(kept)),
            };
            stages.push(stage);
        }
        let rows = if files.skips_prompt { Rows::AfterPrompt } else { Rows::All };
        Ok(Some(Self { rows, modes, is_stated, stages, size }))
    }

    pub fn pooler(&self, head: Head, hidden: usize, tokens: &[u32], prompt: usize) -> Pooler {
        let rows = match self.rows {
            Rows::All => 0..tokens.len(),
            // An input that is all prompt keeps its last token, since an empty pool has no mean.
            Rows::AfterPrompt => prompt.min(tokens.len().saturating_sub(1))..tokens.len(),
            Rows::First => 0..1,
            Rows::LastBut(padding) => {
                let last = tokens.iter().rposition(|&token| Some(token) != padding).unwrap_or(0);
                last..last + 1
            }
        };
        Pooler::new(head, &self.modes, hidden, rows)
    }

    pub fn apply(
        &self,
        mut values: Vec<f32>,
        work: &mut Workspace,
    ) -> Result<Vec<f32>, BackendError> {
        for stage in &self.stages {
            match stage {
                Stage::Dense(linear, activation) => {
                    values = linear.apply_to_row(&values, *activation, work)?.to_vec();
                }
                Stage::Normalize => {
                    let length = values.iter().map(|value| value * value).sum::<f32>().sqrt();
                    values.iter_mut().for_each(|value| *value /= length.max(1e-12));
                }
                Stage::Truncate(kept) => values.truncate(*kept),
            }
        }
        Ok(values)
    }
}

/// A sentence-transformers Dense module, and its number of outputs.
fn dense(weights: Weights, folder: &Path, inputs: usize) -> Result<(Stage, usize), LoadError> {
    const ACTIVATION: Names = ["activation_function", ""];
    let checkpoint = Checkpoint::open(folder)?;
    let config = Config::of_module(&checkpoint);
    config.require(["use_residual", ""], &[false.into()])?;
    let class = config.text(ACTIVATION)?.unwrap_or("torch.nn.Tanh".into());
    let activation = match class.strip_prefix("torch.").and_then(|name| name.rsplit('.').next()) {
        Some("Identity") => None,
        Some("Tanh") => Some(Activation::Tanh),
        Some("ReLU") => Some(Activation::Relu),
        Some("GELU") => Some(Activation::Gelu),
        Some("SiLU") => Some(Activation::Silu),
        _ => {
            let problem = format!("is {class:?}; supported: Identity, Tanh, ReLU, GELU, SiLU");
            return Err(config.invalid(ACTIVATION, problem));
        }
    };
    let outputs = config.size(["out_features", ""])?;
    let biased = config.flag(["bias", ""])?.or(Some(true));
    let weights = weights.exact().of(&checkpoint);
    let linear = Linear::load(weights, ["linear", ""], [outputs, inputs], biased)?;
    Ok((Stage::Dense(linear, activation), outputs))
}

//! A context's parameters once they are checked and completed.

use std::ffi::c_void;

use anyhow::{Result, bail, ensure};
use tokenmill_model::{CacheType, MAX_REVOCABLE, Model, RopeSettings};

use super::Rows;
use super::params::{ggml_abort_callback, llama_context_params};
use super::pooling::Pooling;
use crate::constants::{
    GGML_TYPE_F16, GGML_TYPE_Q8_0, LLAMA_ATTENTION_TYPE_CAUSAL, LLAMA_ATTENTION_TYPE_NON_CAUSAL,
    LLAMA_ATTENTION_TYPE_UNSPECIFIED, LLAMA_CONTEXT_TYPE_DEFAULT, LLAMA_CONTEXT_TYPE_MTP,
    LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
};
use crate::log;
use crate::memory::Limits;
use crate::model::llama_model;
use crate::system::MAX_SEQUENCES;

/// Callers expect llama.cpp's rounding of `n_ctx`.
const CONTEXT_STEP: usize = 256;

/// Which rows give the state that a next-token head takes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum HeadStates {
    #[default]
    None,
    Outputs,
    All,
}

pub(crate) struct Settings {
    pub limits: Limits,
    pub n_batch: usize,
    /// The length of a sequence before rounding, which chooses LongRoPE.
    pub(super) served: usize,
    pub cache_type: CacheType,
    pub is_causal: bool,
    pub(super) embeddings: bool,
    pub(super) pooling: Pooling,
    pub(super) head_states: HeadStates,
    /// As asked, for steps of one row and of several.
    pub(super) threads: [i32; 2],
    pub(super) abort: (ggml_abort_callback, *mut c_void),
}

impl Settings {
    pub(super) fn new(model: &llama_model, params: &llama_context_params) -> Result<Self> {
        let weights = model.weights().ok().map(|weights| &**weights);
        ensure!(params.cb_eval.is_none(), "cb_eval is not supported: there is no graph to watch");
        if let Some(own) = model.rope() {
            check_rope(params, own)?;
        }
        let is_encoder = weights.is_some_and(|weights| weights.info().abilities.is_encoder);
        let is_causal = match params.attention_type {
            LLAMA_ATTENTION_TYPE_UNSPECIFIED => !is_encoder,
            LLAMA_ATTENTION_TYPE_CAUSAL if !is_encoder => true,
            LLAMA_ATTENTION_TYPE_NON_CAUSAL => false,
            other => bail!("attention_type cannot be {other} for this model"),
        };
        let (limits, n_batch) = limits(weights, params, is_causal)?;
        Ok(Self {
            limits,
            n_batch,
            served: match params.n_ctx {
                0 => limits.n_ctx_seq,
                n_ctx => limits.n_ctx_seq.min(n_ctx as usize),
            },
            cache_type: match [params.type_k, params.type_v] {
                [GGML_TYPE_F16, GGML_TYPE_F16] => CacheType::F16,
                [GGML_TYPE_Q8_0, GGML_TYPE_Q8_0] => CacheType::Int8,
                [keys, values] => bail!(
                    "type_k is {keys} and type_v is {values}, but both must be F16 \
                     ({GGML_TYPE_F16}) or both Q8_0 ({GGML_TYPE_Q8_0})"
                ),
            },
            is_causal,
            embeddings: params.embeddings,
            pooling: Pooling::new(weights, params.pooling_type)?,
            head_states: HeadStates::None,
            threads: [params.n_threads, params.n_threads_batch],
            abort: (params.abort_callback, params.abort_callback_data),
        })
    }

    /// Whether a sequence's rows all see each other.
    pub(super) fn is_mutual(&self, rows: &Rows) -> bool {
        rows.is_mutual || !self.is_causal
    }

    pub(super) fn threads_for(&self, rows: usize) -> usize {
        match self.threads[usize::from(rows > 1)] {
            ..=0 => usize::MAX,
            threads => threads as usize,
        }
    }

    pub(super) fn should_abort(&self) -> bool {
        let (callback, data) = self.abort;
        // SAFETY: whoever set the callback keeps it and its data alive.
        callback.is_some_and(|callback| unsafe { callback(data) })
    }
}

/// With `n_batch`.
fn limits(
    model: Option<&Model>,
    params: &llama_context_params,
    is_causal: bool,
) -> Result<(Limits, usize)> {
    let n_seq_max = params.n_seq_max.max(1) as usize;
    ensure!(n_seq_max <= MAX_SEQUENCES, "n_seq_max is {n_seq_max}; the most is {MAX_SEQUENCES}");
    let asked = match params.n_ctx {
        0 => model.map_or(CONTEXT_STEP, |model| model.info().trained_context),
        n_ctx => n_ctx as usize,
    };
    let shares = if params.kv_unified { 1 } else { n_seq_max };
    let share = asked.next_multiple_of(CONTEXT_STEP) / shares;
    let n_ctx_seq = share.next_multiple_of(CONTEXT_STEP);
    let n_ctx = n_ctx_seq * shares;
    ensure!(n_ctx <= i32::MAX as usize, "n_ctx is {asked}, more than a position can count");
    if let Some(most) = model.map(|it| it.info().max_context).filter(|&most| most < asked / shares)
    {
        log::warn(format_args!("n_ctx allows sequences beyond the model's {most} positions"));
    }

    let n_batch = if params.n_batch == 0 { params.n_ubatch } else { params.n_batch } as usize;
    ensure!(n_batch > 0, "n_batch and n_ubatch cannot both be 0");
    let n_batch = n_batch.min(if is_causal { asked } else { i32::MAX as usize });
    let is_head = match params.ctx_type {
        LLAMA_CONTEXT_TYPE_DEFAULT => false,
        LLAMA_CONTEXT_TYPE_MTP if model.is_some_and(Model::has_head) => true,
        LLAMA_CONTEXT_TYPE_MTP => {
            bail!("ctx_type is MTP, which needs a model that has such a head and `load_mtp`")
        }
        other => bail!("ctx_type cannot be {other}"),
    };
    let is_recurrent =
        !is_head && model.is_some_and(|it| it.footprint(CacheType::F16).layout.is_recurrent);
    let limits = Limits {
        n_ctx,
        n_ctx_seq,
        n_seq_max,
        n_ubatch: if params.n_ubatch == 0 {
            n_batch
        } else {
            n_batch.min(params.n_ubatch as usize)
        },
        n_rs_seq: if is_recurrent { MAX_REVOCABLE.min(params.n_rs_seq as usize) } else { 0 },
        swa_full: params.swa_full,
        has_axes: model.is_some_and(Model::has_axes),
        is_head,
    };
    Ok((limits, n_batch))
}

/// RoPE is part of the loaded model, so a context cannot have its own.
fn check_rope(params: &llama_context_params, own: &RopeSettings) -> Result<()> {
    let restates = |asked: f32, own: f64| asked == 0.0 || asked == own as f32;
    // llama-cpp-python passes YaRN's usual figures where llama.cpp has "unset".
    let is_usual = |asked: f32, usual: f32| asked < 0.0 || asked == usual;
    let is_unscaled = own.scale == 1.0;
    let checks = [
        ("rope_freq_base", restates(params.rope_freq_base, own.base)),
        ("rope_freq_scale", restates(params.rope_freq_scale, own.scale)),
        (
            "rope_scaling_type",
            params.rope_scaling_type == LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED || is_unscaled,
        ),
        ("yarn_ext_factor", params.yarn_ext_factor < 0.0 || is_unscaled),
        ("yarn_attn_factor", is_usual(params.yarn_attn_factor, 1.0)),
        ("yarn_beta_fast", is_usual(params.yarn_beta_fast, 32.0) || is_unscaled),
        ("yarn_beta_slow", is_usual(params.yarn_beta_slow, 1.0) || is_unscaled),
        ("yarn_orig_ctx", params.yarn_orig_ctx == 0 || is_unscaled),
    ];
    match checks.into_iter().find(|(_, changes_nothing)| !changes_nothing) {
        Some((name, _)) => bail!(
            "{name} cannot be set for a context: RoPE follows the model's own settings, which \
             kv_overrides can change"
        ),
        None => Ok(()),
    }
}

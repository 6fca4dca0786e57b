//! A context's handle: a model's cache, the settings of its steps, and their latest results.

mod adapters;
mod batch;
mod decode;
mod options;
mod outputs;
mod params;
mod perf;
mod plan;
mod pooling;
mod results;
mod rows;
mod settings;
mod work;

use std::ptr;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokenmill_model::{Adapter, Context, Model};

use crate::boundary::{free, guard, into_handle, object, object_mut, slice};
use crate::memory::{Limits, Sequences};
use crate::model::{NO_WEIGHTS, llama_model};
use crate::sampler::Attached;
pub(crate) use adapters::free_adapters_of;
pub(crate) use batch::PLANES;
pub use batch::llama_batch;
pub(crate) use outputs::Outputs;
pub(crate) use params::ggml_backend_sched_eval_callback;
pub use params::llama_context_params;
use perf::Timings;
pub(crate) use rows::Rows;
use settings::Settings;

pub type llama_pos = i32;
pub type llama_seq_id = i32;

/// A model's working state. It may move between threads, and is used by one at a time.
pub struct llama_context {
    /// Only ever handed back, since the caller may free the model first.
    model: *mut llama_model,
    /// `None` if the model was loaded without its weights.
    pub(crate) memory: Option<Cache>,
    pub(crate) outputs: Outputs,
    pub(crate) samplers: Attached,
    pub(crate) settings: Settings,
    adapters: Vec<(Arc<Adapter>, f32)>,
    timings: Timings,
}

pub(crate) struct Cache {
    pub core: Context,
    pub sequences: Sequences,
    /// How a saved state names the model.
    pub identity: [u8; 32],
}

impl llama_context {
    unsafe fn new(handle: *mut llama_model, params: &llama_context_params) -> Result<Self> {
        // SAFETY: the caller passes null or a live model.
        let model = unsafe { object(handle, "model") }?;
        let settings = Settings::new(model, params)?;
        let mut context = Self {
            model: handle,
            memory: Cache::open(model, &settings)?,
            outputs: Outputs::default(),
            samplers: Attached::default(),
            settings,
            adapters: Vec::new(),
            timings: Timings::new(!params.no_perf, model.load_time),
        };
        // SAFETY: the caller's list has `n_samplers` entries.
        for entry in unsafe { slice(params.samplers, params.n_samplers, "samplers") }? {
            context.cache()?.sequences.id(entry.seq_id).map_err(anyhow::Error::msg)?;
            // SAFETY: the caller keeps each sampler alive while it is attached.
            unsafe { context.samplers.attach(entry.seq_id, entry.sampler) }?;
        }
        Ok(context)
    }

    fn weights(&self) -> Result<&Model> {
        Ok(self.memory.as_ref().context(NO_WEIGHTS)?.core.model())
    }

    pub(crate) fn cache(&mut self) -> Result<&mut Cache> {
        self.memory.as_mut().context(NO_WEIGHTS)
    }
}

impl Cache {
    fn open(model: &llama_model, settings: &Settings) -> Result<Option<Self>> {
        let Ok(weights) = model.weights() else { return Ok(None) };
        let mut limits = settings.limits;
        if weights.info().abilities.is_encoder {
            // It keeps nothing between batches, so only their size counts.
            limits = Limits { n_ctx: settings.n_batch, n_ctx_seq: settings.n_batch, ..limits };
        }
        let (mut core, sequences) = Sequences::open(weights.clone(), settings.cache_type, limits)?;
        core.serve(settings.served);
        Ok(Some(Self { core, sequences, identity: *model.identity()? }))
    }
}

/// [`guard`] for a function on a context.
pub(crate) unsafe fn with_context<T>(
    function: &str,
    ctx: *const llama_context,
    failure: T,
    body: impl FnOnce(&mut llama_context) -> Result<T>,
) -> T {
    // SAFETY: the caller passes null or a live context, which nothing else is using.
    guard(function, failure, || body(unsafe { object_mut(ctx.cast_mut(), "ctx") }?))
}

/// Makes a context, or gives null. It keeps the weights if the model is freed first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_init_from_model(
    model: *mut llama_model,
    params: llama_context_params,
) -> *mut llama_context {
    guard("llama_init_from_model", ptr::null_mut(), || {
        // SAFETY: the caller's pointers are null or valid.
        unsafe { llama_context::new(model, &params) }.map(into_handle)
    })
}

/// The old name of `llama_init_from_model`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_new_context_with_model(
    model: *mut llama_model,
    params: llama_context_params,
) -> *mut llama_context {
    // SAFETY: the same contract.
    unsafe { llama_init_from_model(model, params) }
}

/// Frees a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_free(ctx: *mut llama_context) {
    // SAFETY: the caller gives the handle up.
    unsafe { free("llama_free", ctx) }
}

/// The model that the context was made from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_model(ctx: *const llama_context) -> *const llama_model {
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_get_model", ctx, ptr::null(), |ctx| Ok(ctx.model.cast_const())) }
}

/// The context whose memory this one shares. Always null: a next-token context has its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_ctx_other(ctx: *mut llama_context) -> *mut llama_context {
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_get_ctx_other", ctx, ptr::null_mut(), |_| Ok(ptr::null_mut())) }
}

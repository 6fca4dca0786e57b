//! The `mtmd_*` family: pictures, sound and video become rows for a context.

mod bitmap;
mod chunk;
mod encode;
mod eval;
mod files;
mod image_tokens;
mod out_of_scope;
mod params;
mod saved;
mod tokenize;
mod video;

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokenmill_devices::Site;
use tokenmill_formats::Checkpoint;
use tokenmill_media::{Audio, Limits, Modality, Options, Processor};
use tokenmill_model::{LoadOptions, Tower, TowerFamily, TowerInfo};

use self::chunk::{Kind, mtmd_input_chunk};
use self::encode::SharedTower;
use self::params::mtmd_context_params;
use crate::boundary::{Subject, free, guard, into_handle, object, path, with};
use crate::context::llama_context;
use crate::device;
use crate::log::{ggml_log_callback, llama_log_set};
use crate::model::llama_model;
use crate::vocab::llama_vocab;

/// A model's encoder and the processor that feeds it.
pub struct mtmd_context {
    info: TowerInfo,
    tower: Arc<SharedTower>,
    processor: Processor,
    options: Options,
    limits: Limits,
    vocab: llama_vocab,
    marker: CString,
    batch_tokens: usize,
    /// The rows of the last chunk that was encoded.
    output: Mutex<Vec<f32>>,
}

/// What an encoder takes.
#[repr(C)]
#[derive(Default)]
pub struct mtmd_caps {
    pub inp_vision: bool,
    pub inp_audio: bool,
}

impl mtmd_context {
    unsafe fn open(path: &Path, model: &llama_model, params: &mtmd_context_params) -> Result<Self> {
        // SAFETY: the parameters hold the caller's strings and callback.
        let marker = unsafe { params.check().and_then(|it| params.report(0.0).map(|()| it)) }?;
        let (checkpoint, info) = outline(path)?;
        info.check_fits(model.weights()?.info())?;
        let vocab = model.vocab.clone();
        let processor = Processor::new(&checkpoint, &info, &vocab.tokenizer)?;
        let (options, limits) = params.sizes(&info, &processor)?;
        let backend = model.site().filter(|_| params.use_gpu).map_or_else(device::cpu, Site::first);
        let tower = Tower::load(&checkpoint, backend, &LoadOptions::default())?;
        let tower = Arc::new(SharedTower::new(tower.context(NO_ENCODER)?, params));
        // SAFETY: as above.
        unsafe { params.report(1.0) }?;
        let (batch_tokens, output) = (params.batch_max_tokens as usize, Mutex::default());
        Ok(Self { info, tower, processor, options, limits, vocab, marker, batch_tokens, output })
    }

    fn uses_mrope(&self) -> bool {
        self.info.family == TowerFamily::Qwen3Vl
    }
}

const NO_ENCODER: &str = "it holds no image or audio encoder";

fn outline(path: &Path) -> Result<(Checkpoint, TowerInfo)> {
    let read = || -> Result<_> {
        let checkpoint = Checkpoint::open(path)?;
        let info = Tower::outline(&checkpoint, &LoadOptions::default())?.context(NO_ENCODER)?;
        Ok((checkpoint, info))
    };
    read().with_context(|| format!("cannot load {}", path.display()))
}

impl Subject for mtmd_context {
    const NAME: &str = "ctx";
}

/// Loads the encoder for `text_model` from an mmproj file or the model's own folder; null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_init_from_file(
    mmproj_fname: *const c_char,
    text_model: *const llama_model,
    ctx_params: mtmd_context_params,
) -> *mut mtmd_context {
    // SAFETY: the crate's contract.
    guard("mtmd_init_from_file", ptr::null_mut(), || unsafe {
        let (path, model) =
            (path(mmproj_fname, "mmproj_fname")?, object(text_model, "text_model")?);
        mtmd_context::open(path, model, &ctx_params).map(into_handle)
    })
}

/// Frees an encoder. Bitmaps, chunks and batches stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_free(ctx: *mut mtmd_context) {
    // SAFETY: the crate's contract.
    unsafe { free("mtmd_free", ctx) }
}

/// What an mmproj file's encoder takes, without reading its weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_get_cap_from_file(mmproj_fname: *const c_char) -> mtmd_caps {
    guard("mtmd_get_cap_from_file", mtmd_caps::default(), || {
        // SAFETY: the crate's contract.
        let (_, info) = outline(unsafe { path(mmproj_fname, "mmproj_fname") }?)?;
        let inp_audio = info.family == TowerFamily::Qwen2Audio;
        Ok(mtmd_caps { inp_vision: !inp_audio, inp_audio })
    })
}

/// Whether the rows of `chunk`, or of a picture if it is null, must all see each other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_decode_use_non_causal(
    ctx: *const mtmd_context,
    chunk: *const mtmd_input_chunk,
) -> bool {
    // SAFETY: the crate's contract.
    unsafe {
        let is_text = chunk.as_ref().is_some_and(|chunk| matches!(chunk.0, Kind::Text(_)));
        with("mtmd_decode_use_non_causal", ctx, false, |it| Ok(!is_text && !it.info.is_causal))
    }
}

/// Whether a batch of this encoder's rows has four planes of positions: t, y, x and z.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_decode_use_mrope(ctx: *const mtmd_context) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_decode_use_mrope", ctx, false, |it| Ok(it.uses_mrope())) }
}

/// Whether the encoder takes pictures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_support_vision(ctx: *const mtmd_context) -> bool {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_support_vision", ctx, false, |it| Ok(it.processor.accepts(Modality::Image)))
    }
}

/// Whether the encoder takes sound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_support_audio(ctx: *const mtmd_context) -> bool {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_support_audio", ctx, false, |it| Ok(it.processor.accepts(Modality::Audio)))
    }
}

/// Whether the encoder takes a video's frames. Reading a video also needs FFmpeg.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_support_video(ctx: *const mtmd_context) -> bool {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_helper_support_video", ctx, false, |it| {
            Ok(it.processor.accepts(Modality::Image))
        })
    }
}

/// Samples a second that the encoder takes, or -1 if it takes no sound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_get_audio_sample_rate(ctx: *const mtmd_context) -> c_int {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_get_audio_sample_rate", ctx, -1, |it| {
            Ok(if it.processor.accepts(Modality::Audio) { Audio::SAMPLE_RATE as c_int } else { -1 })
        })
    }
}

/// The text that stands for a bitmap in a prompt.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_get_marker(ctx: *const mtmd_context) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_get_marker", ctx, ptr::null(), |it| Ok(it.marker.as_ptr())) }
}

/// Always true: it is false only for models that generate speech, and those do not load.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_model_can_chat(
    _lctx: *mut llama_context,
    _mctx: *mut mtmd_context,
) -> bool {
    true
}

/// The same as `llama_log_set`: the library has one log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_log_set(log_callback: ggml_log_callback, user_data: *mut c_void) {
    // SAFETY: the crate's contract.
    unsafe { llama_log_set(log_callback, user_data) }
}

/// The same as `llama_log_set`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_log_set(
    log_callback: ggml_log_callback,
    user_data: *mut c_void,
) {
    // SAFETY: the crate's contract.
    unsafe { llama_log_set(log_callback, user_data) }
}

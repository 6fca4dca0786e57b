//! LoRA adapters: loading them, reading their metadata, and giving them to a context.

use std::ffi::c_char;
use std::ptr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use tokenmill_formats::{Checkpoint, Metadata};
use tokenmill_model::{Adapter, Model};

use super::{llama_context, with_context};
use crate::boundary::{Subject, guard, lock, object, path, slice, with};
use crate::model::{MetadataText, llama_model};
use crate::vocab::llama_token;

/// An adapter for one model. Contexts that use it keep its weights after it is freed.
pub struct llama_adapter_lora {
    adapter: Arc<Adapter>,
    model: Arc<Model>,
    metadata: MetadataText,
}

/// Owns the handles, since freeing a model frees its adapters.
static LOADED: Mutex<Vec<Arc<llama_adapter_lora>>> = Mutex::new(Vec::new());

pub(crate) fn free_adapters_of(model: &Arc<Model>) {
    lock(&LOADED).retain(|it| !Arc::ptr_eq(&it.model, model));
}

impl Subject for llama_adapter_lora {
    const NAME: &str = "adapter";
}

/// Loads a GGUF adapter or a PEFT folder, or gives null. It is freed with its model at the latest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_adapter_lora_init(
    model: *mut llama_model,
    path_lora: *const c_char,
) -> *mut llama_adapter_lora {
    guard("llama_adapter_lora_init", ptr::null_mut(), || {
        // SAFETY: the caller's pointers are null or valid.
        let (model, path) = unsafe { (object(model, "model")?, path(path_lora, "path_lora")?) };
        let (model, files) = (model.weights()?, Checkpoint::open_adapter(path)?);
        let adapter = Adapter::load(model, &files).with_context(|| path.display().to_string())?;
        let metadata = match &files {
            Checkpoint::Gguf(gguf) => MetadataText::new(gguf.metadata()),
            Checkpoint::Folder(_) => MetadataText::new(&Metadata::default()),
        };
        let (adapter, model) = (Arc::new(adapter), Arc::clone(model));
        let handle = Arc::new(llama_adapter_lora { adapter, model, metadata });
        lock(&LOADED).push(Arc::clone(&handle));
        Ok(Arc::as_ptr(&handle).cast_mut())
    })
}

/// Frees an adapter.
#[unsafe(no_mangle)]
pub extern "C" fn llama_adapter_lora_free(adapter: *mut llama_adapter_lora) {
    guard("llama_adapter_lora_free", (), || {
        lock(&LOADED).retain(|it| Arc::as_ptr(it) != adapter);
        Ok(())
    })
}

/// Replaces the context's adapters for all later rows, and gives 0, or else -1. The caller sets an
/// activated adapter when it reaches the trigger.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_adapters_lora(
    ctx: *mut llama_context,
    adapters: *mut *mut llama_adapter_lora,
    n_adapters: usize,
    scales: *mut f32,
) -> i32 {
    // SAFETY: the context and each adapter are null or live, and both lists have `n_adapters`.
    unsafe {
        with_context("llama_set_adapters_lora", ctx, -1, |ctx| {
            let handles = slice(adapters, n_adapters, "adapters")?;
            let (scales, mut chosen) = (slice(scales, n_adapters, "scales")?, Vec::new());
            for (index, (&handle, &scale)) in handles.iter().zip(scales).enumerate() {
                let llama_adapter_lora { adapter, model, .. } = object(handle, "an adapter")?;
                let is_ours = ptr::eq(&**model, ctx.weights()?);
                ensure!(is_ours, "adapter {index} was loaded for another model");
                ensure!(scale.is_finite(), "adapter {index} has the scale {scale}");
                ensure!(!handles[..index].contains(&handle), "adapter {index} is given twice");
                chosen.extend((scale != 0.0).then(|| (Arc::clone(adapter), scale)));
            }
            ctx.adapters = chosen;
            Ok(0)
        })
    }
}

/// How many tokens start an activated adapter. 0 for a plain one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_adapter_get_alora_n_invocation_tokens(
    adapter: *const llama_adapter_lora,
) -> u64 {
    let count = |it: &llama_adapter_lora| Ok(it.adapter.trigger().len() as u64);
    // SAFETY: the caller passes null or a live adapter.
    unsafe { with("llama_adapter_get_alora_n_invocation_tokens", adapter, 0, count) }
}

/// Those tokens, which live as long as the adapter. Null for a plain one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_adapter_get_alora_invocation_tokens(
    adapter: *const llama_adapter_lora,
) -> *const llama_token {
    let tokens = |it: &llama_adapter_lora| match it.adapter.trigger() {
        [] => Ok(ptr::null()),
        trigger => Ok(trigger.as_ptr().cast()),
    };
    // SAFETY: the caller passes null or a live adapter.
    unsafe { with("llama_adapter_get_alora_invocation_tokens", adapter, ptr::null(), tokens) }
}

/// How many metadata entries a GGUF adapter has. A folder has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_adapter_meta_count(adapter: *const llama_adapter_lora) -> i32 {
    // SAFETY: the caller passes null or a live adapter.
    unsafe { with("llama_adapter_meta_count", adapter, -1, |it| it.metadata.count()) }
}

/// Writes the value of `key` as `snprintf` would, or gives -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_adapter_meta_val_str(
    adapter: *const llama_adapter_lora,
    key: *const c_char,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    const NAME: &str = "llama_adapter_meta_val_str";
    // SAFETY: the caller's pointers are null or valid.
    unsafe { with(NAME, adapter, -1, |it| it.metadata.value(key, buf, buf_size)) }
}

/// Writes the key of entry `i` as `snprintf` would, or gives -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_adapter_meta_key_by_index(
    adapter: *const llama_adapter_lora,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    const NAME: &str = "llama_adapter_meta_key_by_index";
    // SAFETY: the caller's pointers are null or valid.
    unsafe { with(NAME, adapter, -1, |it| it.metadata.key_at(i, buf, buf_size)) }
}

/// Writes the value of entry `i` as `snprintf` would, or gives -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_adapter_meta_val_str_by_index(
    adapter: *const llama_adapter_lora,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    const NAME: &str = "llama_adapter_meta_val_str_by_index";
    // SAFETY: the caller's pointers are null or valid.
    unsafe { with(NAME, adapter, -1, |it| it.metadata.value_at(i, buf, buf_size)) }
}

//! Loading and freeing a model.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use tokenmill_chat::prompt::TemplateSources;
use tokenmill_formats::{Checkpoint, Gguf, Metadata, Value};
use tokenmill_model::{LoadOptions, Model, Outline, has_next_token_head, model_identity};

use super::facts::{self, Facts};
use super::metadata::TEMPLATE_KEY;
use super::params::llama_model_params;
use super::{Loaded, MetadataText, llama_model};
use crate::boundary::{free, guard, into_handle, path, slice};
use crate::chat::EndText;
use crate::vocab::llama_vocab;
use crate::{device, log};

unsafe fn load(
    mut checkpoint: Checkpoint,
    params: &llama_model_params,
) -> Result<*mut llama_model> {
    let start = Instant::now();
    // SAFETY: the parameters' pointers are the caller's, under the crate's contract.
    let overrides = unsafe { params.check().and_then(|()| params.overrides()) }?;
    // SAFETY: the same.
    let report = |progress| unsafe { params.report(progress) };
    // As in llama.cpp, the metadata that callers read is the file's own.
    let stored = match &mut checkpoint {
        Checkpoint::Gguf(file) => {
            let stored = MetadataText::new(file.metadata());
            overrides.into_iter().for_each(|(key, value)| file.metadata_mut().insert(key, value));
            Some(stored)
        }
        Checkpoint::Folder(_) if overrides.is_empty() => None,
        Checkpoint::Folder(_) => bail!("kv_overrides applies to GGUF files, and this is a folder"),
    };
    let next_token_head = params.load_mtp && has_next_token_head(&checkpoint);
    let options = LoadOptions { next_token_head, ..LoadOptions::default() };
    let outline = (!params.vocab_only).then(|| Outline::read(&checkpoint, &options)).transpose()?;
    let info = outline.as_ref().map(|outline| &outline.info);
    let facts = Facts::read(&checkpoint, info)?;
    let (vocab, keys) = llama_vocab::read(&mut checkpoint, info.map(|info| info.vocab_size))?;
    let metadata = stored.map_or_else(|| describe_folder(&checkpoint, keys, &facts), Ok)?;

    let mut loaded = None;
    if let Some(outline) = outline.filter(|_| !params.no_alloc) {
        report(0.0)?;
        if !outline.unknown_settings.is_empty() {
            let names = outline.unknown_settings.join(", ");
            log::warn(format_args!("ignoring unknown settings: {names}"));
        }
        if params.check_tensors {
            check_finite(&checkpoint)?;
        }
        let (model, site) = device::load(&outline, params.n_gpu_layers, |devices, bytes_apart| {
            check_memory(outline.info.weight_bytes as u64 - bytes_apart)?;
            Ok(Model::load(&checkpoint, devices, &options)?)
        })?;
        report(1.0)?;
        let (weights, identity) = (Arc::new(model), model_identity(&checkpoint)?);
        loaded = Some(Loaded { weights, site, identity });
    }
    let load_time = start.elapsed();
    let site = loaded.as_ref().and_then(|loaded| loaded.site.as_ref());
    let site = site.map_or(String::new(), |site| format!(", for {site}"));
    log::info(format_args!("tokenmill: loaded {} in {load_time:.2?}{site}", facts.description));
    let template = metadata.get(TEMPLATE_KEY);
    Ok(into_handle(llama_model {
        _end_text: template.map(|source| EndText::register(source, vocab.piece(vocab.eos(), true))),
        loaded,
        vocab,
        load_time,
        metadata,
        facts,
    }))
}

/// Adds to a folder's tokenizer `keys` the others that callers look for.
fn describe_folder(folder: &Checkpoint, mut keys: Metadata, facts: &Facts) -> Result<MetadataText> {
    let name = facts::architecture(folder);
    keys.insert("general.architecture", Value::String(name.into()));
    keys.insert("general.file_type", Value::Int(facts.file_type.into()));
    let sizes = [
        ("context_length", facts.trained_context),
        ("embedding_length", facts.hidden_size),
        ("block_count", facts.dimensions.layers),
        ("attention.head_count", facts.dimensions.heads),
        ("attention.head_count_kv", facts.dimensions.key_heads),
    ];
    for (key, size) in sizes.into_iter().filter(|(_, size)| *size > 0) {
        keys.insert(format!("{name}.{key}"), Value::Uint(size as u64));
    }
    let TemplateSources { default, tool_use } = TemplateSources::read(folder)?;
    for (suffix, source) in [("", default), (".tool_use", tool_use)] {
        if let Some(source) = source {
            keys.insert(format!("{TEMPLATE_KEY}{suffix}"), Value::String(source));
        }
    }
    Ok(MetadataText::new(&keys))
}

fn check_memory(needed: u64) -> Result<()> {
    if let Some(free) = tokenmill_platform::available_memory().filter(|&free| free < needed) {
        bail!("the weights need {} MiB, and only {} MiB is free", needed >> 20, free >> 20);
    }
    Ok(())
}

fn check_finite(checkpoint: &Checkpoint) -> Result<()> {
    for tensor in checkpoint.tensor_names().filter_map(|name| checkpoint.tensor(name).ok()?) {
        const ROWS_AT_ONCE: usize = 256;
        let rows = tensor.shape().iter().rev().skip(1).product();
        for first in (0..rows).step_by(ROWS_AT_ONCE) {
            let values = tensor.rows(first..usize::min(rows, first + ROWS_AT_ONCE)).read_f32()?;
            let name = tensor.name();
            ensure!(values.iter().all(|value| value.is_finite()), "tensor {name} is not finite");
        }
    }
    Ok(())
}

/// Loads a GGUF file, any part of a split one, or a Hugging Face folder. Null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_load_from_file(
    path_model: *const c_char,
    params: llama_model_params,
) -> *mut llama_model {
    // SAFETY: the crate's contract.
    guard("llama_model_load_from_file", ptr::null_mut(), || unsafe {
        load(Checkpoint::open(path(path_model, "path_model")?)?, &params)
    })
}

/// The same as `llama_model_load_from_file`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_load_model_from_file(
    path_model: *const c_char,
    params: llama_model_params,
) -> *mut llama_model {
    // SAFETY: the crate's contract.
    unsafe { llama_model_load_from_file(path_model, params) }
}

/// Loads a GGUF model from all its parts in order, whatever their names. Null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_load_from_splits(
    paths: *const *const c_char,
    n_paths: usize,
    params: llama_model_params,
) -> *mut llama_model {
    // SAFETY: the crate's contract.
    guard("llama_model_load_from_splits", ptr::null_mut(), || unsafe {
        let paths = slice(paths, n_paths, "paths")?.iter().map(|&each| path(each, "a path"));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let (first, others) = paths.split_first().context("paths is empty")?;
        load(Checkpoint::Gguf(Gguf::open_parts(first, others)?), &params)
    })
}

/// Loads GGUF from a `FILE` that stands at the start of a regular file, and leaves it open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_load_from_file_ptr(
    file: *mut c_void,
    params: llama_model_params,
) -> *mut llama_model {
    // SAFETY: the crate's contract.
    guard("llama_model_load_from_file_ptr", ptr::null_mut(), || unsafe {
        ensure!(!file.is_null(), "file is null");
        load(open_stream(file)?, &params)
    })
}

#[cfg(unix)]
unsafe fn open_stream(file: *mut c_void) -> Result<Checkpoint> {
    // SAFETY: the caller passes an open stream.
    let (descriptor, position) = unsafe { (libc::fileno(file.cast()), libc::ftell(file.cast())) };
    ensure!(descriptor >= 0 && position >= 0, "the stream is not a regular file");
    ensure!(position == 0, "the stream is at byte {position}; the model must start the file");
    let path = format!("/dev/fd/{descriptor}");
    Ok(Checkpoint::Gguf(Gguf::open_parts(path.as_ref(), &[])?))
}

#[cfg(not(unix))]
unsafe fn open_stream(_: *mut c_void) -> Result<Checkpoint> {
    bail!("streams are supported on Unix only; pass a path")
}

/// Frees a model. Null is fine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_free(model: *mut llama_model) {
    // SAFETY: the crate's contract.
    unsafe { free("llama_model_free", model) }
}

/// The same as `llama_model_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_free_model(model: *mut llama_model) {
    // SAFETY: the crate's contract.
    unsafe { llama_model_free(model) }
}

//! Metadata as text. Lists are left out, and a missing key or index gives -1 and an empty string.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use anyhow::Result;
use tokenmill_formats::{Metadata, Value};

use super::llama_model;
use crate::boundary::{c_str, c_string, copy_text, text, with};

pub const TEMPLATE_KEY: &str = "tokenizer.chat_template";

/// Sorted by key.
#[derive(Default)]
pub struct MetadataText(Vec<(String, CString)>);

impl MetadataText {
    pub fn new(metadata: &Metadata) -> Self {
        let entries = metadata.iter().filter_map(|(key, value)| {
            let text = match value {
                Value::Uint(number) => number.to_string(),
                Value::Int(number) => number.to_string(),
                Value::Float(number) => format!("{number:.6}"),
                Value::Bool(flag) => flag.to_string(),
                Value::String(text) => text.clone(),
                _ => return None,
            };
            Some((key.to_owned(), c_string(text)))
        });
        Self(entries.collect())
    }

    pub fn get(&self, key: &str) -> Option<&CStr> {
        let index = self.0.binary_search_by(|(known, _)| known.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn count(&self) -> Result<i32> {
        Ok(self.0.len().try_into()?)
    }

    pub unsafe fn value(&self, key: *const c_char, buf: *mut c_char, size: usize) -> Result<i32> {
        // SAFETY: the caller passes a string, and a buffer of `size` bytes.
        unsafe {
            let value = c_str(key, "key")?.to_str().ok().and_then(|key| self.get(key));
            copy(value.map(CStr::to_bytes), buf, size)
        }
    }

    pub unsafe fn key_at(&self, index: i32, buf: *mut c_char, size: usize) -> Result<i32> {
        // SAFETY: the caller's buffer has `size` bytes.
        unsafe { copy(self.at(index).map(|(key, _)| key.as_bytes()), buf, size) }
    }

    pub unsafe fn value_at(&self, index: i32, buf: *mut c_char, size: usize) -> Result<i32> {
        // SAFETY: the caller's buffer has `size` bytes.
        unsafe { copy(self.at(index).map(|(_, value)| value.to_bytes()), buf, size) }
    }

    fn at(&self, index: i32) -> Option<&(String, CString)> {
        self.0.get(usize::try_from(index).ok()?)
    }
}

unsafe fn copy(text: Option<&[u8]>, buf: *mut c_char, size: usize) -> Result<i32> {
    // SAFETY: the caller's buffer has `size` bytes.
    let length = unsafe { copy_text(text.unwrap_or_default(), buf, size) }?;
    Ok(if text.is_some() { length } else { -1 })
}

/// The number of metadata keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_meta_count(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_meta_count", model, -1, |model| model.metadata.count()) }
}

/// Writes a key's value, like `snprintf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_meta_val_str(
    model: *const llama_model,
    key: *const c_char,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_meta_val_str", model, -1, |model| {
            model.metadata.value(key, buf, buf_size)
        })
    }
}

/// Writes the key at an index, like `snprintf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_meta_key_by_index(
    model: *const llama_model,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_meta_key_by_index", model, -1, |model| {
            model.metadata.key_at(i, buf, buf_size)
        })
    }
}

/// Writes the value at an index, like `snprintf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_meta_val_str_by_index(
    model: *const llama_model,
    i: i32,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_meta_val_str_by_index", model, -1, |model| {
            model.metadata.value_at(i, buf, buf_size)
        })
    }
}

/// The chat template of that name, the default one for a null name, or null if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_chat_template(
    model: *const llama_model,
    name: *const c_char,
) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_chat_template", model, ptr::null(), |model| {
            let key = match name.is_null() {
                true => TEMPLATE_KEY.into(),
                false => format!("{TEMPLATE_KEY}.{}", text(name, "name")?),
            };
            Ok(model.metadata.get(&key).map_or(ptr::null(), CStr::as_ptr))
        })
    }
}

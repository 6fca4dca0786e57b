//! The names of enum values, and of a split model's files.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::LazyLock;

use anyhow::Context;
use tokenmill_formats::WeightType;

use crate::boundary::{c_str, c_string, copy_text, guard};
use crate::constants::*;

const LOAD_MODES: [(i32, &CStr); 6] = [
    (LLAMA_LOAD_MODE_AUTO, c"auto"),
    (LLAMA_LOAD_MODE_NONE, c"none"),
    (LLAMA_LOAD_MODE_MMAP, c"mmap"),
    (LLAMA_LOAD_MODE_MLOCK, c"mlock"),
    (LLAMA_LOAD_MODE_MMAP_MLOCK, c"mmap+mlock"),
    (LLAMA_LOAD_MODE_DIRECT_IO, c"dio"),
];

/// In the order of `LLAMA_MODEL_META_KEY_*`.
const META_KEYS: [&CStr; 12] = [
    c"general.sampling.sequence",
    c"general.sampling.top_k",
    c"general.sampling.top_p",
    c"general.sampling.min_p",
    c"general.sampling.xtc_probability",
    c"general.sampling.xtc_threshold",
    c"general.sampling.temp",
    c"general.sampling.penalty_last_n",
    c"general.sampling.penalty_repeat",
    c"general.sampling.mirostat",
    c"general.sampling.mirostat_tau",
    c"general.sampling.mirostat_eta",
];

/// The values of `general.file_type`. Of a weight type's mixes, the usual one comes first.
#[rustfmt::skip]
const FILE_TYPES: [(i32, &str); 36] = [
    (0, "all F32"), (1, "F16"), (32, "BF16"), (2, "Q4_0"), (3, "Q4_1"), (8, "Q5_0"), (9, "Q5_1"),
    (7, "Q8_0"), (40, "Q1_0"), (41, "Q2_0"), (38, "MXFP4 MoE"), (39, "NVFP4"), (18, "Q6_K"),
    (10, "Q2_K - Medium"), (21, "Q2_K - Small"),
    (12, "Q3_K - Medium"), (11, "Q3_K - Small"), (13, "Q3_K - Large"),
    (15, "Q4_K - Medium"), (14, "Q4_K - Small"), (17, "Q5_K - Medium"), (16, "Q5_K - Small"),
    (24, "IQ1_S - 1.5625 bpw"), (31, "IQ1_M - 1.75 bpw"), (19, "IQ2_XXS - 2.0625 bpw"),
    (20, "IQ2_XS - 2.3125 bpw"), (28, "IQ2_S - 2.5 bpw"), (29, "IQ2_M - 2.7 bpw"),
    (23, "IQ3_XXS - 3.0625 bpw"), (22, "IQ3_XS - 3.3 bpw"), (26, "IQ3_S - 3.4375 bpw"),
    (27, "IQ3_S mix - 3.66 bpw"), (25, "IQ4_NL - 4.5 bpw"), (30, "IQ4_XS - 4.25 bpw"),
    (36, "TQ1_0 - 1.69 bpw ternary"), (37, "TQ2_0 - 2.06 bpw ternary"),
];

pub fn load_mode_name(mode: i32) -> Option<&'static CStr> {
    LOAD_MODES.iter().find(|(known, _)| *known == mode).map(|(_, name)| *name)
}

/// The type of a file whose weights are mostly of `weight_type`.
pub fn file_type_of(weight_type: WeightType) -> i32 {
    let is_named = |name: &str| name.split(' ').any(|word| word == weight_type.name());
    FILE_TYPES.iter().find(|(_, name)| is_named(name)).map_or(0, |(number, _)| *number)
}

pub fn file_type_name(file_type: i32) -> &'static CStr {
    const GUESSED: &str = "(guessed) ";
    static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
        let names = FILE_TYPES.iter().map(|(_, name)| *name).chain(["unknown, may not work"]);
        names.map(|name| c_string(format!("{GUESSED}{name}"))).collect()
    });
    let index = FILE_TYPES.iter().position(|(known, _)| *known == file_type & !LLAMA_FTYPE_GUESSED);
    let name = NAMES[index.unwrap_or(FILE_TYPES.len())].as_c_str();
    if file_type & LLAMA_FTYPE_GUESSED == 0 { &name[GUESSED.len()..] } else { name }
}

/// The name of a file type.
#[unsafe(no_mangle)]
pub extern "C" fn llama_ftype_name(ftype: i32) -> *const c_char {
    file_type_name(ftype).as_ptr()
}

/// The name of a `LLAMA_FLASH_ATTN_TYPE_*`, or null.
#[unsafe(no_mangle)]
pub extern "C" fn llama_flash_attn_type_name(flash_attn_type: i32) -> *const c_char {
    match flash_attn_type {
        LLAMA_FLASH_ATTN_TYPE_AUTO => c"auto".as_ptr(),
        LLAMA_FLASH_ATTN_TYPE_DISABLED => c"disabled".as_ptr(),
        LLAMA_FLASH_ATTN_TYPE_ENABLED => c"enabled".as_ptr(),
        _ => ptr::null(),
    }
}

/// The name of a `LLAMA_LOAD_MODE_*`, or null.
#[unsafe(no_mangle)]
pub extern "C" fn llama_load_mode_name(load_mode: i32) -> *const c_char {
    load_mode_name(load_mode).map_or(ptr::null(), CStr::as_ptr)
}

/// The load mode of that name. An unknown name logs an error and gives `LLAMA_LOAD_MODE_AUTO`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_load_mode_from_str(name: *const c_char) -> i32 {
    guard("llama_load_mode_from_str", LLAMA_LOAD_MODE_AUTO, || {
        // SAFETY: the crate's contract.
        let name = unsafe { c_str(name, "name") }?;
        let found = LOAD_MODES.iter().find(|(_, known)| *known == name);
        Ok(found.with_context(|| format!("{name:?} is not a load mode"))?.0)
    })
}

/// The metadata key of a `LLAMA_MODEL_META_KEY_*`, or null.
#[unsafe(no_mangle)]
pub extern "C" fn llama_model_meta_key_str(key: i32) -> *const c_char {
    let name = usize::try_from(key).ok().and_then(|index| META_KEYS.get(index));
    name.map_or(ptr::null(), |name| name.as_ptr())
}

fn split_ending(index: i32, count: i32) -> String {
    format!("-{:05}-of-{count:05}.gguf", i64::from(index) + 1)
}

/// Writes the path of a part, counted from 0. Returns its length, or 0 if it does not fit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_split_path(
    split_path: *mut c_char,
    maxlen: usize,
    path_prefix: *const c_char,
    split_no: i32,
    split_count: i32,
) -> i32 {
    // SAFETY: the crate's contract.
    guard("llama_split_path", 0, || unsafe {
        let ending = split_ending(split_no, split_count);
        let path = [c_str(path_prefix, "path_prefix")?.to_bytes(), ending.as_bytes()].concat();
        let length = copy_text(&path, split_path, maxlen)?;
        Ok(if path.len() < maxlen { length } else { 0 })
    })
}

/// Writes what precedes a part's ending. Returns its length, or 0 if the path ends otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_split_prefix(
    split_prefix: *mut c_char,
    maxlen: usize,
    split_path: *const c_char,
    split_no: i32,
    split_count: i32,
) -> i32 {
    // SAFETY: the crate's contract.
    guard("llama_split_prefix", 0, || unsafe {
        // A copy, since the two buffers may be one.
        let path = c_str(split_path, "split_path")?.to_bytes().to_vec();
        let prefix = path.strip_suffix(split_ending(split_no, split_count).as_bytes());
        prefix.map_or(Ok(0), |prefix| copy_text(prefix, split_prefix, maxlen))
    })
}

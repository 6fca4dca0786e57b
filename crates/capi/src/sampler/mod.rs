//! Samplers: the stages of `tokenmill_sampling` and the caller's own, behind one table of functions.

mod attached;
mod builtin;
mod chain;
mod dispatch;
mod handle;
mod sample;
mod stages;
mod text_stages;

use std::ffi::{c_char, c_void};

use anyhow::Result;
use tokenmill_sampling::stages::{Entry, List};

pub use self::attached::Attached;
use crate::boundary::slice_mut;
use crate::context::llama_seq_id;
use crate::vocab::llama_token;

/// Asks for a random seed.
pub const LLAMA_DEFAULT_SEED: u32 = 0xFFFF_FFFF;

#[repr(C)]
pub struct llama_token_data {
    pub id: llama_token,
    pub logit: f32,
    pub p: f32,
}

#[repr(C)]
pub struct llama_token_data_array {
    pub data: *mut llama_token_data,
    pub size: usize,
    /// An index into `data`, or -1.
    pub selected: i64,
    /// Whether `data` is known to be best first.
    pub sorted: bool,
}

pub type llama_sampler_context_t = *mut c_void;

#[repr(C)]
pub struct llama_sampler {
    pub iface: *const llama_sampler_i,
    pub ctx: llama_sampler_context_t,
}

/// A chain to attach to a sequence when a context is made.
#[repr(C)]
pub struct llama_sampler_seq_config {
    pub seq_id: llama_seq_id,
    pub sampler: *mut llama_sampler,
}

/// Only `backend_apply` takes one.
#[repr(C)]
pub struct llama_sampler_data {
    pub logits: *mut c_void,
    pub probs: *mut c_void,
    pub sampled: *mut c_void,
    pub candidates: *mut c_void,
}

/// A sampler's functions. Only `apply` is required. The `backend_` ones are never called.
#[repr(C)]
pub struct llama_sampler_i {
    pub name: Option<unsafe extern "C" fn(smpl: *const llama_sampler) -> *const c_char>,
    pub accept: Option<unsafe extern "C" fn(smpl: *mut llama_sampler, token: llama_token)>,
    pub apply:
        Option<unsafe extern "C" fn(smpl: *mut llama_sampler, cur_p: *mut llama_token_data_array)>,
    pub reset: Option<unsafe extern "C" fn(smpl: *mut llama_sampler)>,
    pub clone: Option<unsafe extern "C" fn(smpl: *const llama_sampler) -> *mut llama_sampler>,
    pub free: Option<unsafe extern "C" fn(smpl: *mut llama_sampler)>,
    pub backend_init: Option<unsafe extern "C" fn(*mut llama_sampler, *mut c_void, u32) -> bool>,
    pub backend_accept:
        Option<unsafe extern "C" fn(*mut llama_sampler, *mut c_void, *mut c_void, *mut c_void)>,
    pub backend_apply: Option<
        unsafe extern "C" fn(*mut llama_sampler, *mut c_void, *mut c_void, *mut llama_sampler_data),
    >,
    pub backend_set_input: Option<unsafe extern "C" fn(*mut llama_sampler)>,
    pub backend_reset: Option<unsafe extern "C" fn(*mut llama_sampler)>,
    pub copy_state:
        Option<unsafe extern "C" fn(src: *const llama_sampler, dst: *mut llama_sampler)>,
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<Entry>() == size_of::<llama_token_data>());
    assert!(offset_of!(Entry, logit) == offset_of!(llama_token_data, logit));
    assert!(offset_of!(Entry, probability) == offset_of!(llama_token_data, p));
};

impl llama_token_data_array {
    fn over(entries: &mut [Entry], sorted: bool) -> Self {
        Self { data: entries.as_mut_ptr().cast(), size: entries.len(), selected: -1, sorted }
    }

    /// `data` must hold `size` items for as long as the list lives.
    unsafe fn list<'a>(&self) -> Result<List<'a>> {
        // SAFETY: the two types have one layout, and the caller vouches for the rest.
        let entries = unsafe { slice_mut(self.data.cast::<Entry>(), self.size, "cur_p.data") }?;
        let selected = usize::try_from(self.selected).ok().filter(|&index| index < entries.len());
        Ok(List { entries, selected, sorted: self.sorted })
    }

    fn update(&mut self, list: &List) {
        self.size = list.entries.len();
        self.selected = list.selected.map_or(-1, |index| index as i64);
        self.sorted = list.sorted;
    }
}

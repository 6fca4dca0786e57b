//! The exported functions that take any sampler.

use std::ffi::c_char;
use std::ptr::{self, null_mut};

use anyhow::ensure;

use super::handle::{Handle, Kind, Own, with_sampler};
use super::{
    LLAMA_DEFAULT_SEED, llama_sampler, llama_sampler_context_t, llama_sampler_i,
    llama_token_data_array,
};
use crate::boundary::{free, guard, into_handle, object_mut};
use crate::vocab::llama_token;

/// The table of all our samplers, whose `ctx` is an [`Own`].
pub(super) static OURS: llama_sampler_i = llama_sampler_i {
    name: Some(llama_sampler_name),
    accept: Some(llama_sampler_accept),
    apply: Some(llama_sampler_apply),
    reset: Some(llama_sampler_reset),
    clone: Some(llama_sampler_clone),
    free: Some(free_own),
    backend_init: None,
    backend_accept: None,
    backend_apply: None,
    backend_set_input: None,
    backend_reset: None,
    copy_state: Some(llama_sampler_copy),
};

unsafe extern "C" fn free_own(smpl: *mut llama_sampler) {
    // SAFETY: only our table leads here, so `ctx` came from `Own::into_sampler`.
    unsafe {
        free("llama_sampler_free", ptr::replace(&raw mut (*smpl).ctx, null_mut()).cast::<Own>())
    }
}

/// Makes a sampler from the caller's functions. `iface` must outlive it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_init(
    iface: *const llama_sampler_i,
    ctx: llama_sampler_context_t,
) -> *mut llama_sampler {
    guard("llama_sampler_init", null_mut(), || {
        ensure!(!iface.is_null(), "iface is null");
        Ok(into_handle(llama_sampler { iface, ctx }))
    })
}

/// The sampler's name. It starts with `?` if its parameters turn it off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_name(smpl: *const llama_sampler) -> *const c_char {
    let unnamed = c"(null)".as_ptr();
    // SAFETY: the crate's contract.
    unsafe {
        with_sampler("llama_sampler_name", smpl, unnamed, |sampler| {
            Ok(match sampler.kind()? {
                Kind::Stage(stage) => stage.name.as_ptr(),
                Kind::Chain(_) => c"chain".as_ptr(),
                Kind::Foreign(table) => table.name.map_or(unnamed, |name| name(smpl)),
            })
        })
    }
}

/// Tells the sampler the next token of its sequence. A grammar that forbids it stays where it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_accept(smpl: *mut llama_sampler, token: llama_token) {
    let accept = |sampler: Handle| {
        ensure!(token >= 0, "{token} is not a token");
        sampler.accept(token)
    };
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_sampler_accept", smpl, (), accept) }
}

/// Runs the sampler on the candidates, in place. A failure leaves none, and none selected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_apply(
    smpl: *mut llama_sampler,
    cur_p: *mut llama_token_data_array,
) {
    // SAFETY: the crate's contract.
    unsafe {
        with_sampler("llama_sampler_apply", smpl, (), |sampler| {
            let array = object_mut(cur_p, "cur_p")?;
            sampler.apply(array).inspect_err(|_| (array.size, array.selected) = (0, -1))
        })
    }
}

/// Forgets the accepted tokens, and starts the random numbers again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_reset(smpl: *mut llama_sampler) {
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_sampler_reset", smpl, (), Handle::reset) }
}

/// A copy with the same state, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_clone(smpl: *const llama_sampler) -> *mut llama_sampler {
    // SAFETY: the crate's contract.
    unsafe {
        with_sampler("llama_sampler_clone", smpl, null_mut(), |it| Ok(it.duplicate()?.pointer()))
    }
}

/// Gives `dst` the state of `src`, which must be of the same kind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_copy(src: *const llama_sampler, dst: *mut llama_sampler) {
    // SAFETY: the crate's contract.
    unsafe {
        with_sampler("llama_sampler_copy", dst, (), |to| {
            ensure!(!src.is_null() && !dst.is_null(), "a sampler is null");
            to.copy_from(Handle::new(src))
        })
    }
}

/// Frees a sampler that no chain owns. A chain frees its members.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_free(smpl: *mut llama_sampler) {
    // SAFETY: the caller gives up a sampler that this library made, or passes null.
    unsafe {
        let table = smpl.as_ref().and_then(|sampler| sampler.iface.as_ref());
        if let Some(free_state) = table.and_then(|table| table.free) {
            free_state(smpl);
        }
        free("llama_sampler_free", smpl);
    }
}

/// The seed in use, by a chain's last member that has one, or else `LLAMA_DEFAULT_SEED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_sampler_get_seed(smpl: *const llama_sampler) -> u32 {
    let seed = |it: Handle| it.kind().map(drop).map(|()| it.seed().unwrap_or(LLAMA_DEFAULT_SEED));
    // SAFETY: the crate's contract.
    unsafe { with_sampler("llama_sampler_get_seed", smpl, LLAMA_DEFAULT_SEED, seed) }
}

//! The same bytes, given to the C library as a program would give them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, null_mut};
use std::sync::LazyLock;

use llama::{llama_batch, llama_context_params, llama_model_params};

use super::super::support::fixture;
use super::MODELS;

const SEQUENCES: i32 = 4;

type Handle = *mut c_void;
type Log = unsafe extern "C" fn(c_int, *const c_char, *mut c_void);

// The parameters point to handles, whose contents are Rust's.
#[allow(improper_ctypes)]
unsafe extern "C" {
    fn llama_log_set(log: Log, data: *mut c_void);
    fn llama_model_default_params() -> llama_model_params;
    fn llama_model_load_from_file(path: *const c_char, params: llama_model_params) -> Handle;
    fn llama_context_default_params() -> llama_context_params;
    fn llama_init_from_model(model: Handle, params: llama_context_params) -> Handle;
    fn llama_free(ctx: Handle);
    fn llama_batch_get_one(tokens: *mut i32, count: i32) -> llama_batch;
    fn llama_decode(ctx: Handle, batch: llama_batch) -> i32;
    fn llama_state_get_size(ctx: Handle) -> usize;
    fn llama_state_get_data(ctx: Handle, dst: *mut u8, size: usize) -> usize;
    fn llama_state_set_data(ctx: Handle, src: *const u8, size: usize) -> usize;
    fn llama_state_seq_load_file(
        ctx: Handle,
        path: *const c_char,
        seq: i32,
        tokens: *mut i32,
        capacity: usize,
        count: *mut usize,
    ) -> usize;
    fn llama_state_seq_set_data_ext(
        ctx: Handle,
        src: *const u8,
        size: usize,
        seq: i32,
        flags: u32,
    ) -> usize;
    fn mtmd_input_chunk_load(bytes: *const u8, len: usize) -> Handle;
    fn mtmd_input_chunk_save(chunk: Handle, out: *mut u8, room: usize, len: *mut usize) -> i32;
    fn mtmd_input_chunk_get_n_pos(chunk: Handle) -> i32;
    fn mtmd_input_chunk_get_n_tokens(chunk: Handle) -> usize;
    fn mtmd_input_chunk_free(chunk: Handle);
}

/// The library catches its panics and logs them.
unsafe extern "C" fn log(_level: c_int, line: *const c_char, _data: *mut c_void) {
    // SAFETY: the library passes a string.
    let line = unsafe { CStr::from_ptr(line) }.to_string_lossy();
    assert!(!line.contains("internal error"), "{line}");
}

/// The addresses of models that are never freed.
static LOADED: LazyLock<[usize; MODELS.len()]> = LazyLock::new(|| {
    // SAFETY: the path outlives the call, and the callback takes no data.
    MODELS.map(|name| unsafe {
        llama_log_set(log, null_mut());
        let params = llama_model_params { n_gpu_layers: 0, ..llama_model_default_params() };
        let path = CString::new(fixture(name).to_str().unwrap()).unwrap();
        let model = llama_model_load_from_file(path.as_ptr(), params);
        assert!(!model.is_null());
        model.expose_provenance()
    })
});

pub fn restore(model: usize, state: &[u8], swa_full: bool) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, state).unwrap();
    let path = CString::new(file.path().to_str().unwrap()).unwrap();
    // SAFETY: each buffer is as long as the call says, and the context lives until the last call.
    unsafe {
        let params = llama_context_params {
            n_ctx: 384,
            n_seq_max: SEQUENCES as u32,
            n_threads: 1,
            n_threads_batch: 1,
            swa_full,
            ..llama_context_default_params()
        };
        let ctx = llama_init_from_model(ptr::with_exposed_provenance_mut(LOADED[model]), params);
        let (mut tokens, mut count) = ([1; 4], 0);
        assert_eq!(llama_decode(ctx, llama_batch_get_one(tokens.as_mut_ptr(), 4)), 0);
        llama_state_set_data(ctx, state.as_ptr(), state.len());
        llama_state_seq_set_data_ext(ctx, state.as_ptr(), state.len(), 0, 1);
        let out = tokens.as_mut_ptr();
        llama_state_seq_load_file(ctx, path.as_ptr(), SEQUENCES - 1, out, tokens.len(), &mut count);
        llama_decode(ctx, llama_batch_get_one([1].as_mut_ptr(), 1));

        let mut again = vec![0; llama_state_get_size(ctx)];
        assert_eq!(llama_state_get_data(ctx, again.as_mut_ptr(), again.len()), again.len());
        assert_eq!(llama_state_set_data(ctx, again.as_ptr(), again.len()), again.len());
        llama_free(ctx);
    }
}

pub fn load_chunk(bytes: &[u8]) -> bool {
    LazyLock::force(&LOADED);
    // SAFETY: each buffer is as long as the call says, and the chunk lives until the last call.
    unsafe {
        let chunk = mtmd_input_chunk_load(bytes.as_ptr(), bytes.len());
        if chunk.is_null() {
            return false;
        }
        assert!(mtmd_input_chunk_get_n_pos(chunk) as usize <= mtmd_input_chunk_get_n_tokens(chunk));
        let (mut again, mut len) = (vec![0; bytes.len()], 0);
        assert_eq!(mtmd_input_chunk_save(chunk, again.as_mut_ptr(), again.len(), &mut len), 0);
        assert_eq!(len, bytes.len());
        mtmd_input_chunk_free(chunk);
    }
    true
}

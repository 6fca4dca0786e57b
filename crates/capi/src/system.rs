//! The library as a whole: its version, limits and clock.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;
use std::time::Instant;

use crate::boundary::{c_string, guard};
use crate::{device, log};

const VERSION: &str = concat!("tokenmill ", env!("CARGO_PKG_VERSION"), "\0");

/// The most sequences that a context can have.
pub(crate) const MAX_SEQUENCES: usize = 256;

/// `tokenmill` and its version.
#[unsafe(no_mangle)]
pub extern "C" fn llama_version() -> *const c_char {
    VERSION.as_ptr().cast()
}

/// One line that names the version and the CPU's kernels.
#[unsafe(no_mangle)]
pub extern "C" fn llama_print_system_info() -> *const c_char {
    static INFO: LazyLock<CString> = LazyLock::new(|| {
        c_string(format!("{} | {}", VERSION.trim_end_matches('\0'), device::cpu().identity()))
    });
    guard("llama_print_system_info", c"".as_ptr(), || Ok(INFO.as_ptr()))
}

/// Does nothing: the back end starts with the first model.
#[unsafe(no_mangle)]
pub extern "C" fn llama_backend_init() {}

/// Does nothing: the back end needs no shutting down.
#[unsafe(no_mangle)]
pub extern "C" fn llama_backend_free() {}

/// Warns of any strategy but 0: threads and memory are placed by the operating system.
#[unsafe(no_mangle)]
pub extern "C" fn llama_numa_init(numa: i32) {
    if numa != 0 {
        log::warn("llama_numa_init: tokenmill does not place threads; use numactl");
    }
}

/// Microseconds on a clock that never goes back.
#[unsafe(no_mangle)]
pub extern "C" fn llama_time_us() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as i64
}

/// The length of `tensor_split`.
#[unsafe(no_mangle)]
pub extern "C" fn llama_max_devices() -> usize {
    16
}

/// The largest `n_seq_max`.
#[unsafe(no_mangle)]
pub extern "C" fn llama_max_parallel_sequences() -> usize {
    MAX_SEQUENCES
}

/// The length that callers give `tensor_buft_overrides`, which must stay empty here.
#[unsafe(no_mangle)]
pub extern "C" fn llama_max_tensor_buft_overrides() -> usize {
    4096
}

/// False: weights are repacked as they are read.
#[unsafe(no_mangle)]
pub extern "C" fn llama_supports_mmap() -> bool {
    false
}

/// False: weights are not locked in memory.
#[unsafe(no_mangle)]
pub extern "C" fn llama_supports_mlock() -> bool {
    false
}

/// Whether there is a GPU that `n_gpu_layers` may use.
#[unsafe(no_mangle)]
pub extern "C" fn llama_supports_gpu_offload() -> bool {
    guard("llama_supports_gpu_offload", false, device::has_gpu)
}

/// False: models run in this process.
#[unsafe(no_mangle)]
pub extern "C" fn llama_supports_rpc() -> bool {
    false
}

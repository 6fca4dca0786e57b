//! The `tokenmill` command.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    give_back_large_buffers();
    tokenmill::__command()
}

/// Left alone, glibc raises these thresholds to the largest buffer that it has seen freed. Each
/// thread that once served a large request then keeps up to 64 MiB.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn give_back_large_buffers() {
    use std::ffi::c_int;

    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;
    const LARGE_BYTES: c_int = 2 << 20;
    unsafe extern "C" {
        fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }
    for parameter in [M_TRIM_THRESHOLD, M_MMAP_THRESHOLD] {
        // SAFETY: it takes only numbers, and no other thread has started.
        unsafe { mallopt(parameter, LARGE_BYTES) };
    }
}

//! Log lines go to the caller's callback, or else to standard error.

use std::ffi::{c_char, c_int, c_void};
use std::fmt::Display;
use std::io::{self, Write};
use std::ptr;
use std::sync::{Mutex, mpsc};

use crate::boundary::{c_string, lock};

pub const GGML_LOG_LEVEL_INFO: c_int = 2;
pub const GGML_LOG_LEVEL_WARN: c_int = 3;
pub const GGML_LOG_LEVEL_ERROR: c_int = 4;

pub type ggml_log_callback =
    Option<unsafe extern "C" fn(level: c_int, text: *const c_char, user_data: *mut c_void)>;

/// The callback, and the address of its data.
static SINK: Mutex<(ggml_log_callback, usize)> = Mutex::new((None, 0));

pub fn error(message: impl Display) {
    write(GGML_LOG_LEVEL_ERROR, message);
}

pub fn warn(message: impl Display) {
    write(GGML_LOG_LEVEL_WARN, message);
}

pub fn info(message: impl Display) {
    write(GGML_LOG_LEVEL_INFO, message);
}

/// Runs `work`, then logs what the crates below warned of on this thread. By then no lock is held
/// that a callback could need.
pub fn passing_on_warnings<T>(work: impl FnOnce() -> T) -> T {
    let (sender, warnings) = mpsc::channel();
    let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    let bare = lines.without_time().with_level(false).with_target(false);
    let subscriber = bare.with_writer(move || Lines(sender.clone())).finish();
    let outcome = tracing::subscriber::with_default(subscriber, work);
    warnings.try_iter().for_each(warn);
    outcome
}

/// Each write is one whole line.
struct Lines(mpsc::Sender<String>);

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.send(String::from_utf8_lossy(line).trim().into()).map_err(io::Error::other)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(level: c_int, message: impl Display) {
    let line = c_string(format!("{message}\n").replace('\0', "\\0"));
    let (callback, user_data) = sink();
    // SAFETY: whoever set the callback keeps it and its data alive, and the line outlives the call.
    unsafe { callback(level, line.as_ptr(), user_data) };
}

/// A copy, so that a callback may itself call this library.
fn sink() -> (unsafe extern "C" fn(c_int, *const c_char, *mut c_void), *mut c_void) {
    let (callback, address) = *lock(&SINK);
    (callback.unwrap_or(to_standard_error), ptr::with_exposed_provenance_mut(address))
}

unsafe extern "C" fn to_standard_error(_: c_int, text: *const c_char, _: *mut c_void) {
    // SAFETY: a log callback is given a string that ends in a zero.
    if let Ok(text) = unsafe { crate::boundary::c_str(text, "text") } {
        // There is nowhere left to report a failure to.
        let _ = io::stderr().write_all(text.to_bytes());
    }
}

/// Sends log lines to `log_callback`, or to standard error if it is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_log_set(log_callback: ggml_log_callback, user_data: *mut c_void) {
    *lock(&SINK) = (log_callback, user_data.expose_provenance());
}

/// Reads the current log callback and its data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_log_get(
    log_callback: *mut ggml_log_callback,
    user_data: *mut *mut c_void,
) {
    let (callback, data) = sink();
    // SAFETY: each pointer is null or the caller's variable.
    let outputs = unsafe { (log_callback.as_mut(), user_data.as_mut()) };
    if let Some(output) = outputs.0 {
        *output = Some(callback);
    }
    if let Some(output) = outputs.1 {
        *output = data;
    }
}

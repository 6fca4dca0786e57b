//! What every exported function needs: a guard against panics, and checked views of C's pointers.

use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};

use crate::log;

/// Runs the body of the exported `function`. An error or a panic is logged and gives `failure`.
pub fn guard<T>(function: &str, failure: T, body: impl FnOnce() -> Result<T>) -> T {
    let outcome = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|cause| {
        let owned = cause.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(cause.downcast_ref::<&str>().copied());
        Err(anyhow!("internal error: {}", message.unwrap_or("a panic")))
    });
    outcome.unwrap_or_else(|error| {
        log::error(format_args!("{function}: {error:#}"));
        failure
    })
}

/// What an exported function takes as its first pointer.
pub trait Subject {
    /// The parameter's, for the error if it is null.
    const NAME: &str;
}

/// [`guard`] for a function that reads `subject`.
pub unsafe fn with<S: Subject, T>(
    function: &str,
    subject: *const S,
    failure: T,
    body: impl FnOnce(&S) -> Result<T>,
) -> T {
    // SAFETY: the caller passes null or a live `S`.
    guard(function, failure, || body(unsafe { object(subject, S::NAME) }?))
}

/// Logs that `function` is not offered, because tokenmill has no `feature`.
pub fn unsupported<T>(function: &str, feature: &str, failure: T) -> T {
    log::error(format_args!("{function}: tokenmill does not support {feature}"));
    failure
}

/// A panic that [`guard`] has caught must not fail every later call.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives `value` to C, until [`free`].
pub fn into_handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Drops what [`into_handle`] made. Null is fine.
pub unsafe fn free<T>(function: &str, handle: *mut T) {
    guard(function, (), || {
        if !handle.is_null() {
            // SAFETY: the caller passes a handle from `into_handle`, and gives it up.
            drop(unsafe { Box::from_raw(handle) });
        }
        Ok(())
    });
}

/// What `pointer` points to. Here and below, `name` is the parameter's, for the error.
pub unsafe fn object<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller passes null or a live `T`.
    unsafe { pointer.as_ref() }.with_context(|| format!("{name} is null"))
}

pub unsafe fn object_mut<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller passes null or a live `T` that nothing else is using.
    unsafe { pointer.as_mut() }.with_context(|| format!("{name} is null"))
}

/// `length` items. Null is fine for none, and a negative length is an error.
pub unsafe fn slice<'a, T>(pointer: *const T, length: impl Length, name: &str) -> Result<&'a [T]> {
    Ok(match checked_length(pointer, length, name)? {
        0 => &[],
        // SAFETY: the pointer is aligned and not null, and the caller vouches for the length.
        length => unsafe { std::slice::from_raw_parts(pointer, length) },
    })
}

pub unsafe fn slice_mut<'a, T>(
    pointer: *mut T,
    length: impl Length,
    name: &str,
) -> Result<&'a mut [T]> {
    Ok(match checked_length(pointer, length, name)? {
        0 => &mut [],
        // SAFETY: as in `slice`, and nothing else uses the buffer during the call.
        length => unsafe { std::slice::from_raw_parts_mut(pointer, length) },
    })
}

/// Any of C's integers.
pub trait Length: TryInto<usize> + Copy + Display {}

impl<T: TryInto<usize> + Copy + Display> Length for T {}

fn checked_length<T>(pointer: *const T, length: impl Length, name: &str) -> Result<usize> {
    let fits = |&count: &usize| count <= isize::MAX as usize / size_of::<T>().max(1);
    let count = length.try_into().ok().filter(fits);
    let count = count.with_context(|| format!("{name} cannot have a length of {length}"))?;
    ensure!(count == 0 || !pointer.is_null(), "{name} is null");
    ensure!(count == 0 || pointer.is_aligned(), "{name} is not aligned");
    Ok(count)
}

pub unsafe fn c_str<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    ensure!(!pointer.is_null(), "{name} is null");
    // SAFETY: the caller passes a string that ends in a zero.
    Ok(unsafe { CStr::from_ptr(pointer) })
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller passes null or a string that ends in a zero.
    unsafe { c_str(pointer, name) }?.to_str().with_context(|| format!("{name} is not UTF-8"))
}

pub unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: the caller passes null or a string that ends in a zero.
    let path = unsafe { c_str(pointer, name) }?;
    #[cfg(unix)]
    let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes());
    #[cfg(not(unix))]
    let path = path.to_str().with_context(|| format!("{name} is not UTF-8"))?;
    Ok(Path::new(path))
}

/// `text` as C sees it: up to its first zero.
pub fn c_string(text: impl Into<Vec<u8>>) -> CString {
    let mut bytes = text.into();
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    CString::new(bytes).unwrap_or_default()
}

/// Like `snprintf`: writes what fits and a zero, and returns the length of the whole text.
pub unsafe fn copy_text(text: &[u8], buffer: *mut c_char, size: usize) -> Result<i32> {
    // SAFETY: the caller's buffer has `size` bytes.
    let buffer = unsafe { slice_mut(buffer.cast::<u8>(), size, "the buffer") }?;
    if let Some(room) = size.checked_sub(1) {
        let length = text.len().min(room);
        buffer[..length].copy_from_slice(&text[..length]);
        buffer[length] = 0;
    }
    Ok(text.len().try_into()?)
}

/// Writes all of `items` and returns their count, or writes nothing and returns minus that.
pub unsafe fn copy_all<T: Copy>(items: &[T], buffer: *mut T, capacity: i32) -> Result<i32> {
    let count = i32::try_from(items.len())?;
    if count > capacity {
        return Ok(-count);
    }
    // SAFETY: the caller's buffer has room for `capacity` items, which is at least `count`.
    unsafe { slice_mut(buffer, count, "the buffer") }?.copy_from_slice(items);
    Ok(count)
}

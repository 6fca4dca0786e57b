//! C's batch: making one, and reading one.

use std::ptr;

use anyhow::{Context, Result, ensure};

use super::{Rows, llama_context, llama_pos, llama_seq_id};
use crate::boundary::{guard, slice};
use crate::vocab::llama_token;

/// Embeddings of an M-RoPE model have their positions in so many planes: t, y, x and z.
pub(crate) const PLANES: usize = 4;

/// The rows for `llama_decode`. Each array has `n_tokens` entries.
#[repr(C)]
pub struct llama_batch {
    pub n_tokens: i32,
    pub token: *mut llama_token,
    /// Rows of `llama_model_n_embd_inp` values, in the place of tokens. A next-token context takes
    /// both: with each token, the state of the row before it.
    pub embd: *mut f32,
    /// Null to follow what each sequence holds. Four planes for the embeddings of an M-RoPE model.
    pub pos: *mut llama_pos,
    /// Null for one sequence in each row.
    pub n_seq_id: *mut i32,
    /// Null for sequence 0.
    pub seq_id: *mut *mut llama_seq_id,
    /// Which rows give an output. Null for the last.
    pub logits: *mut i8,
}

impl llama_batch {
    const EMPTY: Self = Self {
        n_tokens: 0,
        token: ptr::null_mut(),
        embd: ptr::null_mut(),
        pos: ptr::null_mut(),
        n_seq_id: ptr::null_mut(),
        seq_id: ptr::null_mut(),
        logits: ptr::null_mut(),
    };

    pub(super) unsafe fn rows<'a>(&self, ctx: &llama_context) -> Result<Rows<'a>> {
        let (model, n_batch) = (ctx.weights()?, ctx.settings.n_batch);
        let count = usize::try_from(self.n_tokens).ok().filter(|it| (1..=n_batch).contains(it));
        let count = count.with_context(|| {
            format!("n_tokens is {}, and must be from 1 to n_batch, {n_batch}", self.n_tokens)
        })?;
        let planes = if self.token.is_null() && model.has_axes() { PLANES } else { 1 };
        // SAFETY: each array is null or as long as `llama_batch` says.
        unsafe {
            let counts = optional(self.n_seq_id, count, "n_seq_id")?;
            let lists = optional(self.seq_id, count, "seq_id")?.iter().enumerate();
            let list = |(row, &list): (usize, &*mut llama_seq_id)| {
                let length = counts.get(row).copied().unwrap_or(1);
                let most = ctx.settings.limits.n_seq_max as i32;
                ensure!((1..=most).contains(&length), "n_seq_id[{row}] is {length} of {most}");
                slice(list, length, "a row of seq_id")
            };
            Ok(Rows {
                tokens: optional(self.token, count, "token")?,
                embeddings: optional(self.embd, count * model.info().input_size, "embd")?,
                positions: optional(self.pos, count * planes, "pos")?,
                sequences: lists.map(list).collect::<Result<_>>()?,
                wanted: optional(self.logits, count, "logits")?,
                is_mutual: false,
            })
        }
    }

    /// False if memory ran out, when some arrays are null.
    fn allocate(&mut self, rows: usize, width: usize, sequences: usize) -> bool {
        match width {
            0 => self.token = zeros(rows),
            _ => self.embd = zeros(rows * width),
        }
        self.pos = zeros(rows * if width == 0 { 1 } else { PLANES });
        (self.n_seq_id, self.logits) = (zeros(rows), zeros(rows));
        // A null after the last list tells `llama_batch_free` how many there are.
        self.seq_id = zeros(rows + 1);
        let has_input = !self.token.is_null() || !self.embd.is_null();
        let lacks_array = self.pos.is_null() || self.n_seq_id.is_null() || self.logits.is_null();
        if !has_input || lacks_array || self.seq_id.is_null() {
            return false;
        }
        (0..rows).all(|row| {
            let list = zeros(sequences);
            // SAFETY: `seq_id` was just made with room for this entry.
            unsafe { self.seq_id.add(row).write(list) };
            !list.is_null()
        })
    }
}

/// Empty if the array is left out.
unsafe fn optional<'a, T>(array: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: the caller vouches for the length.
    unsafe { slice(array, if array.is_null() { 0 } else { length }, name) }
}

/// From C's allocator, since callers free and replace single arrays.
fn zeros<T>(count: usize) -> *mut T {
    // SAFETY: `calloc` takes any size, and checks the product.
    unsafe { libc::calloc(count.max(1), size_of::<T>()) }.cast()
}

/// A batch that borrows `tokens`: sequence 0, following positions, and the last row's output.
#[unsafe(no_mangle)]
pub extern "C" fn llama_batch_get_one(tokens: *mut llama_token, n_tokens: i32) -> llama_batch {
    llama_batch { n_tokens, token: tokens, ..llama_batch::EMPTY }
}

/// An empty batch with room for `n_tokens` rows: tokens if `embd` is 0, or else rows of that width.
/// On failure its arrays are null.
#[unsafe(no_mangle)]
pub extern "C" fn llama_batch_init(n_tokens: i32, embd: i32, n_seq_max: i32) -> llama_batch {
    guard("llama_batch_init", llama_batch::EMPTY, || {
        ensure!(n_tokens.min(embd).min(n_seq_max) >= 0, "a size is negative");
        let mut batch = llama_batch::EMPTY;
        if batch.allocate(n_tokens as usize, embd as usize, n_seq_max as usize) {
            return Ok(batch);
        }
        // SAFETY: its arrays are null or were just allocated.
        unsafe { llama_batch_free(batch) };
        anyhow::bail!("there is no memory for {n_tokens} rows")
    })
}

/// Frees the arrays of a batch from `llama_batch_init`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_batch_free(batch: llama_batch) {
    // SAFETY: each array is null or from C's allocator, and `seq_id` ends in a null.
    unsafe {
        let mut list = batch.seq_id;
        while !list.is_null() && !(*list).is_null() {
            libc::free((*list).cast());
            list = list.add(1);
        }
        libc::free(batch.seq_id.cast());
        libc::free(batch.token.cast());
        libc::free(batch.embd.cast());
        libc::free(batch.pos.cast());
        libc::free(batch.n_seq_id.cast());
        libc::free(batch.logits.cast());
    }
}

//! The operations that a device provides to tokenmill's models.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! The boundary is coarse on purpose: a model names whole operations on buffers that the device
//! owns, so a device may record a step and read back once. Weights live in a [`Backend`] and are
//! shared; each context runs its steps through an [`Executor`] of its own.

mod attention;
mod experts;
mod handle;
mod recurrence;
mod weights;

pub use attention::{
    CacheShape, CacheType, PAGE_TOKENS, Page, Pairing, Placement, Rotary, Scoring, Span,
};
pub use experts::{Experts, Stack};
pub use handle::{Buffer, Cache, Matrix, Vector};
pub use recurrence::{DeltaNet, DeltaShape, MAX_REVOCABLE, StateShape, StateSpan};
pub use weights::{MatrixSource, ReadRows};

use std::ops::Range;

use tokenmill_formats::FormatError;

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("cannot allocate {bytes} bytes for {purpose}")]
    OutOfMemory { bytes: usize, purpose: String },
    /// It was lost, did not answer, or refused the work.
    #[error("{0}")]
    Device(String),
}

/// A device that holds weights.
pub trait Backend: Send + Sync {
    /// Differs between any two devices or kernels that could compute different bits.
    fn identity(&self) -> String;

    /// Reads a matrix into the device's own layout.
    fn matrix(&self, source: &MatrixSource) -> Result<Matrix, BackendError>;

    fn vector(&self, values: Vec<f32>) -> Vector;

    fn executor(&self) -> Box<dyn Executor>;
}

/// One result of a [`Executor::matmul`]: `input x weight^T + bias`.
pub struct Product<'a> {
    pub weight: &'a Matrix,
    pub bias: Option<&'a Vector>,
    pub out: &'a mut Buffer,
    /// Add to what `out` holds instead of replacing it.
    pub accumulate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Silu,
    /// The exact one, with the error function.
    Gelu,
    GeluTanh,
    Relu,
    Tanh,
    Sigmoid,
    /// `x * sigmoid(slope * x)` of `x` up to `limit`. Its factor is held within `limit`, plus one.
    ClampedSwish {
        slope: f32,
        limit: f32,
    },
}

/// Runs operations in order. An operation gives its output buffer the right shape.
///
/// On a CPU each output row has the same bits whatever rows accompany it.
pub trait Executor: Send {
    /// Has later operations use at most so many of the back end's threads. No bit depends on it.
    fn limit_threads(&mut self, _threads: usize) {}

    fn buffer(&mut self) -> Buffer;

    /// One layer's keys and values. On a CPU a page takes up memory once it is written.
    fn cache(
        &mut self,
        shape: CacheShape,
        cache_type: CacheType,
        pages: usize,
    ) -> Result<Cache, BackendError>;

    /// One layer's recurrent states. The operations on pages take a slot of it for a page.
    fn states(&mut self, shape: StateShape, slots: usize) -> Result<Cache, BackendError>;

    fn copy_page(&mut self, cache: &mut Cache, from: Page, to: Page);

    /// Copies a page out, in a layout that only this [`Backend::identity`] understands.
    fn read_page(&mut self, cache: &Cache, page: Page, out: &mut [u8]);

    fn write_page(&mut self, cache: &mut Cache, page: Page, bytes: &[u8]);

    /// Copies out a page's first `rows` slots, or a state with so many revocable rows, in the form
    /// of [`CacheShape::saved_bytes`] or [`StateShape::saved_bytes`].
    fn export_rows(&mut self, cache: &Cache, page: Page, rows: usize, out: &mut [u8]);

    /// Fills a page with what any back end's [`Self::export_rows`] gave.
    fn import_rows(&mut self, cache: &mut Cache, page: Page, rows: usize, bytes: &[u8]);

    /// Looks up one row of `table` per token.
    fn embed(&mut self, table: &Matrix, tokens: &[u32], out: &mut Buffer);

    /// Adds one row of `table` to each row of `out`.
    fn add_embedding(&mut self, table: &Matrix, ids: &[u32], out: &mut Buffer);

    /// Fills `out` with rows of `width` values.
    fn write(&mut self, values: &[f32], width: usize, out: &mut Buffer);

    /// How many rows it has, once the recorded work is done.
    fn height(&self, buffer: &Buffer) -> usize;

    fn width(&self, buffer: &Buffer) -> usize;

    /// Drops all but `rows`, which ascend.
    fn keep_rows(&mut self, buffer: &mut Buffer, rows: &[u32]);

    /// Puts each of `rows` in its place in `out`, or adds it there. The places ascend.
    fn scatter(&mut self, rows: &Buffer, places: &[u32], accumulate: bool, out: &mut Buffer);

    /// Reads the same values as rows of another width, which must divide them evenly.
    fn regroup(&mut self, buffer: &mut Buffer, width: usize);

    /// Copies some columns of every row.
    fn columns(&mut self, input: &Buffer, columns: Range<usize>, out: &mut Buffer);

    /// Puts the rows of two buffers side by side.
    fn join(&mut self, left: &Buffer, right: &Buffer, out: &mut Buffer);

    /// Adds `rows` to `out`, each times its row of `factors`, which has one column.
    fn add(&mut self, rows: &Buffer, factors: Option<&Buffer>, out: &mut Buffer);

    fn scale(&mut self, rows: &mut Buffer, factor: f32);

    /// Treats each run of as many values as `weight` has alone: a row, or a head.
    fn rms_norm(&mut self, input: &Buffer, weight: &Vector, epsilon: f32, out: &mut Buffer);

    /// Treats runs as [`Self::rms_norm`] does.
    fn layer_norm(
        &mut self,
        input: &Buffer,
        weight: &Vector,
        bias: Option<&Vector>,
        epsilon: f32,
        out: &mut Buffer,
    );

    /// Multiplies one input by several weights, preparing it once.
    fn matmul(&mut self, input: &Buffer, products: &mut [Product<'_>]);

    /// Adds `scale * input x down^T x up^T` to `out`, for `rows` only. They ascend.
    fn add_low_rank(
        &mut self,
        input: &Buffer,
        down_up: [&Matrix; 2],
        scale: f32,
        rows: &[u32],
        out: &mut Buffer,
    );

    /// Adds the weighted outputs of each row's experts to `out`. `scores` has one for each expert.
    fn add_experts(&mut self, experts: &Experts, input: &Buffer, scores: &Buffer, out: &mut Buffer);

    /// `rows = activation(rows) * times`
    fn activate(&mut self, activation: Activation, rows: &mut Buffer, times: Option<&Buffer>);

    /// Fills `angles` with what [`Self::rotate`] needs for rows at these positions.
    fn rotary_angles(&mut self, rotary: &Rotary, positions: &[[u32; 3]], angles: &mut Buffer);

    /// Rotates every head of `heads` in place.
    fn rotate(&mut self, rotary: &Rotary, angles: &Buffer, heads: &mut Buffer);

    /// Writes each row's keys and values to its slot.
    fn store(&mut self, keys: &Buffer, values: &Buffer, placement: &Placement, cache: &mut Cache);

    /// Attention of each row over the stored slots of its sequence, up to [`Placement::last_seen`].
    fn attend(
        &mut self,
        queries: &Buffer,
        cache: &Cache,
        placement: &Placement,
        scoring: &Scoring,
        out: &mut Buffer,
    );

    /// Attention of each row over its whole span, given queries, keys and values. Nothing is stored.
    fn attend_within(
        &mut self,
        heads: [&Buffer; 3],
        head_size: usize,
        spans: &[Range<usize>],
        scale: f32,
        out: &mut Buffer,
    );

    /// `inputs` are the channels, and each value head's `a` and `b`: its fade and its strength.
    fn delta_net(
        &mut self,
        net: &DeltaNet,
        inputs: [&Buffer; 3],
        states: &mut Cache,
        spans: &[StateSpan],
        out: &mut Buffer,
    );

    /// Gives each row the row before it in its sequence, and zeros to the very first.
    fn delay(&mut self, input: &Buffer, states: &mut Cache, spans: &[StateSpan], out: &mut Buffer);

    /// Fails for good once an operation has. [`Self::read`] does too, but [`Self::read_page`] and
    /// [`Self::export_rows`] cannot, so ask before trusting their bytes.
    fn health(&self) -> Result<(), BackendError> {
        Ok(())
    }

    /// Waits for the recorded work and lends the buffer's rows.
    fn read<'a>(&'a mut self, buffer: &'a Buffer) -> Result<&'a [f32], BackendError>;

    /// [`Self::read`], which also copies out `others` at no further wait.
    fn read_with<'a>(
        &'a mut self,
        buffer: &'a Buffer,
        others: &mut [(&Buffer, &mut Vec<f32>)],
    ) -> Result<&'a [f32], BackendError> {
        for (other, out) in others {
            self.read(other)?.clone_into(out);
        }
        self.read(buffer)
    }
}

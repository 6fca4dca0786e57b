//! What a grammar looks like to the sampler.

/// Decides which tokens may come next in one sequence. Its errors are for the client to read.
pub trait Constraint: Send + Sync {
    /// Bit `id % 32` of word `id / 32` is set for each token that may come next; ids beyond the
    /// words may not. Once the text is complete, and ever after, only end tokens are allowed.
    /// Asking again before the next [`Self::accept`] is cheap.
    fn allowed(&mut self) -> Result<&[u32], String>;

    fn accept(&mut self, token: u32) -> Result<(), String>;

    /// The usual tokens for the text that must come next, if any must. The model may still spell
    /// that text with other tokens.
    fn forced(&mut self) -> Vec<u32>;

    /// A copy that shares no changing state or lock with this one.
    fn fork(&self) -> Box<dyn Constraint>;
}

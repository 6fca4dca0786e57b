//! Turns a row of logits into a token, and into logprobs.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! A [`Sampler`] runs its stages in this order: grammar mask, bias and bans, penalties,
//! temperature, then top-k, top-p and min-p or else Mirostat, and the draw.
//! The stages work on a list of [`Candidates`], but the list starts with only the tokens that could
//! survive them, so a step costs little more than one pass over the logits.
//!
//! For callers that choose the order themselves there are the separate [`stages`].
//!
//! Wherever two tokens tie, the lower id goes first; in [`stages`], the one that is listed first.

mod bans;
mod candidates;
mod constraint;
mod draw;
mod mirostat;
mod params;
mod penalties;
mod sampler;
mod scan;
mod score;
mod softmax;
pub mod stages;
#[cfg(test)]
mod tests;

pub use candidates::Candidates;
pub use constraint::Constraint;
pub use mirostat::{Mirostat, MirostatVersion};
pub use params::SamplingParams;
pub use sampler::{SampleError, Sampler};
pub use score::{Report, Scored, TokenScores, score};

//! Turns a row of logits into a token, and into logprobs.
//!
//! A [`Sampler`] runs its stages in this order: penalties, temperature, top-k, top-p, min-p, draw.
//! The stages work on a list of [`Candidates`], but the list starts with only the tokens that could
//! survive them, so a step costs little more than one pass over the logits.
//!
//! Wherever two tokens tie, the lower id goes first.

mod candidates;
mod constraint;
mod draw;
mod penalties;
mod sampler;
mod scan;
mod score;
mod softmax;
#[cfg(test)]
mod tests;

pub use candidates::Candidates;
pub use constraint::Constraint;
pub use sampler::{SampleError, Sampler, SamplingParams};
pub use score::{Scored, TokenScores, score};

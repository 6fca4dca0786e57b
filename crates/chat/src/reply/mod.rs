//! The one request and event path.
//!
//! Every protocol translates its input into a [`Request`] and reads the [`Reply`], a stream of
//! [`Delta`]s. A whole reply is that stream folded, so the two can never disagree. The deltas of
//! a choice depend only on its tokens, never on when they arrived.

mod choice;
mod decoder;
mod echo;
mod error;
mod generator;
mod overrides;
mod request;
mod stop;
mod stream;
mod timing;

pub use error::{Failure, GenerateError, OutOfRange};
pub use generator::Generator;
pub use overrides::{DefaultsError, SamplingOverrides};
pub use request::{Prompt, Request};
pub use stream::{Delta, Reply, ScoredToken, Usage, WholeReply};
pub use timing::{Outcome, Timings};
pub use tokenmill_engine::{Finish, Stats, SubmitError};

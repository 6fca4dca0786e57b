//! The one request and event path.
//!
//! Every protocol translates its input into a [`Request`] and reads the [`Reply`], a stream of
//! [`Delta`]s. A whole reply is that stream folded, so the two can never disagree. How a choice is
//! cut into deltas depends only on its tokens, never on when they arrived.

mod choice;
mod decoder;
mod delta;
mod dialect;
mod echo;
mod encode;
mod error;
mod generator;
mod limits;
mod media;
mod outlet;
mod overrides;
mod preferences;
mod replay;
mod request;
mod splitter;
mod stop;
mod stream;
mod submission;
mod timing;
mod turn;

pub use delta::{CallDelta, CallOpening, Delta, Finish, ScoredToken};
pub use dialect::TemplateSettings;
pub(crate) use error::ensure;
pub use error::{Failure, GenerateError, OutOfRange};
pub use generator::Generator;
pub(crate) use limits::check_salt;
pub use media::MAX_MEDIA_PARTS;
pub use overrides::{DefaultsError, SamplingOverrides};
pub use preferences::Preferences;
pub use request::{Prompt, RawReply, Request, Scoring, ThinkingLimit, ToolChoice, ToolUse};
pub use stream::{Reply, Usage, WholeReply};
pub(crate) use timing::Stopwatch;
pub use timing::{Outcome, Timings};
pub use tokenmill_engine::{Adapter, Health, ReplicaStatus, Stats, SubmitError, transfer};
pub use tokenmill_grammar::{Grammar, Structure};
pub use tokenmill_tools::{Detection, FORMATS, Format};

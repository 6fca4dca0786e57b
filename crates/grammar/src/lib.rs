//! Structured output: schemas, patterns and grammars become masks over a model's tokens.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! llguidance parses and computes the masks. Everything that a client wrote is first checked and
//! rewritten here, because llguidance recurses and copies without bound on some inputs, and some
//! of its errors do not say where the fault is.

mod cache;
mod compiler;
mod error;
mod expressions;
mod gbnf;
mod grammar;
mod lark;
mod limits;
mod matcher;
mod pattern;
mod schema;
mod shape;
mod stage;
mod tags;
mod vocabulary;

pub use compiler::Compiler;
pub use error::GrammarError;
pub use grammar::{Grammar, Structure};
pub use lark::quote;
pub use matcher::Matcher;
pub use schema::{Unenforceable, enforceable, list};
pub use stage::{GrammarStage, Triggers};

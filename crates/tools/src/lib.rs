//! Tool calls and thinking, as each family of models writes them.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! A model's [`Syntax`] is found once from its template. A [`Parser`] then splits each reply.

pub mod constraint;
mod detect;
pub mod format;
pub mod generic;
mod parser;
mod syntax;
mod tool;

pub use detect::{Detection, Trial};
pub use format::{FORMATS, Format, Thinking};
pub use parser::{Parser, Piece};
pub use syntax::{Start, Syntax};
pub use tool::{InvalidTool, Tool};

//! The public Rust interface. It only translates: the work is done by what the command uses.

pub mod builder;
pub mod context;
pub mod embed;
pub mod error;
pub mod message;
pub mod model;
pub mod reply;
pub mod request;
pub mod step;

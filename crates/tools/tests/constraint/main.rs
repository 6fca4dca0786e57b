//! The constraint, driven as a model would drive it, and read back by the parser.

mod calls;
mod model;
mod schemas;
mod thinking;
mod walks;

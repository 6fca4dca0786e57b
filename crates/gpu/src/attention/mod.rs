//! The operations that mix rows: attention and recurrent layers, with their caches.

mod attend;
pub(crate) mod cache;
mod pages;
mod portable;
mod recurrence;
pub(crate) mod rotary;
mod slots;
mod tiles;

pub(crate) use attend::Attender;

//! The parser, detection and the generic format, on replies written out by hand or drawn at random.

mod detection;
mod faults;
mod generic;
mod model;
mod properties;
mod replies;
mod values;

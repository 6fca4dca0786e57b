//! tokenmill's scheduler.

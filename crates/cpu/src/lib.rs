//! tokenmill's CPU kernels.

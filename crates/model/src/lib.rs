//! tokenmill's architectures, paged memory and synchronous core.

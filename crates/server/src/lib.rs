//! tokenmill's HTTP server.

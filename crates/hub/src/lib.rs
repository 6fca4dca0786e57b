//! Model downloads for tokenmill.

//! The operations that a device provides to tokenmill's models.

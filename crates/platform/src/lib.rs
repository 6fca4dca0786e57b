//! The cores and memory that tokenmill may use.

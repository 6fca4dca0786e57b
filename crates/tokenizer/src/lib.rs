//! Tokenizers from GGUF files and model folders for tokenmill.

//! Sampler stages and logprobs for tokenmill.

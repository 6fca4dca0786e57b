mod logits;
mod pooling;
mod refusals;
mod support;

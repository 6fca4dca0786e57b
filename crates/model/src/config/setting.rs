//! The settings that most architectures have.

use super::Names;

pub(crate) const HIDDEN_SIZE: Names = ["hidden_size", "embedding_length"];
pub(crate) const MLP_SIZE: Names = ["intermediate_size", "feed_forward_length"];
pub(crate) const LAYERS: Names = ["num_hidden_layers", "block_count"];
/// Those of a next-token head. GGUF counts them in [`LAYERS`] too.
pub(crate) const HEAD_LAYERS: Names = ["mtp_num_hidden_layers", "nextn_predict_layers"];
pub(crate) const HEADS: Names = ["num_attention_heads", "attention.head_count"];
pub(crate) const KEY_HEADS: Names = ["num_key_value_heads", "attention.head_count_kv"];
pub(crate) const HEAD_SIZE: Names = ["head_dim", "attention.key_length"];
pub(crate) const POSITIONS: Names = ["max_position_embeddings", "context_length"];
pub(crate) const ACTIVATION: Names = ["hidden_act", "hidden_activation"];
pub(crate) const IS_CAUSAL: Names = ["is_causal", "attention.causal"];

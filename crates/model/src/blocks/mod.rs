//! The parts that architectures are built from.
//!
//! A norm reads `hidden` and writes `normed`. A mixer reads `normed` and adds to `hidden`.

mod attention;
mod delta_net;
mod embeddings;
mod encoder;
mod experts;
mod linear;
mod long_rope;
mod mlp;
mod next_token;
mod norm;
mod per_layer;
mod rope;
mod shared_expert;
mod side_experts;
mod whole_attention;
mod windows;

use std::ops::Range;

use tokenmill_backend::{Buffer, Cache, Executor, Placement, StateSpan};

pub(crate) use attention::{Attention, Heads};
pub(crate) use delta_net::GatedDeltaNet;
pub(crate) use embeddings::Embeddings;
pub(crate) use encoder::{Encoder, EncoderLayer};
pub(crate) use experts::Moe;
pub(crate) use linear::{Linear, Runner};
pub(crate) use long_rope::LongRope;
pub(crate) use mlp::Mlp;
pub(crate) use next_token::HeadInput;
pub use next_token::has_next_token_head;
pub(crate) use norm::{LayerNorm, RmsNorm};
pub(crate) use per_layer::{PerLayerEmbeddings, PerLayerInput, PerLayerSizes, per_layer_inputs};
pub use rope::RopeSettings;
pub(crate) use rope::{
    DIVISORS, interleaved_axes, local_rotary, longest_context, original_context, rotary,
    unscaled_rotary,
};
pub(crate) use shared_expert::SharedExpert;
pub(crate) use side_experts::SideExperts;
pub(crate) use whole_attention::WholeAttention;
pub(crate) use windows::{Windows, alternating_windows};

/// Everything that a step writes. It is kept between steps, so that none has to allocate.
pub(crate) struct Workspace {
    pub executor: Runner,
    /// One for each of the architecture's layer states.
    pub caches: Vec<Cache>,
    /// The most tokens in a sequence, if the model or the context was given a limit.
    pub served: Option<usize>,
    pub placement: Placement,
    pub window_placement: Placement,
    pub state_spans: Vec<StateSpan>,
    /// The rows of each of an encoder's inputs.
    inputs: Vec<Range<usize>>,
    /// Rows to look up in a table.
    pub ids: Vec<u32>,
    /// The embeddings that the batch brought.
    media: Buffer,
    pub angles: Buffer,
    /// For a model whose windowed layers rotate differently.
    pub local_angles: Buffer,
    /// The residual stream.
    pub hidden: Buffer,
    pub logits: Buffer,
    pub normed: Buffer,
    /// A mixer's own, until it is done.
    pub scratch: [Buffer; 8],
    /// An architecture's own, which last from layer to layer.
    pub spare: [Buffer; 4],
}

impl Workspace {
    pub fn new(mut executor: Box<dyn Executor>, caches: Vec<Cache>) -> Self {
        Self {
            caches,
            served: None,
            placement: Placement::default(),
            window_placement: Placement::default(),
            state_spans: Vec::new(),
            inputs: Vec::new(),
            ids: Vec::new(),
            media: executor.buffer(),
            angles: executor.buffer(),
            local_angles: executor.buffer(),
            hidden: executor.buffer(),
            logits: executor.buffer(),
            normed: executor.buffer(),
            scratch: std::array::from_fn(|_| executor.buffer()),
            spare: std::array::from_fn(|_| executor.buffer()),
            executor: Runner::new(executor),
        }
    }
}

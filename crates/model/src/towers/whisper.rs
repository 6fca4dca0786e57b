//! Qwen2-Audio: Whisper's encoder, the mean of each pair of positions, and a projection.
//!
//! The reference pads every sound to the whole window and hides the padding from attention, so
//! leaving it out gives the same rows. Only the convolutions look into it, by one frame.

use serde_json::json;
use tokenmill_backend::{Activation, Matrix};

use super::block::{Block, Shape};
use super::{EncodeError, Loaded, Network, Pass, TowerFamily, TowerInfo, TowerInput};
use crate::LoadError;
use crate::blocks::{LayerNorm, Linear, WholeAttention, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;

/// Frames that a convolution sees.
const TAPS: usize = 3;
/// Frames to a position, and positions to a row.
const STRIDE: usize = 2;
const POOLED: usize = 2;

struct Whisper {
    /// The mel bands, and the most frames.
    size: [usize; 2],
    width: usize,
    convolutions: [Linear; 2],
    positions: Matrix,
    blocks: Vec<Block>,
    norm: LayerNorm,
    projection: Linear,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Loaded, LoadError> {
    const POSITIONS: Names = ["embed_positions", "position_embd"];
    let defaults = json!({
        "hidden_size": 4096,
        "audio_config": {
            "num_mel_bins": 128, "d_model": 1280, "encoder_layers": 32, "encoder_ffn_dim": 5120,
            "encoder_attention_heads": 20, "max_source_positions": 1500,
        },
    });
    let config = config.with_defaults(&defaults);
    let shape @ Shape { width, epsilon, .. } = shape(config)?;
    let hidden = config.size(["hidden_size", "audio.projection_dim"])?;
    let bands = config.size(["audio_config.num_mel_bins", "audio.num_mel_bins"])?;

    let projector = ["model.multi_modal_projector.", "multi_modal_projector.", "mm.a."];
    let projector = weights.under(&projector).sensitive();
    let weights = weights.under(&["model.audio_tower.", "audio_tower.", "a."]);
    let positions = config.optional_size(["audio_config.max_source_positions", ""])?;
    let positions = positions.map_or_else(|| weights.rows(POSITIONS), Ok)?;
    let convolution = |names, channels| {
        let kernel = weights.floats(names, "weight", &[width, channels, TAPS])?;
        let column: &[usize] = if config.is_gguf() { &[width, 1] } else { &[width] };
        let bias = weights.keep(weights.floats(names, "bias", column)?);
        Linear::of(weights.exact(), &kernel, width, Some(bias))
    };
    let network = Whisper {
        size: [bands, STRIDE * positions],
        width,
        convolutions: [
            convolution(["conv1", "conv1d.1"], bands)?,
            convolution(["conv2", "conv1d.2"], width)?,
        ],
        positions: weights.exact().matrix(POSITIONS, positions, width)?,
        blocks: Block::load_all(weights, "layers", shape)?,
        norm: LayerNorm::with_epsilon(weights, ["layer_norm", "post_ln"], width, epsilon)?,
        projection: Linear::load(projector, ["linear", "fc"], [hidden, width], Some(true))?,
    };
    let info = TowerInfo {
        family: TowerFamily::Qwen2Audio,
        hidden_size: hidden,
        row_width: hidden,
        is_causal: true,
        input_size: Some(network.size),
        patch_size: STRIDE,
        merge_size: POOLED,
        temporal_patch_size: 1,
        work_bytes_per_row: POOLED * (shape.work_bytes() + 2 * TAPS * width * size_of::<f32>()),
        parameters: 0,
        weight_bytes: 0,
    };
    Ok((info, Box::new(network)))
}

fn shape(config: Config) -> Result<Shape, LoadError> {
    const HEADS: Names = ["audio_config.encoder_attention_heads", "audio.attention.head_count"];
    let width = config.size(["audio_config.d_model", "audio.embedding_length"])?;
    let [_, head_size] = WholeAttention::heads(config, HEADS, width)?;
    // transformers makes no use of the first two, and keeps the third as a copy of the depth.
    config.ignore(["audio_config.scale_embedding", ""]);
    config.ignore(["audio_config.encoder_layerdrop", ""]);
    config.ignore(["audio_config.num_hidden_layers", ""]);
    Ok(Shape {
        width,
        inner: config.size(["audio_config.encoder_ffn_dim", "audio.feed_forward_length"])?,
        head_size,
        depth: config.size(["audio_config.encoder_layers", "audio.block_count"])?,
        epsilon: config.positive(["", "audio.attention.layer_norm_epsilon"])?.unwrap_or(1e-5),
        activation: config
            .activation(["audio_config.activation_function", ""], Activation::Gelu)?,
    })
}

/// For each of the `centres`, every channel's values around it. Before the first frame is zero.
fn unfold(
    centres: impl ExactSizeIterator<Item = usize>,
    channels: usize,
    value: impl Fn(usize, usize) -> f32,
) -> Vec<f32> {
    let mut rows = Vec::with_capacity(centres.len() * channels * TAPS);
    for frame in centres {
        for channel in 0..channels {
            let before = frame.checked_sub(1).map_or(0.0, |frame| value(channel, frame));
            rows.extend([before, value(channel, frame), value(channel, frame + 1)]);
        }
    }
    rows
}

impl Whisper {
    /// From unfolded frames to `hidden`.
    fn convolve(&self, index: usize, rows: &[f32], channels: usize, work: &mut Workspace) {
        let Workspace { executor, hidden, scratch: [unfolded, ..], .. } = work;
        executor.write(rows, channels * TAPS, unfolded);
        executor.project(unfolded, [self.convolutions[index].writing(hidden)]);
        executor.activate(Activation::Gelu, hidden, None);
    }

    /// A last position that has no partner was attended to, and gives no row.
    fn pool(&self, positions: &[u32], work: &mut Workspace) {
        let Workspace { executor, hidden, normed, scratch: [second, ..], .. } = work;
        executor.keep_rows(hidden, &positions[..positions.len() / POOLED * POOLED]);
        executor.regroup(hidden, POOLED * self.width);
        executor.columns(hidden, 0..self.width, normed);
        executor.columns(hidden, self.width..POOLED * self.width, second);
        executor.add(second, None, normed);
        executor.scale(normed, 1.0 / POOLED as f32);
        std::mem::swap(hidden, normed);
    }
}

impl Network for Whisper {
    /// The input has two frames for each position, and then the one that follows them.
    fn encode(
        &self,
        input: &TowerInput,
        pass: &mut Pass,
        out: &mut Vec<f32>,
    ) -> Result<(), EncodeError> {
        let ([bands, window], frames, width) = (self.size, input.size[2], self.width);
        let (heard, least) = (frames - 1, STRIDE * POOLED);
        let fits = heard.is_multiple_of(STRIDE) && (least..=window).contains(&heard);
        if input.size[..2] != [1, bands] || !fits {
            let range = format!("{} to {}", least + 1, window + 1);
            return Err(input.refuse(format!("it takes {bands} bands and an odd {range} frames")));
        }
        pass.go_on()?;
        let work = &mut *pass.work;
        let mel = |band: usize, frame: usize| input.values[band * frames + frame];
        self.convolve(0, &unfold(0..heard, bands, mel), bands, work);
        let first = work.executor.read(&work.hidden)?;
        let feature = |channel: usize, frame: usize| first[frame * width + channel];
        let unfolded = unfold((0..heard).step_by(STRIDE), width, feature);
        self.convolve(1, &unfolded, width, work);
        let positions: Vec<_> = (0..(heard / STRIDE) as u32).collect();
        work.executor.add_embedding(&self.positions, &positions, &mut work.hidden);
        self.blocks.iter().try_for_each(|block| block.apply(None, pass))?;
        let work = &mut *pass.work;
        self.pool(&positions, work);
        self.norm.apply(work);
        work.executor.project(&work.normed, [self.projection.writing(&mut work.hidden)]);
        out.extend_from_slice(work.executor.read(&work.hidden)?);
        Ok(())
    }
}

//! The gated DeltaNet: a mixer whose state does not grow with the sequence.

use tokenmill_backend::{Activation, DeltaNet, DeltaShape, StateShape};

use super::{Linear, RmsNorm, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;
use crate::{LayerState, LoadError};

pub(crate) struct GatedDeltaNet {
    channels: Linear,
    gate: Linear,
    fade: Linear,
    strength: Linear,
    net: DeltaNet,
    norm: RmsNorm,
    output: Linear,
}

impl GatedDeltaNet {
    pub fn shape(config: Config) -> Result<DeltaShape, LoadError> {
        const KEY_HEADS: Names = ["linear_num_key_heads", "ssm.group_count"];
        // GGUF gives the size of all value heads together.
        const VALUES: Names = ["linear_value_head_dim", "ssm.inner_size"];
        let value_heads = config.size(["linear_num_value_heads", "ssm.time_step_rank"])?;
        let (key_heads, values) = (config.size(KEY_HEADS)?, config.size(VALUES)?);
        if !value_heads.is_multiple_of(key_heads) {
            let problem =
                format!("is {key_heads}, which does not divide {value_heads} value heads");
            return Err(config.invalid(KEY_HEADS, problem));
        }
        if config.is_gguf() && !values.is_multiple_of(value_heads) {
            let problem = format!("is {values}, which {value_heads} value heads cannot share");
            return Err(config.invalid(VALUES, problem));
        }
        Ok(DeltaShape {
            key_heads,
            key_size: config.size(["linear_key_head_dim", "ssm.state_size"])?,
            value_heads,
            value_size: if config.is_gguf() { values / value_heads } else { values },
            taps: config.size(["linear_conv_kernel_dim", "ssm.conv_kernel"])?,
        })
    }

    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        const CONVOLUTION: Names = ["linear_attn.conv1d", "ssm_conv1d"];
        let (shape, epsilon) = (Self::shape(config)?, RmsNorm::epsilon(config)?);
        let DeltaShape { value_heads: heads, value_size, taps, .. } = shape;
        let (width, values) = (shape.channels(), heads * value_size);
        let [channels, gate] = pair(
            weights,
            [["linear_attn.in_proj_qkv", "attn_qkv"], ["linear_attn.in_proj_z", "attn_gate"]],
            "attn_qkv_gate",
            [width, values],
            hidden,
        )?;
        let [strength, fade] = pair(
            weights.exact(),
            [["linear_attn.in_proj_b", "ssm_beta"], ["linear_attn.in_proj_a", "ssm_alpha"]],
            "ssm_beta_alpha",
            [heads, heads],
            hidden,
        )?;

        let stored: &[_] = if config.is_gguf() { &[width, taps] } else { &[width, 1, taps] };
        let by_channel = weights.floats(CONVOLUTION, "weight", stored)?;
        let by_tap = (0..taps).flat_map(|tap| by_channel.iter().skip(tap).step_by(taps));
        let mut rates = weights.floats(["linear_attn.A_log", "ssm_a"], "", &[heads])?;
        if !config.is_gguf() {
            rates.iter_mut().for_each(|rate| *rate = -rate.exp());
        }
        let net = DeltaNet {
            shape,
            convolution: weights.keep(by_tap.copied().collect()),
            rates: weights.keep(rates),
            biases: weights.vector(["linear_attn.dt_bias", "ssm_dt.bias"], "", heads)?,
            // The GGUF converter reorders the value heads in every tensor.
            is_tiled: config.is_gguf(),
        };
        let norm = RmsNorm::load(weights, ["linear_attn.norm", "ssm_norm"], value_size, epsilon)?;
        let names = ["linear_attn.out_proj", "ssm_out"];
        let output = Linear::load(weights, names, [hidden, values], Some(false))?;
        Ok(Self { channels, gate, fade, strength, net, norm, output })
    }

    pub fn state(&self) -> LayerState {
        LayerState::Recurrent(StateShape::Delta(self.net.shape))
    }

    /// `cache` is an index into the workspace's `caches`.
    pub fn apply(&self, cache: usize, work: &mut Workspace) {
        let Workspace { executor, caches, state_spans, hidden, normed, scratch, .. } = work;
        let [channels, gates, fades, strengths, heads, spare, ..] = scratch;
        let terms = [
            self.channels.writing(channels),
            self.gate.writing(gates),
            self.fade.writing(fades),
            self.strength.writing(strengths),
        ];
        executor.project(normed, terms);
        let inputs = [&*channels, fades, strengths];
        executor.delta_net(&self.net, inputs, &mut caches[cache], state_spans, heads);
        self.norm.write(executor, heads, spare);
        executor.activate(Activation::Silu, gates, Some(spare));
        executor.project(gates, [self.output.adding_to(hidden)]);
    }
}

/// Two projections, which newer GGUF files keep in the one tensor `joined`.
fn pair(
    weights: Weights,
    names: [Names; 2],
    joined: &'static str,
    rows: [usize; 2],
    hidden: usize,
) -> Result<[Linear; 2], LoadError> {
    let is_joined = weights.has(["", joined], "weight")?;
    let load = |index: usize| {
        let (mut weights, mut names) = (weights, names[index]);
        if is_joined {
            weights = weights.rows_from(index * rows[0], rows[0] + rows[1]).unfused(names);
            names[1] = joined;
        }
        Linear::load(weights, names, [rows[index], hidden], Some(false))
    };
    Ok([load(0)?, load(1)?])
}

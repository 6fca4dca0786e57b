//! How Gemma 4's layers differ from each other, which each kind of file says in its own way.

use serde_json::Value;

use crate::LoadError;
use crate::blocks::{Attention, Heads, alternating_windows};
use crate::config::{Config, Names, as_size, setting};
use crate::weights::Weights;

const OVERRIDES: Names = ["per_layer_config", ""];
const SHARING: Names = ["num_kv_shared_layers", "attention.shared_kv_layers"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keys {
    Own,
    /// One projection gives both keys and values.
    AlsoValues,
    /// Those of an earlier layer.
    Shared(usize),
}

pub(super) struct Plan {
    pub window: Option<usize>,
    pub heads: Heads,
    pub keys: Keys,
    /// The width of the MLP.
    pub inner: usize,
}

impl Plan {
    pub fn read(config: Config, weights: Weights) -> Result<Vec<Self>, LoadError> {
        let depth = config.size(setting::LAYERS)?;
        let mut windows = alternating_windows(config, depth, 6)?;
        // As in transformers, whatever the list says.
        windows[depth - 1] = None;
        let storing = depth.saturating_sub(config.token(SHARING)?.unwrap_or(0) as usize);
        let is_double = config.flag(["use_double_wide_mlp", ""])? == Some(true);
        let global = weights.layer(windows.iter().take_while(|window| window.is_some()).count());
        let keys_are_values = match config.is_gguf() {
            true => {
                global.has(Attention::KEY, "weight")? && !global.has(Attention::VALUE, "weight")?
            }
            false => config.flag(["attention_k_eq_v", ""])? == Some(true),
        };

        let mut plans: Vec<Self> = Vec::new();
        for (index, &window) in windows.iter().enumerate() {
            let heads = heads(config, index, window.is_some(), keys_are_values)?;
            let alike = plans[..index.min(storing)].iter().rposition(|it| it.window == window);
            if alike.is_some_and(|alike| plans[alike].heads != heads) {
                let problem = format!("gives layer {index} other heads than others of its kind");
                return Err(config.invalid([OVERRIDES[0], setting::KEY_HEADS[1]], problem));
            }
            let keys = match alike {
                Some(source) if index >= storing => Keys::Shared(source),
                None if index >= storing => {
                    let problem = format!("leaves no layer of its kind for layer {index} to share");
                    return Err(config.invalid(SHARING, problem));
                }
                _ if keys_are_values && window.is_none() => Keys::AlsoValues,
                _ => Keys::Own,
            };
            let inner = size_at(config, setting::MLP_SIZE, index)?;
            let inner = if is_double && index >= storing { 2 * inner } else { inner };
            plans.push(Self { window, heads, keys, inner });
        }
        Ok(plans)
    }
}

fn heads(
    config: Config,
    index: usize,
    is_local: bool,
    keys_are_values: bool,
) -> Result<Heads, LoadError> {
    let queries = config.size(setting::HEADS)?;
    let (mut size_names, value_size) = match is_local {
        true => (["head_dim", "attention.key_length_swa"], "attention.value_length_swa"),
        false => (setting::HEAD_SIZE, "attention.value_length"),
    };
    let (mut keys, mut size) =
        (size_at(config, setting::KEY_HEADS, index)?, config.size(size_names)?);
    let global_keys = config.optional_size(["num_global_key_value_heads", ""])?;
    let global_size = config.optional_size(["global_head_dim", ""])?;
    if let Some(overrides) = config.read(OVERRIDES, "an object", |it| it.as_object().cloned())? {
        let own = overrides.iter().filter(|(layer, _)| layer.parse() == Ok(index));
        for (name, value) in own.filter_map(|(_, settings)| settings.as_object()).flatten() {
            match (name.as_str(), as_size(value)) {
                ("head_dim", Some(value)) => (size, size_names) = (value, OVERRIDES),
                ("num_key_value_heads", Some(value)) => keys = value,
                _ => {
                    let problem =
                        format!("sets {name:.120?} of layer {index} in an unsupported way");
                    return Err(config.invalid(OVERRIDES, problem));
                }
            }
        }
    } else if !is_local {
        keys = global_keys.filter(|_| keys_are_values).unwrap_or(keys);
        (size, size_names[0]) = (global_size.unwrap_or(size), "global_head_dim");
    }
    config.require(["", value_size], &[size.into()])?;
    Heads { queries, keys, size }.checked(config, size_names)
}

/// A size that GGUF may list for each layer.
fn size_at(config: Config, names: Names, index: usize) -> Result<usize, LoadError> {
    match config.value(names) {
        Some(Value::Array(sizes)) => sizes.get(index).and_then(as_size).ok_or_else(|| {
            config.invalid(names, format!("lists no usable size for layer {index}"))
        }),
        _ => config.size(names),
    }
}

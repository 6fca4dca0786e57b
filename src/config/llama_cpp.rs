//! What the settings of llama-cpp-python's server mean here. Those that are spelt and meant as ours,
//! such as `port`, `seed` and `chat_format`, need no translation.

use anyhow::{Result, ensure};
use serde_json::Value;
use tokenmill_engine::MAX_DRAFT_TOKENS;

use super::layer::Given;
use crate::load::PROMPT_LOOKUP;

const SHARED: [&str; 8] = [
    "host",
    "port",
    "api_key",
    "model",
    "hf_model_repo_id",
    "seed",
    "chat_format",
    "chat_template_kwargs",
];

const RENAMED: [[&str; 2]; 3] =
    [["model_alias", "alias"], ["ssl_certfile", "tls_cert"], ["ssl_keyfile", "tls_key"]];

/// Those that [`translate`] has a rule for.
const CONVERTED: [&str; 13] = [
    "n_gpu_layers",
    "clip_model_path",
    "lora_path",
    "embedding",
    "n_ctx",
    "n_threads",
    "draft_model",
    "draft_model_num_pred_tokens",
    "type_k",
    "type_v",
    "cache_type",
    "rope_freq_base",
    "rope_freq_scale",
];

const CACHING: &str = "prompts are always cached. See --cache-memory and --disk-cache";

/// Settings that have no meaning here, by the reason.
const NO_EFFECT: [(&str, &[&str]); 10] = [
    (
        "layers are divided among this machine's GPUs by their free memory. See --device",
        &["split_mode", "main_gpu", "tensor_split", "offload_kqv", "rpc_servers"],
    ),
    ("the weights are always read into memory", &["use_mmap", "use_mlock", "vocab_only"]),
    (
        "the engine chooses its own batches and kernels",
        &[
            "n_batch",
            "n_ubatch",
            "n_threads_batch",
            "mul_mat_q",
            "flash_attn",
            "numa",
            "logits_all",
        ],
    ),
    (CACHING, &["cache", "cache_size"]),
    ("penalties always count all earlier tokens", &["last_n_tokens_size"]),
    ("requests run side by side", &["interrupt_requests"]),
    ("streams always send keep-alive comments", &["disable_ping_events"]),
    ("routes are served from /, so a proxy must strip its prefix", &["root_path"]),
    ("an adapter is computed beside the weights, whatever their type", &["lora_base"]),
    ("see --log-level", &["verbose"]),
];

pub const ROPE: &str = "RoPE always follows the model's files";
const TOKENIZER: &str = "the tokenizer is always the model's own. See --chat-template";

/// Settings that would change replies, each with the value that asks for nothing.
const UNSUPPORTED: [(&str, Option<f64>, &str); 9] = [
    ("kv_overrides", None, "a model's metadata cannot be changed"),
    ("hf_tokenizer_config_path", None, TOKENIZER),
    ("hf_pretrained_model_name_or_path", None, TOKENIZER),
    ("rope_scaling_type", Some(-1.0), ROPE),
    ("yarn_ext_factor", Some(-1.0), ROPE),
    ("yarn_attn_factor", Some(1.0), ROPE),
    ("yarn_beta_fast", Some(32.0), ROPE),
    ("yarn_beta_slow", Some(1.0), ROPE),
    ("yarn_orig_ctx", Some(0.0), ROPE),
];

/// Flags that take any number of values.
pub const LISTS: [&str; 2] = ["tensor_split", "kv_overrides"];

pub fn keys() -> impl Iterator<Item = &'static str> {
    let no_effect = NO_EFFECT.into_iter().flat_map(|(_, keys)| keys).copied();
    let unsupported = UNSUPPORTED.map(|(key, ..)| key);
    RENAMED.map(|[key, _]| key).into_iter().chain(CONVERTED).chain(no_effect).chain(unsupported)
}

pub fn has(key: &str) -> bool {
    SHARED.contains(&key) || keys().any(|its| its == key)
}

/// Whether whoever wrote `key` had llama-cpp-python in mind.
pub fn is_telling(key: &str) -> bool {
    key == "hf_model_repo_id" || (key != "cache_type" && keys().any(|its| its == key))
}

pub enum Translation {
    /// It is not llama-cpp-python's.
    Ours,
    /// One of our settings. Null asks for its default.
    Becomes(&'static str, Value),
    /// The nearest that one of our settings comes, and a warning that says so.
    Approximates(&'static str, Value, &'static str),
    /// It asks for what happens anyway, or its neighbour's translation stands for both.
    Covered,
    NoEffect(&'static str),
}

/// `neighbours` are all the settings from the same source.
pub fn translate(given: &Given, neighbours: &[Given]) -> Result<Translation> {
    use Translation::{Approximates, Becomes, Covered, NoEffect, Ours};
    let (key, value) = (given.key.as_str(), &given.value);
    if let Some([_, ours]) = RENAMED.iter().find(|[theirs, _]| *theirs == key) {
        return Ok(Becomes(ours, if value == "" { Value::Null } else { value.clone() }));
    }
    if let Some((reason, _)) = NO_EFFECT.iter().find(|(_, keys)| keys.contains(&key)) {
        return Ok(NoEffect(reason));
    }
    if let Some(&(_, neutral, reason)) = UNSUPPORTED.iter().find(|(theirs, ..)| *theirs == key) {
        let is_empty = value == "" || value.as_array().is_some_and(Vec::is_empty);
        let is_neutral = is_empty || (neutral.is_some() && number(value) == neutral);
        ensure!(is_neutral, given.error(format_args!("{reason}. Leave the setting out")));
        return Ok(NoEffect(reason));
    }

    let neighbour = |key: &str| neighbours.iter().find(|given| given.key == key);
    Ok(match key {
        "embedding" if is_on(value) => Covered,
        "embedding" => NoEffect("every model that can make embeddings serves them"),
        "clip_model_path" => match (value.as_str(), neighbour("hf_model_repo_id")) {
            (Some(""), _) => Covered,
            (Some(file), Some(Given { value: Value::String(repository), .. }))
                if !repository.is_empty() =>
            {
                Becomes("mmproj", format!("{repository}:{file}").into())
            }
            _ => Becomes("mmproj", value.clone()),
        },
        "lora_path" => match value.as_str() {
            Some("") => Covered,
            // An adapter with no name, even if its path has an equals sign.
            Some(path) => Becomes("lora", format!("={path}").into()),
            None => return Err(given.error("give a path, in quotes")),
        },
        "n_gpu_layers" if number(value) == Some(-1.0) => Becomes("gpu_layers", Value::Null),
        "n_gpu_layers" => Becomes("gpu_layers", value.clone()),
        "n_ctx" if number(value) == Some(0.0) => Becomes("ctx", Value::Null),
        "n_ctx" => Becomes("ctx", value.clone()),
        "n_threads" if number(value) == Some(-1.0) => {
            Becomes("threads", tokenmill_platform::max_threads().into())
        }
        "n_threads" => Becomes("threads", value.clone()),
        "draft_model" => {
            let advice = "give prompt-lookup-decoding, or name a model with --draft";
            ensure!(value == "prompt-lookup-decoding", given.error(advice));
            Becomes("draft", PROMPT_LOOKUP.into())
        }
        "draft_model_num_pred_tokens" => match neighbour("draft_model") {
            None => NoEffect("there is no draft_model beside it"),
            Some(_) if number(value) > Some(MAX_DRAFT_TOKENS as f64) => {
                Becomes("draft_tokens", MAX_DRAFT_TOKENS.into())
            }
            Some(_) => Becomes("draft_tokens", value.clone()),
        },
        "type_v" if neighbour("type_k").is_some() => Covered,
        "type_k" | "type_v" => {
            // GGML's numbers: 1 is F16, the default, and 8 is Q8_0. 0 and 30 are the other floats.
            let of = |key| neighbour(key).map_or(Some(1.0), |given| number(&given.value));
            match ["type_k", "type_v"].map(of) {
                [Some(1.0), Some(1.0)] => Becomes("cache_type", "f16".into()),
                [Some(8.0), Some(8.0)] => Becomes("cache_type", "int8".into()),
                [None, _] | [_, None] => {
                    return Err(given.error("give type_k and type_v as numbers, such as 1 or 8"));
                }
                [Some(0.0 | 1.0 | 30.0), _] | [_, Some(0.0 | 1.0 | 30.0)] => {
                    Approximates("cache_type", "f16".into(), "type_k and type_v both become f16")
                }
                _ => {
                    Approximates("cache_type", "int8".into(), "type_k and type_v both become int8")
                }
            }
        }
        "rope_freq_base" | "rope_freq_scale" if number(value) == Some(0.0) => NoEffect(ROPE),
        "cache_type" if value == "ram" || value == "disk" => NoEffect(CACHING),
        "chat_format" if value == "chat_template.default" => Becomes("chat_format", Value::Null),
        _ => Ours,
    })
}

/// As pydantic reads a boolean.
fn is_on(value: &Value) -> bool {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    ["true", "t", "yes", "y", "on", "1"].contains(&text.as_str())
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

//! Models that cannot be run rightly are refused, with the cause.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{fixture, load};
use tokenmill_cpu::Cpu;
use tokenmill_model::LoadOptions;

fn refusal(path: &std::path::Path) -> Option<String> {
    load(path, Cpu::new(1), &LoadOptions::default()).err().map(|error| error.to_string())
}

fn refusal_with(key: &str, value: Value) -> String {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixture("llama/hf")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config[key] = value;
    fs::write(path, config.to_string()).unwrap();
    refusal(folder.path()).unwrap_or_else(|| panic!("a model with a bad `{key}` loaded"))
}

#[test]
fn bad_settings_are_named() {
    for (key, value, words) in [
        ("model_type", json!("mamba"), "\"mamba\" is not supported; supported: llama"),
        ("model_type", json!(null), "`model_type` is missing"),
        ("num_attention_heads", json!(0), "`num_attention_heads` must be a whole number"),
        ("num_key_value_heads", json!(7), "`num_key_value_heads` is 7"),
        ("hidden_size", json!(u64::MAX), "`hidden_size` must be"),
        ("hidden_size", json!("wide"), "`hidden_size` must be"),
        ("head_dim", json!(1 << 26), "`model.layers.0.self_attn.q_proj.weight` has shape"),
        ("intermediate_size", json!(17), "`model.layers.0.mlp.gate_proj.weight` has shape"),
        ("num_hidden_layers", json!(1 << 26), "has no tensor `model.layers."),
        ("num_hidden_layers", json!(1), "\"model.layers.1."),
        ("attention_bias", json!(true), "no tensor `model.layers.0.self_attn.q_proj.bias`"),
        ("hidden_act", json!("gelu"), "`hidden_act` is \"gelu\""),
        ("rms_norm_eps", json!(-1), "`rms_norm_eps` must be a number above 0"),
        (
            "rope_scaling",
            json!({"type": "dynamic", "factor": 2}),
            "`rope_scaling.type` is \"dynamic\"",
        ),
        ("rope_scaling", json!({"type": "yarn"}), "`rope_scaling.factor` is missing"),
        ("quantization_config", json!({"quant_method": "awq"}), "awq"),
    ] {
        let message = refusal_with(key, value);
        assert!(message.contains(words), "{key}: {message}");
    }
}

#[test]
fn bad_gguf_settings_are_named() {
    let original = fs::read(fixture("llama/model.gguf")).unwrap();
    let file = tempfile::NamedTempFile::with_suffix(".gguf").unwrap();
    for key in
        ["attention.head_count", "attention.head_count_kv", "block_count", "embedding_length"]
    {
        // The key is followed by its type, u32, and then its value.
        let needle = [format!("llama.{key}").as_bytes(), &4u32.to_le_bytes()].concat();
        let at = original.windows(needle.len()).position(|bytes| bytes == needle).unwrap();
        for value in [0, u32::MAX] {
            let mut bytes = original.clone();
            bytes[at + needle.len()..][..4].copy_from_slice(&value.to_le_bytes());
            fs::write(file.path(), bytes).unwrap();
            let message = refusal(file.path()).unwrap();
            assert!(message.contains(&format!("`llama.{key}` must be")), "{message}");
        }
    }
}

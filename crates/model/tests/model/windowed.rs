//! What is particular to Gemma and gpt-oss.

use std::fs;

use serde_json::json;
use tempfile::NamedTempFile;
use tokenmill_cpu::Cpu;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{LoadOptions, RopeSettings};

use crate::logits::{all_logits, expected, mean_error};
use crate::support::{edited, fixture, load};

#[test]
fn mxfp4_experts_give_the_same_bits_from_both_formats() {
    let expected = expected("gpt-oss-mxfp4");
    let [folder, gguf] = ["hf", "model.gguf"].map(|file| {
        let path = fixture("gpt-oss-mxfp4").join(file);
        let model = load(&path, Cpu::new(2), &LoadOptions::default()).unwrap();
        assert_eq!(model.info().weight_type, WeightType::Mxfp4);
        all_logits(model, &expected.tokens)
    });
    assert!(folder == gguf);
    // Their input is rounded to eight bits, and transformers' is not.
    let error = mean_error(&folder, &expected);
    assert!(error < 0.02, "{error}");
}

/// A fixture's GGUF file in which a setting or a tensor has lost its name.
fn without(family: &str, name: &[u8]) -> NamedTempFile {
    let mut bytes = fs::read(fixture(family).join("model.gguf")).unwrap();
    let start = bytes.windows(name.len()).position(|bytes| bytes == name).unwrap();
    bytes[start] = b'_';
    let file = NamedTempFile::with_suffix(".gguf").unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn a_gemma_4_file_needs_its_rope_divisors() {
    let file = without("gemma4", b"rope_freqs.weight");
    let error = load(file.path(), Cpu::new(1), &LoadOptions::default()).err().unwrap();
    assert_eq!(error.to_string(), "the model has no tensor `rope_freqs.weight`");
}

#[test]
fn a_gpt_oss_file_that_is_silent_on_truncating_yarn_does_not_truncate() {
    let file = without("gpt-oss", b"gpt-oss.rope.scaling.yarn_truncate");
    let model = load(file.path(), Cpu::new(1), &LoadOptions::default()).unwrap();
    let expected = expected("gpt-oss");
    assert!(mean_error(&all_logits(model, &expected.tokens), &expected) < 0.005);
}

/// Shows that each setting is read, and that the fixtures would notice a mistake about it.
#[test]
fn every_option_moves_the_results() {
    let (local, global) = ("sliding_attention", "full_attention");
    for (family, key, value) in [
        ("gemma3", "sliding_window", json!(41)),
        ("gemma3", "query_pre_attn_scalar", json!(8)),
        ("gemma3", "final_logit_softcapping", json!(null)),
        ("gemma3", "hidden_activation", json!("silu")),
        ("gemma3", "layer_types.6", json!(global)),
        ("gemma3", "rope_parameters.full_attention.factor", json!(8)),
        ("gemma3", "rope_parameters.sliding_attention.rope_theta", json!(10_000)),
        ("gemma3-deep", "text_config.query_pre_attn_scalar", json!(4)),
        ("gemma3-deep", "text_config.rope_scaling", json!(null)),
        ("gemma3-deep", "text_config.rope_theta", json!(100)),
        ("gemma3-deep", "text_config.rope_local_base_freq", json!(100)),
        ("gemma3-deep", "text_config.sliding_window_pattern", json!(5)),
        ("gemma4", "text_config.sliding_window", json!(39)),
        ("gemma4", "text_config.rope_parameters.full_attention.partial_rotary_factor", json!(0.5)),
        ("gemma4-experts", "top_k_experts", json!(3)),
        ("gemma4-experts", "rms_norm_eps", json!(1e-6)),
        ("gpt-oss", "sliding_window", json!(41)),
        ("gpt-oss", "layer_types.1", json!(local)),
        ("gpt-oss", "swiglu_limit", json!(100)),
        ("gpt-oss", "swiglu_alpha", json!(1)),
        ("gpt-oss", "rope_parameters.truncate", json!(true)),
    ] {
        let (folder, expected) = (edited(family, "config.json", key, value), expected(family));
        let model = load(folder.path(), Cpu::new(1), &LoadOptions::default()).unwrap();
        let error = mean_error(&all_logits(model, &expected.tokens), &expected);
        assert!(error > 0.005, "{family}, {key}: {error}");
    }
}

#[test]
fn other_maths_and_impossible_layers_are_refused_by_name() {
    let partial = "rope_parameters.full_attention.partial_rotary_factor";
    for (family, key, value, words) in [
        ("gemma3", "attn_logit_softcapping", json!(50), "`attn_logit_softcapping` is 50"),
        ("gemma3", "use_bidirectional_attention", json!(true), "`use_bidirectional_attention`"),
        ("gemma3", "layer_types.0", json!("chunked_attention"), "`layer_types` must be"),
        ("gemma3", "num_hidden_layers", json!(1 << 26), "`num_hidden_layers` is 67108864"),
        ("gemma3", "num_hidden_layers", json!(3), "lists 7 layers, but there are 3"),
        ("gemma3", "sliding_window", json!(null), "`sliding_window` is missing"),
        ("gemma3", partial, json!(0.5), partial),
        ("gemma4", "text_config.use_bidirectional_attention", json!("all"), "is \"all\""),
        ("gemma4", "text_config.num_kv_shared_layers", json!(5), "for layer 1 to share"),
        ("gemma4", "text_config.num_kv_shared_layers", json!(99), "for layer 0 to share"),
        ("gemma4", "text_config.use_double_wide_mlp", json!(false), "layers.4.mlp.gate_proj"),
        ("gemma4", "text_config.global_head_dim", json!(33), "global_head_dim` comes to 33"),
        ("gemma4", "text_config.vocab_size_per_layer_input", json!(9), "per_layer_input` is 9"),
        ("gemma4", "text_config.per_layer_config", json!({"2": {"head_dim": 8}}), "layer 2 other"),
        ("gemma4-experts", "per_layer_config", json!({"1": {"skip": ["mlp"]}}), "sets \"skip\""),
        ("gemma4-experts", "attention_k_eq_v", json!(false), "layers.1.self_attn.v_proj"),
        ("gemma4-experts", "top_k_experts", json!(6), "`top_k_experts` is 6"),
        ("gpt-oss", "num_local_experts", json!(4), "`model.layers.0.mlp.router.weight` has shape"),
        ("gpt-oss-mxfp4", "intermediate_size", json!(32), "gate_up_proj_blocks` has shape"),
    ] {
        let folder = edited(family, "config.json", key, value);
        let refusal = load(folder.path(), Cpu::new(1), &LoadOptions::default()).err();
        let message = refusal.unwrap_or_else(|| panic!("{family} took a bad `{key}`")).to_string();
        assert!(message.contains(words), "{family}, {key}: {message}");
    }
}

/// The published multimodal Gemma 3 folders leave the base out. These are transformers' defaults.
#[test]
fn rope_settings_that_a_folder_leaves_out_are_its_architectures() {
    for (family, rope, expected) in [
        ("gemma3", json!({"rope_type": "linear", "factor": 8}), (1e6, 1.0 / 8.0)),
        ("gemma3", json!({"rope_theta": 123}), (123.0, 1.0)),
        ("gpt-oss", json!({}), (150_000.0, 1.0 / 32.0)),
    ] {
        let folder = edited(family, "config.json", "rope_parameters", rope);
        let found = RopeSettings::read(&Checkpoint::open(folder.path()).unwrap()).unwrap();
        assert_eq!((found.base, found.scale), expected, "{family}");
    }
}

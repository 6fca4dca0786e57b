//! Models that cannot be run rightly are refused, with the cause.

use std::fs;

use serde_json::{Value, json};
use tokenmill_cpu::Cpu;
use tokenmill_model::LoadOptions;

use crate::support::{edited, fixture, load};

fn refusal(path: &std::path::Path) -> Option<String> {
    load(path, Cpu::new(1), &LoadOptions::default()).err().map(|error| error.to_string())
}

fn refusal_with(family: &str, file: &str, key: &str, value: Value) -> String {
    let folder = edited(family, file, key, value);
    refusal(folder.path()).unwrap_or_else(|| panic!("{family} loaded with a bad `{key}`"))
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
        let message = refusal_with("llama", "config.json", key, value);
        assert!(message.contains(words), "{key}: {message}");
    }
}

#[test]
fn encoders_with_other_maths_are_refused_by_name() {
    for (family, key, value) in [
        ("bert", "position_embedding_type", json!("alibi")),
        ("bert", "is_decoder", json!(true)),
        ("bert", "hidden_act", json!("mish")),
        ("bert", "num_attention_heads", json!(3)),
        ("xlm-roberta", "max_position_embeddings", json!(2)),
        ("xlm-roberta", "pad_token_id", json!(u64::MAX)),
        ("nomic_bert", "moe_every_n_layers", json!(2)),
        ("nomic_bert", "prenorm", json!(true)),
        ("nomic_bert", "causal", json!(true)),
        ("nomic_bert", "activation_function", json!("geglu")),
        ("nomic_bert", "rotary_emb_fraction", json!(0.5)),
        ("nomic_bert", "rotary_emb_interleaved", json!(true)),
        ("nomic_bert", "rope_scaling.rope_type", json!("yarn")),
    ] {
        let message = refusal_with(family, "config.json", key, value);
        assert!(message.contains(&format!("`{key}`")), "{message}");
    }
}

#[test]
fn a_head_is_used_whole_or_the_model_is_refused() {
    let with_class = |family, class| refusal_with(family, "config.json", "architectures.0", class);
    let message = with_class("bert-classifier", json!("BertForTokenClassification"));
    assert!(message.contains("\"classifier.bias\" has no place"), "{message}");
    let message = with_class("llama-embedding", json!("LlamaForSequenceClassification"));
    assert!(message.contains("no tensor `score.weight`"), "{message}");
    let message = refusal(&fixture("bert-classifier/model.gguf")).unwrap();
    assert!(message.contains("needs both `cls.weight` and"), "{message}");
}

#[test]
fn bad_sentence_transformers_files_are_named() {
    let (modules, pooling, dense) =
        ("modules.json", "1_Pooling/config.json", "2_Dense/config.json");
    let (transformer, general) = ("sentence_bert_config.json", "config_sentence_transformers.json");
    for (file, key, value, words) in [
        (modules, "2.type", json!("sentence_transformers.models.LSTM"), "models.LSTM\", which is"),
        (modules, "2.type", json!("pylate.models.Dense"), "\"pylate.models.Dense\""),
        (modules, "1.type", json!("sentence_transformers.models.Dense"), "module 1 is"),
        (modules, "1.type", json!(7), "needs a `type`"),
        (modules, "0.path", json!("0_Transformer"), "must be in this folder"),
        (modules, "2.path", json!("../2_Dense"), "not inside the model's folder"),
        (modules, "2.path", json!(fixture("bert/hf/2_Dense")), "not inside the model's folder"),
        (modules, "1.path", json!("gone"), "the pooling settings are missing"),
        (modules, "2.path", json!("1_Pooling"), "the folder holds no model"),
        (pooling, "pooling_mode", json!(["mean", "median"]), "\"median\"], which is not among"),
        (pooling, "pooling_mode", json!([]), "`pooling_mode` is []"),
        (
            pooling,
            "pooling_mode_cls_token",
            json!(true),
            "2_Dense: tensor `linear.weight` has shape",
        ),
        (pooling, "include_prompt", json!("no"), "`include_prompt` is \"no\""),
        (dense, "activation_function", json!("torch.nn.Mish"), "is \"torch.nn.Mish\""),
        (dense, "use_residual", json!(true), "`use_residual` is true"),
        (dense, "module_input_name", json!("token_embeddings"), "`module_input_name` is"),
        (transformer, "max_seq_length", json!(0), "`max_seq_length` is 0"),
        (transformer, "transformer_task", json!("fill-mask"), "`transformer_task` is"),
        (transformer, "modality_config.message.format", json!("flat"), "`modality_config.message`"),
        (general, "default_prompt_name", json!("absent"), "names none of `prompts`"),
        (general, "model_type", json!("SparseEncoder"), "`model_type` is \"SparseEncoder\""),
    ] {
        let message = refusal_with("bert", file, key, value);
        assert!(message.contains(words), "{key}: {message}");
    }
}

#[test]
fn unknown_maths_in_a_gguf_file_is_refused() {
    let original = fs::read(fixture("llama/model.gguf")).unwrap();
    let file = tempfile::NamedTempFile::with_suffix(".gguf").unwrap();
    for (old, new) in [
        ("llama.vocab_size", "llama.rope.alpha"),
        ("tokenizer.ggml.merges", "llama.swiglu_clamp_at"),
    ] {
        let at = original.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap();
        let bytes = [&original[..at], new.as_bytes(), &original[at + old.len()..]].concat();
        fs::write(file.path(), bytes).unwrap();
        let message = refusal(file.path()).unwrap();
        assert!(message.contains(&format!("`{new}` is")), "{message}");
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

//! What is particular to Mistral, Qwen 2 and 3, Phi and ERNIE, and the settings of all decoders.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokenmill_cpu::Cpu;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{CacheType, Context, LoadError, LoadOptions, Model, Outline};

use crate::logits::{all_logits, every_file, expected, expected_in, mean_error};
use crate::support::{edited, fixture, load};

fn outline(path: &Path, options: &LoadOptions) -> Result<Outline, LoadError> {
    Outline::read(&Checkpoint::open(path)?, options)
}

/// A fixture with these settings of its text model changed. `"absent"` removes one.
fn configured(family: &str, changes: Value) -> TempDir {
    let folder = edited(family, "config.json", "use_cache", json!(true));
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let place = if config["text_config"].is_object() { "/text_config" } else { "" };
    let settings = config.pointer_mut(place).unwrap().as_object_mut().unwrap();
    settings.extend(changes.as_object().unwrap().clone());
    settings.retain(|_, value| value != "absent");
    fs::write(path, config.to_string()).unwrap();
    folder
}

#[test]
fn an_outline_knows_every_setting_and_the_exact_size() {
    for (family, file) in every_file() {
        let path = fixture(family).join(file);
        let options = LoadOptions { quantize: Some(WeightType::Q4_0), ..Default::default() };
        let Outline { info, unknown_settings, .. } = outline(&path, &options).unwrap();
        assert_eq!(unknown_settings, [""; 0], "{family}/{file}");
        let model = load(&path, Cpu::new(1), &options).unwrap();
        assert_eq!(info.weight_bytes, model.info().weight_bytes, "{family}/{file}");
    }
}

#[test]
fn long_rope_follows_the_served_context_and_not_the_length() {
    let (short, long) = (expected_in("phi3-long/short.json"), expected("phi3-long"));
    for file in ["hf", "model.gguf"] {
        let checkpoint = Checkpoint::open(&fixture("phi3-long").join(file)).unwrap();
        let [within, beyond] = [128, 129].map(|context| {
            let model = Model::load(&checkpoint, Arc::new(Cpu::new(1)), &LoadOptions::default());
            let mut model = model.unwrap();
            model.serve(context);
            Arc::new(model)
        });
        assert!(mean_error(&all_logits(within.clone(), &short.tokens), &short) < 0.002);
        let whole = all_logits(beyond.clone(), &long.tokens);
        assert!(mean_error(&whole, &long) < 0.002);
        assert!(whole.starts_with(&all_logits(beyond.clone(), &long.tokens[..50])));

        let [one, other] = [within, beyond].map(|model| {
            Context::new(model, 32, CacheType::F16).unwrap().fingerprint(&checkpoint).unwrap()
        });
        assert_ne!(one, other, "stored pages do not pass from one to the other");
    }
}

/// Older names, settings left to transformers' defaults, and leftovers that published files have.
#[test]
fn settings_as_published_mean_the_same() {
    let long_rope = |kind| {
        json!({
            "rope_parameters": "absent", "rope_theta": 3000, "partial_rotary_factor": 0.75,
            "rope_scaling": {
                "type": kind,
                "short_factor": [1, 1.1, 1.2, 1.4, 1.7, 2], "long_factor": [1.2, 2, 3, 5, 9, 16],
            },
            "head_dim": "absent", "sliding_window": 262_144, "attention_bias": false,
            "full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": false, "mlp_bias": false,
            "auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"}, "torch_dtype": "bfloat16",
        })
    };
    let old_rope = json!({"rope_parameters": "absent", "rope_scaling": null, "rope_theta": 3000});
    for (family, changes) in [
        ("phi3-long", long_rope("longrope")),
        ("phi3-long", long_rope("su")),
        ("phi3-long", long_rope("yarn")),
        ("mistral3", old_rope.clone()),
        ("qwen3", old_rope),
        ("mistral3", json!({"tie_word_embeddings": false})),
        ("mistral", json!({"sliding_window": "absent"})),
        ("ministral", json!({"model_type": "mistral"})),
        ("ernie4_5", json!({"tie_word_embeddings": "absent", "num_key_value_heads": "absent"})),
        ("qwen2-window", json!({"layer_types": "absent"})),
        (
            "qwen2",
            json!({
                "layer_types": "absent", "sliding_window": 8, "max_window_layers": 0,
                "use_mrope": false,
            }),
        ),
        (
            "qwen3_moe",
            json!({
                "num_local_experts": "absent", "num_experts": 6, "max_window_layers": 48,
                "router_aux_loss_coef": 0.001, "shared_expert_intermediate_size": 0,
                "use_qk_norm": true, "qkv_bias": false,
            }),
        ),
        ("llama", json!({"layer_types": ["full_attention", "full_attention"]})),
        ("llama", json!({"rope_interleaved": false, "is_llama_config": true, "pretraining_tp": 2})),
    ] {
        let (folder, tokens) = (configured(family, changes), &expected(family).tokens[..150]);
        let [changed, original] = [folder.path(), &fixture(family).join("hf")].map(|path| {
            all_logits(load(path, Cpu::new(1), &LoadOptions::default()).unwrap(), tokens)
        });
        assert!(changed == original, "{family}");
        let Outline { unknown_settings, .. } = outline(folder.path(), &Default::default()).unwrap();
        assert_eq!(unknown_settings, [""; 0], "{family}");
    }
}

#[test]
fn yarn_may_be_served_beyond_the_stated_context() {
    for family in ["qwen2", "qwen3_5-options"] {
        let folder = configured(family, json!({"max_position_embeddings": 600}));
        let info = outline(folder.path(), &Default::default()).unwrap().info;
        assert_eq!([info.trained_context, info.max_context], [600, 2048], "{family}");
    }
}

#[test]
fn dual_chunk_attention_limits_the_context_to_one_chunk() {
    let chunks = json!({"chunk_size": 512, "local_size": 64});
    let folder = configured("qwen2", json!({"dual_chunk_attention_config": chunks}));
    assert_eq!(outline(folder.path(), &Default::default()).unwrap().info.max_context, 512);
}

#[test]
fn an_unknown_setting_that_may_be_harmless_is_reported() {
    let changes = json!({"flavour\n": "sour", "sliding_window": 4096, "spiced": false});
    let outline = outline(configured("llama", changes).path(), &Default::default()).unwrap();
    assert_eq!(outline.unknown_settings, ["flavour\\n", "sliding_window"]);
}

#[test]
fn settings_that_would_change_the_results_are_refused_without_the_weights() {
    for (family, key, value, words) in [
        ("qwen3", "attn_logit_softcapping", json!(50), "`attn_logit_softcapping` is 50, which"),
        ("qwen3", "use_qk_norm", json!(false), "`use_qk_norm` is false"),
        ("qwen3", "rope_parameters.alpha", json!(1000), "`rope_parameters.alpha` is 1000"),
        ("llama", "layer_types", json!(["sliding_attention"]), "`layer_types` must be"),
        ("llama", "no_rope_layers", json!([1, 0]), "`no_rope_layers` is a list"),
        ("mistral3", "text_config.clip_qkv", json!(8), "`text_config.clip_qkv` is 8"),
        ("mistral3", "text_config.model_type", json!("mistral4"), "is \"mistral4\""),
        ("ministral3", "text_config.is_causal", json!(false), "`text_config.is_causal` is false"),
        ("ministral3", "text_config.rope_parameters.llama_4_scaling_beta", json!(null), "missing"),
        ("ministral3", "quantization_config.quant_method", json!("fp8"), "quantised with fp8"),
        ("qwen2", "quantization", json!({"bits": 4}), "`quantization` says that the weights are"),
        ("ministral", "layer_types.1", json!("chunked_attention"), "`layer_types` must be"),
        ("ministral", "num_hidden_layers", json!(3), "`layer_types`"),
        ("phi3-long", "rope_parameters.long_factor", json!([1]), "has 1 numbers, not 6"),
        ("phi3-long", "rope_parameters.long_mscale", json!(1.2), "`rope_parameters.long_mscale`"),
        ("phi3-long", "rope_parameters.partial_rotary_factor", json!(2), "32 of a head's 16"),
        ("phi3", "num_key_value_heads", json!(4), "has shape [128, 64], but"),
        ("qwen3_moe", "num_experts_per_tok", json!(7), "is 7, but there are 6 experts"),
        ("qwen3_moe", "moe_intermediate_size", json!(8), "experts.0.gate_proj.weight` has shape"),
        ("qwen3_moe", "mlp_only_layers", json!([0]), "no tensor `model.layers.0.mlp.gate_proj"),
        ("qwen3_moe", "routed_scaling_factor", json!(2.5), "`routed_scaling_factor` is 2.5"),
        ("qwen3_moe-options", "moe_intermediate_size", json!(8), "[6, 64, 32], but"),
        ("mistral", "model_type", json!("ernie4_5_moe"), "\"ernie4_5_moe\" is not supported"),
        ("ernie4_5", "use_bias", json!(false), ".bias\" has no place"),
        ("qwen3", "model_type", json!("qwen2"), "k_norm.weight\" has no place"),
    ] {
        let folder = edited(family, "config.json", key, value);
        let error = outline(folder.path(), &Default::default()).err();
        let message = error.unwrap_or_else(|| panic!("{family} took `{key}`")).to_string();
        assert!(message.contains(words), "{family}, {key}: {message}");
    }
}

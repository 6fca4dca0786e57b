//! What is said about a model before its weights are read.

use crate::support::{assert_has, edited_checkpoint, outcome, text_of};

#[test]
fn an_unknown_setting_is_reported() {
    let model = edited_checkpoint("config.json", |config| config["flavour"] = "sour".into());
    let run = outcome(&["run", text_of(model.path()), "hi", "--max-tokens=1"]).succeeds();
    assert_has(&run.stderr, "ignoring settings that are unknown for llama: flavour");
}

/// The file is one hole of 4 TiB, which takes no space.
#[test]
#[cfg(unix)]
fn a_model_too_large_for_memory_is_refused_with_the_sizes() {
    use std::fs;

    use serde_json::json;

    let (vocab, width) = (1u64 << 26, 1 << 15);
    let model = edited_checkpoint("config.json", |config| {
        *config = json!({
            "model_type": "llama", "hidden_size": width, "intermediate_size": 32, "head_dim": 32,
            "num_attention_heads": 1, "num_hidden_layers": 1, "max_position_embeddings": 64,
            "tie_word_embeddings": true,
        });
    });
    let (mut header, mut end) = (json!({}), 0);
    let mut add = |name: &str, shape: &[u64]| {
        let offsets = [end, end + 2 * shape.iter().product::<u64>()];
        header[format!("model.{name}.weight")] =
            json!({"dtype": "F16", "shape": shape, "data_offsets": offsets});
        end = offsets[1];
    };
    add("embed_tokens", &[vocab, width]);
    for norm in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"] {
        add(norm, &[width]);
    }
    for name in ["self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"] {
        add(&format!("layers.0.{name}_proj"), &[32, width]);
    }
    for name in ["self_attn.o", "mlp.down"] {
        add(&format!("layers.0.{name}_proj"), &[width, 32]);
    }
    let (path, header) = (model.path().join("model.safetensors"), header.to_string());
    let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    fs::write(&path, &start).unwrap();
    fs::File::options().write(true).open(path).unwrap().set_len(start.len() as u64 + end).unwrap();

    for words in ["the weights need 4.00 TiB, and only", "--quant q8_0 needs 2.13 TiB"] {
        outcome(&["run", text_of(model.path()), "hi"]).fails_with(words);
    }
}

#[test]
fn the_context_chooses_long_ropes_factors() {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/phi3-long/hf");
    let [short, longest_short, long] = ["--ctx=100", "--ctx=128", "--ctx=129"].map(|context| {
        let args = ["run", model, "The mill", "--max-tokens=40", "--temperature=0", context];
        outcome(&args).succeeds().stdout
    });
    assert!(short == longest_short && short != long, "{short:?} {longest_short:?} {long:?}");
}

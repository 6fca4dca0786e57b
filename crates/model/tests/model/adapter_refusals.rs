//! Adapters that cannot be applied as they were trained.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{Adapter, LoadOptions};

use crate::support::{fixture, load};

const WEIGHTS: &str = "adapter_model.safetensors";
const QUERY: &str = "base_model.model.model.layers.1.self_attn.q_proj";

fn try_on(base: &str, path: &Path) -> Result<Adapter, String> {
    let model = load(&fixture(base), Cpu::new(1), &LoadOptions::default()).unwrap();
    let files = Checkpoint::open_adapter(path).map_err(|error| error.to_string())?;
    Adapter::load(&model, &files).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(base: &str, path: &Path, words: &str) {
    let error = try_on(base, path).err().unwrap_or_else(|| panic!("it loads, despite {words}"));
    assert!(error.contains(words), "no `{words}` in: {error}");
}

fn edited(settings: Value, edit: impl FnOnce(&mut Map<String, Value>, &mut [u8])) -> TempDir {
    edited_copy("plain", settings, edit)
}

/// With other settings, and its tensors' entries and data edited.
fn edited_copy(
    name: &str,
    settings: Value,
    edit: impl FnOnce(&mut Map<String, Value>, &mut [u8]),
) -> TempDir {
    let read = |file| fs::read(fixture(&format!("adapters/{name}/peft/{file}"))).unwrap();
    let mut config: Map<_, _> = serde_json::from_slice(&read("adapter_config.json")).unwrap();
    config.extend(settings.as_object().unwrap().clone());
    let mut bytes = read(WEIGHTS);
    let (len, rest) = bytes.split_first_chunk_mut().unwrap();
    let (header, data) = rest.split_at_mut(u64::from_le_bytes(*len) as usize);
    let mut header = serde_json::from_slice(header).unwrap();
    edit(&mut header, data);
    let (header, folder) = (json!(header).to_string(), TempDir::new().unwrap());
    let weights = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat();
    fs::write(folder.path().join(WEIGHTS), weights).unwrap();
    let config = format!("\u{feff}{}\r\n", json!(config));
    fs::write(folder.path().join("adapter_config.json"), config).unwrap();
    folder
}

fn renamed(name: &str, from: &str, to: &str) -> TempDir {
    edited_copy(name, json!({"layers_to_transform": [0, 1]}), |header, _| {
        *header = header.iter().map(|(name, it)| (name.replace(from, to), it.clone())).collect();
    })
}

#[test]
fn settings_that_change_the_maths_are_refused_by_name() {
    for (key, value) in [
        ("peft_type", json!("IA3")),
        ("use_dora", json!(true)),
        ("lora_bias", json!(true)),
        ("modules_to_save", json!(["lm_head"])),
        ("target_parameters", json!(["mlp.experts.down_proj"])),
        ("trainable_token_indices", json!([1])),
        ("layer_replication", json!([[0, 2], [1, 2]])),
        ("init_lora_weights", json!("pissa_niter_4")),
        ("from_a_later_version", json!(3)),
        ("use_rslora", json!("yes")),
        ("lora_alpha", json!("16")),
        ("alpha_pattern", json!({"(": 1})),
        ("alora_invocation_tokens", json!([320])),
        ("alora_invocation_tokens", json!("text")),
    ] {
        assert_refused("llama/hf", edited(json!({key: value}), |_, _| ()).path(), key);
    }
    let folder = edited(json!({"rank_pattern": {}}), |_, _| ());
    assert_refused("llama/hf", folder.path(), "has rank 5, but the settings say 2");
    let folder = edited(json!({"from_a_later_version": null, "bias": "lora_only"}), |_, _| ());
    try_on("llama/hf", &folder.path().join(WEIGHTS)).unwrap();
}

#[test]
fn tensors_that_have_no_place_are_refused_by_name() {
    for (from, to, words) in [
        ("layers.1.", "layers.2.", "layers.2.mlp.down_proj.lora_A.weight\" fits none"),
        ("1.mlp.up_proj", "1.mlp.experts.0.up_proj", "changes the experts"),
        ("lm_head.base_layer.weight", "model.embed_tokens.lora_embedding_A", "the embeddings"),
        ("lm_head.base_layer.weight", "model.layers.0.mlp.up_proj.base_layer.bias", "a bias"),
        ("lm_head.base_layer.weight", "model.norm.weight", "more than LoRA's two matrices"),
        ("1.mlp.up_proj.lora_B", "1.mlp.zz.lora_B", "up_proj.lora_B.weight\" is missing"),
        ("base_model.model.", "base_model.model.model.visual.", "no tensor for any"),
    ] {
        assert_refused("llama/hf", renamed("plain", from, to).path(), words);
    }
    let spoilt = edited(json!({}), |header, data| {
        let start = header[&format!("{QUERY}.lora_B.weight")]["data_offsets"][0].as_u64().unwrap();
        data[start as usize..][..2].fill(0xff);
    });
    assert_refused("llama/hf", spoilt.path(), "q_proj.lora_B.weight\" has values that are not");
}

#[test]
fn gemma_4_may_have_key_tensors_for_a_layer_that_shares_a_cache() {
    let moved = |to| renamed("windows", "0.self_attn.k_proj", &format!("{to}.self_attn.k_proj"));
    try_on("gemma4/model.gguf", moved(4).path()).unwrap();
    assert_refused("gemma4/model.gguf", moved(40).path(), "fits none");
}

#[test]
fn an_adapter_for_another_model_is_refused_with_the_sizes() {
    let [peft, gguf] = ["peft", "adapter.gguf"].map(|it| fixture("adapters/activated").join(it));
    let sizes = "has shape [2, 64], but this model calls for [2, 96]";
    assert_refused("llama3/model.gguf", &peft, &format!("q_proj.lora_A.weight\" {sizes}"));
    assert_refused("llama3/hf", &gguf, &format!("\"blk.0.attn_q.weight.lora_a\" {sizes}"));
    assert_refused("qwen3/hf", &gguf, "is for the \"llama\" architecture");
    assert_refused("llama/hf", &fixture("llama/model.gguf"), "no LoRA adapter");
    assert_refused("llama/hf", &fixture("llama/hf"), "no adapter_config.json");
    let shallow = edited(json!({}), |header, _| header.retain(|it, _| !it.contains("layers.1.")));
    assert_refused("llama/hf", shallow.path(), "leaves out `layers.1.self_attn.q_proj`");
}

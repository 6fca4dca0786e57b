//! Vision towers alone. The media crate's tests compare them with transformers.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tempfile::NamedTempFile;
use tokenmill_cpu::Cpu;
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{EncodeError, LoadError, LoadOptions, Outline, Tower, TowerInput};

use crate::support::{edited, fixture};

pub const FAMILIES: [&str; 4] = ["idefics3", "gemma3-vision", "qwen3_vl", "qwen3_5-vision"];

fn open(
    path: &Path,
    threads: usize,
    quantize: Option<WeightType>,
) -> Result<Option<Tower>, LoadError> {
    let options = LoadOptions { quantize, ..Default::default() };
    Tower::load(&Checkpoint::open(path)?, Arc::new(Cpu::new(threads)), &options)
}

fn tower(path: &Path, threads: usize) -> Arc<Tower> {
    Arc::new(open(path, threads, None).unwrap().unwrap())
}

fn refusal(path: &Path) -> String {
    open(path, 1, None).err().expect("it is refused").to_string()
}

pub fn noise(size: [usize; 3], seed: u64) -> TowerInput {
    let mut rng = fastrand::Rng::with_seed(seed);
    let len = 3 * size.iter().product::<usize>();
    TowerInput { values: (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect(), size }
}

fn rows(tower: &Arc<Tower>, inputs: &[&TowerInput]) -> Vec<f32> {
    tower.runner().encode(inputs, &|| false).unwrap()
}

/// A copy of an mmproj file in which each of a pair of its strings has the other's place.
fn swapped(pairs: &[[String; 2]]) -> NamedTempFile {
    let bytes = fs::read(fixture("idefics3/mmproj.gguf")).unwrap();
    let stored = |text: &String| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let both_ways = |[a, b]: &[String; 2]| [[stored(a), stored(b)], [stored(b), stored(a)]];
    let changes: Vec<_> = pairs.iter().flat_map(both_ways).collect();
    let (mut rest, mut out) = (&bytes[..], Vec::new());
    while !rest.is_empty() {
        let change = changes.iter().find(|[from, _]| rest.starts_with(from));
        let (len, new) = change.map_or((1, &rest[..1]), |[from, to]| (from.len(), to));
        out.extend_from_slice(new);
        rest = &rest[len..];
    }
    assert_ne!(out, bytes);
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, out).unwrap();
    file
}

#[test]
fn batching_and_threads_do_not_change_a_bit() {
    for family in FAMILIES {
        for file in ["hf", "mmproj.gguf"] {
            let [alone, together] = [1, 3].map(|n| tower(&fixture(family).join(file), n));
            let info = alone.info();
            let unit = info.patch_size * info.merge_size;
            let sizes = [[1, 9, 10], [3, 2, 1], [1, 6, 6]];
            let inputs = sizes.map(|[t, y, x]| noise([t, y * unit, x * unit], x as u64));
            let wanted = inputs.each_ref().map(|input| rows(&alone, &[input])).concat();
            let count = 90 + 3usize.div_ceil(info.temporal_patch_size) * 2 + 36;
            assert_eq!(wanted.len(), count * info.row_width);
            assert!(rows(&together, &inputs.each_ref()) == wanted, "{family}/{file}");
        }
    }
}

#[test]
fn weight_types_trade_accuracy_for_size() {
    let input = noise([1, 32, 32], 0);
    let plain = tower(&fixture("idefics3/hf"), 1);
    let wanted = rows(&plain, &[&input]);
    for (file, quantize, tolerance, is_smaller) in [
        ("mmproj-f32.gguf", None, 1e-5, false),
        ("mmproj-f16.gguf", None, 1e-5, false),
        ("mmproj-q8_0.gguf", None, 0.02, true),
        ("hf", Some(WeightType::Q8_0), 0.02, true),
        ("mmproj.gguf", Some(WeightType::Q4_0), 0.2, true),
    ] {
        let tower = Arc::new(open(&fixture("idefics3").join(file), 1, quantize).unwrap().unwrap());
        let errors = rows(&tower, &[&input]).into_iter().zip(&wanted).map(|(a, b)| (a - b).abs());
        let error = errors.sum::<f32>() / wanted.iter().map(|value| value.abs()).sum::<f32>();
        assert!(error < tolerance, "{file}: relative error {error}");
        assert_eq!(tower.info().weight_bytes < plain.info().weight_bytes, is_smaller, "{file}");
    }
}

#[test]
fn early_files_with_swapped_mlp_names_give_the_same_rows() {
    let pair = |layer, kind| ["up", "down"].map(|way| format!("v.blk.{layer}.ffn_{way}.{kind}"));
    let old = swapped(&[pair(0, "weight"), pair(0, "bias"), pair(1, "weight"), pair(1, "bias")]);
    let input = noise([1, 32, 32], 0);
    let encode = |path: &Path| rows(&tower(path, 1), &[&input]);
    assert!(encode(old.path()) == encode(&fixture("idefics3/mmproj.gguf")));
}

#[test]
fn related_model_types_share_a_tower() {
    let input = noise([1, 32, 32], 0);
    let encode = |path: &Path| rows(&tower(path, 1), &[&input]);
    for (family, name) in
        [("idefics3", "smolvlm"), ("qwen3_vl", "qwen3_vl_moe"), ("qwen3_5-vision", "qwen3_5_moe")]
    {
        let renamed = edited(family, "config.json", "model_type", json!(name));
        assert!(encode(renamed.path()) == encode(&fixture(family).join("hf")), "{name}");
    }
}

#[test]
fn text_models_and_unsupported_towers_have_none() {
    for path in ["llama/hf", "idefics3/model.gguf", "gemma3/hf", "gemma4/hf", "mistral3/hf"] {
        assert!(open(&fixture(path), 1, None).unwrap().is_none(), "{path}");
    }
}

#[test]
fn another_models_projector_is_refused_with_both_sizes() {
    let check = |mmproj: &str, model: &str| {
        let (open, options) = (|path| Checkpoint::open(&fixture(path)), LoadOptions::default());
        let tower = Tower::outline(&open(mmproj).unwrap(), &options).unwrap().unwrap();
        tower.check_fits(&Outline::read(&open(model).unwrap(), &options).unwrap().info)
    };
    for (mmproj, model, words) in [
        ("idefics3", "llama", "idefics3 with a hidden size of 32, and this model is llama with 64"),
        ("gemma3-vision", "idefics3", "gemma3 with a hidden size of 32, and this model is llama"),
        ("qwen3_vl", "qwen3_5-vision", "qwen3_vl with a hidden size of 32"),
        ("qwen3_5-vision", "qwen3_vl", "qwen3_5 with a hidden size of 32"),
    ] {
        let refusal = check(&format!("{mmproj}/mmproj.gguf"), &format!("{model}/model.gguf"));
        let message = refusal.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn unknown_projectors_and_options_are_refused_by_name() {
    for (from, to, words) in [
        ("idefics3", "internvl", "is \"internvl\", which is not supported; supported: idefics3"),
        ("clip.use_gelu", "clip.use_silu", "`clip.use_silu` is true"),
        ("clip.vision.preproc_image_size", "clip.vision.attention.softcaps", "attention.softcaps"),
    ] {
        let message = refusal(swapped(&[[from.into(), to.into()]]).path());
        assert!(message.contains(words), "{message}");
    }
    for (family, key, value, words) in [
        ("idefics3", "scale_factor", json!(3), "`scale_factor` does not suit a picture of 8 by 8"),
        ("idefics3", "scale_factor", json!(4), "has shape [32, 128], but"),
        ("idefics3", "vision_config.hidden_act", json!("quick_gelu"), "hidden_act` must be"),
        ("idefics3", "vision_config.num_hidden_layers", json!(1), "has no place in the idefics3"),
        ("idefics3", "vision_config.num_attention_heads", json!(5), "does not divide"),
        ("idefics3", "vision_config.patch_size", json!(1 << 26), "0 by 0 patches"),
        ("idefics3", "vision_config.use_qk_norm", json!(true), "`vision_config.use_qk_norm` is"),
        ("gemma3-vision", "mm_tokens_per_image", json!(400), "`mm_tokens_per_image` does not"),
        ("gemma3-vision", "mm_tokens_per_image", json!(25), "`mm_tokens_per_image` does not"),
        ("qwen3_vl", "vision_config.deepstack_visual_indexes", json!([0, 4]), "some of 4 layers"),
        ("qwen3_vl", "vision_config.spatial_merge_size", json!(1 << 26), "has shape"),
        ("qwen3_vl", "vision_config.in_channels", json!(1), "in_channels` is 1"),
    ] {
        let message = refusal(edited(family, "config.json", key, value).path());
        assert!(message.contains(words), "{key}: {message}");
    }
}

#[test]
fn a_runner_outlives_bad_input_and_cancelling() {
    let (tower, input) = (tower(&fixture("qwen3_vl/hf"), 2), noise([1, 64, 32], 0));
    let mut runner = tower.runner();
    let huge = TowerInput { size: [usize::MAX, 64, 32], ..input.clone() };
    for bad in [noise([1, 48, 32], 0), noise([1, 8, 32], 0), noise([0, 32, 32], 0), huge] {
        assert!(matches!(runner.encode(&[&bad], &|| false), Err(EncodeError::BadInput { .. })));
    }
    let asked = Cell::new(0);
    let stopped = runner.encode(&[&input], &|| asked.replace(asked.get() + 1) == 2);
    assert!(matches!(stopped, Err(EncodeError::Cancelled)) && asked.get() == 3);
    assert!(runner.encode(&[&input], &|| false).unwrap() == rows(&tower, &[&input]));
}

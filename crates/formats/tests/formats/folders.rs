use std::fs::{self, File};

use serde_json::json;
use tempfile::TempDir;
use tokenmill_formats::{Checkpoint, WeightType};

use crate::support::{assert_mentions, assert_refused, bytes_of, copy_of, fixture, open, tensor};

const INDEX: &str = "model.safetensors.index.json";
const SHARD: &str = "model-00002-of-00003.safetensors";

fn write(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) {
    fs::write(folder.path().join(name), content).unwrap();
}

/// A model whose weights are `header` and 16 bytes of data.
fn with_header(header: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    write(&folder, "config.json", "{}");
    let len = (header.len() as u64).to_le_bytes();
    write(&folder, "model.safetensors", [&len, header.as_bytes(), &[0; 16]].concat());
    folder
}

fn entry(name: &str, dtype: &str, shape: &[u64], offsets: [u64; 2]) -> String {
    format!("{name:?}: {}", json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets }))
}

#[test]
fn tensors_equal_those_of_the_converted_file() {
    use WeightType::{BF16, F16, F32};
    for (name, ty, shards) in [("llama", BF16, 3), ("llama3", F16, 1), ("llama-linear", F32, 1)] {
        let folder = open(fixture(name).join("hf"));
        let gguf = open(fixture(name).join("model.gguf"));
        assert_eq!(folder.weight_files().len(), shards);
        for (ours, theirs) in [
            ("model.embed_tokens.weight", "token_embd.weight"),
            ("model.layers.0.mlp.down_proj.weight", "blk.0.ffn_down.weight"),
        ] {
            let (ours, theirs) = (tensor(&folder, ours), tensor(&gguf, theirs));
            assert_eq!((ours.weight_type(), ours.shape()), (ty, theirs.shape()));
            assert_eq!(bytes_of(&ours), bytes_of(&theirs));
        }
        assert_eq!(
            tensor(&folder, "model.norm.weight").read_f32().unwrap(),
            tensor(&gguf, "output_norm.weight").read_f32().unwrap()
        );
        assert!(folder.tensor("absent").unwrap().is_none());
    }
}

#[test]
fn a_safetensors_file_means_its_folder() {
    let path = fixture("llama/hf");
    let Checkpoint::Folder(folder) = open(path.join(SHARD)) else { panic!("not a folder") };
    assert_eq!(folder.path(), path);
    assert_eq!(folder.config()["model_type"], "llama");
    assert_refused(path.join("absent.safetensors"), &["absent.safetensors"]);
}

/// The hub cache holds links named like the files, which lead to blobs named by hash.
#[cfg(unix)]
#[test]
fn linked_files_are_followed() {
    let links = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture("llama/hf")).unwrap().map(Result::unwrap) {
        std::os::unix::fs::symlink(entry.path(), links.path().join(entry.file_name())).unwrap();
    }
    assert_eq!(open(links.path().join(SHARD)).weight_files()[1], links.path().join(SHARD));
}

#[test]
fn side_files_may_be_absent_or_have_a_byte_order_mark() {
    let files = with_header("{}");
    write(&files, "config.json", "\u{feff}\r\n{\"a\": 1}\r\n\r\n");
    write(&files, "template.jinja", "\u{feff}é");
    write(&files, "latin1.txt", [0xe9]);
    let Checkpoint::Folder(folder) = open(&files) else { panic!("not a folder") };
    assert_eq!(folder.config()["a"], 1);
    assert_eq!(folder.text("template.jinja").unwrap().unwrap(), "é");
    assert_eq!(folder.json("absent.json").unwrap(), None);
    assert_mentions(folder.text("latin1.txt").unwrap_err(), &["latin1.txt", "UTF-8"]);
}

#[test]
fn placeholders_and_bad_configurations_are_named() {
    let deep = "[".repeat(100_000);
    for (file, content, problem) in [
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("model.safetensors", "<html>Not found</html>", "HTML"),
        ("model.safetensors", "", "empty"),
        ("model.safetensors", "any other text", "over the limit"),
        ("config.json", "", "empty"),
        ("config.json", "{\"a\": ", "line 1"),
        ("config.json", "[]", "not a JSON object"),
        ("config.json", &deep, "recursion limit"),
    ] {
        let folder = with_header("{}");
        write(&folder, file, content);
        assert_refused(&folder, &[file, problem]);
    }
}

#[test]
fn a_folder_without_usable_weights_says_what_it_has() {
    let folder = TempDir::new().unwrap();
    assert_refused(&folder, &["holds no model"]);
    write(&folder, "pytorch_model.bin", "PK");
    assert_refused(&folder, &["only PyTorch weights"]);
    write(&folder, SHARD, "");
    assert_refused(&folder, &["neither model.safetensors nor"]);
    write(&folder, "model.safetensors", "");
    assert_refused(&folder, &["no config.json"]);
}

#[test]
fn a_folder_opens_its_only_gguf_model() {
    let folder = copy_of("llama-yarn", "model.gguf");
    for not_a_model in ["config.json", "mmproj-f16.gguf", "._model.gguf"] {
        write(&folder, not_a_model, "{}");
    }
    assert_eq!(open(&folder).weight_files(), [folder.path().join("model.gguf")]);
    write(&folder, "other.gguf", "");
    assert_refused(&folder, &["several", "model.gguf, other.gguf"]);
}

#[test]
fn an_index_must_match_its_shards() {
    let folder = copy_of("llama/hf", "");
    write(&folder, INDEX, "[]");
    assert_refused(&folder, &[INDEX, "weight_map"]);
    write(&folder, INDEX, json!({ "weight_map": { "w": SHARD } }).to_string());
    assert_refused(&folder, &[INDEX, "`w` is not in", SHARD]);
    fs::remove_file(folder.path().join(SHARD)).unwrap();
    assert_refused(&folder, &[SHARD, "missing shard"]);
}

#[test]
fn shards_may_not_lie_outside_the_folder() {
    let other = with_header(&format!("{{{}}}", entry("w", "F32", &[4], [0, 16])));
    let sibling = other.path().file_name().unwrap().to_str().unwrap();
    let folder = copy_of("llama/hf", "config");
    for shard in [
        json!(other.path().join("model.safetensors")),
        json!(format!("../{sibling}/model.safetensors")),
        json!(""),
        json!(7),
    ] {
        write(&folder, INDEX, json!({ "weight_map": { "w": shard } }).to_string());
        assert_refused(&folder, &[INDEX, "`w`", "not a file in the folder"]);
    }
}

#[test]
fn an_unsupported_type_is_refused_by_name_when_asked_for() {
    let entries = [entry("v", "F32", &[], [0, 4]), entry("w", "F8_E4M3", &[12], [4, 16])];
    let folder = with_header(&format!("{{{}}}", entries.join(",")));
    let checkpoint = open(&folder);
    assert_eq!(tensor(&checkpoint, "v").read_f32().unwrap(), [0.0]);
    assert_mentions(checkpoint.tensor("w").unwrap_err(), &["`w`", "F8_E4M3", "BF16"]);
}

#[test]
fn bad_tensors_are_refused() {
    let float = |name, shape, offsets| entry(name, "F32", shape, offsets);
    for (entries, problem) in [
        (vec![float("w", &[3], [0, 16])], "takes 12"),
        (vec![float("w", &[5], [0, 20])], "the file has only"),
        (vec![float("w", &[1], [8, 4])], "data_offsets"),
        (vec![float("w", &[u64::MAX, 2], [0, 16])], "overflows"),
        (vec![float("w", &[2], [0, 8]), float("w", &[2], [8, 16])], "twice"),
        (vec![float("v", &[2], [0, 8]), float("w", &[2], [4, 12])], "overlaps"),
        (vec![r#""w": {"dtype": "F32"}"#.into()], "missing field `shape`"),
    ] {
        let folder = with_header(&format!("{{{}}}", entries.join(",")));
        assert_refused(&folder, &["model.safetensors", "tensor `w`", problem]);
    }
}

#[test]
fn a_file_cut_at_any_offset_is_refused() {
    let folder = with_header(&format!("{{{}}}", entry("w", "F32", &[4], [0, 16])));
    let file = File::options().write(true).open(folder.path().join("model.safetensors")).unwrap();
    for len in (1..file.metadata().unwrap().len()).rev() {
        file.set_len(len).unwrap();
        assert_refused(&folder, &["model.safetensors", "cut short"]);
    }
}

#[test]
fn mxfp4_pairs_read_as_the_converter_repacks_them() {
    let folder = open(fixture("gpt-oss-mxfp4/hf"));
    let ours = tensor(&folder, "model.layers.1.mlp.experts.down_proj_blocks");
    let theirs = tensor(&open(fixture("gpt-oss-mxfp4/model.gguf")), "blk.1.ffn_down_exps.weight");
    assert_eq!((ours.weight_type(), ours.shape()), (WeightType::Mxfp4, theirs.shape()));
    assert_eq!(bytes_of(&ours), bytes_of(&theirs));
    assert_eq!(bytes_of(&ours.rows(3..70)), bytes_of(&theirs.rows(3..70)));
    let mut piece = [0; 40];
    ours.read_at(5, &mut piece).unwrap();
    assert_eq!(piece, bytes_of(&theirs)[5..45]);
    assert!(!folder.tensor_names().any(|name| name.ends_with("_scales")));

    let pair =
        [entry("w_blocks", "U8", &[1, 15], [0, 15]), entry("w_scales", "U8", &[1], [15, 16])];
    let folder = with_header(&format!("{{{}}}", pair.join(",")));
    assert_refused(&folder, &["`w_blocks`", "[1, 15]", "MXFP4"]);
}

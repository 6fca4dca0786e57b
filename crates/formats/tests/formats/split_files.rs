use std::fs;

use tempfile::TempDir;

use crate::support::{
    GgufBytes, assert_refused, bytes_of, copy_of, fixture, metadata, open, tensor,
};

const PARTS: [&str; 3] =
    ["split-00001-of-00003.gguf", "split-00002-of-00003.gguf", "split-00003-of-00003.gguf"];

#[test]
fn any_part_or_their_folder_opens_the_whole_model() {
    let whole = open(fixture("llama/model.gguf"));
    let folder = copy_of("llama", "split");
    let parts = PARTS.map(|part| folder.path().join(part));
    for path in parts.iter().chain([&folder.path().to_owned()]) {
        let split = open(path);
        assert_eq!(split.weight_files(), parts);
        assert!(
            metadata(&whole).iter().all(|(key, value)| metadata(&split).get(key) == Some(value))
        );
        assert!(split.tensor_names().eq(whole.tensor_names()));
        for name in whole.tensor_names() {
            assert_eq!(bytes_of(&tensor(&split, name)), bytes_of(&tensor(&whole, name)), "{name}");
        }
    }
}

#[test]
fn a_missing_part_is_named() {
    for missing in PARTS {
        let folder = copy_of("llama", "split");
        fs::remove_file(folder.path().join(missing)).unwrap();
        assert_refused(&folder, &[missing, "missing"]);
    }
}

#[test]
fn a_misplaced_part_is_named() {
    let folder = copy_of("llama", "split");
    let [first, second, third] = PARTS.map(|part| folder.path().join(part));
    fs::copy(&third, &second).unwrap();
    assert_refused(&first, &[PARTS[1], "should be part 2 of 3", "says part 3 of 3"]);

    let renamed = folder.path().join("renamed.gguf");
    fs::rename(&first, &renamed).unwrap();
    assert_refused(&renamed, &["renamed.gguf", "must end in `-00001-of-00003.gguf`"]);
}

#[test]
fn a_part_of_another_model_is_noticed() {
    let folder = copy_of("llama", "split");
    let third =
        |tensors| GgufBytes::new(tensors, 2).u32_key("split.no", 2).u32_key("split.count", 3);
    third(0).save(&folder, PARTS[2]);
    assert_refused(&folder, &["split.tensors.count", "different models"]);
    third(1).tensor("token_embd.weight", &[1], 0, 0).data(4).save(&folder, PARTS[2]);
    assert_refused(&folder, &[PARTS[2], "`token_embd.weight` appears twice"]);
}

#[test]
fn a_merged_model_opens_but_an_impossible_part_does_not() {
    let folder = TempDir::new().unwrap();
    let part = |index, count| {
        let bytes = GgufBytes::new(0, 2).u32_key("split.no", index).u32_key("split.count", count);
        bytes.save(&folder, "model.gguf")
    };
    assert_eq!(open(part(0, 0)).weight_files().len(), 1);
    assert_refused(part(2, 2), &["model.gguf", "`split.no` is 2"]);
}

use std::fs::{self, File};

use tempfile::TempDir;
use tokenmill_formats::{Checkpoint, Value, WeightType};

use crate::support::{
    GgufBytes, assert_mentions, assert_refused, bytes_of, copy_of, fixture, metadata, open, tensor,
};

const F32: u32 = 0;
const Q8_0: u32 = 8;
const STRING: u32 = 8;

#[track_caller]
fn assert_bytes_refused(bytes: GgufBytes, phrases: &[&str]) {
    let folder = TempDir::new().unwrap();
    assert_refused(bytes.save(&folder, "bad.gguf"), &[phrases, &["bad.gguf"]].concat());
}

#[test]
fn every_value_type_is_read_alone_and_in_an_array() {
    let file = open(fixture("codecs.gguf"));
    let check = |name: &str, one, two| {
        assert_eq!(metadata(&file).get(&format!("one.{name}")), Some(&one));
        assert_eq!(metadata(&file).get(&format!("two.{name}")), Some(&two));
    };
    for (bits, n) in [(8, 200), (16, 60_000), (32, 4_000_000_000), (64, u64::MAX)] {
        check(&format!("uint{bits}"), Value::Uint(n), Value::Uints(vec![n; 2]));
    }
    for (bits, n) in [(8, -100), (16, -30_000), (32, -2_000_000_000), (64, i64::MIN)] {
        check(&format!("int{bits}"), Value::Int(n), Value::Ints(vec![n; 2]));
    }
    for (bits, x) in [(32, 1.5), (64, 0.1)] {
        check(&format!("float{bits}"), Value::Float(x), Value::Floats(vec![x; 2]));
    }
    check("bool", Value::Bool(true), Value::Bools(vec![true; 2]));
    check("string", Value::String("café".into()), Value::Strings(vec!["café".into(); 2]));
}

#[test]
fn getters_widen_numbers_and_name_a_key_of_the_wrong_type() {
    let file = open(fixture("codecs.gguf"));
    let keys = metadata(&file);
    assert_eq!(keys.uint("one.uint8").unwrap(), Some(200));
    assert_eq!(keys.float("one.int8").unwrap(), Some(-100.0));
    assert_eq!(keys.bool("one.bool").unwrap(), Some(true));
    assert_eq!(keys.ints("two.uint16").unwrap(), Some(vec![60_000; 2]));
    assert_eq!(keys.floats("two.float32").unwrap(), Some(vec![1.5; 2]));
    assert_eq!(keys.string("absent").unwrap(), None);
    assert_mentions(keys.uint("one.int8").unwrap_err(), &["one.int8", "-100"]);
    assert_mentions(keys.ints("two.uint64").unwrap_err(), &["two.uint64"]);
    assert_mentions(keys.strings("one.string").unwrap_err(), &["one.string", "array of strings"]);
}

#[test]
fn unsupported_types_are_refused_by_name_when_asked_for() {
    let reference = open(fixture("codecs.gguf"));
    let ids = metadata(&reference).ints("types.ids").unwrap().unwrap();
    let names = metadata(&reference).strings("types.names").unwrap().unwrap();
    let folder = TempDir::new().unwrap();
    for (id, name) in
        ids.into_iter().zip(names.iter().map(String::as_str)).chain([(99, "number 99")])
    {
        let bytes = GgufBytes::new(1, 0).tensor("w", &[256], id as u32, 0).data(1024);
        let found = open(bytes.save(&folder, "model.gguf")).tensor("w");
        match WeightType::ALL.into_iter().find(|ty| ty.name() == name) {
            Some(ty) => assert_eq!(found.unwrap().unwrap().weight_type(), ty),
            None => assert_mentions(found.unwrap_err(), &[&format!("type {name} "), "`w`", "Q6_K"]),
        }
    }
}

#[test]
fn a_large_vocabulary_without_tensors_or_padding_opens() {
    let tokens: Vec<_> = (0..250_000).map(|id| format!("token {id}")).collect();
    let start = GgufBytes::new(0, 1).array_key("tokens", STRING, tokens.len() as u64);
    let folder = TempDir::new().unwrap();
    let bytes = tokens.iter().fold(start, |bytes, token| bytes.string(token));
    let file = open(bytes.save(&folder, "vocabulary.gguf"));
    assert_eq!(metadata(&file).strings("tokens").unwrap().unwrap(), tokens);
    assert_eq!(file.tensor_names().count(), 0);
}

#[test]
fn version_2_and_a_stated_alignment_are_honoured() {
    let mut bytes =
        GgufBytes::new(1, 1).u32_key("general.alignment", 256).tensor("w", &[1], F32, 0);
    bytes.0[4] = 2;
    bytes.0.resize(256, 0);
    let folder = TempDir::new().unwrap();
    let file = open(bytes.raw(&2.5f32.to_le_bytes()).save(&folder, "model.gguf"));
    assert_eq!(tensor(&file, "w").read_f32().unwrap(), [2.5]);
}

#[test]
fn reads_stay_inside_the_tensor_and_notice_a_shrunken_file() {
    let folder = copy_of("llama-yarn", "model.gguf");
    let path = folder.path().join("model.gguf");
    let embedding = tensor(&open(&path), "token_embd.weight");
    assert_eq!(embedding.shape(), [320, 32]);
    let mut row = [0; 64];
    embedding.read_at(128, &mut row).unwrap();
    assert_eq!(row, bytes_of(&embedding)[128..192]);
    for offset in [embedding.byte_len() - 63, usize::MAX] {
        assert_mentions(embedding.read_at(offset, &mut row).unwrap_err(), &["token_embd.weight"]);
    }
    fs::write(&path, "GGUF").unwrap();
    assert_mentions(embedding.read_f32().unwrap_err(), &["model.gguf", "shrank"]);
}

#[test]
fn a_file_cut_at_any_offset_is_refused_with_the_field() {
    let folder = copy_of("llama-yarn", "model.gguf");
    let path = folder.path().join("model.gguf");
    let file = File::options().write(true).open(&path).unwrap();
    for len in (1..file.metadata().unwrap().len()).rev() {
        file.set_len(len).unwrap();
        let message = Checkpoint::open(&path).unwrap_err().to_string();
        let (_, problem) = message.split_once("model.gguf: ").unwrap();
        let fields = ["GGUF magic", "GGUF version", "key", "tensor", "name of"];
        assert!(fields.iter().any(|field| problem.starts_with(field)), "{len}: {message}");
        assert_mentions(problem, &["cut short"]);
    }
}

#[test]
fn a_header_with_changed_bytes_is_refused_or_stays_readable() {
    let original = fs::read(fixture("codecs.gguf")).unwrap();
    let folder = TempDir::new().unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let mut refused = 0;
    for _ in 0..1000 {
        let mut bytes = GgufBytes(original.clone());
        bytes.0[random.usize(..2500)] = random.u8(..);
        let Ok(file) = Checkpoint::open(&bytes.save(&folder, "model.gguf")) else {
            refused += 1;
            continue;
        };
        for found in file.tensor_names().filter_map(|name| file.tensor(name).ok()?) {
            assert_eq!(found.read_f32().unwrap().len(), found.shape().iter().product::<usize>());
        }
    }
    assert!((100..1000).contains(&refused), "{refused}");
}

#[test]
fn absurd_counts_are_refused() {
    for (count, problem) in [(u64::MAX, "over the limit"), (1000, "cut short")] {
        let one_key = || GgufBytes::new(0, 1);
        for (bytes, field) in [
            (GgufBytes::new(count, 0), "tensor count"),
            (GgufBytes::new(0, count), "key count"),
            (one_key().u64(count), "name of key 0"),
            (one_key().string("k").u32(STRING).u64(count), "key `k`"),
            (one_key().array_key("k", STRING, count), "key `k`"),
            (GgufBytes::new(1, 0).u64(count), "name of tensor 0"),
        ] {
            assert_bytes_refused(bytes.data(64), &[field, problem]);
        }
    }
}

#[test]
fn a_header_is_limited_even_when_the_file_could_hold_it() {
    let folder = TempDir::new().unwrap();
    let path = GgufBytes::new(0, 1).array_key("k", STRING, 1 << 24).save(&folder, "big.gguf");
    File::options().write(true).open(&path).unwrap().set_len(129 << 20).unwrap();
    assert_refused(&path, &["key `k`", "limit of 128 MiB"]);
}

#[test]
fn bad_keys_are_refused() {
    let one_key = || GgufBytes::new(0, 1);
    for (bytes, problem) in [
        (one_key().array_key("k", 9, 1), "nested arrays"),
        (one_key().string("k").u32(13), "unknown value type 13"),
        (one_key().string("k").u32(STRING).u64(1).raw(&[0xff]), "UTF-8"),
        (GgufBytes::new(0, 2).u32_key("k", 1).u32_key("k", 2), "twice"),
    ] {
        assert_bytes_refused(bytes, &["key `k`", problem]);
    }
    let key = "general.alignment";
    assert_bytes_refused(one_key().u32_key(key, 0), &[key, "power of two"]);
    assert_bytes_refused(one_key().u32_key(key, 48), &[key, "power of two"]);
    assert_bytes_refused(one_key().string(key).u32(STRING).string("32"), &[key, "a string"]);
}

#[test]
fn bad_tensors_are_refused() {
    let one = |sizes, type_id, offset| GgufBytes::new(1, 0).tensor("w", sizes, type_id, offset);
    let after = |name, offset| {
        GgufBytes::new(2, 0).tensor(name, &[16], F32, 0).tensor("w", &[16], F32, offset)
    };
    for (bytes, problem) in [
        (one(&[1 << 32, 1 << 32], F32, 0), "overflows"),
        (one(&[1 << 40, 1 << 40, 0], F32, 0), "overflows"),
        (one(&[1 << 62], F32, 0), "overflows"),
        (one(&[1; 5], F32, 0), "5 dimensions"),
        (one(&[48, 2], Q8_0, 0), "blocks of 32"),
        (one(&[1], F32, 4), "not aligned"),
        (one(&[33], F32, 0), "the file has only"),
        (one(&[1], F32, u64::MAX - 31), "the file has only"),
        (after("w", 64), "twice"),
        (after("v", 32), "overlaps"),
    ] {
        assert_bytes_refused(bytes.data(128), &["tensor `w`", problem]);
    }
}

#[test]
fn other_files_are_recognised() {
    for (content, problem) in [
        (&b""[..], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>", "HTML"),
        (b"PK\x03\x04", "PyTorch"),
        (b"tjgg", "old GGML"),
        (b"some text", "not a GGUF file"),
        (b"GGUF\x01\0\0\0", "version: 1 is not supported"),
        (b"GGUF\0\0\0\x03", "big-endian"),
    ] {
        assert_bytes_refused(GgufBytes(content.to_vec()), &[problem]);
    }
    assert_refused(fixture("absent.gguf"), &["cannot read", "absent.gguf"]);
}

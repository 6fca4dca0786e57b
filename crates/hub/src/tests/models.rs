//! Which files a name stands for, and where they end up.

use std::fs;

use super::World;
use super::mock::{Fault, etag};
use crate::cache::files;
use crate::{find_projector_with, resolve_with};

const INDEX: &[u8] =
    br#"{"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}}"#;
const SHARDED: [(&str, &[u8]); 6] = [
    ("a.safetensors", b"first"),
    ("b.safetensors", b"second"),
    ("chat_template.jinja", b""),
    ("config.json", b"{}"),
    ("model.safetensors.index.json", INDEX),
    ("tokenizer.json", b"{ }"),
];

#[test]
fn a_safetensors_repository_gives_only_the_files_needed() {
    let unwanted: [(&str, &[u8]); 4] = [
        ("consolidated.safetensors", b"1"),
        ("pytorch_model.bin", b"2"),
        ("onnx/config.json", b"3"),
        ("m-Q8_0.gguf", b"4"),
    ];
    let world = World::new(&[&SHARDED[..], &unwanted].concat());
    let model = world.resolve("org/repo").unwrap();
    assert_eq!(model.name, "repo");
    assert_eq!(Vec::from_iter(files(&model.path)), SHARDED.map(|(name, _)| name));
    assert_eq!(world.contents("org/repo:q8_0"), b"4");
}

#[test]
fn a_second_template_for_tools_comes_too() {
    let file = "additional_chat_templates/tool_use.jinja";
    let world = World::new(&[&SHARDED[..], &[(file, b"tools")]].concat());
    assert_eq!(fs::read(world.resolve("org/repo").unwrap().path.join(file)).unwrap(), b"tools");
}

#[test]
fn the_projector_is_the_cached_one_or_else_the_best() {
    let names = ["m-Q4_0.gguf", "mmproj-BF16.gguf", "mmproj-Q8_0.gguf", "mmproj-f16.gguf"];
    let mut world = World::new(&names.map(|name| (name, name.as_bytes())));
    let find = |world: &World| find_projector_with("org/repo:Q4_0", &world.settings);
    assert_eq!(find(&world).unwrap().unwrap(), "org/repo:mmproj-f16.gguf");
    world.hub.state().status = Some(503);
    assert!(find(&world).is_err());
    world.settings.offline = true;
    assert_eq!(find(&world).unwrap(), None);

    (world.settings.offline, world.hub.state().status) = (false, None);
    world.resolve("org/repo:mmproj-Q8_0.gguf").unwrap();
    assert_eq!(find(&world).unwrap().unwrap(), "org/repo:mmproj-Q8_0.gguf");
}

#[test]
fn a_gated_repository_names_the_page_of_its_terms() {
    let mut world = World::new(&SHARDED);
    world.hub.state().faults = [Fault::Gated; 2].into();
    world.assert_fails("org/repo", &format!("{}/org/repo, and set HF_TOKEN", world.hub.url));
    world.settings.token = Some("secret".into());
    world.assert_fails("org/repo", "check that HF_TOKEN");
}

#[test]
fn the_weights_of_an_unusable_model_are_not_downloaded() {
    let mut world = World::new(&SHARDED);
    world.settings.check = |config| Err(format!("no use for {config}"));
    world.assert_fails("org/repo", "no use for {}");
    let is_here = |(name, bytes)| world.cached("blobs").join(etag(name, bytes)).exists();
    assert_eq!(SHARDED.map(is_here), [false, false, true, true, true, true]);
}

#[test]
fn an_adapters_repository_gives_the_adapter_and_never_a_merged_model() {
    let fetch = |world: &World, name| resolve_with(name, true, &world.settings, &world.notes);
    let adapter: [(&str, &[u8]); 2] =
        [("adapter_config.json", b"1"), ("adapter_model.safetensors", b"2")];
    let mut world = World::new(&[&SHARDED[..], &adapter, &[("a-f16.gguf", b"3")]].concat());
    let folder = fetch(&world, "org/repo").unwrap().path;
    assert_eq!(Vec::from_iter(files(&folder)), adapter.map(|(name, _)| name));
    assert_eq!(fs::read(fetch(&world, "org/repo:f16").unwrap().path).unwrap(), b"3");
    world.settings.offline = true;
    assert_eq!(fetch(&world, "org/repo").unwrap().path, folder);

    let error = fetch(&World::new(&SHARDED), "org/repo").unwrap_err().to_string();
    assert!(error.contains("adapter_config.json"), "{error}");
}

#[test]
fn a_sentence_transformers_repository_gives_its_modules_too() {
    let modules = br#"[
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
        {"path": "2_Dense", "type": "sentence_transformers.models.Dense"},
        {"path": "3_Normalize", "type": "sentence_transformers.models.Normalize"}]"#;
    let wanted: [(&str, &[u8]); 9] = [
        ("1_Pooling/config.json", b"1"),
        ("2_Dense/config.json", b"2"),
        ("2_Dense/model.safetensors", b"3"),
        ("config.json", b"4"),
        ("config_sentence_transformers.json", b"5"),
        ("model.safetensors", b"6"),
        ("modules.json", modules),
        ("sentence_bert_config.json", b"7"),
        ("vocab.txt", b"8"),
    ];
    let unwanted: [(&str, &[u8]); 3] =
        [("2_Dense/pytorch_model.bin", b"a"), ("onnx/model.onnx", b"b"), ("openvino/m.bin", b"c")];
    let mut world = World::new(&[&wanted[..], &unwanted].concat());
    let model = world.resolve("org/repo").unwrap();
    assert_eq!(Vec::from_iter(files(&model.path)), wanted.map(|(name, _)| name));

    fs::remove_file(model.path.join("1_Pooling/config.json")).unwrap();
    world.settings.offline = true;
    world.assert_fails("org/repo", "Unset HF_HUB_OFFLINE");
    world.settings.offline = false;
    world.hub.state().files.remove("2_Dense/model.safetensors");
    world.assert_fails("org/repo", "2_Dense/model.safetensors");
}

#[test]
fn the_cache_has_the_standard_layout() {
    let parts = ["Q8_0/m #1-00001-of-00002.gguf", "Q8_0/m #1-00002-of-00002.gguf"];
    let world = World::new(&[(parts[0], b"one"), (parts[1], b"two"), ("m-Q4_0.gguf", b"other")]);
    let model = world.resolve("org/repo:Q8_0").unwrap();
    let commit = fs::read_to_string(world.cached("refs/main")).unwrap();
    assert_eq!(commit, world.hub.state().commit);
    let snapshot = world.cached("snapshots").join(commit);
    assert_eq!((model.name.as_str(), &model.path), ("m #1", &snapshot.join(parts[0])));
    assert_eq!(Vec::from_iter(files(&snapshot)), parts);
    let blob = format!("blobs/{}", etag(parts[0], b"one"));
    assert_eq!(fs::read(world.cached(&blob)).unwrap(), b"one");
    #[cfg(unix)]
    assert_eq!(fs::read_link(model.path).unwrap(), std::path::Path::new("../../..").join(blob));
}

#[test]
fn a_new_commit_downloads_only_what_changed() {
    let world = World::new(&SHARDED);
    let old = world.resolve("org/repo").unwrap();
    world.hub.state().seen.clear();
    assert_eq!(world.resolve("org/repo").unwrap(), old);
    assert_eq!(world.hub.state().seen.len(), 1);

    world.hub.state().commit = "b".repeat(40);
    world.hub.state().files.insert("b.safetensors".into(), b"better".into());
    let new = world.resolve("org/repo").unwrap();
    assert_eq!(fs::read(new.path.join("b.safetensors")).unwrap(), b"better");
    assert_eq!(world.hub.downloads(), [("b.safetensors".into(), 0)]);
}

#[test]
fn offline_uses_only_a_complete_copy_and_sends_nothing() {
    let mut world = World::new(&SHARDED);
    let model = world.resolve("org/repo").unwrap();
    world.hub.state().seen.clear();
    world.settings.offline = true;
    assert_eq!(world.resolve("org/repo").unwrap(), model);
    fs::remove_file(model.path.join("b.safetensors").canonicalize().unwrap()).unwrap();
    world.assert_fails("org/repo", "Unset HF_HUB_OFFLINE");
    assert!(world.hub.state().seen.is_empty());

    world.settings.offline = false;
    world.resolve("org/repo").unwrap();
    assert_eq!(fs::read(model.path.join("b.safetensors")).unwrap(), b"second");
}

#[test]
fn a_cached_model_is_used_without_retries_when_the_hub_fails() {
    let world = World::new(&SHARDED);
    let model = world.resolve("org/repo").unwrap();
    for status in [0, 503, 401, 404] {
        world.hub.state().status = Some(status);
        assert_eq!(world.resolve("org/repo").unwrap(), model);
    }
    assert!(world.noted("using the cached copy of org/repo") && !world.noted("retrying"));
}

#[test]
fn an_older_snapshot_serves_when_the_newest_lacks_the_model() {
    let world = World::new(&[("m-Q4_0.gguf", b"old"), ("m-Q8_0.gguf", b"8")]);
    world.resolve("org/repo:Q4_0").unwrap();
    world.hub.state().commit = "b".repeat(40);
    world.hub.state().files.insert("m-Q4_0.gguf".into(), b"new".into());
    world.resolve("org/repo:Q8_0").unwrap();
    world.hub.state().faults = [Fault::Status(500); 5].into();
    assert_eq!(world.contents("org/repo:Q4_0"), b"old");
    assert_eq!(world.contents("org/repo:Q4_0"), b"new");
}

#[test]
fn an_unclear_name_lists_the_choices_whatever_is_cached() {
    let world = World::new(&[("m-Q4_0.gguf", b"4"), ("m-Q8_0.gguf", b"8")]);
    world.resolve("org/repo:Q4_0").unwrap();
    world.assert_fails("org/repo", "org/repo:Q4_0, org/repo:Q8_0");
    world.assert_fails("org/repo:Q6_K", "org/repo:Q4_0, org/repo:Q8_0");
}

#[test]
fn an_unusable_repository_is_refused_before_any_weights_are_fetched() {
    World::new(&[("pytorch_model.bin", b"1")]).assert_fails("org/repo", "no safetensors or GGUF");
    World::new(&SHARDED).assert_fails("org/repo:Q4_0", "Leave out `:Q4_0`");
    for absent in ["tokenizer.json", "b.safetensors"] {
        let world = World::new(&SHARDED);
        world.hub.state().files.remove(absent);
        world.assert_fails("org/repo", &format!("lacks {absent}"));
        assert!(world.hub.downloads().iter().all(|(name, _)| name != "a.safetensors"));
    }
}

#[test]
fn names_from_the_server_stay_inside_the_cache() {
    let world =
        World::new(&[("../../m.gguf", b"1"), ("a/../../m.gguf", b"1"), ("..\\m.gguf", b"1")]);
    world.assert_fails("org/repo", "no safetensors or GGUF");

    let world = World::new(&[("m.gguf", b"1")]);
    world.hub.state().etag = Some("../../m".into());
    world.assert_fails("org/repo", "no valid ETag");
    world.hub.state().commit = "../..".into();
    world.assert_fails("org/repo", "not a list of files");
    assert!(files(world.home.path()).is_empty());

    let world = World::new(&SHARDED);
    let index = br#"{"weight_map": {"x": "../x.safetensors"}}"#;
    world.hub.state().files.insert("model.safetensors.index.json".into(), index.into());
    world.hub.state().files.insert("../x.safetensors".into(), b"1".into());
    world.assert_fails("org/repo", "lacks ../x.safetensors");
}

#[test]
fn paths_never_reach_the_hub() {
    let world = World::new(&[]);
    let folder = world.home.path().join("tiny-1.5");
    fs::create_dir_all(folder.join("inner")).unwrap();
    fs::write(folder.join("m.v2-Q4_0.gguf"), "").unwrap();
    for (path, name) in
        [("m.v2-Q4_0.gguf", "m.v2-Q4_0"), ("", "tiny-1.5"), ("inner/..", "tiny-1.5")]
    {
        assert_eq!(world.resolve(folder.join(path).to_str().unwrap()).unwrap().name, name);
    }
    for typo in ["absent", "./absent", "../absent", "models/absent.gguf", "a/b/c", "~/absent", ""] {
        world.assert_fails(typo, &format!("cannot open `{typo}`"));
    }
    assert!(world.hub.state().seen.is_empty());
}

#[test]
fn a_name_that_could_be_either_is_reported_as_neither() {
    let world = World::new(&[]);
    world.assert_fails("models/lama", "not a local file or folder, and the hub does not have it");
    world.hub.state().status = Some(401);
    world.assert_fails("models/lama", "HF_TOKEN");
    assert_eq!(world.hub.state().seen.len(), 2);
}

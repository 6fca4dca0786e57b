//! What is listed of a cache.

use std::fs;

use super::World;
use super::mock::Fault;
use crate::{Kind, State, inventory};

/// Each entry's name, state and size.
fn listed(world: &World) -> Vec<String> {
    let entries = inventory::take(&world.settings).unwrap().entries;
    Vec::from_iter(entries.into_iter().map(|entry| {
        let state = match entry.state {
            State::Complete(_) => format!("{:?}", entry.kind),
            state => format!("{state:?}"),
        };
        format!("{} {state} {}", entry.name, entry.bytes)
    }))
}

fn interrupt(world: &World, model: &str, bytes: usize) {
    world.hub.state().faults = [Fault::CutAfter(bytes), Fault::Status(400)].into();
    world.resolve(model).unwrap_err();
}

#[test]
fn every_listed_name_finds_its_own_files_on_the_hub_and_offline() {
    let mut world = World::new(&[
        ("config.json", b"{}"),
        ("tokenizer.json", b"{ }"),
        ("model.safetensors", b"weights"),
        ("a-Q4_0.gguf", b"a"),
        ("b-Q4_0.gguf", b"bb"),
        ("Q8_0/a-00001-of-00002.gguf", b"one"),
        ("Q8_0/a-00002-of-00002.gguf", b"two"),
        ("mmproj-F16.gguf", b"eyes"),
    ]);
    assert_eq!(listed(&world), [""; 0]);
    for tag in ["", ":a-Q4_0", ":Q8_0", ":mmproj-F16.gguf"] {
        world.resolve(&format!("org/repo{tag}")).unwrap();
    }
    let expected = [
        "org/repo Model 12",
        "org/repo:a-Q4_0.gguf Model 1",
        "org/repo:mmproj-F16.gguf Projector 4",
        "org/repo:Q8_0/a.gguf Model 6",
    ];
    assert_eq!(listed(&world), expected);
    for offline in [false, true] {
        world.settings.offline = offline;
        for entry in inventory::take(&world.settings).unwrap().entries {
            assert_eq!(State::Complete(world.resolve(&entry.name).unwrap().path), entry.state);
        }
    }
}

#[test]
fn an_interrupted_download_is_listed_under_the_name_that_resumes_it() {
    let world = World::new(&[("m-Q4_0.gguf", b"0123456789"), ("m-Q8_0.gguf", b"8")]);
    world.resolve("org/repo:Q8_0").unwrap();
    interrupt(&world, "org/repo:Q4_0", 4);
    let complete = "org/repo:m-Q8_0.gguf Model 1";
    assert_eq!(listed(&world), ["org/repo:m-Q4_0.gguf Incomplete 4", complete]);
    world.resolve("org/repo:m-Q4_0.gguf").unwrap();
    assert_eq!(world.hub.downloads().last().unwrap().1, 4);
    assert_eq!(listed(&world), ["org/repo:m-Q4_0.gguf Model 10", complete]);
}

#[test]
fn what_other_programs_leave_is_tolerated() {
    let mut world = World::new(&[]);
    world.settings.check = |config| config.get("alien").map_or(Ok(()), |_| Err(String::new()));
    let root = world.settings.cache.clone().unwrap();
    for (path, content) in [
        ("CACHEDIR.TAG", ""),
        ("models--a--file", ""),
        ("datasets--a--b/snapshots/1/config.json", "{}"),
        ("models--a--empty/refs/main", "../.."),
        ("models--a--adapter/snapshots/1/adapter_config.json", "{}"),
        ("models--a--adapter/snapshots/1/adapter_model.safetensors", "1"),
        ("models--a--alien/snapshots/1/config.json", r#"{"alien":1}"#),
        ("models--a--pictures/snapshots/1/unet/weights.bin", "123"),
        ("models--a--python/blobs/abc.12ab.incomplete", "12345"),
        ("models--a--split/snapshots/1/m-00002-of-00002.gguf", "12"),
        ("models--a--tokenizer/snapshots/1/tokenizer.json", "{}"),
        ("models--gpt2/snapshots/1/m.gguf", "1"),
    ] {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }
    #[cfg(unix)]
    for (name, target) in [("dangling.gguf", "absent"), ("loop", "."), ("other", ".")] {
        let link = root.join("models--a--tokenizer/snapshots/1").join(name);
        std::os::unix::fs::symlink(target, link).unwrap();
    }
    let unowned = root.join("models--gpt2").join("snapshots").join("1").join("m.gguf");
    let mut expected = [
        &format!("{} {:?} 1", unowned.display(), Kind::Model),
        "a/adapter Adapter 3",
        "a/alien Unusable 11",
        "a/pictures Unusable 3",
        "a/python Incomplete 5",
        "a/split:m.gguf Incomplete 2",
        "a/tokenizer Incomplete 2",
    ];
    expected.sort_by_key(|line| line.to_lowercase());
    assert_eq!(listed(&world), expected);

    world.settings.cache = Some(root.join("CACHEDIR.TAG"));
    assert!(inventory::take(&world.settings).is_err());
}

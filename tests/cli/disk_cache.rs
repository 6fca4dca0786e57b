use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{GGUF, Served, eventually, outcome, text_of};

/// Four whole pages and one token, which is always computed.
fn request() -> Value {
    json!({"prompt": Vec::from_iter(10..139), "max_tokens": 8, "logprobs": 3, "seed": 1, "ignore_eos": true})
}

fn serve(folder: &Path, flags: &[&str]) -> Served {
    Served::ready(&[&[GGUF, "--disk-cache", text_of(folder)], flags].concat())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "page")).collect()
}

/// Answers [`request`], and kills the server once all five pages are on disk.
fn fill(folder: &Path) -> Value {
    let served = serve(folder, &[]);
    let (cold, cached) = served.complete(&request());
    assert_eq!(cached, 0);
    eventually(|| entries(folder).len() == 5);
    cold
}

#[cfg(unix)]
#[test]
fn a_prompt_comes_back_after_sigterm() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("made/on/demand");
    let mut served = serve(&folder, &[]);
    let (cold, _) = served.complete(&request());
    served.terminate();
    served.ends_well();
    assert_eq!(serve(&folder, &[]).complete(&request()), (cold, 128));
}

#[test]
fn a_prompt_comes_back_after_a_kill() {
    let folder = tempdir().unwrap();
    let cold = fill(folder.path());
    assert_eq!(serve(folder.path(), &[]).complete(&request()), (cold, 128));
}

#[test]
fn entries_from_other_settings_are_a_miss() {
    let folder = tempdir().unwrap();
    fill(folder.path());
    for flag in ["--cache-type=int8", "--quant=q4_0"] {
        assert_eq!(serve(folder.path(), &[flag]).complete(&request()).1, 0, "{flag}");
    }
}

#[test]
fn a_damaged_entry_is_a_miss() {
    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[5000] ^= 1, |bytes| bytes.truncate(5000)];
    for damage in damages {
        let folder = tempdir().unwrap();
        let cold = fill(folder.path());
        // At least one of any two holds prompt tokens.
        for path in &entries(folder.path())[..2] {
            let mut bytes = fs::read(path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        let mut served = serve(folder.path(), &[]);
        let (again, cached) = served.complete(&request());
        assert_eq!(again, cold);
        assert!(cached < 128, "{cached}");
        served.wait_for("damaged");
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_a_warning() {
    let folder = tempdir().unwrap();
    let mut served = serve(folder.path(), &[]);
    // Unlike a read-only folder, a missing one stops root too.
    folder.close().unwrap();
    let (cold, _) = served.complete(&request());
    served.wait_for("cannot write to the disk cache");
    assert_eq!(served.complete(&request()), (cold, 128));
}

#[test]
fn run_writes_its_pages_before_it_exits_and_keeps_to_the_size() {
    let stored = |size| {
        let (folder, prompt) = (tempdir().unwrap(), "x".repeat(1000));
        let flags = ["--disk-cache", text_of(folder.path()), "--disk-cache-size", size];
        outcome(&[&["run", GGUF, &prompt, "--max-tokens=1"][..], &flags].concat()).succeeds();
        entries(folder.path()).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>()
    };
    assert!(stored("1GB") > 1000 * 512);
    assert!((80_000..=100_000).contains(&stored("100kB")));
}

#[test]
fn bad_disk_flags_are_refused() {
    let (folder, below_a_file) = (tempdir().unwrap(), format!("{GGUF}/cache"));
    // The path is checked before the model is looked for.
    outcome(&["run", "absent.gguf", "hi", "--disk-cache", GGUF]).fails_with("is not a folder");
    for (flags, words) in [
        (&["--disk-cache", &below_a_file][..], "--disk-cache"),
        (&["--disk-cache-size=1GB"], "--disk-cache <DIR>"),
        (&["--disk-cache", text_of(folder.path()), "--disk-cache-size=10"], "over 16.00 KiB"),
    ] {
        outcome(&[&["run", GGUF, "hi"], flags].concat()).fails_with(words);
    }
}

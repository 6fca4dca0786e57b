//! `pull` and `list`, with a hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    GGUF, Outcome, Served, assert_has, copy_checkpoint, fixture, snapshot, text_of, tokenmill,
};

/// Serves the files of a fixture's folder as any repository.
fn hub(folder: &str) -> String {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), fixture(folder));
    let url = format!("http://{}", listener.local_addr().unwrap());
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name());
    let files = Vec::from_iter(names.map(|name| json!({"rfilename": name.to_str()})));
    let listing = json!({"sha": "abc", "siblings": files}).to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let name = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let body = fs::read(format!("{folder}/{name}")).unwrap_or(listing.clone().into());
            let (length, etag) = (body.len(), name.replace(['.', '_'], "-"));
            let headers = format!("connection: close\r\ncontent-length: {length}\r\netag: {etag}");
            let body = if head[0].starts_with("HEAD") { &[][..] } else { &body };
            write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n").unwrap();
            stream.write_all(body).unwrap();
        }
    });
    url
}

struct Cache(TempDir);

impl Cache {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn offline(&self, args: &[&str]) -> Command {
        let mut command = tokenmill(args);
        command.env("HF_HUB_CACHE", self.0.path());
        command
    }

    fn run(&self, args: &[&str]) -> Outcome {
        Outcome::of(self.offline(args).spawn().unwrap())
    }

    fn pull(&self, folder: &str, args: &[&str]) -> Outcome {
        let mut command = self.offline(&["pull"]);
        command.args(args).env("HF_HUB_OFFLINE", "0").env("HF_ENDPOINT", hub(folder));
        Outcome::of(command.spawn().unwrap())
    }

    fn listed(&self) -> Vec<String> {
        let text = |row: &Value| {
            ["name", "kind", "status"].map(|key| row[key].as_str().unwrap()).join(" ")
        };
        self.run(&["list", "--json"]).json()["models"]
            .as_array()
            .unwrap()
            .iter()
            .map(text)
            .collect()
    }
}

#[test]
fn what_was_pulled_is_served_offline_by_the_command_that_pull_prints() {
    for (folder, name, fact) in [
        ("llama/hf", &[][..], "SmolLM2-360M-Instruct: Q8_0"),
        ("idefics3/hf", &["org/repo"], "for media"),
        ("idefics3", &["org/repo:model.gguf"], "for media"),
        ("llama", &["org/repo:split"], "split: BF16"),
    ] {
        let cache = Cache::new();
        let pulled = cache.pull(folder, name).succeeds();
        assert!(fs::exists(pulled.stdout.trim_end()).unwrap(), "{}", pulled.stdout);
        let command = pulled.stderr.rsplit_once("  tokenmill ").unwrap().1.split_whitespace();
        assert_has(&Served::started(&mut cache.offline(&Vec::from_iter(command))).log, fact);
    }
}

#[test]
fn projectors_and_adapters_are_pulled_and_listed_as_such() {
    let cache = Cache::new();
    cache.pull("idefics3", &["a/text:model.gguf", "--text-only"]).succeeds();
    cache.pull("idefics3", &["b/both:model.gguf"]).succeeds();
    let pulled = cache.pull("adapters/plain/peft", &["c/peft"]).succeeds();
    assert_has(&pulled.stderr, "--lora c/peft");
    cache.pull("adapters/plain", &["d/gguf"]).succeeds();
    let expected = [
        "a/text:model.gguf model complete",
        "b/both:mmproj-f16.gguf projector complete",
        "b/both:model.gguf model complete",
        "c/peft adapter complete",
        "d/gguf:adapter.gguf adapter complete",
    ];
    assert_eq!(cache.listed(), expected);
    cache.run(&["run", GGUF, "hi", "--max-tokens=1", "--lora=c/peft"]).succeeds();
    cache.pull("vision-media", &["e/pictures"]).fails_with("no safetensors or GGUF model");
}

#[test]
fn the_list_marks_what_cannot_be_served() {
    let cache = Cache::new();
    let empty = cache.run(&["list"]).succeeds();
    assert!(empty.stdout.is_empty() && empty.stderr.contains("`tokenmill pull`"));

    let files = |repository| snapshot(cache.0.path(), repository);
    fs::copy(GGUF, files("a/whole").join("my model.gguf")).unwrap();
    copy_checkpoint(&files("b/part"));
    fs::remove_file(files("b/part").join("model-00002-of-00003.safetensors")).unwrap();
    fs::write(files("c/damaged").join("m.gguf"), "GGUF").unwrap();
    let expected = [
        "a/whole:my model.gguf model complete",
        "b/part model incomplete",
        "c/damaged:m.gguf model unsupported",
    ];
    assert_eq!(cache.listed(), expected);
    let whole = &cache.run(&["list", "--json"]).json()["models"][0];
    assert_eq!(whole["bytes"], fs::metadata(GGUF).unwrap().len());
    assert_eq!(whole["path"], text_of(&files("a/whole").join("my model.gguf")));
    let table = cache.run(&["list"]).succeeds().stdout;
    assert!(
        table.starts_with("'a/whole:my model.gguf' ") && table.contains("llama, BF16"),
        "{table}"
    );
    cache.run(&["pull", "c/damaged"]).fails_with("cannot be used");
}

#[test]
fn a_slip_in_the_name_of_a_downloaded_model_is_pointed_out() {
    let cache = Cache::new();
    copy_checkpoint(&snapshot(cache.0.path(), "org/Small-1B"));
    for typed in ["org/smal-1B", "Small-1B"] {
        cache.run(&["inspect", typed]).fails_with("Did you mean `org/Small-1B`?");
    }
    assert!(!cache.run(&["inspect", "org/Small-7B"]).stderr.contains("Did you mean"));
}

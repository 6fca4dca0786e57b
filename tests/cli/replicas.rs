//! `--replicas` with the toy checkpoints. A page of the toy's cache takes 16 KiB.

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{
    ConfigFile, ENCODER, GGUF, Served, assert_has, eventually, refusal, text_of, tokenmill,
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn two(args: &[&str]) -> Served {
    Served::ready(&[args, &["--replicas=2"]].concat())
}

/// Its prompt is three pages and a token.
fn request(first_token: u32) -> Value {
    let prompt = Vec::from_iter(first_token..first_token + 97);
    json!({"prompt": prompt, "max_tokens": 8, "logprobs": 3, "seed": 1, "ignore_eos": true})
}

fn on(replica: usize, mut request: Value) -> Value {
    request["gpu_preference"] = replica.into();
    request
}

#[test]
fn each_replica_has_its_own_cache_and_gives_the_bits_of_a_lone_engine() {
    let hybrid = format!("{FIXTURES}/qwen3_5/hf");
    let adapter = format!("--lora={FIXTURES}/adapters/plain/peft");
    for args in [&[GGUF, "--draft", GGUF, &adapter][..], &[&hybrid]] {
        let (alone, served) = (Served::ready(args).complete(&request(10)), two(args));
        for replica in [1, 0] {
            assert_eq!(served.complete(&on(replica, request(10))), alone, "{args:?}");
        }
        assert_eq!(served.complete(&on(1, request(10))), (alone.0, 96));
    }
}

#[test]
fn a_picture_is_answered_alike_on_each_replica() {
    let served = two(&[&format!("{FIXTURES}/idefics3/hf"), "--media-folder", FIXTURES]);
    let url = format!("file://{FIXTURES}/vision-media/wide.png");
    let messages =
        json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]);
    let request = json!({"messages": messages, "seed": 1, "max_tokens": 4, "logprobs": true});
    let [first, second] = [0, 1].map(|replica| {
        let (status, reply) = served.post("/v1/chat/completions", &on(replica, request.clone()));
        assert_eq!(status, 200, "{reply}");
        assert_eq!(reply["usage"]["prompt_tokens_details"]["cached_tokens"], 0);
        reply["choices"][0]["logprobs"].clone()
    });
    assert!(first.is_object() && first == second, "{first} {second}");
}

#[test]
fn placement_by_prefix_finds_the_cache_that_round_robin_misses() {
    for (flags, cached) in [(&[][..], [0, 96, 96]), (&["--placement=round-robin"], [0, 0, 96])] {
        let served = two(&[&[GGUF], flags].concat());
        assert_eq!([10; 3].map(|first| served.complete(&request(first)).1), cached, "{flags:?}");
    }
}

#[test]
fn the_cache_is_divided_and_each_part_holds_a_whole_context() {
    let served = two(&[GGUF, "--cache-memory=144KiB"]);
    assert_has(&served.log, "context is 128 tokens, not the model's 2048, so that the caches of 2");
    assert_has(&served.log, "128.00 KiB of f16 cache for 2 x 128 tokens");
    for replica in [0, 1] {
        let request = on(replica, json!({"prompt": [5], "max_tokens": 5000, "ignore_eos": true}));
        assert_eq!(served.post("/v1/completions", &request).1["usage"]["total_tokens"], 128);
    }
}

#[test]
fn what_one_replica_wrote_to_disk_serves_another() {
    let folder = tempdir().unwrap();
    let served = two(&[GGUF, "--disk-cache", text_of(folder.path())]);
    let (cold, _) = served.complete(&on(0, request(10)));
    eventually(|| {
        let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "page")).count() == 4
    });
    assert_eq!(served.complete(&on(1, request(10))), (cold, 96));
}

#[test]
fn every_model_of_a_file_is_replicated() {
    let models = json!(["toy.gguf", {"model": ENCODER, "alias": "embed"}]);
    let file = ConfigFile::json(&json!({"replicas": 3, "models": models, "threads": 1}));
    let served = file.serve();
    assert_has(&served.log, "--replicas 3 is more than the threads (1)");
    assert_eq!(served.get("/health").1["healthy_gpus"], 3);
    let request = json!({"model": "embed", "input": ["the mill", "the river"]});
    let [first, second] = [(); 2].map(|()| served.post("/v1/embeddings", &request));
    assert_eq!((first.0, &first.1["data"]), (200, &second.1["data"]));
    assert_eq!(served.get("/health").1["total_gpus"], 6);

    let file = ConfigFile::json(&json!({"models": [{"model": "toy.gguf", "replicas": 2}]}));
    assert_has(&refusal(&mut file.command()), "models[0].replicas is for the whole server");
}

#[cfg(target_os = "linux")]
#[test]
fn each_replica_stays_on_the_cpus_that_it_names_and_one_alone_is_not_pinned() {
    use std::fs::{read_dir, read_to_string};

    let allowed = |task: &std::path::Path| {
        let status = read_to_string(task.join("status")).unwrap_or_default();
        status
            .lines()
            .find_map(|line| Some(line.strip_prefix("Cpus_allowed_list:")?.trim().to_owned()))
    };
    let engines = |served: &Served| {
        let tasks = read_dir(format!("/proc/{}/task", served.child.id())).unwrap();
        let tasks = tasks.map(|task| task.unwrap().path());
        let is_engine = |task: &std::path::PathBuf| {
            read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("engine"))
        };
        let mut lists = Vec::from_iter(tasks.filter(is_engine).filter_map(|task| allowed(&task)));
        lists.sort();
        lists
    };
    let served = two(&[GGUF]);
    let named =
        served.log.lines().filter_map(|line| line.split_once("on CPUs ")?.1.split(' ').next());
    let mut named = Vec::from_iter(named);
    named.sort();
    assert_eq!(named.len(), 2, "{}", served.log);
    assert_eq!(engines(&served), named);
    assert_eq!(engines(&Served::ready(&[GGUF])), [allowed("/proc/self".as_ref()).unwrap()]);
}

#[test]
fn bad_settings_are_refused_by_name() {
    for (flags, words) in [
        (&["--replicas=0"][..], "from 1 to 256"),
        (&["--replicas=257"], "from 1 to 256"),
        (&["--placement=random"], "prefix, round-robin"),
        (&["--hang-timeout=-1"], "0 or more"),
        (&["--replicas=2", "--cache-memory=16KiB"], "needs 32.00 KiB for 2 replicas"),
        (
            &["--replicas=2", "--cache-memory=64KiB", "--ctx=128"],
            "lower --replicas, or use --ctx 64",
        ),
    ] {
        assert_has(&refusal(tokenmill(&["serve", GGUF]).args(flags)), words);
    }
}

//! Files that the first release read or wrote. They are never made again.

use std::fs;

use serde_json::json;
use tempfile::tempdir;

use crate::batch::{Batch, completion};
use crate::support::{ConfigFile, GGUF, Served, assert_has, fixture, text_of};

fn text(name: &str) -> String {
    fs::read_to_string(fixture(&format!("stored/{name}"))).unwrap()
}

#[test]
fn a_config_file_of_version_1_still_serves() {
    let file = ConfigFile::new("site.yaml", text("config.v1.yaml"));
    let served = file.serve();
    assert_eq!(served.models(), json!({"first": 96, "second": 96}));
    let (_, reply) = served.post("/v1/completions", &json!({"prompt": "hi", "ignore_eos": true}));
    assert_eq!(reply["usage"]["completion_tokens"], 3);
    assert_eq!(served.post("/v1/completions", &json!({"prompt": "hi", "max_tokens": 10})).0, 422);
}

#[test]
fn batch_results_of_version_1_still_resume() {
    let batch = Batch::new(text("batch-input.jsonl") + &completion(2, 1));
    let earlier = text("batch-output.v1.jsonl");
    fs::write(&batch.output, &earlier).unwrap();
    assert_has(&batch.run(&["--temperature=0"]).stderr, "Resuming at line 3, after 2 rows");
    assert!(batch.written().starts_with(&earlier));
    let rows = batch.rows();
    assert_eq!((rows.len(), &rows[2]["response"]["status_code"]), (3, &json!(200)));
}

#[test]
fn a_cache_entry_from_other_kernels_is_a_miss() {
    let request = json!({"prompt": Vec::from_iter(10..30), "max_tokens": 2, "seed": 1});
    let folder = tempdir().unwrap();
    let mut entries = fs::read_dir(fixture("stored/gpu-cache.v3")).unwrap();
    let entry = entries.next().unwrap().unwrap();
    let copy = folder.path().join(entry.file_name());
    fs::copy(entry.path(), &copy).unwrap();
    let served = Served::ready(&[GGUF, "--disk-cache", text_of(folder.path())]);
    assert_eq!(served.complete(&request), Served::ready(&[GGUF]).complete(&request));
    assert!(!served.whole_log().contains("damaged") && copy.exists());
}

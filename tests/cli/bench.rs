use serde_json::Value;

use crate::support::{GGUF, outcome};

#[test]
fn the_json_report_is_consistent() {
    let flags = ["--prompt-tokens=40", "--output-tokens=10", "--users=3", "--rounds=2", "--json"];
    let bench = outcome(&[&["bench", GGUF], &flags[..]].concat()).succeeds();
    let report: Value = serde_json::from_str(&bench.stdout).unwrap();
    let number = |key: &str| report[key].as_f64().unwrap();
    let close = |a: f64, b: f64| (a / b - 1.0).abs() < 1e-9;

    // Two layers with two heads of 32 keys and values, two bytes each.
    let tokens = 3 * 50usize.next_multiple_of(tokenmill_engine::PAGE_TOKENS);
    assert_eq!(report["cache_bytes"], tokens * 2 * 2 * 32 * 2 * 2);
    assert!(number("first_token_seconds") > 0.0 && number("prefill_tokens_per_second") > 0.0);
    let bytes_per_second = number("decode_tokens_per_second") / 3.0 * number("weight_bytes");
    assert!(close(number("decode_gigabytes_per_second") * 1e9, bytes_per_second));
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    assert!(close(
        number("peak_memory_ratio") * (number("weight_bytes") + number("cache_bytes")),
        number("peak_memory_bytes")
    ));
}

#[test]
fn an_int8_cache_is_reported_as_smaller() {
    let [f16, int8] = ["f16", "int8"].map(|cache_type| {
        let flags =
            ["--prompt-tokens=8", "--output-tokens=2", "--json", "--cache-type", cache_type];
        let bench = outcome(&[&["bench", GGUF], &flags[..]].concat()).succeeds();
        serde_json::from_str::<Value>(&bench.stdout).unwrap()["cache_bytes"].as_u64().unwrap()
    });
    assert!(int8 < f16, "{int8} and {f16}");
}

#[test]
fn the_table_has_every_figure() {
    let table =
        outcome(&["bench", GGUF, "--prompt-tokens=1", "--output-tokens=2"]).succeeds().stdout;
    for row in
        ["First token", "Prefill", "Decode", "GB/s", "Weights", "Cache in use", "Peak memory"]
    {
        assert!(table.contains(row), "{table}");
    }
}

#[test]
fn impossible_workloads_are_refused() {
    for (flag, words) in [
        ("--prompt-tokens=2000", "the context has 2048"),
        ("--output-tokens=1", "at least 2"),
        ("--users=1000", "--users must be at most"),
        ("--rounds=0", "at least 1"),
    ] {
        outcome(&["bench", GGUF, flag]).fails_with(words);
    }
}

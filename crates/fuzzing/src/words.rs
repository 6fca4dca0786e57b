//! Dictionaries. They are taken from the parsers' source, so they keep up with it.

use std::collections::BTreeSet;
use std::fs;

use super::support::{files, repository};

const LONGEST: usize = 48;

/// The string literals without spaces in these folders of `crates/`.
pub fn literals(folders: &[&str]) -> Vec<String> {
    let mut words = BTreeSet::new();
    for file in folders.iter().flat_map(|it| files(&repository().join("crates").join(it), "rs")) {
        for line in fs::read_to_string(file).unwrap().lines() {
            let line = line.replace("\\\"", "\0").replace("'\"'", "");
            let quoted = line.split('"').skip(1).step_by(2);
            let short = quoted.filter(|it| (1..=LONGEST).contains(&it.len()) && !it.contains(' '));
            words.extend(short.map(|it| it.replace('\0', "\"").replace("\\n", "\n")));
        }
    }
    words.into_iter().collect()
}

/// In libFuzzer's format.
pub fn dictionary(words: &[String]) -> String {
    let line = |word: &String| {
        let escaped: String = word.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
        format!("\"{escaped}\"\n")
    };
    // It refuses an empty file.
    words
        .iter()
        .filter(|word| !word.is_empty())
        .map(line)
        .fold("# Words\n".into(), |all, it| all + &it)
}

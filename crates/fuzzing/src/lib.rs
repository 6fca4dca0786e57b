//! What the fuzz targets in `fuzz/` do with an input, and the inputs that they start from.
//!
//! It is ordinary code, so that the workspace's checks cover it with no libFuzzer. Outside fuzzing
//! the library is empty, and `tests/seeds.rs` compiles this file as a module.

#![cfg(any(test, fuzzing))]

mod cache;
mod gguf;
mod grammar;
mod mutate;
mod replies;
mod requests;
mod state;
mod support;
mod tools;
mod words;

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use fastrand::Rng;

use mutate::Material;

pub struct Target {
    /// Panics at a finding. True if the input was accepted, and so reached the checks behind the parser.
    pub check: fn(&[u8]) -> bool,
    /// Each of these is accepted.
    seeds: fn() -> Vec<Vec<u8>>,
    words: fn() -> Vec<String>,
    material: OnceLock<Material>,
}

pub static GGUF: Target = Target::new(gguf::check, gguf::seeds, gguf::words);
pub static GRAMMAR: Target = Target::new(grammar::check, grammar::seeds, grammar::words);
pub static TOOLS: Target = Target::new(tools::check, tools::seeds, tools::words);
pub static STATE: Target = Target::new(state::check, state::seeds, state::words);
pub static CACHE: Target = Target::new(cache::check, cache::seeds, Vec::new);
pub static REQUESTS: Target = Target::new(requests::check, requests::seeds, requests::words);

impl Target {
    const fn new(
        check: fn(&[u8]) -> bool,
        seeds: fn() -> Vec<Vec<u8>>,
        words: fn() -> Vec<String>,
    ) -> Self {
        Self { check, seeds, words, material: OnceLock::new() }
    }

    /// Writes `corpus/` and `dictionary` to `folder`.
    pub fn sow(&self, folder: &Path) {
        let corpus = folder.join("corpus");
        fs::create_dir_all(&corpus).unwrap();
        for (number, seed) in (self.seeds)().into_iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
        fs::write(folder.join("dictionary"), words::dictionary(&(self.words)())).unwrap();
    }

    /// An input that is JSON mostly stays JSON. Others, and strings within, go to `change_bytes`.
    pub fn mutate(
        &self,
        input: &[u8],
        rng: &mut Rng,
        change_bytes: &mut dyn FnMut(&[u8]) -> Vec<u8>,
    ) -> Vec<u8> {
        match serde_json::from_slice(input) {
            Ok(mut value @ serde_json::Value::Object(_)) if rng.u8(..16) > 0 => {
                let gather = || Material::new(&(self.seeds)(), (self.words)());
                self.material.get_or_init(gather).change(&mut value, rng, change_bytes);
                value.to_string().into()
            }
            _ => change_bytes(input),
        }
    }
}

//! Each target's seeds still get past its parser, and a few changes to them find nothing.

#[path = "../src/lib.rs"]
mod targets;

use std::fs;

use fastrand::Rng;
use targets::*;

fn exercise(target: &Target) {
    let (mut rng, mut for_bytes) = (Rng::with_seed(1), Rng::with_seed(2));
    let mut change_byte = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        if !bytes.is_empty() {
            let at = for_bytes.usize(..bytes.len());
            bytes[at] ^= 1 << for_bytes.u8(..8);
        }
        bytes
    };
    let folder = tempfile::tempdir().unwrap();
    target.sow(folder.path());
    let read = |number| fs::read(folder.path().join(format!("corpus/seed-{number}"))).ok();
    let seeds = Vec::from_iter((0..).map_while(read));
    assert!(!seeds.is_empty());
    for seed in seeds {
        assert!((target.check)(&seed), "{} was refused", seed.escape_ascii());
        let input = target.mutate(&seed, &mut rng, &mut change_byte);
        println!("{}", input.escape_ascii());
        (target.check)(&input);
    }
}

#[test]
fn gguf() {
    exercise(&GGUF);
}

#[test]
fn grammar() {
    exercise(&GRAMMAR);
}

#[test]
fn tools() {
    exercise(&TOOLS);
}

#[test]
fn state() {
    exercise(&STATE);
}

#[test]
fn cache() {
    exercise(&CACHE);
}

#[test]
fn requests() {
    exercise(&REQUESTS);
}

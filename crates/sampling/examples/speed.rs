//! Times the usual sampler chains: `cargo run --release -p tokenmill-sampling --example speed`.

use std::hint::black_box;
use std::time::Instant;

use tokenmill_sampling::{Candidates, Sampler, SamplingParams, score};

fn main() {
    let neutral = SamplingParams::default;
    let chains = [
        ("greedy", SamplingParams { temperature: 0.0, ..neutral() }),
        ("temperature", neutral()),
        ("top-k, top-p", SamplingParams { top_k: 40, top_p: 0.95, ..neutral() }),
        ("top-p", SamplingParams { top_p: 0.9, ..neutral() }),
        ("min-p", SamplingParams { min_p: 0.05, ..neutral() }),
        ("penalty, top-k", SamplingParams { top_k: 40, repetition_penalty: 1.1, ..neutral() }),
    ];
    for vocabulary in [49_152, 262_144] {
        // Zipf's law, in random order.
        let mut logits: Vec<f32> = (1..=vocabulary).map(|rank| -1.5 * (rank as f32).ln()).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut logits);
        println!("{vocabulary} tokens");
        for (name, params) in &chains {
            let mut sampler = Sampler::new(params, 0, &[]);
            let mut scratch = Candidates::default();
            report(name, || {
                let token = sampler.sample(&logits, &mut scratch).unwrap();
                sampler.accept(token);
            });
        }
        report("5 logprobs", || drop(black_box(score(&logits, 0, 5))));
    }
}

fn report(name: &str, mut step: impl FnMut()) {
    let mut times: Vec<_> = (0..501)
        .map(|_| {
            let start = Instant::now();
            step();
            start.elapsed()
        })
        .collect();
    times.sort();
    println!("  {name:<16}{:>8.1} us", times[250].as_secs_f64() * 1e6);
}

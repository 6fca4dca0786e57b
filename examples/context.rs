//! The low level: computes a prompt once, forks it for each of its likeliest next tokens, and
//! continues all the forks in one batch.
//!
//! `cargo run --release --example context [MODEL]`

use std::error::Error;

use tokenmill::{Batch, Model};

const PROMPT: &str = "The water turns the wheel, and the wheel";
const BRANCHES: usize = 3;
const STEPS: usize = 12;

fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1);
    let model = Model::load(name.as_deref().unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct"))?;
    let prompt = model.tokenize(PROMPT, true)?;
    let mut context = model.context(prompt.len() + BRANCHES * STEPS, 1 + BRANCHES)?;

    let trunk = context.sequence()?;
    let logits = context.step(Batch::new().push(trunk, &prompt, 1))?;
    let mut branches = Vec::new();
    for token in likeliest(logits.last(trunk).ok_or("no logits")?, BRANCHES) {
        branches.push((context.fork(trunk)?, [&prompt[..], &[token]].concat()));
    }

    for _ in 0..STEPS {
        let mut batch = Batch::new();
        for (sequence, tokens) in &branches {
            batch.push(*sequence, &tokens[tokens.len() - 1..], 1);
        }
        let logits = context.step(&batch)?;
        for (sequence, tokens) in &mut branches {
            tokens.extend(likeliest(logits.last(*sequence).ok_or("no logits")?, 1));
        }
    }

    for (_, tokens) in &branches {
        println!("{:?}", model.detokenize(tokens)?);
    }
    Ok(())
}

fn likeliest(logits: &[f32], count: usize) -> Vec<u32> {
    let mut tokens = Vec::from_iter(0..logits.len() as u32);
    tokens.sort_by(|&one, &other| logits[other as usize].total_cmp(&logits[one as usize]));
    tokens.truncate(count);
    tokens
}

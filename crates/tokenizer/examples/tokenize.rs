//! Tokenizes texts with a model's tokenizer, to compare it with another implementation.
//!
//! Usage: `tokenize MODEL`, with one JSON string on each line of standard input. Each gives a line
//! with its ids, without BOS. Times go to standard error.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

fn main() -> Result<(), Box<dyn Error>> {
    let model = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: tokenize MODEL < TEXTS")?);
    let start = Instant::now();
    let tokenizer = Tokenizer::from_checkpoint(&Checkpoint::open(&model)?)?;
    let loading = start.elapsed();
    for line in std::io::stdin().lines() {
        let text: String = serde_json::from_str(&line?)?;
        println!("{:?}", tokenizer.encode(&text, false)?);
    }
    eprintln!("loaded in {loading:.3?}, tokenized in {:.3?}", start.elapsed() - loading);
    Ok(())
}

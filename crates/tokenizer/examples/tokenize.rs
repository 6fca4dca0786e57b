//! Tokenizes texts with a model's tokenizer, to compare it with another implementation.
//!
//! Usage: `tokenize MODEL`, with one JSON string on each line of standard input. Each gives a line
//! with its ids, without BOS. A line `[FIRST, SECOND, LIMIT]`, where the last two may be null,
//! gives the model's whole input. Times go to standard error.

use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

fn main() -> Result<(), Box<dyn Error>> {
    let model = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: tokenize MODEL < TEXTS")?);
    let start = Instant::now();
    let tokenizer = Tokenizer::from_checkpoint(&Checkpoint::open(&model)?)?;
    let loading = start.elapsed();
    let (mut encoding, mut count) = (Duration::ZERO, 0);
    for line in std::io::stdin().lines() {
        let line = line?;
        let (first, second, limit): (String, Option<String>, _) = if line.starts_with('[') {
            serde_json::from_str(&line)?
        } else {
            (serde_json::from_str(&line)?, None, None)
        };
        let start = Instant::now();
        let first = tokenizer.encode(&first, false)?;
        let second = second.map(|text| tokenizer.encode(&text, false)).transpose()?;
        let ids = tokenizer.frame(first, second, line.starts_with('['), limit)?.tokens;
        (encoding, count) = (encoding + start.elapsed(), count + ids.len());
        println!("{ids:?}");
    }
    eprintln!("loaded in {loading:.3?}, {count} tokens in {encoding:.3?}");
    Ok(())
}

//! A chat in the terminal, which shows each reply as it is written.
//!
//! `cargo run --release --example chat [MODEL]`

use std::error::Error;
use std::io::{self, Write};

use tokenmill::{Message, Model, Request};

fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1);
    let model = Model::load(name.as_deref().unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct"))?;
    eprintln!("Type a message, or Ctrl-D to leave.");

    let mut messages = Vec::new();
    for line in io::stdin().lines() {
        messages.push(Message::user(line?));
        let mut stream = model.stream(Request::from(&messages).temperature(0.2).max_tokens(200))?;
        for delta in &mut stream {
            print!("{}", delta?);
            io::stdout().flush()?;
        }
        println!();
        // Earlier turns come from the cache, so sending them again costs little.
        messages.push(Message::assistant(stream.into_reply()?.text));
    }
    Ok(())
}

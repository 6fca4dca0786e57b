//! Downloads a model and prints its path: `cargo run -p tokenmill-hub --example fetch org/repo`.

use tokenmill_hub::{Progress, resolve};

struct Lines;

impl Progress for Lines {
    fn start(&self, file: &str, done: u64, total: u64) {
        eprintln!("{file}: from byte {done} of {total}");
    }

    fn note(&self, message: &str) {
        eprintln!("{message}");
    }
}

fn main() -> Result<(), String> {
    let model = std::env::args().nth(1).ok_or("name a model")?;
    println!(
        "{}",
        resolve(&model, |_| Ok(()), &Lines).map_err(|error| error.to_string())?.path.display()
    );
    Ok(())
}

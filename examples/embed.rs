//! Ranks a few texts by their likeness to a question.
//!
//! `cargo run --release --example embed [MODEL]`

use tokenmill::{EmbedOptions, Model};

const QUESTION: &str = "How is flour made?";
const TEXTS: [&str; 3] = [
    "The train to Lyon leaves at noon.",
    "Millstones grind wheat into a fine powder.",
    "Knead the dough, and let it rise.",
];

fn main() -> tokenmill::Result<()> {
    let name = std::env::args().nth(1);
    let model = Model::load(name.as_deref().unwrap_or("sentence-transformers/all-MiniLM-L6-v2"))?;

    // Between vectors of length 1, the dot product is the cosine.
    let options = EmbedOptions::new().normalize(true);
    let question = model.embed_with([QUESTION], &options)?.remove(0);
    let cosine = |vector: &Vec<f32>| vector.iter().zip(&question).map(|(a, b)| a * b).sum::<f32>();
    let mut ranking: Vec<_> =
        model.embed_with(TEXTS, &options)?.iter().map(cosine).zip(TEXTS).collect();
    ranking.sort_by(|one, other| other.0.total_cmp(&one.0));

    println!("{QUESTION}");
    for (cosine, text) in ranking {
        println!("{cosine:6.3}  {text}");
    }
    Ok(())
}

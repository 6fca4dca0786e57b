//! Shows what a model makes of sound files: `hear MODEL FILE...`, with a folder for the model.
//!
//! For each stretch of a file it writes the file's name with `.N.mel` and `.N.rows` added, which
//! hold the encoder's input and output as little-endian f32.

use std::error::Error;
use std::sync::Arc;
use std::{env, fs};

use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_media::{Bitmap, Limits, Modality, Piece, Processor};
use tokenmill_model::{LoadOptions, Tower};
use tokenmill_tokenizer::Tokenizer;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let checkpoint =
        Checkpoint::open(arguments.next().ok_or("usage: hear MODEL FILE...")?.as_ref())?;
    let tower = Tower::load(&checkpoint, Arc::new(Cpu::new(2)), &LoadOptions::default())?;
    let tower = Arc::new(tower.ok_or("the model takes only text")?);
    let tokenizer = Tokenizer::from_checkpoint(&checkpoint)?;
    let processor = Processor::new(&checkpoint, tower.info(), &tokenizer)?;
    let (limits, mut runner) = (Limits::default(), tower.runner());
    let options = processor.options(&Default::default(), &limits)?;
    for file in arguments {
        let bitmap = Bitmap::decode(Modality::Audio, fs::read(&file)?.into(), &limits)?;
        for (index, piece) in processor.pieces(&bitmap, &options)?.iter().enumerate() {
            let Piece::Chunk(chunk) = piece else { continue };
            let input = chunk.input()?;
            let rows = runner.encode(&[&input], &|| false)?;
            for (kind, values) in [("mel", input.values), ("rows", rows)] {
                let bytes: Vec<_> = values.into_iter().flat_map(f32::to_le_bytes).collect();
                fs::write(format!("{file}.{index}.{kind}"), bytes)?;
            }
        }
    }
    Ok(())
}

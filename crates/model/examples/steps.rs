//! Times single steps of the core, for work on the kernels.
//!
//!     steps MODEL THREADS SHAPE...
//!
//! The shape `16x1@64` is 16 sequences that each add 1 row to 64 earlier ones.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{Batch, CacheType, Context, LoadOptions, Model, PAGE_TOKENS};

const USAGE: &str = "usage: steps MODEL THREADS SEQUENCESxROWS@DEPTH...";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, threads, shapes @ ..] = &arguments[..] else { return Err(USAGE.into()) };
    let began = Instant::now();
    let (checkpoint, cpu) = (Checkpoint::open(path.as_ref())?, Cpu::new(threads.parse()?));
    let model = Arc::new(Model::load(&checkpoint, Arc::new(cpu), &LoadOptions::default())?);
    println!("{path}: loaded in {:.2?}", began.elapsed());
    for shape in shapes {
        let numbers: Vec<usize> =
            shape.split(['x', '@']).map(str::parse).collect::<Result<_, _>>()?;
        let [sequences, rows, depth] = numbers[..] else { return Err(USAGE.into()) };
        let times = time_steps(&model, sequences, rows, depth)?;
        let (best, median) = (times[0].as_secs_f64(), times[times.len() / 2].as_secs_f64());
        let bytes = model.info().weight_bytes
            + sequences
                * model.footprint(CacheType::F16).bytes(depth, 0).iter().sum::<u64>() as usize;
        println!(
            "{shape:>12} {:8.2} ms (best {:8.2}) {:7.1} tok/s {:5.1} GB/s",
            median * 1e3,
            best * 1e3,
            (sequences * rows) as f64 / median,
            bytes as f64 / median / 1e9,
        );
    }
    Ok(())
}

/// A recurrent state cannot go back, so its sequence gets deeper with each repeat.
const MAX_DRIFT: usize = 1 << 16;

/// Repeats one step for a while, and gives the times in ascending order.
fn time_steps(
    model: &Arc<Model>,
    sequences: usize,
    rows: usize,
    depth: usize,
) -> Result<Vec<Duration>, Box<dyn Error>> {
    let pages = sequences * (depth + rows + MAX_DRIFT).div_ceil(PAGE_TOKENS);
    let mut context =
        Context::with_capacity(model.clone(), [pages, pages, sequences], CacheType::F16)?;
    let vocab_size = model.info().vocab_size as u32;
    let tokens = |count| (0..count).map(|_| fastrand::u32(..vocab_size)).collect::<Vec<_>>();
    let ids: Vec<_> = (0..sequences).map(|_| context.memory().create(&[], 0)).collect();
    let mut batch = Batch::default();
    for &id in &ids {
        for start in (0..depth).step_by(256) {
            batch.clear();
            batch.push(id, start, &tokens((depth - start).min(256)), 0);
            context.step(&batch)?;
        }
    }
    batch.clear();
    ids.iter().for_each(|&id| batch.push(id, depth, &tokens(rows), 1));
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || began.elapsed() < Duration::from_millis(1500) {
        let step = Instant::now();
        context.step(&batch)?;
        times.push(step.elapsed());
        ids.iter().for_each(|&id| _ = context.memory().truncate(id, depth));
    }
    times.sort();
    Ok(times)
}

//! Benchmarks a GPU on a model, against its own memory bandwidth, the CPU and llama.cpp.
//!
//!     cargo run --release --example gpu_bench -- model.gguf
//!
//! The exit status is 1 if a real GPU misses the target, and 2 if nothing could be measured.

mod llama_bench;
mod workload;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tokenmill_cpu::Cpu;
use tokenmill_formats::Checkpoint;
use tokenmill_gpu::{Adapter, AdapterKind, Counters, Features, Gpu};

use workload::{Rates, Run, Workload};

/// The share of the measured bandwidth that decoding should reach.
const TARGET: f64 = 0.7;

#[derive(Parser)]
#[command(about = "Benchmarks a GPU against its memory bandwidth, the CPU and llama.cpp")]
struct Args {
    /// A GGUF file or a safetensors folder
    model: PathBuf,
    /// The N of gpu:N in `tokenmill devices`
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpu: usize,
    /// Use no f16, subgroups or cooperative matrices
    #[arg(long)]
    plain: bool,
    /// llama.cpp's program, as a second baseline. Build it for the same GPU
    #[arg(long, value_name = "PATH")]
    llama_bench: Option<PathBuf>,
    /// For the baselines [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    workload: Workload,
}

fn main() -> ExitCode {
    match bench(&Args::parse()) {
        Ok(Verdict::Met | Verdict::NoRealGpu) => ExitCode::SUCCESS,
        Ok(Verdict::Missed) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

enum Verdict {
    Met,
    Missed,
    NoRealGpu,
}

fn bench(args: &Args) -> Result<Verdict> {
    let Args { model, workload, .. } = args;
    let checkpoint = Checkpoint::open(model)?;
    let adapters = tokenmill_gpu::adapters();
    let missing = || format!("there is no gpu:{}; see `tokenmill devices`", args.gpu);
    let adapter = adapters.get(args.gpu).with_context(missing)?;
    let threads = args.threads.map_or_else(tokenmill_platform::default_threads, usize::from);
    let threads = threads.min(tokenmill_platform::max_threads());

    // One side at a time, so that each has all the memory.
    let gpu = Gpu::open(adapter, if args.plain { Features::NONE } else { Features::ALL })?;
    let name = gpu.description();
    println!("{}: {workload}", model.display());
    println!("gpu:{} is {name} ({}, {})", args.gpu, adapter.kind, adapter.driver);
    let bandwidth = gpu.measure_bandwidth(probe_bytes(adapter))?;
    let ours = workload.run(&checkpoint, Arc::new(gpu.clone()), || gpu.counters())?;
    drop(gpu);
    let cpu = Cpu::new(threads);
    let on_cpu = workload.run(&checkpoint, Arc::new(cpu.clone()), Counters::default)?;
    let difference = largest_difference(&ours.logits, &on_cpu.logits)?;
    let mut baselines = vec![(cpu.description(), on_cpu.rates)];
    if let Some(program) = &args.llama_bench {
        baselines.push(llama_bench::run(program, model, workload, threads)?);
    }

    print_rates(adapter.kind, ours.rates, &baselines);
    print_counts(&ours, workload);
    println!(
        "\nThe last logits differ from the CPU's by at most {:.2}% of the largest.",
        100.0 * difference
    );
    Ok(judge(adapter, &ours, bandwidth))
}

/// Far more than any GPU's caches hold. A software one would take long over that, to no purpose.
fn probe_bytes(adapter: &Adapter) -> usize {
    let wanted = if adapter.kind == AdapterKind::Software { 64 << 20 } else { 1 << 30 };
    adapter.free_bytes.or(adapter.memory_bytes).map_or(wanted, |room| wanted.min(room / 2))
}

/// As a share of the largest expected value.
fn largest_difference(got: &[f32], expected: &[f32]) -> Result<f32> {
    ensure!(got.iter().all(|logit| logit.is_finite()), "the GPU gave logits that are no numbers");
    let differences = got.iter().zip(expected).map(|(got, expected)| (got - expected).abs());
    Ok(differences.fold(0.0, f32::max) / expected.iter().map(|it| it.abs()).fold(0.0, f32::max))
}

fn print_rates(kind: AdapterKind, ours: Rates, baselines: &[(String, Rates)]) {
    println!("\n| Tokens per second | Prefill | GPU's ratio | Decode | GPU's ratio |");
    println!("|---|---|---|---|---|");
    println!("| The {kind} GPU | {:.2} | | {:.2} | |", ours.prefill, ours.decode);
    for (name, Rates { prefill, decode }) in baselines {
        let ratios = (ours.prefill / prefill, ours.decode / decode);
        println!("| {name} | {prefill:.2} | {:.3} | {decode:.2} | {:.3} |", ratios.0, ratios.1);
    }
}

fn print_counts(run: &Run, workload: &Workload) {
    println!("\n| Count | The whole prompt | Each decoded token |\n|---|---|---|");
    let row = |name: &str, count: fn(&Counters) -> u64| {
        let each = count(&run.decode) as f64 / workload.output_tokens.get() as f64;
        println!("| {name} | {} | {} |", count(&run.prefill), (each * 100.0).round() / 100.0);
    };
    row("Dispatches", |it| it.dispatches);
    row("Submissions", |it| it.submissions);
    row("Read-backs", |it| it.read_backs);
    row("Bytes moved on the device", |it| it.device_bytes);
    row("Bytes uploaded", |it| it.uploaded_bytes);
    row("Bytes read back", |it| it.downloaded_bytes);
    row("Buffers, bind groups and pipelines made", |it| {
        it.buffers_made + it.bind_groups_made + it.pipelines_made
    });
}

fn judge(adapter: &Adapter, run: &Run, bandwidth: f64) -> Verdict {
    let streamed = run.needed_bytes * run.rates.decode;
    let share = streamed / bandwidth;
    println!(
        "A token needs {:.1} MB of weights and cache, so decoding reads {:.2} GB/s: {:.1}% of the \
         measured {:.2} GB/s.",
        run.needed_bytes / 1e6,
        streamed / 1e9,
        100.0 * share,
        bandwidth / 1e9,
    );
    let (verdict, words) = match adapter.kind {
        AdapterKind::Software => (
            Verdict::NoRealGpu,
            "not judged. This adapter is a program on the CPU, so its rates and bandwidth say \
             nothing of a GPU. The counts hold for any with its features and limits",
        ),
        _ if share >= TARGET => (Verdict::Met, "met"),
        _ => (Verdict::Missed, "MISSED"),
    };
    println!("The target of {:.0}% is {words}.", 100.0 * TARGET);
    verdict
}

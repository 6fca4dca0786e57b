//! The same workload in llama.cpp, on whatever devices that was built for.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workload::{Rates, Workload, median};

/// One entry of llama-bench's JSON.
#[derive(serde::Deserialize)]
struct Test {
    backends: String,
    gpu_info: String,
    /// Tokens a second in each repetition.
    samples_ts: Vec<f64>,
}

/// What it ran on, and the better rates of flash attention on and off.
pub fn run(
    program: &Path,
    model: &Path,
    workload: &Workload,
    threads: usize,
) -> Result<(String, Rates)> {
    let best = |prompt: usize, output: usize, depth: usize| -> Result<(f64, Test)> {
        let rounds = workload.rounds;
        let flags = format!("-p {prompt} -n {output} -d {depth} -r {rounds} -t {threads}");
        let mut command = Command::new(program);
        command.arg("-m").arg(model).args(flags.split(' ')).args(["-fa", "0,1", "-o", "json"]);
        let done = command.output().with_context(|| format!("cannot run {}", program.display()))?;
        let complaint = String::from_utf8_lossy(&done.stderr);
        ensure!(done.status.success(), "llama-bench failed: {}", complaint.trim());
        let tests: Vec<Test> =
            serde_json::from_slice(&done.stdout).context("cannot read llama-bench's output")?;
        (tests.into_iter().filter(|test| !test.samples_ts.is_empty()))
            .map(|test| (median(test.samples_ts.iter().copied()), test))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .context("llama-bench measured nothing")
    };
    let (prompt, output) = (workload.prompt_tokens.get(), workload.output_tokens.get());
    let ((prefill, _), (decode, test)) = (best(prompt, 0, 0)?, best(0, output, prompt)?);
    let name = format!("llama.cpp, {} {}", test.backends, test.gpu_info);
    Ok((name.trim_end().into(), Rates { prefill, decode }))
}

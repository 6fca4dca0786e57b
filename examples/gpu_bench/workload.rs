//! One prompt and then single tokens, timed on any back end. As in llama-bench, nothing is sampled.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use tokenmill_formats::Checkpoint;
use tokenmill_gpu::Counters;
use tokenmill_model::{
    Backend, Batch, CacheType, Context, LoadOptions, Model, PAGE_TOKENS, Part, PartSize,
};

/// Rows in a step of the prompt: llama-bench's default.
const CHUNK: usize = 512;

#[derive(clap::Args)]
pub struct Workload {
    /// Random ids in the prompt
    #[arg(long, value_name = "N", default_value = "512")]
    pub prompt_tokens: NonZeroUsize,
    /// Steps of one token that follow it
    #[arg(long, value_name = "N", default_value = "128")]
    pub output_tokens: NonZeroUsize,
    /// Repetitions after one to warm up; the rates are their medians
    #[arg(long, value_name = "N", default_value = "3")]
    pub rounds: NonZeroUsize,
}

/// Tokens a second.
#[derive(Clone, Copy)]
pub struct Rates {
    pub prefill: f64,
    pub decode: f64,
}

/// The counts and the logits are the last round's.
pub struct Run {
    pub rates: Rates,
    pub prefill: Counters,
    pub decode: Counters,
    pub logits: Vec<f32>,
    /// The weights and cache that one decoded token must read.
    pub needed_bytes: f64,
}

/// One pass over the prompt, or over the tokens after it.
struct Phase {
    rate: f64,
    counts: Counters,
    logits: Vec<f32>,
}

impl Workload {
    pub fn run(
        &self,
        checkpoint: &Checkpoint,
        backend: Arc<dyn Backend>,
        counters: impl Fn() -> Counters,
    ) -> Result<Run> {
        let model = Arc::new(Model::load(checkpoint, backend, &LoadOptions::default())?);
        let (info, prompt, output) = (model.info(), self.prompt_tokens.get(), self.output_tokens);
        let length = prompt.saturating_add(output.get());
        ensure!(info.abilities.generates, "the model does not generate text");
        ensure!(length <= info.max_context, "the model takes at most {} tokens", info.max_context);
        let mut random = fastrand::Rng::with_seed(0);
        let tokens = Vec::from_iter((0..length).map(|_| random.u32(..info.vocab_size as u32)));
        let pages = length.div_ceil(PAGE_TOKENS);
        let mut context = Context::with_capacity(model.clone(), [pages, pages, 1], CacheType::F16)?;

        let (mut rounds, mut batch) = (Vec::new(), Batch::default());
        for _ in 0..=self.rounds.get() {
            let sequence = context.memory().create(&[], 0);
            let mut pass = |tokens: &[u32], step: usize| -> Result<Phase> {
                let (before, start, mut logits) = (counters(), Instant::now(), Vec::new());
                for (index, rows) in tokens.chunks(step).enumerate() {
                    let is_last = (index + 1) * step >= tokens.len();
                    batch.clear();
                    batch.push(sequence, context.len(sequence), rows, 1);
                    let last_row = context.step(&batch)?;
                    if is_last {
                        logits = last_row.to_vec();
                    }
                }
                let rate = tokens.len() as f64 / start.elapsed().as_secs_f64();
                Ok(Phase { rate, counts: counters() - before, logits })
            };
            rounds.push([pass(&tokens[..prompt], CHUNK)?, pass(&tokens[prompt..], 1)?]);
            context.memory().remove(sequence);
        }

        // The first round compiles the shaders and makes the buffers.
        let rate = |phase: usize| median(rounds[1..].iter().map(|round| round[phase].rate));
        let rates = Rates { prefill: rate(0), decode: rate(1) };
        let [prefill, decode] = rounds.swap_remove(self.rounds.get());
        // The device's count includes activations, and the model's the experts that nobody chose.
        let moved = decode.counts.device_bytes as f64 / output.get() as f64;
        let needed_bytes = moved.min(stored_bytes(&model, prompt + output.get() / 2) as f64);
        let logits = decode.logits;
        Ok(Run { rates, prefill: prefill.counts, decode: decode.counts, logits, needed_bytes })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { prompt_tokens, output_tokens, rounds } = self;
        write!(
            formatter,
            "{prompt_tokens} prompt + {output_tokens} output tokens, median of {rounds}"
        )
    }
}

/// All weights but the tables that are only looked up in, and what a token at `depth` sees.
fn stored_bytes(model: &Model, depth: usize) -> usize {
    let first_seen = model.footprint(CacheType::F16).layout.first_window_page(depth) * PAGE_TOKENS;
    let bytes = |PartSize { weight_bytes, page_bytes: [full, windowed, state], .. }| {
        weight_bytes + (full * depth + windowed * (depth - first_seen)) / PAGE_TOKENS + state
    };
    model.parts(CacheType::F16).into_iter().filter(|size| size.part != Part::Input).map(bytes).sum()
}

/// Of at least one value.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

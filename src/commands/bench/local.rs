//! Measures a model in this process, without HTTP or tokenizing.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures::executor::block_on_stream;
use indicatif::HumanBytes;
use tokenmill_engine::{Engine, EngineOptions, Event, Job, PAGE_TOKENS};
use tokenmill_model::Footprint;
use tokenmill_sampling::SamplingParams;

use super::Args;
use crate::commands::report::labelled;
use crate::load::Loaded;
use crate::terminal::note;

/// The length of the prompt that the time to the first token is measured with.
const FIRST_PROMPT_TOKENS: usize = 16;

#[derive(serde::Serialize)]
struct Report {
    model: String,
    weight_type: String,
    kernels: String,
    threads: usize,
    users: usize,
    prompt_tokens: usize,
    output_tokens: usize,
    rounds: usize,
    first_token_seconds: f64,
    prefill_tokens_per_second: f64,
    decode_tokens_per_second: f64,
    decode_gigabytes_per_second: f64,
    weight_bytes: u64,
    cache_bytes: u64,
    peak_memory_bytes: Option<u64>,
    peak_memory_ratio: Option<f64>,
}

pub fn bench(model: &str, args: &Args, started: Instant) -> Result<()> {
    let &Args { prompt_tokens, output_tokens, users, rounds, .. } = args;
    let most_users = EngineOptions::default().max_running;
    ensure!(
        users <= most_users,
        "--users must be at most {most_users}, the most that share a step"
    );
    ensure!(output_tokens >= 2, "--output-tokens must be at least 2: prefill makes the first");

    let mut loaded = Loaded::new(model, &args.load)?;
    loaded.ensure_generates()?;
    note(format_args!("Loaded {loaded}"));
    let cache_bytes = fit_cache(&mut loaded, args)?;
    let (model, threads) = (loaded.model.clone(), loaded.threads);
    let (name, kernels) = (loaded.name.clone(), loaded.kernels.clone());
    let generator = loaded.start()?;
    let engine = generator.engine();

    let first_prompt = random_prompts(engine, 1, FIRST_PROMPT_TOKENS.min(prompt_tokens));
    let first_token = generate(engine, &first_prompt, 1)?.all_started;
    let (mut prefill, mut decode) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let prompts = random_prompts(engine, users, prompt_tokens);
        let start = Instant::now();
        let seconds = (generate(engine, &prompts, 1)?.all_started - start).as_secs_f64();
        prefill.push((users * prompt_tokens) as f64 / seconds);
        // The prompts are cached now, so all users decode in the same steps.
        let timing = generate(engine, &prompts, output_tokens)?;
        decode.push(timing.later_tokens as f64 / (timing.ended - timing.all_started).as_secs_f64());
    }

    let weight_bytes = model.info().weight_bytes as u64;
    let peak = tokenmill_platform::peak_resident_memory();
    let decode = median(decode);
    let report = Report {
        model: name,
        weight_type: model.info().weight_type.to_string(),
        kernels,
        threads,
        users,
        prompt_tokens,
        output_tokens,
        rounds,
        first_token_seconds: (first_token - started).as_secs_f64(),
        prefill_tokens_per_second: median(prefill),
        decode_tokens_per_second: decode,
        decode_gigabytes_per_second: decode / users as f64 * weight_bytes as f64 / 1e9,
        weight_bytes,
        cache_bytes,
        peak_memory_bytes: peak,
        peak_memory_ratio: peak.map(|peak| peak as f64 / (weight_bytes + cache_bytes) as f64),
    };
    args.format.print(&report, Report::table)
}

/// Shrinks the cache to one round, so that the prompts of earlier rounds do not stay in memory.
/// Returns the bytes that a round fills.
fn fit_cache(loaded: &mut Loaded, args: &Args) -> Result<u64> {
    let budget = &mut loaded.budget;
    let length = args.prompt_tokens.saturating_add(args.output_tokens);
    ensure!(
        length <= budget.context,
        "the prompt and output need {length} tokens, and the context has {}. Lower --prompt-tokens \
         or --output-tokens",
        budget.context
    );
    let filled = args.users * length.next_multiple_of(PAGE_TOKENS);
    // Resuming a cached prompt copies its last page.
    let needed = filled + args.users * PAGE_TOKENS;
    ensure!(
        needed <= budget.cache_tokens,
        "a round needs {needed} tokens of cache, and only {} fit in memory. Lower --users or \
         --prompt-tokens",
        budget.cache_tokens
    );
    (budget.context, budget.cache_tokens) = (length, needed);
    budget.covered_tokens = budget.covered_tokens.min(args.users * Footprint::USUAL_TOKENS);
    let footprint = loaded.model.footprint(loaded.cache_type);
    Ok(footprint.bytes(filled, budget.covered_tokens).iter().sum())
}

/// Random ids share no prefix with an earlier round.
fn random_prompts(engine: &Engine, count: usize, tokens: usize) -> Vec<Arc<[u32]>> {
    let prompt = |_| (0..tokens).map(|_| fastrand::u32(..engine.vocab_size() as u32)).collect();
    (0..count).map(prompt).collect()
}

struct Timing {
    /// When every prompt had its first token.
    all_started: Instant,
    later_tokens: usize,
    ended: Instant,
}

fn generate(engine: &Engine, prompts: &[Arc<[u32]>], max_tokens: usize) -> Result<Timing> {
    let sampling = SamplingParams { temperature: 0.0, ..SamplingParams::default() };
    let job =
        |prompt| Job { max_tokens, sampling: sampling.clone(), ..Job::new(Arc::clone(prompt)) };
    let mut waiting = vec![true; prompts.len()];
    let (mut all_started, mut later_tokens) = (None, 0);
    for (index, event) in block_on_stream(engine.submit(prompts.iter().map(job).collect())?) {
        match event {
            Event::Token { .. } if all_started.is_some() => later_tokens += 1,
            Event::Token { .. } => {
                waiting[index] = false;
                all_started = (!waiting.contains(&true)).then(Instant::now);
            }
            Event::Failed(message) => bail!("generation failed: {message}"),
            _ => {}
        }
    }
    let all_started = all_started.context("a prompt ended without a token")?;
    Ok(Timing { all_started, later_tokens, ended: Instant::now() })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

impl Report {
    fn table(&self) -> String {
        let Self { users, prompt_tokens, output_tokens, rounds, .. } = self;
        let peak = match self.peak_memory_bytes.zip(self.peak_memory_ratio) {
            Some((bytes, ratio)) => format!("{} ({ratio:.2}x weights + cache)", HumanBytes(bytes)),
            None => "not known on this system".into(),
        };
        let (decode, bandwidth) = (self.decode_tokens_per_second, self.decode_gigabytes_per_second);
        let rows = [
            (
                "Workload",
                format!("{users} x ({prompt_tokens} prompt + {output_tokens} output tokens)"),
            ),
            ("Rounds", rounds.to_string()),
            ("First token", format!("{:.2} s after the process started", self.first_token_seconds)),
            ("Prefill", format!("{:.1} tok/s", self.prefill_tokens_per_second)),
            ("Decode", format!("{decode:.1} tok/s ({bandwidth:.1} GB/s of weights)")),
            ("Weights", format!("{} ({})", HumanBytes(self.weight_bytes), self.weight_type)),
            ("Cache in use", HumanBytes(self.cache_bytes).to_string()),
            ("Peak memory", peak),
        ];
        labelled(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::median;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}

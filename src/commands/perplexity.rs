//! `tokenmill perplexity`. It cuts and scores a text as llama.cpp's tool does, so the figures compare.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tokenmill_model::{Batch, Context};
use tokenmill_tokenizer::{MAX_TEXT_BYTES, Tokenizer};

use super::report::{Format, labelled};
use crate::load::{LoadArgs, Loaded, MODEL_HELP};
use crate::terminal::note;
use crate::text_file;
use crate::values::at_least_one;

const USUAL_CONTEXT: usize = 512;
/// A shorter chunk scores one token or none, which has no standard error.
const LEAST_CONTEXT: usize = 5;
/// The rows of a step. Those that are scored each take a vocabulary's worth of logits.
const READ_ROWS: usize = 256;
const SCORED_ROWS: usize = 64;

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("ctx", |arg| arg.help(format!("Tokens in each chunk [default: {USUAL_CONTEXT}]"))))]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: String,
    /// The text, of at most 8 MiB
    file: PathBuf,
    /// Stop after this many chunks [default: all]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    chunks: Option<usize>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(serde::Serialize)]
struct Report {
    model: String,
    weight_type: String,
    context: usize,
    chunks: usize,
    text_tokens: usize,
    scored_tokens: usize,
    perplexity: f64,
    standard_error: f64,
}

pub fn perplexity(mut args: Args) -> Result<()> {
    let context = *args.load.ctx.get_or_insert(USUAL_CONTEXT);
    ensure!(context >= LEAST_CONTEXT, "--ctx must be at least {LEAST_CONTEXT}");
    let file = args.file.display();
    ensure!(
        !args.file.is_dir() && args.file.extension().is_none_or(|ending| ending != "gguf"),
        "{file} is not a text file. The model comes first, and then the text"
    );
    let text = text_file::read_up_to(&args.file, MAX_TEXT_BYTES)
        .with_context(|| format!("cannot read the text {file}"))?;
    let loaded = Loaded::new(&args.model, &args.load)?;
    loaded.ensure_generates()?;
    let tokens = tokenize(&text, loaded.tokenizer())?;
    let (text_tokens, whole_chunks) = (tokens.len(), tokens.len() / context);
    ensure!(
        whole_chunks > 0,
        "{file} has {text_tokens} tokens, and one chunk needs {context}. Give a longer text, or \
         lower --ctx"
    );
    let chunks = whole_chunks.min(args.chunks.unwrap_or(usize::MAX));
    note(format_args!("Loaded {loaded}\nScoring {chunks} x {context} of {text_tokens} tokens"));

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {msg} so far, {eta} left")?;
    let bar = ProgressBar::new(chunks as u64).with_style(style).with_message("nothing");
    let (mut core, mut losses) = (loaded.core()?, Losses::default());
    let opening = loaded.tokenizer().leading_tokens();
    for chunk in tokens.chunks_exact(context).take(chunks) {
        let chunk = Vec::from_iter(opening.iter().chain(chunk.iter().skip(opening.len())).copied());
        score_second_half(&mut core, &chunk, &mut losses)?;
        bar.set_message(format!("{:.2}", losses.perplexity()));
        bar.inc(1);
    }
    bar.finish_and_clear();
    ensure!(
        losses.perplexity().is_finite(),
        "the model's logits are not numbers, so its weights may be damaged. Download it again"
    );
    let report = Report {
        model: loaded.name.clone(),
        weight_type: loaded.model.info().weight_type.to_string(),
        context,
        chunks,
        text_tokens,
        scored_tokens: losses.count,
        perplexity: losses.perplexity(),
        standard_error: losses.standard_error(),
    };
    args.format.print(&report, Report::table)
}

/// A control marker in the text is ordinary text, and the file's last line break is no part of it.
fn tokenize(text: &str, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let own = tokenizer.encode_allowing(text.strip_suffix('\n').unwrap_or(text), |_| false)?;
    Ok([tokenizer.leading_tokens(), &own].concat())
}

/// The first half is only read, so that every scored token has much before it.
fn score_second_half(core: &mut Context, chunk: &[u32], losses: &mut Losses) -> Result<()> {
    let (sequence, mut batch) = (core.memory().create(&[], 0), Batch::default());
    let vocab_size = core.model().info().vocab_size;
    let (read, scored) = chunk[..chunk.len() - 1].split_at(chunk.len() / 2);
    let read = read.chunks(READ_ROWS).map(|rows| (rows, 0));
    for (rows, wanted) in read.chain(scored.chunks(SCORED_ROWS).map(|rows| (rows, rows.len()))) {
        let past = core.len(sequence);
        batch.clear();
        batch.push(sequence, past, rows, wanted);
        for (logits, &next) in core.step(&batch)?.chunks_exact(vocab_size).zip(&chunk[past + 1..]) {
            losses.add(-f64::from(tokenmill_sampling::score(logits, next, 0).chosen.logprob));
        }
    }
    core.memory().remove(sequence);
    Ok(())
}

/// Of negative logprobs.
#[derive(Default)]
struct Losses {
    count: usize,
    sum: f64,
    squares: f64,
}

impl Losses {
    fn add(&mut self, loss: f64) {
        self.count += 1;
        self.sum += loss;
        self.squares += loss * loss;
    }

    fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }

    fn perplexity(&self) -> f64 {
        self.mean().exp()
    }

    /// That of the mean, carried through the exponential.
    fn standard_error(&self) -> f64 {
        let variance = (self.squares / self.count as f64 - self.mean().powi(2)).max(0.0);
        self.perplexity() * (variance / (self.count - 1) as f64).sqrt()
    }
}

impl Report {
    fn table(&self) -> String {
        let Self { context, chunks, scored_tokens, perplexity, standard_error, .. } = self;
        labelled([
            ("Perplexity", format!("{perplexity:.4} +/- {standard_error:.4}")),
            ("Scored", format!("{scored_tokens} tokens, in {chunks} x {context}")),
        ])
    }
}

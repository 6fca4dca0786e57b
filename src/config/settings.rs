//! The settings of `serve`. Each field is a flag, a `TOKENMILL_*` variable and a key of the file.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use tokenmill_chat::reply::SamplingOverrides;
use tokenmill_engine::EngineOptions;

use crate::budget::size;
use crate::load::{Extras, LoadArgs, at_least_one};
use crate::logging::{LogFormat, LogLevel};
use crate::media::SourceArgs;
use crate::replicas::ReplicaArgs;
use crate::transfer::TransferArgs;

#[derive(clap::Args)]
pub struct ServerSettings {
    /// The address to listen on; 0.0.0.0 lets other machines connect
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// How long to go on taking requests after SIGTERM or Ctrl-C, while /health tells routers to stop
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub drain_delay: Duration,
    /// How long accepted requests may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value = "25", value_parser = seconds)]
    pub drain_timeout: Duration,
    /// Most memory for the server, with all its models, caches, media and transfers [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<u64>,
    /// Read integers in /v1/embeddings as OpenAI's cl100k ids, which LangChain sends by default
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub cl100k_input: Option<bool>,

    /// A key that clients must send; may be repeated
    #[arg(long, value_name = "KEY", allow_hyphen_values = true, help_heading = "Access")]
    pub api_key: Vec<String>,
    /// A web origin that may call from a browser, or * for any; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = origin, help_heading = "Access")]
    pub allowed_origin: Vec<String>,
    /// A name by which clients may reach a server on a loopback address; may be repeated
    #[arg(long, value_name = "NAME", value_parser = host_name, help_heading = "Access")]
    pub allowed_host: Vec<String>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub tls_key: Option<PathBuf>,
    /// Let requests bring a chat template [default: only on a loopback address]
    #[arg(long, value_parser = BoolishValueParser::new(), help_heading = "Access")]
    pub request_templates: Option<bool>,
    /// Most alternatives for each token that a request may ask for
    #[arg(long, value_name = "N", help_heading = "Access")]
    pub max_logprobs: Option<usize>,
    /// Refuse a request whose max_tokens is higher
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = "Access")]
    pub max_tokens_limit: Option<usize>,

    /// Leave the nested details out of each reply's usage
    #[arg(long, value_parser = BoolishValueParser::new(), help_heading = "Reporting")]
    pub integer_usage: Option<bool>,
    /// Take reasoning and tool calls out of the text of /v1/completions
    #[arg(long, value_parser = BoolishValueParser::new(), help_heading = "Reporting")]
    pub split_completions: Option<bool>,
    /// What /metrics answers when a request does not choose
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "prometheus")]
    #[arg(help_heading = "Reporting")]
    pub metrics_format: MetricsFormat,
    /// Write prompts to the log
    #[arg(long, value_parser = BoolishValueParser::new(), help_heading = "Reporting")]
    pub log_prompts: Option<bool>,
    /// Lines of text, or a JSON object on each line
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "text")]
    #[arg(help_heading = "Reporting")]
    pub log_format: LogFormat,
    /// The least important messages to log [default: as RUST_LOG says, or info]
    #[arg(long, value_name = "LEVEL", ignore_case = true, help_heading = "Reporting")]
    pub log_level: Option<LogLevel>,

    #[command(flatten)]
    pub sources: SourceArgs,
    #[command(flatten)]
    pub replicas: ReplicaArgs,
    #[command(flatten)]
    pub transfer: TransferArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum MetricsFormat {
    Prometheus,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelSettings {
    /// The same as MODEL
    #[arg(long)]
    pub model: Option<String>,
    /// The repository in which the model is a file's name or a pattern
    #[arg(long, hide = true)]
    pub hf_model_repo_id: Option<String>,
    /// Only checked against the model's own
    #[arg(long, hide = true)]
    pub rope_freq_base: Option<f64>,
    /// Only checked against the model's own
    #[arg(long, hide = true)]
    pub rope_freq_scale: Option<f64>,
    /// What clients call the model; may be repeated, and the first is its id
    #[arg(long, value_name = "NAME")]
    pub alias: Vec<String>,
    /// Most replies that each replica computes at once
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    #[arg(default_value_t = EngineOptions::default().max_running)]
    pub max_running: usize,
    /// Most replies that wait for a turn on each replica; further requests get a 429
    #[arg(long, value_name = "N", default_value_t = EngineOptions::default().max_waiting)]
    pub max_queue: usize,
    #[command(flatten)]
    pub load: LoadArgs,
    #[command(flatten)]
    pub extras: Extras,
    #[command(flatten)]
    pub defaults: RequestDefaults,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Defaults for requests, in place of the model's own")]
pub struct RequestDefaults {
    /// Most tokens in a reply [default: the rest of the context; 16 for completions]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub max_tokens: Option<usize>,
    /// From 0, which always takes the likeliest token, to 2
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.temperature))]
    temperature: Option<f32>,
    /// Draw from this many tokens; 0 or -1 is off
    #[arg(long, value_name = "N", value_parser = top_k)]
    top_k: Option<usize>,
    /// From 0 to 1, which is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.top_p))]
    top_p: Option<f32>,
    /// From 0, which is off, to 1
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.min_p))]
    min_p: Option<f32>,
    /// Above 0; 1 is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.repetition_penalty))]
    repetition_penalty: Option<f32>,
    /// From -2 to 2; 0 is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.frequency_penalty))]
    frequency_penalty: Option<f32>,
    /// From -2 to 2; 0 is off
    #[arg(long, value_name = "X", value_parser = in_range(|all| &mut all.presence_penalty))]
    presence_penalty: Option<f32>,
    /// The same request then gets the same reply [default: -1, which is random]
    #[arg(long, value_name = "N", value_parser = seed)]
    seed: Option<Seed>,
}

/// `None` is random.
#[derive(Clone, Copy)]
struct Seed(Option<u64>);

impl RequestDefaults {
    pub fn sampling(&self) -> SamplingOverrides {
        SamplingOverrides {
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            repetition_penalty: self.repetition_penalty,
            frequency_penalty: self.frequency_penalty,
            presence_penalty: self.presence_penalty,
            seed: self.seed.and_then(|seed| seed.0),
            suppressed: Vec::new(),
        }
    }
}

/// Holds a default to the range that requests are held to.
fn in_range(
    field: fn(&mut SamplingOverrides) -> &mut Option<f32>,
) -> impl Fn(&str) -> Result<f32, String> + Clone {
    move |text| {
        let number = text.parse().map_err(|_| "give a number, such as 0.5")?;
        let mut overrides = SamplingOverrides::default();
        *field(&mut overrides) = Some(number);
        overrides.validate().map(|()| number).map_err(|error| error.to_string())
    }
}

fn top_k(text: &str) -> Result<usize, &'static str> {
    if text == "-1" { Ok(0) } else { text.parse().map_err(|_| "give a whole number, -1 or more") }
}

fn seed(text: &str) -> Result<Seed, &'static str> {
    // The second is how llama.cpp writes the first.
    let is_random = ["-1", "4294967295"].contains(&text);
    let seed = (!is_random).then(|| text.parse()).transpose();
    seed.map(Seed).map_err(|_| "give a whole number, or -1 for a random one")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, 0 or more")
}

fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim_end_matches('/');
    let valid = text == "*" || text.split_once("://").is_some_and(|(_, host)| is_host(host));
    let advice = "give * or a scheme and host with no path, such as https://chat.example.com";
    valid.then(|| text.to_ascii_lowercase()).ok_or(advice)
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let advice = "give * or a name with no scheme or path, such as llm.example.com";
    (text == "*" || is_host(text)).then(|| text.to_ascii_lowercase()).ok_or(advice)
}

pub fn is_host(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
}

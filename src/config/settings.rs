//! The settings of `serve`. Each field is a flag, a `TOKENMILL_*` variable and a key of the file.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use tokenmill_engine::EngineOptions;

use super::allowed::{SourceArgs, host_name, origin};
use super::{ReplicaArgs, RequestDefaults, TransferArgs};
use crate::load::{Extras, LoadArgs};
use crate::logging::{LogFormat, LogLevel};
use crate::values::{at_least_one, seconds, size};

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
    /// The memory that the server plans to stay within, with all its models, caches, media and transfers [default: what is free]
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

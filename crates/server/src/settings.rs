//! What the operator decides about the server.

use crate::sources::Sources;
use crate::tls::Tls;
use crate::transfer::TransferSettings;

#[derive(Default)]
pub struct Settings {
    /// If there are any, every route but the health routes needs one of them.
    pub api_keys: Vec<String>,
    /// Origins such as `https://chat.example` that may call from a browser, besides the local
    /// ones. `*` is any.
    pub allowed_origins: Vec<String>,
    /// Names that the `Host` header may hold, besides the local ones. `*` is any.
    pub allowed_hosts: Vec<String>,
    /// Where media may come from, besides `data:` URLs.
    pub media_sources: Sources,
    pub tls: Option<Tls>,
    /// Whether a request may bring its own chat template. `None`: only on a loopback listener.
    pub request_templates: Option<bool>,
    /// The most alternatives that a request may have listed for each token.
    pub max_logprobs: Option<usize>,
    /// A larger `max_tokens` is refused rather than clamped.
    pub max_tokens_limit: Option<usize>,
    /// Leaves the `*_details` objects out of `usage`.
    pub integer_usage: bool,
    /// Takes reasoning and tool calls out of a completion's text, into fields of their own.
    pub split_completions: bool,
    /// Reads integer `input` to embed as OpenAI's cl100k ids, rather than the model's own.
    pub cl100k_input: bool,
    /// Makes JSON the default form of `/metrics`.
    pub json_metrics: bool,
    /// Puts each request's body in its log line.
    pub log_prompts: bool,
    /// Lets workers compute prompts for each other.
    pub transfer: Option<TransferSettings>,
}

//! Loads any OpenAI-compatible server. Each user is a thread that sends its next request as soon as
//! the last one ends.

mod client;
mod prompt;
mod report;
mod stream;

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{iter, panic, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use self::client::{Client, Failure};
use self::report::{Report, Workload};
use self::stream::Reply;
use super::Args;
use crate::terminal::note;
use crate::values::at_least_one;

const MAX_USERS: usize = 10_000;
const MAX_PROMPT_TOKENS: usize = 10_000_000;
const REQUESTS_PER_USER: usize = 4;
/// Open files besides the users' sockets.
const SPARE_FILES: u64 = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "Measuring a server")]
pub struct RemoteArgs {
    /// Send the load to the OpenAI-compatible server at this base URL, with or without /v1
    #[arg(long, value_parser = client::base_url, conflicts_with_all = ["LoadArgs", "DeviceArgs"])]
    pub url: Option<String>,
    /// The server's key [default: $OPENAI_API_KEY]
    #[arg(long, value_name = "KEY", requires = "url")]
    api_key: Option<String>,
    /// The route to load
    #[arg(long, default_value = "chat", requires = "url")]
    endpoint: Endpoint,
    /// Requests in all [default: four for each user]
    #[arg(long, value_name = "N", value_parser = at_least_one, requires = "url")]
    requests: Option<usize>,
    /// Tokens at the start of the prompt that are the same in every request
    #[arg(long, value_name = "TOKENS", default_value_t = 0, requires = "url")]
    shared_prefix: usize,
    /// A JSON object of fields to set in every request; null removes one
    #[arg(long, value_name = "JSON", value_parser = json_object, requires = "url")]
    extra_body: Option<Map<String, Value>>,
    /// How long the server may stay silent before a request fails
    #[arg(long, value_name = "SECONDS", default_value_t = 600, requires = "url")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Endpoint {
    Chat,
    Completions,
}

fn json_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

type Outcome = Result<Reply, Failure>;

pub fn bench(url: &str, args: &Args) -> Result<()> {
    let &Args { prompt_tokens, output_tokens, users, .. } = args;
    let &RemoteArgs { shared_prefix, endpoint, timeout, .. } = &args.remote;
    ensure!(users <= MAX_USERS, "--users must be at most {MAX_USERS}");
    ensure!(
        prompt_tokens <= MAX_PROMPT_TOKENS,
        "--prompt-tokens must be at most {MAX_PROMPT_TOKENS}"
    );
    ensure!(
        shared_prefix <= prompt_tokens,
        "--shared-prefix is a part of the prompt, so it must be at most {prompt_tokens} \
         (--prompt-tokens)"
    );
    let requests = args.remote.requests.unwrap_or(users * REQUESTS_PER_USER);
    ensure!(requests >= users, "--requests must be at least {users}, one for each user");
    allow_sockets(users)?;

    let key = args.remote.api_key.clone().or_else(|| std::env::var("OPENAI_API_KEY").ok());
    let client = Client::new(url, key.as_deref(), Duration::from_secs(timeout.into()))?;
    let model = args.model.clone().map_or_else(|| client.first_model(), Ok)?;
    let route = match endpoint {
        Endpoint::Chat => "chat/completions",
        Endpoint::Completions => "completions",
    };
    let send = |prompt, tokens| client.stream(route, &body(&args.remote, &model, prompt, tokens));

    // One unmeasured request finds mistakes at once, and wakes a server that loads on demand.
    let url = format!("{url}/{route}");
    send(prompt::words(prompt_tokens.min(8)), output_tokens.min(2))
        .with_context(|| format!("a trial request to {url} failed"))?;
    note(format_args!("Sending {requests} requests to {url}, {users} at a time"));
    let prefix = prompt::words(shared_prefix);
    let (outcomes, elapsed) = run_users(users, requests, || {
        send(prefix.clone() + &prompt::words(prompt_tokens - shared_prefix), output_tokens)
    })?;

    let workload =
        Workload { url, model, users, requests, prompt_tokens, shared_prefix, output_tokens };
    let any_succeeded = outcomes.iter().any(Result::is_ok);
    args.format.print(&Report::new(workload, outcomes, elapsed), Report::table)?;
    ensure!(any_succeeded, "every request failed");
    Ok(())
}

/// The usual soft limit of 1,024 open files would look like failures of the server.
fn allow_sockets(users: usize) -> Result<()> {
    let needed = users as u64 + SPARE_FILES;
    let allowed = rlimit::increase_nofile_limit(needed)?;
    ensure!(
        allowed >= needed,
        "{users} users need {needed} open files, and the system allows {allowed}. Raise \
         `ulimit -n` or lower --users"
    );
    Ok(())
}

fn body(args: &RemoteArgs, model: &str, prompt: String, max_tokens: usize) -> Map<String, Value> {
    let input = match args.endpoint {
        Endpoint::Chat => ("messages", json!([{ "role": "user", "content": prompt }])),
        Endpoint::Completions => ("prompt", json!(prompt)),
    };
    let fields = [
        ("model", json!(model)),
        input,
        ("max_tokens", json!(max_tokens)),
        ("ignore_eos", json!(true)),
        ("stream", json!(true)),
        ("stream_options", json!({ "include_usage": true })),
    ];
    let mut body = Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value)));
    body.extend(args.extra_body.clone().unwrap_or_default());
    body.retain(|_, value| !value.is_null());
    body
}

fn run_users(
    users: usize,
    requests: usize,
    send: impl Fn() -> Outcome + Sync,
) -> Result<(Vec<Outcome>, Duration)> {
    let sent = AtomicUsize::new(0);
    // Locked while the threads are made, so that they start together, or not at all.
    let go = RwLock::new(false);
    let user = || -> Vec<Outcome> {
        let go = go.read().is_ok_and(|go| *go);
        let next = || (go && sent.fetch_add(1, Ordering::Relaxed) < requests).then(&send);
        iter::from_fn(next).collect()
    };
    thread::scope(|scope| {
        let mut gate = go.write().expect("nothing has held the lock");
        let threads = (0..users)
            .map(|_| thread::Builder::new().spawn_scoped(scope, user))
            .collect::<Result<Vec<_>, _>>()
            .context("cannot start a thread for each user. Lower --users")?;
        *gate = true;
        let start = Instant::now();
        drop(gate);
        let outcomes = threads
            .into_iter()
            .flat_map(|user| user.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        Ok((outcomes.collect(), start.elapsed()))
    })
}

//! `tokenmill serve`.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, anyhow};
use tokenmill_chat::reply::Generator;
use tokenmill_engine::EngineOptions;
use tokenmill_server::{Listing, Models, Server, Settings, Unavailable};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::load::{LoadArgs, Loaded, MODEL_HELP, Quant, Shortcuts, at_least_one};
use crate::terminal::note;

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// How long clients get to read their errors once the drain has timed out. With the default
/// timeout this stays under the 30 seconds after which Kubernetes kills a container.
const LAST_WORDS: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(help = format!("{MODEL_HELP} [default: {DEFAULT_MODEL} as Q8_0]"))]
    model: Option<String>,
    /// The address to listen on; 0.0.0.0 lets other machines connect
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// Most replies that are computed at once
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    #[arg(default_value_t = EngineOptions::default().max_running)]
    max_running: usize,
    /// Most replies that wait for a turn; further requests get a 429
    #[arg(long, value_name = "N", default_value_t = EngineOptions::default().max_waiting)]
    max_queue: usize,
    /// How long accepted requests may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value = "25", value_parser = seconds)]
    #[arg(allow_negative_numbers = true)]
    drain_timeout: Duration,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    shortcuts: Shortcuts,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, 0 or more")
}

pub fn serve(args: Args) -> Result<()> {
    // The cores belong to the kernels; HTTP needs little.
    let workers = (tokenmill_platform::max_threads() / 8).clamp(1, 4);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let model = Arc::new(OneModel::default());
    let server = Server::new(Settings::default(), model.clone());
    let ending = runtime.block_on(serve_until_stopped(&server, model, args));
    if matches!(ending, Ok(Ending::Drained)) {
        // Connections hold the engine too. Once they are gone it drops here, where it waits for
        // the disk cache.
        drop(runtime);
        drop(server);
    } else {
        // A download or a load that is under way is not worth waiting for.
        runtime.shutdown_background();
    }
    ending.map(drop)
}

#[derive(Default)]
struct OneModel(OnceLock<(String, Arc<Generator>)>);

impl Models for OneModel {
    fn list(&self) -> Vec<Listing> {
        Vec::from_iter(self.0.get().map(|(id, generator)| Listing {
            id: id.clone(),
            aliases: Vec::new(),
            context: Some(generator.engine().context()),
        }))
    }

    fn loaded(&self, _: &str) -> Option<Arc<Generator>> {
        self.0.get().map(|(_, generator)| Arc::clone(generator))
    }

    fn acquire(&self, id: &str) -> Result<Arc<Generator>, Unavailable> {
        self.loaded(id).ok_or_else(|| Unavailable("The model is still loading.".into()))
    }

    fn is_initializing(&self) -> bool {
        self.0.get().is_none()
    }
}

enum Ending {
    WhileLoading,
    Drained,
}

async fn serve_until_stopped(server: &Server, model: Arc<OneModel>, args: Args) -> Result<Ending> {
    let drain_timeout = args.drain_timeout;
    let listener = bind(&args.host, args.port).await?;
    let address = listener.local_addr()?;
    let mut stop = pin!(stop_signal()?);
    note(format_args!("Listening on http://{address}"));

    let (shut_down, shutdown) = oneshot::channel::<()>();
    let mut serving = tokio::spawn({
        let server = server.clone();
        async move { server.serve(listener, async { _ = shutdown.await }).await }
    });
    let loading = tokio::task::spawn_blocking(move || {
        let loaded = load_model(args)?;
        note(format_args!("Loaded {loaded}\n{}", loaded.memory_plan()));
        anyhow::Ok((loaded.name.clone(), loaded.halt.clone(), loaded.start()?))
    });
    let (name, halt, generator) = tokio::select! {
        started = loading => started??,
        () = &mut stop => return Ok(Ending::WhileLoading),
    };
    let generator = Arc::new(generator.observed(server.observer(&name)));
    model.0.get_or_init(|| (name, generator));
    note(format_args!("Ready: the OpenAI API is at http://{address}/v1"));
    tokio::select! {
        ended = &mut serving => return Ok(ended?.map(|()| Ending::Drained)?),
        () = stop => {}
    }

    exit_at_next_signal()?;
    drop(shut_down);
    note("Stopping when the running requests end; press Ctrl-C to stop now");
    if let Ok(ended) = timeout(drain_timeout, &mut serving).await {
        ended??;
    } else {
        note("warning: --drain-timeout has passed, so any requests that remain get an error");
        halt.trigger();
        // A client that has stopped reading must not keep the process alive.
        _ = timeout(LAST_WORDS, serving).await;
    }
    Ok(Ending::Drained)
}

fn load_model(args: Args) -> Result<Loaded> {
    let Args { model, mut load, shortcuts, max_running, max_queue, .. } = args;
    let model = model.unwrap_or_else(|| {
        let weights = tokenmill_formats::WeightType::from(*load.quant.get_or_insert(Quant::Q8_0));
        note(format_args!("No model was named, so loading {DEFAULT_MODEL} as {weights}"));
        DEFAULT_MODEL.into()
    });
    let mut loaded = Loaded::with_shortcuts(&model, &load, &shortcuts)?;
    (loaded.engine.max_running, loaded.engine.max_waiting) = (max_running, max_queue);
    Ok(loaded)
}

async fn bind(host: &str, port: u16) -> Result<TcpListener> {
    TcpListener::bind((host.trim_matches(['[', ']']), port)).await.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "Stop the program that uses it, or choose another with --port",
            ErrorKind::PermissionDenied => "Choose a --port above 1023",
            _ => "Give --host an address of this machine, such as 127.0.0.1 or 0.0.0.0",
        };
        anyhow!("cannot listen on {host} port {port}: {error}. {advice}")
    })
}

/// Waits on a runtime of its own, because the server's ends before the disk cache is written.
fn exit_at_next_signal() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = {
        let _entered = runtime.enter();
        stop_signal()?
    };
    thread::Builder::new().spawn(move || {
        runtime.block_on(signal);
        process::exit(0)
    })?;
    Ok(())
}

/// Completes at the first Ctrl-C or SIGTERM after this call.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Completes at the first Ctrl-C after this call.
#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

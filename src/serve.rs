//! `tokenmill serve`.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokenmill_server::Server;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::load::{LoadArgs, Loaded, MODEL_HELP, Quant};
use crate::terminal::note;

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// Shorter than the ten seconds after which Docker kills a container.
const GRACE: Duration = Duration::from_secs(8);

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
    #[command(flatten)]
    load: LoadArgs,
}

pub fn serve(args: Args) -> Result<()> {
    // The cores belong to the kernels; HTTP needs little.
    let workers = (tokenmill_platform::max_threads() / 8).clamp(1, 4);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let result = runtime.block_on(serve_until_stopped(args));
    // A download or a load that is under way is not worth waiting for.
    runtime.shutdown_background();
    result
}

async fn serve_until_stopped(Args { model, host, port, load }: Args) -> Result<()> {
    let listener = bind(&host, port).await?;
    let address = listener.local_addr()?;
    let stop = stop_signal()?;
    note(format_args!("Listening on http://{address}"));

    let server = Server::new();
    let (shut_down, shutdown) = oneshot::channel::<()>();
    let mut serving = tokio::spawn({
        let server = server.clone();
        async move { server.serve(listener, async { _ = shutdown.await }).await }
    });
    let loading = tokio::task::spawn_blocking(move || {
        let loaded = load_model(model, load)?;
        note(format_args!("Loaded {loaded}"));
        server.set_model(loaded.name.clone(), loaded.start()?);
        note(format_args!("Ready: the OpenAI API is at http://{address}/v1"));
        anyhow::Ok(())
    });
    tokio::select! {
        Err(error) = async { loading.await? } => return Err(error),
        ended = &mut serving => return Ok(ended??),
        () = stop => {}
    }

    let stop_again = stop_signal()?;
    drop(shut_down);
    note("Stopping when the running requests end; press Ctrl-C to stop now");
    tokio::select! {
        ended = serving => ended??,
        () = stop_again => {}
        () = tokio::time::sleep(GRACE) => {}
    }
    Ok(())
}

fn load_model(model: Option<String>, mut args: LoadArgs) -> Result<Loaded> {
    let model = model.unwrap_or_else(|| {
        let weights = tokenmill_formats::WeightType::from(*args.quant.get_or_insert(Quant::Q8_0));
        note(format_args!("No model was named, so loading {DEFAULT_MODEL} as {weights}"));
        DEFAULT_MODEL.into()
    });
    Loaded::new(&model, &args)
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

//! `tokenmill serve`.

mod welcome;

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokenmill_server::{Server, Settings, Tls};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::catalog::Catalog;
use crate::config::{Config, DEFAULT_MODEL, Flags, MetricsFormat, ServerSettings};
use crate::logging;
use crate::signals::{exit_at_next_signal, stop_signal};
use crate::terminal::{note, warn};

/// How long clients get to read their errors once the drain has timed out. With the default
/// timeout this stays under the 30 seconds after which Kubernetes kills a container.
const LAST_WORDS: Duration = Duration::from_secs(4);
/// How long connections get to close while a download or a load, not worth waiting for, goes on.
const CLOSING: Duration = Duration::from_millis(500);

pub fn serve(flags: &Flags) -> Result<()> {
    let Config { server: settings, models, warnings } = Config::read(flags)?;
    logging::start(settings.log_format, settings.log_level);
    warnings.log();
    let first = &models[0].settings;
    // The load finds this too, but only once the port is open and the model is downloaded.
    first.extras.adapters.open_local()?;
    if let (None, Some(quant)) = (&first.model, first.load.quant) {
        let weights = tokenmill_formats::WeightType::from(quant);
        note(format_args!("No model was named, so loading {DEFAULT_MODEL} as {weights}"));
    }
    let catalog = Arc::new(Catalog::new(models, &settings));
    let server = Server::new(http_settings(&settings)?, catalog.clone());
    catalog.report_to(&server);

    // The cores belong to the kernels; HTTP needs little.
    let workers = (tokenmill_platform::max_threads() / 8).clamp(1, 4);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let ending = runtime.block_on(serve_until_stopped(server, &catalog, &settings));
    if !matches!(ending, Ok(Ending::Drained)) {
        runtime.shutdown_background();
        return ending.map(drop);
    }
    // Connections hold their models, which write their disk caches once nobody does.
    if catalog.is_loading() {
        runtime.shutdown_timeout(CLOSING);
    } else {
        drop(runtime);
    }
    catalog.unload_all();
    Ok(())
}

fn http_settings(settings: &ServerSettings) -> Result<Settings> {
    let files = settings.tls_cert.as_ref().zip(settings.tls_key.as_ref());
    Ok(Settings {
        api_keys: settings.api_key.clone(),
        allowed_origins: settings.allowed_origin.clone(),
        allowed_hosts: settings.allowed_host.clone(),
        media_sources: settings.sources.sources(),
        tls: files.map(|(certificate, key)| Tls::load(certificate, key)).transpose()?,
        request_templates: settings.request_templates,
        max_logprobs: settings.max_logprobs,
        max_tokens_limit: settings.max_tokens_limit,
        integer_usage: settings.integer_usage == Some(true),
        split_completions: settings.split_completions == Some(true),
        cl100k_input: settings.cl100k_input == Some(true),
        json_metrics: settings.metrics_format == MetricsFormat::Json,
        log_prompts: settings.log_prompts == Some(true),
        transfer: settings.transfer.settings(settings.memory_limit)?,
    })
}

enum Ending {
    WhileLoading,
    Drained,
}

async fn serve_until_stopped(
    server: Server,
    catalog: &Arc<Catalog>,
    settings: &ServerSettings,
) -> Result<Ending> {
    let listener = bind(&settings.host, settings.port).await?;
    let address = listener.local_addr()?;
    let mut stop = pin!(stop_signal()?);
    note(format_args!("Listening on {}", welcome::url(address, settings)));
    if !address.ip().to_canonical().is_loopback() && settings.api_key.is_empty() {
        warn("anyone who can reach this machine can use the server. Set --api-key to stop that");
    }

    let (shut_down, shutdown) = oneshot::channel::<()>();
    let mut serving = tokio::spawn({
        let server = server.clone();
        async move { server.serve(listener, async { _ = shutdown.await }).await }
    });
    let starting = Arc::clone(catalog);
    let (id, first) = tokio::select! {
        started = tokio::task::spawn_blocking(move || starting.start()) => started??,
        () = &mut stop => return Ok(Ending::WhileLoading),
    };
    welcome::print(address, settings, &id, &first);
    // A model that is held cannot be unloaded.
    drop(first);
    tokio::select! {
        ended = &mut serving => return Ok(ended?.map(|()| Ending::Drained)?),
        () = stop => {}
    }

    exit_at_next_signal()?;
    server.announce_stop();
    if !settings.drain_delay.is_zero() {
        let seconds = settings.drain_delay.as_secs_f64();
        note(format_args!("Taking requests for {seconds} s more; press Ctrl-C to stop now"));
        sleep(settings.drain_delay).await;
    }
    drop(shut_down);
    note("Stopping when the running requests end; press Ctrl-C to stop now");
    if let Ok(ended) = timeout(settings.drain_timeout, &mut serving).await {
        ended??;
    } else {
        warn("--drain-timeout has passed, so any requests that remain get an error");
        catalog.halt();
        // A client that has stopped reading must not keep the process alive.
        _ = timeout(LAST_WORDS, serving).await;
    }
    Ok(Ending::Drained)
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

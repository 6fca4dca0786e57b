//! Accepting connections, and closing those that ask for nothing or read nothing.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use crate::routes::Shared;
use crate::tls::Tls;

#[derive(Clone, Copy)]
pub struct Timeouts {
    handshake: Duration,
    /// How long a new or idle connection may take to send a request's headers.
    headers: Duration,
    /// How long a reply may wait for a client that takes none of it. Until then its request holds
    /// a place in the queue.
    write: Duration,
}

impl Timeouts {
    pub const DEFAULT: Self = Self {
        handshake: Duration::from_secs(10),
        // Load balancers commonly reuse a connection for 60 s, and report an error if the server
        // closes it first.
        headers: Duration::from_secs(75),
        write: Duration::from_secs(120),
    };
}

/// What a handler needs to take a connection over. Each request has it as an extension.
#[derive(Clone)]
pub struct Upgrades {
    /// Becomes true when the server stops, which then waits until every receiver is dropped.
    pub closing: watch::Sender<bool>,
    /// How long an idle connection may stay silent.
    pub silence: Duration,
}

/// Serves until `shutdown` completes, then waits for the requests that are running.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    tls: Option<Tls>,
    timeouts: Timeouts,
    shutdown: impl Future<Output = ()>,
) {
    let mut shutdown = pin!(shutdown);
    let closing = watch::Sender::new(false);
    let upgrades = Upgrades { closing: closing.clone(), silence: timeouts.headers };
    let router = router.layer(Extension(upgrades));
    loop {
        tokio::select! {
            // This `accept` waits out errors such as running out of file descriptors.
            (stream, _) = Listener::accept(&mut listener) => {
                tokio::spawn(greet(stream, router.clone(), tls.clone(), timeouts, closing.subscribe()));
            }
            () = &mut shutdown => break,
        }
    }
    drop(listener);
    closing.send_replace(true);
    closing.closed().await;
}

/// A connection that is closed while idle can lose a request that is on its way. One that is closed
/// by a reply cannot, and its client's next connection goes to another server.
pub async fn close_if_draining(state: Shared, mut response: Response) -> Response {
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if state.is_draining.load(Ordering::Relaxed) && !is_upgrade {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn greet(
    stream: TcpStream,
    router: Router,
    tls: Option<Tls>,
    timeouts: Timeouts,
    mut closing: watch::Receiver<bool>,
) {
    // Without this, a token can wait for the acknowledgement of the one before it.
    if let Err(error) = stream.set_nodelay(true) {
        tracing::debug!("cannot set TCP_NODELAY: {error}");
    }
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(timeouts.write));
    let stream = Box::pin(stream);
    let Some(Tls(acceptor)) = tls else {
        return converse(stream, router, timeouts.headers, closing).await;
    };
    let handshake = tokio::select! {
        handshake = timeout(timeouts.handshake, acceptor.accept(stream)) => handshake,
        _ = closing.changed() => return,
    };
    match handshake.unwrap_or_else(|late| Err(late.into())) {
        Ok(stream) => converse(stream, router, timeouts.headers, closing).await,
        Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    header_timeout: Duration,
    mut closing: watch::Receiver<bool>,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(header_timeout)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades();
    let mut connection = pin!(connection);
    let ended = tokio::select! {
        ended = &mut connection => ended,
        _ = closing.changed() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!("a connection ended early: {error}");
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::io::{Read, Write};

    use axum::body::Body;
    use axum::routing::get;

    use super::*;

    const SHORT: Duration = Duration::from_millis(100);
    const PATIENCE: Duration = Duration::from_secs(20);

    fn connect(
        router: Router,
        tls: Option<Tls>,
        timeouts: Timeouts,
    ) -> (tokio::runtime::Runtime, std::net::TcpStream) {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        runtime.spawn(serve(listener, router, tls, timeouts, std::future::pending()));
        (runtime, stream)
    }

    #[test]
    fn a_reply_that_nobody_reads_is_dropped() {
        let (held, dropped) = std::sync::mpsc::channel::<()>();
        let held = std::sync::Arc::new(std::sync::Mutex::new(Some(held)));
        let endless = move || async move {
            let held = held.lock().unwrap().take();
            Body::from_stream(futures::stream::repeat_with(move || {
                held.as_ref().map(|_| vec![0; 1 << 16]).ok_or("a second request")
            }))
        };
        let timeouts = Timeouts { write: SHORT, ..Timeouts::DEFAULT };
        let (_runtime, mut stream) =
            connect(Router::new().route("/", get(endless)), None, timeouts);
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let disconnected = std::sync::mpsc::RecvTimeoutError::Disconnected;
        assert_eq!(dropped.recv_timeout(PATIENCE), Err(disconnected));
    }

    #[test]
    fn a_handshake_that_never_starts_is_given_up() {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
        let tls = Tls::load(file.path(), file.path()).unwrap();
        let timeouts = Timeouts { handshake: SHORT, ..Timeouts::DEFAULT };
        let (_runtime, mut stream) = connect(Router::new(), Some(tls), timeouts);
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn silent_connections_are_closed_and_slow_replies_are_not() {
        let slow = move || async move {
            tokio::time::sleep(3 * SHORT).await;
            "the reply"
        };
        let slow_stream = move || async move {
            let piece = async move { Ok::<_, Infallible>(slow().await) };
            Body::from_stream(futures::stream::once(piece))
        };
        let router = Router::new().route("/whole", get(slow)).route("/stream", get(slow_stream));

        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        // Sent before the server starts, so that no request can be late.
        let connections = [
            ("", false),
            ("GET /whole HTTP/1.1\r\nHost: loc", false),
            ("GET /whole HTTP/1.1\r\nHost: localhost\r\n\r\n", true),
            ("GET /stream HTTP/1.1\r\nHost: localhost\r\n\r\n", true),
        ]
        .map(|(sent, is_answered)| {
            let mut stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(sent.as_bytes()).unwrap();
            (stream, is_answered)
        });
        let timeouts = Timeouts { headers: SHORT, ..Timeouts::DEFAULT };
        runtime.spawn(serve(listener, router, None, timeouts, std::future::pending()));

        for (mut stream, is_answered) in connections {
            // This ends only when the server closes the connection, idle after its reply or before.
            let mut received = String::new();
            stream.read_to_string(&mut received).unwrap();
            assert_eq!(received.contains("the reply"), is_answered, "{received}");
        }
    }
}

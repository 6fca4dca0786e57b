//! Accepting connections, and closing those that ask for nothing.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// How long a new or idle connection may take to send a request's headers. Load balancers commonly
/// reuse a connection for 60 s, and report an error if the server closes it first.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

/// Serves until `shutdown` completes, then waits for the requests that are running.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    header_timeout: Duration,
    shutdown: impl Future<Output = ()>,
) {
    let mut shutdown = pin!(shutdown);
    let closing = watch::Sender::new(());
    loop {
        tokio::select! {
            // This `accept` waits out errors such as running out of file descriptors.
            (stream, _) = Listener::accept(&mut listener) => {
                tokio::spawn(converse(stream, router.clone(), header_timeout, closing.subscribe()));
            }
            () = &mut shutdown => break,
        }
    }
    drop(listener);
    closing.send_replace(());
    closing.closed().await;
}

async fn converse(
    stream: TcpStream,
    router: Router,
    header_timeout: Duration,
    mut closing: watch::Receiver<()>,
) {
    // Without this, a token can wait for the acknowledgement of the one before it.
    if let Err(error) = stream.set_nodelay(true) {
        tracing::debug!("cannot set TCP_NODELAY: {error}");
    }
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

    #[test]
    fn silent_connections_are_closed_and_slow_replies_are_not() {
        let timeout = Duration::from_millis(100);
        let slow = move || async move {
            tokio::time::sleep(3 * timeout).await;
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
            stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            stream.write_all(sent.as_bytes()).unwrap();
            (stream, is_answered)
        });
        runtime.spawn(serve(listener, router, timeout, std::future::pending()));

        for (mut stream, is_answered) in connections {
            // This ends only when the server closes the connection, idle after its reply or before.
            let mut received = String::new();
            stream.read_to_string(&mut received).unwrap();
            assert_eq!(received.contains("the reply"), is_answered, "{received}");
        }
    }
}

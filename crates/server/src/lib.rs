//! tokenmill's HTTP server: the OpenAI API, translated onto [`tokenmill_chat::reply`].

mod connections;
mod error;
mod intake;
mod metrics;
mod parameters;
mod routes;
mod state;
mod unsupported;
mod wire;

use std::io;
use std::sync::Arc;

use tokenmill_chat::reply::Generator;
use tokio::net::TcpListener;

use state::State;

/// A handle to the server. Its clones serve the same model.
#[derive(Clone, Default)]
pub struct Server {
    state: Arc<State>,
}

impl Server {
    /// A server that reports `initializing` until [`Self::set_model`] is called.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves `generator` under the name `id`. Requests that are running keep the model they have.
    pub fn set_model(&self, id: String, generator: Generator) {
        self.state.set_model(id, generator);
    }

    /// Answers requests until `shutdown` completes, then waits for those that are running.
    pub async fn serve(
        &self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let router = routes::router(Arc::clone(&self.state));
        connections::serve(listener, router, connections::HEADER_TIMEOUT, shutdown).await;
        Ok(())
    }
}

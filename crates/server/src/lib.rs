//! tokenmill's HTTP server: the OpenAI API, translated onto [`tokenmill_chat::reply`].

mod connections;
mod error;
mod intake;
mod metrics;
mod models;
mod parameters;
mod routes;
mod settings;
mod state;
mod tls;
mod unsupported;
mod wire;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokenmill_chat::reply::{Outcome, Timings};
use tokio::net::TcpListener;

pub use models::{Listing, Models, Unavailable};
pub use settings::Settings;
use state::State;
pub use tls::{Tls, TlsError};

/// A handle to the server. Its clones serve the same models.
#[derive(Clone)]
pub struct Server {
    state: Arc<State>,
}

impl Server {
    pub fn new(settings: Settings, models: Arc<dyn Models>) -> Self {
        Self { state: Arc::new(State::new(settings, models)) }
    }

    /// What `Generator::observed` takes, so that the replies of the model `id` reach the metrics.
    /// It does not keep the server or its models alive.
    pub fn observer(
        &self,
        id: &str,
    ) -> impl Fn(Outcome, &Timings) + Clone + Send + Sync + 'static + use<> {
        let (outcomes, slot) = (self.state.outcomes.clone(), self.state.slot(id));
        move |outcome, timings| {
            slot.latencies.record(outcome, timings);
            outcomes.count(outcome.into());
        }
    }

    /// Answers requests until `shutdown` completes, then waits for those that are running.
    pub async fn serve(
        &self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let is_loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
        self.state.is_exposed.fetch_or(!is_loopback, Ordering::Relaxed);
        let router = routes::router(Arc::clone(&self.state));
        connections::serve(listener, router, connections::HEADER_TIMEOUT, shutdown).await;
        Ok(())
    }
}

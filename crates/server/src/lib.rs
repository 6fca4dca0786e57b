//! tokenmill's HTTP server: the OpenAI API, translated onto [`tokenmill_chat::reply`].
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.

mod access;
mod connections;
mod error;
mod familiar;
mod in_process;
mod intake;
mod json;
mod messages;
mod metrics;
mod models;
mod page;
mod panics;
mod parameters;
mod payloads;
mod pooling;
mod refusals;
mod request_log;
mod responses;
mod routes;
mod settings;
mod sources;
mod sse;
mod stamps;
mod state;
mod tls;
mod transfer;
mod unsupported;
mod wire;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokenmill_chat::reply::{Outcome, Timings};
use tokio::net::TcpListener;

use connections::Timeouts;
pub use in_process::{Answer, InProcess};
pub use models::{Listing, Models, Unavailable};
pub use settings::Settings;
pub use sources::Sources;
use state::State;
pub use tls::{Tls, TlsError};
pub use transfer::{Peer, TransferSettings};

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
            if let Some(replica) = timings.replica {
                slot.ledger.account(replica).count(outcome.into(), timings.arrival.elapsed());
            }
            outcomes.count(outcome.into());
        }
    }

    /// Makes `/health` fail and clients close their connections, while all requests are still served.
    pub fn announce_stop(&self) {
        self.state.is_draining.store(true, Ordering::Relaxed);
    }

    /// Answers requests until `shutdown` completes, then waits for those that are running.
    pub async fn serve(
        &self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let is_loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
        self.state.is_exposed.fetch_or(!is_loopback, Ordering::Relaxed);
        let router = routes::router(Arc::clone(&self.state), is_loopback);
        let tls = self.state.settings.tls.clone();
        tokio::select! {
            () = connections::serve(listener, router, tls, Timeouts::DEFAULT, shutdown) => {}
            () = self.state.keep_reading_engines() => {}
        }
        Ok(())
    }
}

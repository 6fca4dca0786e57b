//! Reading request bodies, and running the slow work on them off the async threads.
//!
//! A template, a grammar or a media file can be slow at any size, so each [`Cost`] has its own two lanes, and a
//! body waits only behind its like. Parsing and tokenizing take many times a body's size in memory,
//! so large bodies go through their lane one at a time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::http::StatusCode;
use futures::StreamExt;
use tokenmill_media::Interest;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::ApiError;
use crate::payloads;

/// Without the base64 of its media.
pub const MAX_BODY_BYTES: usize = 8 << 20;
pub const MAX_BODY_WITH_MEDIA_BYTES: usize = 64 << 20;
const SMALL_BODY_BYTES: usize = 64 << 10;
const SMALL_BODIES_AT_ONCE: usize = 4;
const PROGRAMS_AT_ONCE: usize = 2;
/// Of each size. Two, so that one slow download or video does not hold up all pictures.
const MEDIA_AT_ONCE: usize = 2;
/// The memory for all large bodies that are arriving or waiting.
const LARGE_BODY_BUDGET: usize = 256 << 20;
/// How much of a refused body is read and dropped. Most clients see no answer until they have sent all.
const MAX_DISCARDED_BYTES: usize = 256 << 20;
const MAX_SILENCE: Duration = Duration::from_secs(60);

pub struct Intake {
    /// These two are indexed by [`Cost`].
    small_lanes: [Arc<Semaphore>; 5],
    large_lanes: [Arc<Semaphore>; 5],
    large_bytes: Arc<Semaphore>,
}

impl Default for Intake {
    fn default() -> Self {
        let lane = |width| Arc::new(Semaphore::new(width));
        let (quick, slow) = (SMALL_BODIES_AT_ONCE, PROGRAMS_AT_ONCE);
        Self {
            small_lanes: [quick, quick, slow, slow, MEDIA_AT_ONCE].map(lane),
            large_lanes: [1, 1, 1, 1, MEDIA_AT_ONCE].map(lane),
            large_bytes: Arc::new(Semaphore::new(LARGE_BODY_BUDGET)),
        }
    }
}

/// A body with its share of the budget.
#[derive(Default)]
pub struct Received {
    bytes: Vec<u8>,
    budget: Option<OwnedSemaphorePermit>,
}

impl Received {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// What the time that a body takes depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cost {
    Size,
    /// Grammars or tools that should be in the compiler's cache.
    FamiliarGrammar,
    NewGrammar,
    Template,
    /// Files to fetch and decode.
    Media,
}

impl Intake {
    /// Runs `work` on a body when its lane has room, on a thread that may block.
    pub async fn run<T: Send + 'static>(
        &self,
        body: Arc<Received>,
        cost: Cost,
        work: impl FnOnce(&[u8]) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let lanes = if body.budget.is_some() { &self.large_lanes } else { &self.small_lanes };
        let lane = &lanes[cost as usize];
        let turn = Arc::clone(lane).acquire_owned().await.map_err(ApiError::internal)?;
        let client = Interest::default();
        let task = tokio::task::spawn_blocking(client.bind(move || {
            // Held here, because only the decoding of media stops when the client leaves.
            let _turn = turn;
            work(&body.bytes)
        }));
        task.await.map_err(ApiError::internal)?
    }

    pub async fn read(&self, body: Body) -> Result<Arc<Received>, ApiError> {
        let (mut body, mut received) = (body.into_data_stream(), Received::default());
        while let Some(piece) = next_piece(&mut body).await? {
            if let Err(refusal) = self.keep(&mut received, &piece) {
                drop(received);
                discard(body).await;
                return Err(refusal);
            }
        }
        Ok(Arc::new(received))
    }

    fn keep(&self, received: &mut Received, piece: &[u8]) -> Result<(), ApiError> {
        let size = received.bytes.len() + piece.len();
        if size > MAX_BODY_WITH_MEDIA_BYTES {
            return Err(too_large());
        }
        if size > SMALL_BODY_BYTES {
            let held = received.budget.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
            let more = Arc::clone(&self.large_bytes).try_acquire_many_owned((size - held) as u32);
            let more = more.map_err(|_| ApiError::busy())?;
            match &mut received.budget {
                Some(budget) => budget.merge(more),
                None => received.budget = Some(more),
            }
        }
        received.bytes.extend_from_slice(piece);
        Ok(())
    }
}

/// Refuses a body whose size is not that of its media. Parsed, other JSON takes far more memory.
pub fn check_text_size(body: &[u8]) -> Result<(), ApiError> {
    let fits = |bytes| bytes <= MAX_BODY_BYTES;
    if fits(body.len()) || fits(body.len() - payloads::total_bytes(body)) {
        return Ok(());
    }
    Err(too_large())
}

fn too_large() -> ApiError {
    let (text, all) = (MAX_BODY_BYTES >> 20, MAX_BODY_WITH_MEDIA_BYTES >> 20);
    let message = format!("The request body is larger than {text} MiB, or {all} MiB with media.");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

async fn next_piece(body: &mut BodyDataStream) -> Result<Option<Bytes>, ApiError> {
    let piece = tokio::time::timeout(MAX_SILENCE, body.next()).await.map_err(|_| {
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "The request body stopped arriving.")
    })?;
    piece.transpose().map_err(|error| {
        ApiError::new(StatusCode::BAD_REQUEST, format!("Cannot read the request body: {error}"))
    })
}

pub async fn discard(mut body: BodyDataStream) {
    let mut discarded = 0;
    while discarded < MAX_DISCARDED_BYTES
        && let Ok(Some(piece)) = next_piece(&mut body).await
    {
        discarded += piece.len();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use axum::response::IntoResponse;
    use futures::FutureExt;

    use super::*;

    impl Intake {
        async fn process<T: Send + 'static>(
            &self,
            body: Body,
            work: impl FnOnce(&[u8]) -> Result<T, ApiError> + Send + 'static,
        ) -> Result<T, ApiError> {
            self.run(self.read(body).await?, Cost::Size, work).await
        }
    }

    #[tokio::test]
    async fn slow_bodies_hold_up_only_those_of_their_cost_and_size() {
        let intake = Intake::default();
        let (small, large) = (5, SMALL_BODY_BYTES + 1);
        let costs =
            [Cost::Size, Cost::FamiliarGrammar, Cost::NewGrammar, Cost::Template, Cost::Media];
        let kinds = Vec::from_iter(costs.into_iter().flat_map(|it| [(it, small), (it, large)]));
        let body = async |size| intake.read(Body::from(vec![0; size])).await.unwrap();
        for &(cost, size) in &kinds {
            let slow = body(size).await;
            let (releases, mut waiting): (Vec<_>, Vec<_>) = (0..2 * SMALL_BODIES_AT_ONCE)
                .map(|_| {
                    let (release, released) = mpsc::channel::<()>();
                    let work = move |_: &[u8]| Ok(released.recv());
                    (release, Box::pin(intake.run(Arc::clone(&slow), cost, work)))
                })
                .unzip();
            assert!(waiting.iter_mut().all(|request| request.now_or_never().is_none()));
            for &(cost, size) in kinds.iter().filter(|&&kind| kind != (cost, size)) {
                let length = intake.run(body(size).await, cost, |bytes| Ok(bytes.len()));
                assert_eq!(length.await.unwrap(), size);
            }
            drop(releases);
        }
    }

    #[tokio::test]
    async fn large_bodies_take_turns_within_a_budget_while_small_ones_pass() {
        let intake = Intake::default();
        let large = || Body::from(vec![0; MAX_BODY_BYTES]);
        let length = |bytes: &[u8]| Ok(bytes.len());
        let (release, released) = mpsc::channel();
        let mut first = Box::pin(intake.process(large(), move |_| Ok(released.recv())));
        assert!((&mut first).now_or_never().is_none());
        let mut waiting: Vec<_> = (1..LARGE_BODY_BUDGET / MAX_BODY_BYTES)
            .map(|_| Box::pin(intake.process(large(), length)))
            .collect();
        assert!(waiting.iter_mut().all(|request| request.now_or_never().is_none()));

        let refusal = intake.process(large(), length).await.unwrap_err().into_response();
        assert_eq!(refusal.status(), StatusCode::TOO_MANY_REQUESTS);
        assert_eq!(intake.process(Body::from("small"), length).await.unwrap(), 5);

        // The first client leaves, but its work still holds the lane.
        drop(first);
        assert_eq!(intake.large_lanes[Cost::Size as usize].available_permits(), 0);
        assert_eq!(intake.large_bytes.available_permits(), 0);
        release.send(()).unwrap();
        for request in waiting {
            assert_eq!(request.await.unwrap(), MAX_BODY_BYTES);
        }
        assert_eq!(intake.large_bytes.available_permits(), LARGE_BODY_BUDGET);
    }
}

//! The thread that runs the tower.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokenmill_model::{Tower, TowerRunner};

use super::slot::Slot;
use super::{Line, Shared, lock};
use crate::MediaError;

/// How long an idle encoder keeps its working memory, which no budget counts.
const KEEP_BUFFERS: Duration = Duration::from_secs(5);

/// Requests take turns chunk by chunk, so a picture does not wait for the whole of a video.
pub(super) fn run(tower: &Arc<Tower>, shared: &Shared, arrivals: &Receiver<Line>) {
    let (mut runner, mut lines) = (tower.runner(), VecDeque::new());
    while let Some(mut line) =
        lines.pop_front().or_else(|| arrivals.recv_timeout(KEEP_BUFFERS).ok()).or_else(|| {
            runner = tower.runner();
            arrivals.recv().ok()
        })
    {
        let Some(slot) = line.pop_front() else { continue };
        if catch_unwind(AssertUnwindSafe(|| encode(&mut runner, &slot, shared))).is_err() {
            runner = tower.runner();
            let error = MediaError::Internal("the media encoder panicked".into());
            slot.upgrade().into_iter().for_each(|slot| slot.finish(Err(error.clone())));
        }
        lines.extend(arrivals.try_iter());
        lines.push_back(line);
    }
}

/// The slot is held weakly, so it is gone as soon as its last request is.
fn encode(runner: &mut TowerRunner, slot: &Weak<Slot>, shared: &Shared) {
    let task = slot.upgrade().and_then(|slot| Some((slot.take_input()?, slot.key, slot.tokens)));
    let Some((input, key, tokens)) = task else { return };
    let is_cancelled = || slot.strong_count() == 0 || shared.is_stopping.load(Ordering::Relaxed);
    let rows = runner.encode(&[&input], &is_cancelled).map(Arc::<[f32]>::from);
    if let Ok(rows) = &rows {
        shared.encoded_tokens.fetch_add(tokens as u64, Ordering::Relaxed);
        lock(&shared.cache).insert(key, Arc::clone(rows));
    }
    if let Some(slot) = slot.upgrade() {
        slot.finish(rows.map_err(|error| MediaError::Internal(error.to_string())));
    }
}

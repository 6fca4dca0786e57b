//! The thread that runs the tower.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokenmill_model::{EncodeError, TowerRunner};

use super::slot::Slot;
use super::{Line, Shared, TowerSource, lock};
use crate::MediaError;

/// How long an idle encoder keeps its working memory.
const KEEP_BUFFERS: Duration = Duration::from_secs(5);

/// Requests take turns chunk by chunk, so a picture does not wait for the whole of a video.
pub(super) fn run(tower: &impl TowerSource, shared: &Shared, arrivals: &Receiver<Line>) {
    let (mut runner, mut lines) = (None, VecDeque::new());
    while let Some(mut line) =
        lines.pop_front().or_else(|| arrivals.recv_timeout(KEEP_BUFFERS).ok()).or_else(|| {
            runner = None;
            arrivals.recv().ok()
        })
    {
        let Some(slot) = line.pop_front() else { continue };
        if catch_unwind(AssertUnwindSafe(|| encode(tower, &mut runner, &slot, shared))).is_err() {
            runner = None;
            let error = MediaError::Internal("the media encoder panicked".into());
            slot.upgrade().into_iter().for_each(|slot| slot.finish(Err(error.clone())));
        }
        lines.extend(arrivals.try_iter());
        lines.push_back(line);
    }
}

/// The slot is held weakly, so it is gone as soon as its last request is.
fn encode(
    tower: &impl TowerSource,
    runner: &mut Option<TowerRunner>,
    slot: &Weak<Slot>,
    shared: &Shared,
) {
    let task = slot.upgrade().and_then(|slot| Some((slot.take_input()?, slot.key, slot.tokens)));
    let Some(((input, charge), key, tokens)) = task else { return };
    let is_cancelled = || slot.strong_count() == 0 || shared.is_stopping.load(Ordering::Relaxed);
    let mut attempt = || -> Result<_, String> {
        let mut own = runner.take().map_or_else(|| tower().map(|it| it.runner()), Ok)?;
        let rows = own.encode(&[&input], &is_cancelled);
        // One whose device has failed stays failed.
        *runner = (!matches!(rows, Err(EncodeError::Backend(_)))).then_some(own);
        Ok(rows)
    };
    let rows = match attempt() {
        Ok(Err(EncodeError::Backend(_))) => attempt(),
        outcome => outcome,
    };
    // Before anyone is told, so that the room is there for their next request.
    drop((input, charge));
    let rows = rows.and_then(|rows| rows.map(Arc::<[f32]>::from).map_err(|it| it.to_string()));
    if let Ok(rows) = &rows {
        shared.encoded_tokens.fetch_add(tokens as u64, Ordering::Relaxed);
        lock(&shared.cache).insert(key, Arc::clone(rows));
    }
    if let Some(slot) = slot.upgrade() {
        slot.finish(rows.map_err(MediaError::Internal));
    }
}

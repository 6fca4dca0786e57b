//! Runs many rows at once and writes them in order, within a fixed amount of memory.

use std::collections::VecDeque;
use std::pin::pin;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokenmill_server::InProcess;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::input::{Entries, Entry};
use super::output::Output;
use super::progress::Progress;
use super::row::Row;

/// How far later rows may get ahead of a slow one: requests under way, and results that wait.
const MAX_ROWS: usize = 16_384;
const MAX_BYTES: usize = 64 << 20;
const READ_AHEAD: usize = 4;
const REDRAW: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub enum Ending {
    Complete,
    Interrupted,
}

/// The rows that have been started and not written.
#[derive(Default)]
struct Window {
    places: VecDeque<Place>,
    /// The index of the first place.
    first: usize,
    bytes: usize,
}

struct Place {
    bytes: usize,
    row: Option<Row>,
}

impl Window {
    fn has_room(&self) -> bool {
        self.places.len() < MAX_ROWS && self.bytes < MAX_BYTES
    }

    fn reserve(&mut self, bytes: usize) -> usize {
        self.places.push_back(Place { bytes, row: None });
        self.bytes += bytes;
        self.first + self.places.len() - 1
    }

    fn fill(&mut self, index: usize, row: Row) {
        let (place, bytes) = (&mut self.places[index - self.first], row.text.len());
        self.bytes = self.bytes - place.bytes + bytes;
        *place = Place { bytes, row: Some(row) };
    }

    fn pop(&mut self) -> Option<Row> {
        let row = self.places.front_mut()?.row.take()?;
        self.places.pop_front();
        (self.first, self.bytes) = (self.first + 1, self.bytes - row.text.len());
        Some(row)
    }
}

/// A pipe can block for ever, so a thread that nobody waits for reads it.
pub fn read_ahead(first: Entry, mut entries: Entries) -> Result<mpsc::Receiver<Result<Entry>>> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    thread::Builder::new().name("input".into()).spawn(move || {
        let mut next = Some(Ok(first));
        while let Some(entry) = next {
            let is_last = entry.is_err();
            if sender.blocking_send(entry).is_err() || is_last {
                return;
            }
            next = entries.next().transpose();
        }
    })?;
    Ok(receiver)
}

/// Rows that are not written when this ends are cancelled, and leave no trace.
pub async fn run(
    routes: InProcess,
    at_once: usize,
    mut entries: mpsc::Receiver<Result<Entry>>,
    output: &mut Output,
    progress: &mut Progress,
    stop: impl Future,
) -> Result<Ending> {
    let (mut window, mut running, mut stop) = (Window::default(), JoinSet::new(), pin!(stop));
    let mut redraw = interval(REDRAW);
    redraw.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut is_reading, mut ending) = (true, Ok(Ending::Complete));
    while is_reading || !running.is_empty() {
        let wants_more = is_reading && running.len() < at_once && window.has_room();
        tokio::select! {
            biased;
            _ = &mut stop => return Ok(Ending::Interrupted),
            _ = redraw.tick() => progress.show(window.places.len() - running.len()),
            Some(done) = running.join_next() => {
                let (index, row): (_, Result<Row>) = done?;
                window.fill(index, row?);
                while let Some(row) = window.pop() {
                    output.write(&row)?;
                    progress.add(&row);
                }
            }
            entry = entries.recv(), if wants_more => match entry {
                Some(Ok(entry)) => {
                    let body = entry.request.as_ref().map_or(0, |request| request.body.len());
                    let (index, routes) = (window.reserve(body + entry.custom_id.len()), routes.clone());
                    running.spawn(async move { (index, answer(&routes, &entry).await) });
                }
                // The rows before it are still worth finishing.
                Some(Err(error)) => (is_reading, ending) = (false, Err(error)),
                None => is_reading = false,
            },
        }
    }
    ending
}

/// Fails if the row is not at fault, so that it is left for the next run.
async fn answer(routes: &InProcess, entry: &Entry) -> Result<Row> {
    let request = match &entry.request {
        Ok(request) => request,
        Err(fault) => return Ok(Row::refused(entry, fault)),
    };
    let (id, mut has_failed) = (entry.id.request_id(), false);
    loop {
        let answer = routes.post(request.route, &id, &request.body).await;
        ensure!(answer.status != 503, "the engine stopped before it answered line {}", entry.line);
        match answer.status {
            429 => {}
            // An engine that dies fails its rows with a 500 too. Asking again tells them apart.
            500 if !has_failed => has_failed = true,
            _ => return Row::answered(entry, &answer),
        }
        sleep(RETRY_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(text: String) -> Row {
        Row { text, is_error: false, prompt_tokens: 0, output_tokens: 0 }
    }

    #[test]
    fn rows_pass_a_slow_one_up_to_either_limit_and_leave_in_order() {
        let mut window = Window::default();
        for (width, passing) in [(5, MAX_ROWS - 1), (MAX_BYTES / 4, 4)] {
            let text = |index: usize| format!("{index:05}") + &" ".repeat(width - 5);
            let slow = window.reserve(10);
            while window.has_room() {
                let index = window.reserve(10);
                window.fill(index, row(text(index)));
                assert!(window.pop().is_none());
            }
            window.fill(slow, row(text(slow)));
            assert!((slow..=slow + passing).all(|index| window.pop().unwrap().text == text(index)));
            assert_eq!((window.places.len(), window.bytes), (0, 0));
        }
    }
}

//! How far a run is: a bar on a terminal, occasional lines anywhere else, and a summary.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::row::Row;
use crate::terminal::note;

const BETWEEN_LINES: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub rows: u64,
    pub errors: u64,
}

impl Tally {
    pub fn count(&mut self, is_error: bool) {
        self.rows += 1;
        self.errors += u64::from(is_error);
    }
}

pub struct Progress {
    /// The whole output's, earlier runs included. Tokens and time are this run's.
    pub tally: Tally,
    earlier_rows: u64,
    total: Option<u64>,
    prompt_tokens: u64,
    output_tokens: u64,
    started: Instant,
    last_line: Instant,
    bar: ProgressBar,
}

impl Progress {
    /// A bar would be drawn through rows that go to the same terminal.
    pub fn new(tally: Tally, total: Option<u64>, may_draw: bool) -> Self {
        let (bar, template) = match total {
            _ if !may_draw => (ProgressBar::hidden(), ""),
            Some(total) => (ProgressBar::new(total), "{wide_bar} {msg}, {elapsed}, {eta} left"),
            None => (ProgressBar::no_length(), "{msg}, {elapsed}"),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = bar.with_style(style).with_message("Starting").with_position(tally.rows);
        bar.reset_eta();
        Self {
            tally,
            earlier_rows: tally.rows,
            total,
            prompt_tokens: 0,
            output_tokens: 0,
            started: Instant::now(),
            last_line: Instant::now(),
            bar,
        }
    }

    pub fn add(&mut self, row: &Row) {
        self.tally.count(row.is_error);
        self.prompt_tokens += row.prompt_tokens;
        self.output_tokens += row.output_tokens;
    }

    /// Call it a few times a second. `held` rows are done, but wait for an earlier one.
    pub fn show(&mut self, held: usize) {
        let mut state = self.counts();
        if held > 0 {
            state += &format!(", {held} more done");
        }
        if !self.bar.is_hidden() {
            self.bar.set_position(self.tally.rows);
            self.bar.set_message(state);
        } else if self.last_line.elapsed() >= BETWEEN_LINES {
            self.last_line = Instant::now();
            note(format_args!("Written {state}"));
        }
    }

    /// `verdict` is the summary's first word.
    pub fn finish(&self, verdict: &str) {
        self.bar.finish_and_clear();
        let Self { prompt_tokens, output_tokens, .. } = self;
        let rows = self.tally.rows - self.earlier_rows;
        let seconds = self.started.elapsed().as_secs_f64();
        let rate = |count: u64| count as f64 / seconds;
        note(format_args!("{verdict}: {}", self.counts()));
        if rows > 0 {
            note(format_args!(
                "This run: {rows} rows in {seconds:.1} s ({:.1}/s), {prompt_tokens} prompt tokens \
                 ({:.0}/s), {output_tokens} generated ({:.0}/s)",
                rate(rows),
                rate(*prompt_tokens),
                rate(*output_tokens),
            ));
        }
    }

    fn counts(&self) -> String {
        let Tally { rows, errors } = self.tally;
        let total = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
        format!("{rows}{total} rows, {errors} failed")
    }
}

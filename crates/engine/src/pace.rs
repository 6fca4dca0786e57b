//! How many prompt tokens fit in a pause, learnt from the steps so far.

use std::time::Duration;

/// Fewer rows than this waste the kernels, so a pause may run over instead.
const MIN_ROWS: usize = 16;

#[derive(Default)]
pub(crate) struct Pace {
    seconds_per_row: Option<f64>,
}

impl Pace {
    pub fn record(&mut self, rows: usize, elapsed: Duration) {
        if rows >= MIN_ROWS {
            let latest = elapsed.as_secs_f64() / rows as f64;
            // Rows get dearer as a prompt deepens: believe a rise at once, and a fall slowly.
            let earlier = self.seconds_per_row.unwrap_or(latest);
            self.seconds_per_row = Some(latest.max((earlier + latest) / 2.0));
        }
    }

    pub fn rows_within(&self, pause: Duration) -> usize {
        let rows = self.seconds_per_row.map_or(0, |cost| (pause.as_secs_f64() / cost) as usize);
        rows.max(MIN_ROWS)
    }
}

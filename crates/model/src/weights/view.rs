//! Which rows of a fused tensor make up a weight.

/// As an architecture asks for it, before the number of rows is known.
#[derive(Clone, Copy)]
pub(super) enum Cut {
    /// One of `count` equal parts, which take turns every `run` rows or else lie whole.
    Part {
        index: usize,
        count: usize,
        run: Option<usize>,
    },
    Range {
        start: usize,
        total: usize,
    },
}

/// Runs of `run` rows, `stride` apart from `start` on, of a tensor that has `total`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub total: usize,
    start: usize,
    run: usize,
    stride: usize,
}

impl Cut {
    pub const WHOLE: Self = Self::Part { index: 0, count: 1, run: None };

    pub fn of(self, rows: usize) -> View {
        match self {
            Self::Part { index, count, run } => {
                let run = run.unwrap_or(rows);
                View { total: count * rows, start: index * run, run, stride: count * run }
            }
            Self::Range { start, total } => View { total, start, run: rows, stride: total },
        }
    }
}

impl View {
    pub fn whole(rows: usize) -> Self {
        Cut::WHOLE.of(rows)
    }

    /// Where a row of the weight lies in the tensor.
    pub fn row(&self, row: usize) -> usize {
        self.start + row / self.run * self.stride + row % self.run
    }

    /// How many rows from this one on are neighbours in the tensor.
    pub fn run_from(&self, row: usize) -> usize {
        self.run - row % self.run
    }
}

//! Deciding how much to draft, from how often guesses have been right and what rows have cost.

use super::blend;

/// Guesses are classed by powers of two up to this one.
const TOP_CLASS: usize = 4;

/// What a reply's guesses are expected to be worth before it has made any.
const PRIOR: [f64; TOP_CLASS + 1] = [0.15, 0.3, 0.65, 0.8, 0.9];

/// How many guesses that expectation counts for.
const PRIOR_WEIGHT: f64 = 3.0;

/// A draft model starts out like a match of this length.
pub(super) const MODEL_CLASS: usize = 4;

/// A draft must promise this much gain, since the estimates are rough.
const MARGIN: f64 = 1.03;

/// Right guesses and all guesses in each class, the older ones counting less.
#[derive(Default)]
pub(super) struct Odds([(f64, f64); TOP_CLASS + 1]);

impl Odds {
    pub fn of(&self, class: usize) -> f64 {
        let (right, all) = self.0[slot(class)];
        (right + PRIOR[slot(class)] * PRIOR_WEIGHT) / (all + PRIOR_WEIGHT)
    }

    pub fn record(&mut self, class: usize, was_right: bool) {
        let (right, all) = &mut self.0[slot(class)];
        (*right, *all) = (*right * 0.97 + f64::from(was_right), *all * 0.97 + 1.0);
    }

    pub fn fade(&mut self) {
        self.0.iter_mut().for_each(|(right, all)| (*right, *all) = (*right * 0.97, *all * 0.97));
    }
}

fn slot(class: usize) -> usize {
    (class.max(1).ilog2() as usize).min(TOP_CLASS)
}

/// What drafting for one reply would bring and cost.
#[derive(Clone)]
pub(super) struct Prospect {
    /// The chance of each guess if those before it are right.
    pub chances: Vec<f64>,
    /// Seconds that a draft model must first spend on the tokens that it has not seen.
    pub catch_up: f64,
    /// The tokens that are expected to repay that.
    pub tokens_ahead: usize,
}

/// A step takes `hypot(floor, rows * per_row)` seconds: reading the weights sets a floor, under
/// which the arithmetic of a few rows hides.
#[derive(Default)]
pub(super) struct Costs {
    floor: Option<f64>,
    /// `floor` was inferred from a step of many rows, for want of a small one.
    is_inferred: bool,
    /// `per_row` as a share of `floor`, which holds steadier than either when the machine is busy.
    row_share: Option<f64>,
}

impl Costs {
    /// Typical of a CPU; the first steps with several rows correct it.
    const FIRST_ROW_SHARE: f64 = 0.3;

    /// Even if timings say that rows are free, they are not.
    const LEAST_ROW_SHARE: f64 = 0.02;

    pub fn record(&mut self, rows: usize, seconds: f64) {
        match self.floor {
            Some(floor) if rows > 2 => {
                let share = ((seconds / floor).powi(2) - 1.0).max(0.0).sqrt() / rows as f64;
                // One stalled step must not end drafting, which is the only way to learn otherwise.
                let share = share.clamp(Self::LEAST_ROW_SHARE, 2.0 * self.row_share());
                self.row_share = blend(Some(self.row_share()), share);
            }
            None if rows > 2 => {
                (self.floor, self.is_inferred) = (Some(seconds / self.in_floors(rows)), true);
            }
            _ => {
                if self.is_inferred {
                    *self = Self::default();
                }
                self.floor = blend(self.floor, seconds / self.in_floors(rows));
                // Without drafts nothing would show that a dear estimate has become wrong.
                self.row_share =
                    self.row_share.map(|share| share + (Self::FIRST_ROW_SHARE - share) * 0.01);
            }
        }
    }

    /// How many guesses of each reply to check, for the most tokens per second. A draft model costs
    /// `round` seconds for each token of the longest draft.
    pub fn best_lengths(&self, mut prospects: Vec<Prospect>, round: Option<f64>) -> Vec<usize> {
        let (lengths, saving) = self.best_for_one_step(&prospects, round);
        let drafting = lengths.iter().filter(|&&len| len > 0).count().max(1);
        let mut is_settled = true;
        for (prospect, &len) in prospects.iter_mut().zip(&lengths) {
            if prospect.catch_up > saving / drafting as f64 * prospect.tokens_ahead as f64
                || (len == 0 && prospect.catch_up > 0.0)
            {
                is_settled &= len == 0;
                prospect.chances.clear();
            }
        }
        if is_settled { lengths } else { self.best_for_one_step(&prospects, round).0 }
    }

    /// Also gives the seconds saved while each reply gets one token.
    fn best_for_one_step(&self, prospects: &[Prospect], round: Option<f64>) -> (Vec<usize>, f64) {
        let replies = prospects.len();
        let mut lengths = vec![0; replies];
        // A small step without drafts is the chance to measure an inferred floor.
        let is_usable = |&floor: &f64| floor > 0.0 && !(self.is_inferred && replies <= 2);
        let Some(floor) = self.floor.filter(is_usable) else { return (lengths, 0.0) };
        let mut guesses = Vec::new();
        for (reply, prospect) in prospects.iter().enumerate() {
            let mut all_right = 1.0;
            for (index, chance) in prospect.chances.iter().enumerate() {
                all_right *= chance;
                guesses.push((all_right, reply, index + 1));
            }
        }
        guesses.sort_by(|a, b| b.0.total_cmp(&a.0));

        let (mut tokens, mut rounds) = (replies as f64, 0);
        let (mut best_rate, mut best_count) = (MARGIN * tokens / self.in_floors(replies), 0);
        for (count, &(worth, _, len)) in (1..).zip(&guesses) {
            (tokens, rounds) = (tokens + worth, rounds.max(len));
            let drafting = rounds as f64 * round.unwrap_or(0.0) / floor;
            let rate = tokens / (self.in_floors(replies + count) + drafting);
            if rate > best_rate {
                (best_rate, best_count) = (rate, count);
            }
        }
        guesses[..best_count].iter().for_each(|&(_, reply, len)| lengths[reply] = len);
        (lengths, floor * (self.in_floors(replies) - replies as f64 / best_rate))
    }

    fn row_share(&self) -> f64 {
        self.row_share.unwrap_or(Self::FIRST_ROW_SHARE)
    }

    fn in_floors(&self, rows: usize) -> f64 {
        1f64.hypot(rows as f64 * self.row_share())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has seen steps with a floor of 30 ms and this cost per row.
    fn costs(per_row: f64) -> Costs {
        let mut costs = Costs::default();
        for rows in [1, 8].repeat(50) {
            costs.record(rows, 0.03f64.hypot(rows as f64 * per_row));
        }
        costs
    }

    fn prospect(chance: f64) -> Prospect {
        Prospect { chances: vec![chance; 15], catch_up: 0.0, tokens_ahead: 100 }
    }

    fn length(costs: &Costs, chance: f64, round: Option<f64>) -> usize {
        costs.best_lengths(vec![prospect(chance)], round)[0]
    }

    #[test]
    fn a_draft_model_catches_up_only_if_the_rest_of_the_reply_repays_it() {
        let behind = |catch_up, tokens_ahead| Prospect { catch_up, tokens_ahead, ..prospect(0.8) };
        let drafts = |prospects: &[Prospect]| {
            let lengths = costs(0.009).best_lengths(prospects.to_vec(), Some(0.003));
            Vec::from_iter(lengths.into_iter().map(|len| len > 0))
        };
        assert_eq!(drafts(&[behind(0.2, 100)]), [true]);
        assert_eq!(drafts(&[behind(0.2, 5)]), [false]);
        assert_eq!(drafts(&[behind(5.0, 100)]), [false]);
        assert_eq!(drafts(&[behind(5.0, 2000)]), [true]);
        assert_eq!(drafts(&[behind(5.0, 100), behind(0.0, 100)]), [false, true]);
    }

    #[test]
    fn a_small_crowd_drafts_before_any_reply_has_run_alone() {
        let mut costs = Costs::default();
        costs.record(3, 0.5);
        assert!(costs.best_lengths(vec![prospect(0.95); 3], None).iter().all(|&len| len > 0));
        assert_eq!(length(&costs, 0.95, None), 0);
        costs.record(1, 0.03);
        assert!(costs.floor.is_some_and(|floor| floor < 0.03));
        assert!(length(&costs, 0.95, None) > 0);
    }

    #[test]
    fn drafts_grow_with_the_odds_and_shrink_with_the_costs() {
        let usual = costs(0.009);
        assert_eq!(length(&usual, 0.05, None), 0);
        assert!((1..=3).contains(&length(&usual, 0.5, None)));
        assert!(length(&usual, 0.97, None) >= 6);
        assert!(length(&costs(0.06), 0.8, None) == 0);
        assert!(length(&usual, 0.7, Some(0.003)) > 0);
        assert_eq!(length(&usual, 0.7, Some(0.03)), 0);
    }

    #[test]
    fn a_crowd_that_fills_the_step_gets_no_drafts() {
        assert_eq!(costs(0.009).best_lengths(vec![prospect(0.8); 32], None), [0; 32]);
    }

    #[test]
    fn wrong_guesses_end_drafting_and_time_restores_it() {
        let (costs, mut odds) = (costs(0.009), Odds::default());
        let drafts = |odds: &Odds| length(&costs, odds.of(MODEL_CLASS), Some(0.005)) > 0;
        assert!(drafts(&odds));
        (0..10).for_each(|_| odds.record(MODEL_CLASS, false));
        assert!(!drafts(&odds));
        (0..100).for_each(|_| odds.fade());
        assert!(drafts(&odds));
    }
}

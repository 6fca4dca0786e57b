//! For filling in the middle of code: ends the text unless the model is fairly sure how it goes on.

use std::sync::Arc;

use super::{Entry, List, Stage};
use crate::SampleError;

/// A text token with less probability than this is never kept.
const LEAST_PROBABILITY: f32 = 0.2;

/// What [`Infill`] asks of a vocabulary.
pub trait Spellings: Send + Sync {
    /// Empty for a control token.
    fn text(&self, token: u32) -> &[u8];
    fn is_end(&self, token: u32) -> bool;
}

#[derive(Clone)]
pub struct Infill {
    pub spellings: Arc<dyn Spellings>,
    /// The only candidate when no text is likely enough.
    pub end_token: u32,
}

impl Stage for Infill {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        list.normalise()?;
        list.keep_best(list.entries.len())?;
        let is_end = |entry: &Entry| self.spellings.is_end(entry.token);
        let share = |of_ends: bool| -> f32 {
            let entries = list.entries.iter().filter(|entry| is_end(entry) == of_ends);
            entries.map(|entry| entry.probability).sum()
        };
        if 3.0 * share(true) * list.entries.len() as f32 > share(false) {
            keep(list, is_end);
            return Ok(());
        }
        self.merge_prefixes(list.entries);
        let is_likely = |entry: &Entry| entry.probability >= LEAST_PROBABILITY;
        let texts = list.entries.iter().filter(|entry| is_likely(entry) && !is_end(entry)).count();
        if texts == 0 {
            list.replace(&[Entry { token: self.end_token, logit: 1.0, probability: 1.0 }]);
        } else {
            keep(list, |entry| is_end(entry) || is_likely(entry));
            keep(list, |entry| is_end(entry) || entry.probability >= 1.0 / (texts + 1) as f32);
        }
        Ok(())
    }
}

impl Infill {
    /// Where one token's text starts another's, the likelier takes the probability of both.
    fn merge_prefixes(&self, entries: &mut [Entry]) {
        let texts: Vec<_> = entries.iter().map(|entry| self.spellings.text(entry.token)).collect();
        let mut by_text: Vec<_> = (0..entries.len()).collect();
        by_text.sort_unstable_by_key(|&index| texts[index]);
        for (short, &prefix) in texts.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
            let from = &by_text[by_text.partition_point(|&index| texts[index] < prefix)..];
            let mut longer =
                from[..from.partition_point(|&index| texts[index].starts_with(prefix))].to_vec();
            longer.sort_unstable();
            for long in longer.into_iter().filter(|&long| long != short) {
                let (own, other) = (entries[short].probability, entries[long].probability);
                if own == 0.0 {
                    break;
                }
                let (winner, loser) = if other > own { (long, short) } else { (short, long) };
                (entries[winner].probability, entries[loser].probability) = (own + other, 0.0);
            }
        }
    }
}

/// The survivors' probabilities add up to 1 again.
fn keep(list: &mut List, survives: impl Fn(&Entry) -> bool) {
    list.retain(survives);
    let sum: f32 = list.entries.iter().map(|entry| entry.probability).sum();
    list.entries.iter_mut().for_each(|entry| entry.probability /= sum);
}

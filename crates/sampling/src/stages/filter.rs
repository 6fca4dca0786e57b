//! The stages that remember nothing.

use super::{List, Stage};
use crate::SampleError;
use crate::candidates::{self, MASKED};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    /// Selects the best token.
    Greedy,
    TopK(usize),
    TopP {
        share: f32,
        at_least: usize,
    },
    MinP {
        ratio: f32,
        at_least: usize,
    },
    /// Keeps the tokens whose surprise is nearest the entropy, until they hold more than `share`.
    Typical {
        share: f32,
        at_least: usize,
    },
    /// 0 or less masks all but the best token.
    Temperature(f32),
    /// From `middle - spread` to `middle + spread` as the entropy goes from none to the most.
    DynamicTemperature {
        middle: f32,
        spread: f32,
        exponent: f32,
    },
    /// Masks the tokens that are more than this many standard deviations below the best.
    TopSigma(f32),
}

impl Stage for Filter {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        match *self {
            Self::Greedy => list.best_index().map(|best| list.selected = Some(best)),
            Self::TopK(k) => list.keep_best(k),
            Self::TopP { share, at_least } => {
                list.normalise()?;
                list.cut(at_least, |scan, scale, kept| scan.nucleus(scale, share, kept))
            }
            Self::MinP { ratio, at_least } => list.cut(at_least, |scan, scale, kept| {
                scan.gather(scale.floor(ratio.ln()), kept);
                candidates::min_p(kept, scale, ratio);
            }),
            Self::Typical { share, at_least } => typical(list, share, at_least),
            Self::Temperature(temperature) => divide(list, temperature),
            Self::DynamicTemperature { .. } if list.entries.len() < 2 => Ok(()),
            Self::DynamicTemperature { middle, spread, exponent } => {
                list.normalise()?;
                let disorder = (list.entropy() / (list.entries.len() as f64).ln()) as f32;
                let (low, high) = ((middle - spread).max(0.0), middle + spread);
                divide(list, low + (high - low) * disorder.powf(exponent))?;
                list.normalise()
            }
            Self::TopSigma(deviations) => top_sigma(list, deviations),
        }
    }
}

fn divide(list: &mut List, temperature: f32) -> Result<(), SampleError> {
    let best = list.best_index()?;
    // A temperature so low that the best logit overflows is as good as zero.
    if temperature > 0.0 && (list.entries[best].logit / temperature).is_finite() {
        list.entries.iter_mut().for_each(|entry| entry.logit /= temperature);
    } else {
        let others = list.entries.iter_mut().enumerate().filter(|&(index, _)| index != best);
        others.for_each(|(_, entry)| entry.logit = MASKED);
    }
    Ok(())
}

fn typical(list: &mut List, share: f32, at_least: usize) -> Result<(), SampleError> {
    list.normalise()?;
    let entropy = list.entropy() as f32;
    let unmasked = list.entries.iter().enumerate().filter(|(_, entry)| entry.logit != MASKED);
    let mut order: Vec<_> =
        unmasked.map(|(index, entry)| ((entry.probability.ln() + entropy).abs(), index)).collect();
    order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let mut held = 0.0;
    let last = order.iter().position(|&(_, index)| {
        held += f64::from(list.entries[index].probability);
        held > f64::from(share)
    });
    let count = last.map_or(order.len(), |last| at_least.max(last + 1));
    list.rearrange(order.iter().take(count).map(|&(_, index)| index));
    list.sorted = false;
    Ok(())
}

fn top_sigma(list: &mut List, deviations: f32) -> Result<(), SampleError> {
    let floor = list.scan(|scan, _| {
        let logits = || scan.logits().iter().filter(|&&x| x != MASKED).map(|&x| f64::from(x));
        let count = logits().count() as f64;
        let mean = logits().sum::<f64>() / count;
        let variance = logits().map(|logit| (logit - mean).powi(2)).sum::<f64>() / count;
        f64::from(scan.max()) - f64::from(deviations) * variance.sqrt()
    })?;
    let below = list.entries.iter_mut().filter(|entry| f64::from(entry.logit) < floor);
    below.for_each(|entry| entry.logit = MASKED);
    Ok(())
}

//! The chain of stages for one sequence.

use crate::candidates::{self, Candidate, Candidates};
use crate::draw::{Draw, Noise};
use crate::penalties::Penalties;
use crate::scan::{BLOCK, Scan};
use crate::softmax::Scale;

/// How to choose tokens. The default draws from the model's own distribution.
#[derive(Clone, Debug, PartialEq)]
pub struct SamplingParams {
    /// 0 is greedy.
    pub temperature: f32,
    /// Keeps this many of the best tokens. 0 is off.
    pub top_k: usize,
    /// Keeps the fewest best tokens whose probabilities add up to this. 1 is off.
    pub top_p: f32,
    /// Keeps tokens at least this many times as likely as the best. 0 is off.
    pub min_p: f32,
    /// Divides positive and multiplies negative logits of tokens in the prompt or output. 1 is off.
    pub repetition_penalty: f32,
    /// Subtracted once for each time that a token was generated.
    pub frequency_penalty: f32,
    /// Subtracted from tokens that were generated.
    pub presence_penalty: f32,
    pub seed: u64,
}

impl Default for SamplingParams {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            seed: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SampleError {
    #[error("the model produced a NaN or infinite logit; its weights may be damaged")]
    NotFinite,
    #[error("no token can be chosen: every logit is masked")]
    NoCandidate,
}

/// Chooses the tokens of one sequence.
#[derive(Clone)]
pub struct Sampler {
    params: SamplingParams,
    penalties: Option<Penalties>,
    noise: Noise,
    position: u64,
}

impl Sampler {
    /// `choice` tells apart the sequences of a request that share a seed.
    pub fn new(params: &SamplingParams, choice: u32, prompt: &[u32]) -> Self {
        Self {
            params: params.clone(),
            penalties: Penalties::new(params, prompt),
            noise: Noise::new(params.seed, choice),
            position: prompt.len() as u64,
        }
    }

    /// Appends `token` to the sequence.
    pub fn accept(&mut self, token: u32) {
        self.position += 1;
        if let Some(penalties) = &mut self.penalties {
            penalties.accept(token);
        }
    }

    /// The next token. The same logits give the same answer until a token is accepted.
    pub fn sample(&self, logits: &[f32], scratch: &mut Candidates) -> Result<u32, SampleError> {
        let Candidates { list, penalised, peaks, spare } = scratch;
        let logits = match &self.penalties {
            Some(penalties) => {
                logits.clone_into(penalised);
                penalties.apply(penalised);
                penalised
            }
            None => logits,
        };
        let scan = Scan::new(logits, peaks);
        let best = scan.best()?;
        if self.params.temperature <= 0.0 {
            return Ok(best.token);
        }

        // Temperature keeps the order, so the stages apply it to the few logits that they read.
        let scale = Scale::new(best.logit, self.params.temperature);
        let mut draw = Draw::new(self.noise.at(self.position), scale, best);
        if self.truncate(&scan, scale, list, spare) {
            for group in list.chunks(BLOCK) {
                draw.enter_group(candidates::max_logit(group), group.iter().copied());
            }
        } else {
            scan.blocks().for_each(|(peak, tokens)| draw.enter_group(peak, tokens));
        }
        Ok(draw.winner())
    }

    /// Leaves the survivors of top-k, top-p and min-p in `list`. False if all three are off.
    fn truncate(
        &self,
        scan: &Scan,
        scale: Scale,
        list: &mut Vec<Candidate>,
        spare: &mut Vec<f32>,
    ) -> bool {
        let SamplingParams { top_k, top_p, min_p, .. } = self.params;
        if (1..scan.logits().len()).contains(&top_k) {
            scan.gather(scan.floor_of_top(top_k, spare), list);
            candidates::top_k(list, top_k);
            if top_p < 1.0 {
                let wanted = f64::from(top_p) * candidates::mass(list, scale);
                candidates::top_p(list, scale, wanted);
            }
        } else if top_p < 1.0 {
            let wanted = f64::from(top_p) * scale.mass(scan.logits());
            gather_mass(scan, scale, wanted, list);
            candidates::top_p(list, scale, wanted);
        } else if min_p > 0.0 {
            scan.gather(scale.floor(min_p.ln()), list);
        } else {
            return false;
        }
        if min_p > 0.0 {
            candidates::min_p(list, scale, min_p);
        }
        true
    }
}

/// Lowers a floor until the tokens above it hold the `wanted` mass. The first try usually does.
fn gather_mass(scan: &Scan, scale: Scale, wanted: f64, list: &mut Vec<Candidate>) {
    for floor in [-5.0, -8.0, -11.0, -16.0, f32::NEG_INFINITY] {
        scan.gather(scale.floor(floor), list);
        if candidates::mass(list, scale) >= wanted {
            break;
        }
    }
}

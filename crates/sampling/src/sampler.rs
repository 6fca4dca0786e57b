//! The chain of stages for one sequence.

use crate::candidates::{self, Candidate, Candidates};
use crate::draw::{Draw, Noise};
use crate::mirostat::Steering;
use crate::penalties::Penalties;
use crate::scan::{BLOCK, Scan};
use crate::softmax::Scale;
use crate::{Constraint, Report, SamplingParams, TokenScores, bans};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SampleError {
    #[error("the model produced a NaN or infinite logit; its weights may be damaged")]
    NotFinite,
    #[error("no token can be chosen: the grammar and the bans together rule out every one")]
    NoCandidate,
    #[error("the grammar cannot go on: {0}")]
    Constraint(String),
}

/// Chooses the tokens of one sequence.
pub struct Sampler {
    params: SamplingParams,
    constraint: Option<Box<dyn Constraint>>,
    /// How much of `output` the constraint has seen. It is told late, because that can be slow.
    constrained: usize,
    penalties: Option<Penalties>,
    steering: Option<Steering>,
    noise: Noise,
    prompt_len: usize,
    output: Vec<u32>,
}

impl Sampler {
    /// `choice` tells apart the sequences of a request that share a seed.
    pub fn new(params: &SamplingParams, choice: u32, prompt: &[u32]) -> Self {
        Self {
            params: params.clone(),
            constraint: None,
            constrained: 0,
            penalties: Penalties::new(params, prompt),
            steering: params.mirostat.map(Steering::new),
            noise: Noise::new(params.seed, choice),
            prompt_len: prompt.len(),
            output: Vec::new(),
        }
    }

    pub fn with_constraint(self, constraint: Option<Box<dyn Constraint>>) -> Self {
        Self { constraint, ..self }
    }

    /// A copy with the same random numbers and no grammar, for guessing what this one will draw.
    pub fn unconstrained(&self) -> Self {
        let (params, penalties, output) =
            (self.params.clone(), self.penalties.clone(), self.output.clone());
        Self { params, constraint: None, penalties, output, ..*self }
    }

    /// Appends `token`, the one just sampled, to the sequence.
    pub fn accept(&mut self, token: u32) {
        self.output.push(token);
        if let Some(penalties) = &mut self.penalties {
            penalties.accept(token);
        }
        if let Some(steering) = &mut self.steering {
            steering.accept();
        }
    }

    /// Mirostat's state, if it is in use.
    pub fn surprise_limit(&self) -> Option<f64> {
        self.steering.map(|steering| steering.limit)
    }

    /// Goes on from where another sampler was after accepting `tokens`, without their logits.
    pub fn replay(&mut self, tokens: &[u32], surprise_limit: Option<f64>) {
        tokens.iter().for_each(|&token| self.accept(token));
        if let (Some(steering), Some(limit)) = (&mut self.steering, surprise_limit) {
            steering.limit = limit;
        }
    }

    /// Does the grammar's work for the next token now, and gives the tokens that it forces.
    pub fn look_ahead(&mut self) -> Result<Vec<u32>, SampleError> {
        self.allowed()?;
        Ok(self.constraint.as_mut().map(|constraint| constraint.forced()).unwrap_or_default())
    }

    /// The next token. The same logits give the same answer until a token is accepted.
    pub fn sample(&mut self, logits: &[f32], scratch: &mut Candidates) -> Result<u32, SampleError> {
        let Candidates { list, adjusted, peaks, spare } = scratch;
        let logits = if self.adjusts() {
            self.mask(logits, adjusted)?;
            bans::apply(&self.params, &self.output, adjusted);
            self.penalties.iter().for_each(|penalties| penalties.apply(adjusted));
            adjusted
        } else {
            logits
        };
        let scan = Scan::new(logits, peaks);
        let best = scan.best()?;
        if self.params.temperature <= 0.0 {
            return Ok(best.token);
        }

        // Temperature keeps the order, so the stages apply it to the few logits that they read.
        let scale = Scale::new(best.logit, self.params.temperature);
        let position = self.prompt_len + self.output.len();
        let mut draw = Draw::new(self.noise.at(position as u64), scale, best);
        if self.truncate(&scan, scale, list, spare) {
            for group in list.chunks(BLOCK) {
                draw.enter_group(candidates::max_logit(group), group.iter().copied());
            }
        } else {
            scan.blocks().for_each(|(peak, tokens)| draw.enter_group(peak, tokens));
        }
        let token = draw.winner();
        if let Some(steering) = &mut self.steering {
            steering.observe(logits[token as usize], list, scale);
        }
        Ok(token)
    }

    /// Scores the token just sampled, after the grammar's mask and before every other stage.
    pub fn score(
        &mut self,
        logits: &[f32],
        token: u32,
        top: usize,
        report: Report,
        scratch: &mut Candidates,
    ) -> Result<TokenScores, SampleError> {
        self.mask(logits, &mut scratch.adjusted)?;
        Ok(report.score(&scratch.adjusted, token, top))
    }

    fn adjusts(&self) -> bool {
        self.constraint.is_some()
            || self.penalties.is_some()
            || !(self.params.logit_bias.is_empty() && self.params.bad_words.is_empty())
            || self.output.len() < self.params.min_tokens
    }

    fn allowed(&mut self) -> Result<Option<&[u32]>, SampleError> {
        let Some(constraint) = &mut self.constraint else { return Ok(None) };
        while let Some(&token) = self.output.get(self.constrained) {
            constraint.accept(token).map_err(SampleError::Constraint)?;
            self.constrained += 1;
        }
        constraint.allowed().map(Some).map_err(SampleError::Constraint)
    }

    fn mask(&mut self, logits: &[f32], masked: &mut Vec<f32>) -> Result<(), SampleError> {
        logits.clone_into(masked);
        if let Some(allowed) = self.allowed()? {
            bans::keep_only(allowed, masked);
        }
        Ok(())
    }

    /// Leaves the survivors of the truncation stages in `list`. False if all of them are off.
    fn truncate(
        &self,
        scan: &Scan,
        scale: Scale,
        list: &mut Vec<Candidate>,
        spare: &mut Vec<f32>,
    ) -> bool {
        if let Some(steering) = &self.steering {
            steering.truncate(scan, scale, list, spare);
            return true;
        }
        let SamplingParams { top_k, top_p, min_p, .. } = self.params;
        if (1..scan.logits().len()).contains(&top_k) {
            scan.top(top_k, list, spare);
            if top_p < 1.0 {
                let wanted = f64::from(top_p) * candidates::mass(list, scale);
                candidates::top_p(list, scale, wanted);
            }
        } else if top_p < 1.0 {
            scan.nucleus(scale, top_p, list);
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

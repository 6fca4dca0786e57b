//! From a request to running jobs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenmill_engine::{Engine, Job, SubmitError};
use tokenmill_grammar::{Compiler, Grammar};
use tokenmill_sampling::{Constraint, Report, SamplingParams};
use tokenmill_tokenizer::Tokenizer;

use super::choice::{Choice, Opening, Rules};
use super::decoder::Decoder;
use super::echo::Echo;
use super::encode::{Encoded, Encoder};
use super::error::GenerateError;
use super::outlet::Outlet;
use super::overrides::SamplingOverrides;
use super::request::Request;
use super::stop::StopMatcher;
use super::stream::Reply;
use super::timing::{Observer, Outcome, Stopwatch, Timings};
use crate::prompt::{ChatTemplate, EncodedPrompt};

/// For a grammar to read a resumed answer, which takes a mask for each token.
const MAX_RESUME_TIME: Duration = Duration::from_secs(10);

/// A model that answers requests. Share it between threads to have them share the engine's steps.
pub struct Generator {
    engine: Engine,
    tokenizer: Arc<Tokenizer>,
    template: Option<ChatTemplate>,
    grammars: Compiler,
    defaults: SamplingOverrides,
    default_max_tokens: Option<usize>,
    observer: Option<Observer>,
}

impl Generator {
    /// `defaults` fills in the sampling settings that a request leaves out.
    pub fn new(
        engine: Engine,
        tokenizer: Arc<Tokenizer>,
        template: Option<ChatTemplate>,
        defaults: SamplingOverrides,
    ) -> Self {
        Self {
            grammars: Compiler::new(Arc::clone(&tokenizer), engine.vocab_size()),
            engine,
            tokenizer,
            template,
            defaults,
            default_max_tokens: None,
            observer: None,
        }
    }

    /// Sets the token limit of requests that have none.
    pub fn with_default_max_tokens(self, default_max_tokens: Option<usize>) -> Self {
        Self { default_max_tokens, ..self }
    }

    /// Has `observer` called once for every reply, as it ends, on the thread that reads or drops it.
    pub fn observed(self, observer: impl Fn(Outcome, &Timings) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    pub fn template(&self) -> Option<&ChatTemplate> {
        self.template.as_ref()
    }

    /// Checks a request and queues it. This blocks while prompts are templated and tokenized, and
    /// while a grammar is compiled.
    pub fn generate(&self, mut request: Request) -> Result<Reply, GenerateError> {
        request.max_tokens =
            request.max_tokens.or(self.default_max_tokens).or(request.fallback_max_tokens);
        request.scoring.by_draft_model &= self.engine.has_draft_model();
        request.validate(self.engine.vocab_size())?;
        let prompts = std::mem::take(&mut request.prompts);
        if prompts.is_empty() {
            return Err(SubmitError::EmptyPrompt.into());
        }
        let brought = request.template.as_deref();
        let brought =
            brought.map(|it| ChatTemplate::from_request(it, &self.tokenizer)).transpose()?;
        let encoder = Encoder {
            tokenizer: &self.tokenizer,
            template: brought.as_ref().or(self.template()),
            resumed: &request.resumed,
            context: self.engine.context(),
        };
        let prompts = prompts.into_iter().map(|prompt| encoder.encode(prompt));
        let prompts: Vec<_> = prompts.collect::<Result<_, _>>()?;
        let lengths = || prompts.iter().map(|prompt| prompt.tokens.len());
        request.check_reply_size(lengths(), self.engine.context())?;

        let rules = Rules::new(&request, &self.tokenizer);
        let pattern = self.job(&request, &rules)?;
        // Candidates are numbered within their prompt, so a batch draws what lone requests would.
        let jobs = prompts.iter().flat_map(|prompt| {
            let job =
                |choice| Job { prompt: Arc::clone(&prompt.tokens), choice, ..pattern.clone() };
            (0..request.candidates()).map(job)
        });
        let queued = Instant::now();
        let events = self.engine.submit(jobs.collect())?;
        let (prompt_tokens, outlet) = (lengths().sum(), Outlet::new(&request, prompts.len()));
        let choices = self.choices(&request, prompts, &encoder.resumed_bytes());
        let stopwatch =
            Stopwatch::new(request.arrival, queued, choices.len(), self.observer.clone());
        Ok(Reply::new(events, choices, outlet, rules, prompt_tokens, stopwatch))
    }

    /// What all of a request's jobs have in common.
    fn job(&self, request: &Request, rules: &Rules) -> Result<Job, GenerateError> {
        let own = SamplingParams {
            seed: fastrand::u64(..),
            mirostat: request.mirostat,
            logit_bias: request.preferences.biases(&self.tokenizer)?,
            bad_words: request.preferences.bans(&self.tokenizer)?,
            min_tokens: request.min_tokens,
            end_tokens: [self.tokenizer.end_tokens(), &request.stop_tokens].concat().into(),
            ..SamplingParams::default()
        };
        let (sampling, scoring) = (request.sampling.over(self.defaults.over(own)), request.scoring);
        let constrain = |grammar| self.constraint(grammar, &request.resumed);
        Ok(Job {
            max_tokens: request.max_tokens.unwrap_or(self.engine.context()),
            constraint: request.grammar.as_ref().map(constrain).transpose()?,
            stop_tokens: rules.stop_tokens.clone(),
            logprobs: scoring.logprobs.or((request.candidates() > request.choices).then_some(0)),
            report: Report {
                temperature: if scoring.at_temperature { sampling.temperature } else { 1.0 },
                top_p: if scoring.within_top_p { sampling.top_p } else { 1.0 },
            },
            draft_logprobs: scoring.by_draft_model,
            prompt_logprobs: scoring.prompt_logprobs.max(scoring.logprobs.filter(|_| request.echo)),
            priority: request.priority,
            cache_salt: request.cache_salt.clone(),
            sampling,
            ..Job::new([])
        })
    }

    fn constraint(
        &self,
        grammar: &Grammar,
        resumed: &[u32],
    ) -> Result<Arc<dyn Constraint>, GenerateError> {
        let refuse = |problem| GenerateError::Conflict { field: "completion_token_ids", problem };
        let mut constraint = self.grammars.compile(grammar)?;
        let began = Instant::now();
        for &token in resumed {
            let accepted = constraint.accept(token);
            accepted.map_err(|cause| refuse(format!("does not fit the grammar: {cause}")))?;
            if began.elapsed() > MAX_RESUME_TIME {
                return Err(refuse("takes too long to match with the grammar".into()));
            }
        }
        // The engine's thread finds its first mask ready.
        constraint.allowed().map_err(|cause| refuse(format!("cannot be continued: {cause}")))?;
        Ok(constraint.into())
    }

    fn choices(&self, request: &Request, prompts: Vec<Encoded>, resumed: &[u8]) -> Vec<Choice> {
        let stops = StopMatcher::default().with(&request.stop, request.keep_stop);
        let mut choices = Vec::new();
        for Encoded { tokens, source, starts_message, stops: mut turn_ends } in prompts {
            let spelled = (request.echo || request.verbatim)
                .then(|| Arc::new(Echo::new(&tokens, source, &self.tokenizer)));
            let prompt = spelled.as_ref().filter(|_| request.verbatim).map(|spelled| {
                Arc::new(EncodedPrompt { text: spelled.text.clone(), tokens: tokens.to_vec() })
            });
            let opening = Opening { echo: spelled.filter(|_| request.echo), prompt };
            let decoder = if starts_message && !request.echo {
                Decoder::new(self.tokenizer.strips_leading_space() && !matches_first_space(request))
            } else {
                Decoder::after(if request.echo { b"" } else { resumed })
            };
            if request.ignore_eos || !request.is_free_text() {
                turn_ends.clear();
            }
            let choice = Choice::new(opening, decoder, stops.clone().with(&turn_ends, false));
            choices.extend(std::iter::repeat_n(choice, request.candidates() as usize));
        }
        choices
    }
}

/// Whether a space at the start of the reply would be one that the grammar asked for.
fn matches_first_space(request: &Request) -> bool {
    match &request.grammar {
        Some(Grammar::StructuralTag { triggers, .. }) => {
            triggers.iter().any(|trigger| trigger.starts_with(' '))
        }
        other => other.is_some(),
    }
}

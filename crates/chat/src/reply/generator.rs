//! From a request to running jobs.

use std::sync::Arc;
use std::time::Instant;

use tokenmill_engine::{Engine, Job, SubmitError};
use tokenmill_sampling::SamplingParams;
use tokenmill_tokenizer::Tokenizer;

use super::choice::{Choice, Rules};
use super::decoder::Decoder;
use super::echo::Echo;
use super::error::GenerateError;
use super::overrides::SamplingOverrides;
use super::request::{Prompt, Request};
use super::stop::StopMatcher;
use super::stream::Reply;
use super::timing::{Observer, Outcome, Stopwatch, Timings};
use crate::prompt::ChatTemplate;

/// Echoed tokens and log probabilities in one reply: enough for 20 alternatives over 128K tokens.
const MAX_REPLY_ENTRIES: usize = 3_000_000;

/// A model that answers requests. Share it between threads to have them share the engine's steps.
pub struct Generator {
    engine: Engine,
    tokenizer: Arc<Tokenizer>,
    pub template: Option<ChatTemplate>,
    defaults: SamplingOverrides,
    default_max_tokens: Option<usize>,
    observer: Option<Observer>,
}

struct Encoded {
    tokens: Arc<[u32]>,
    /// The text that the tokens came from, if any.
    source: Option<String>,
    /// Whether the reply is a text of its own, rather than the prompt's continuation.
    starts_message: bool,
}

impl Generator {
    /// `defaults` fills in the sampling settings that a request leaves out.
    pub fn new(
        engine: Engine,
        tokenizer: Arc<Tokenizer>,
        template: Option<ChatTemplate>,
        defaults: SamplingOverrides,
    ) -> Self {
        Self { engine, tokenizer, template, defaults, default_max_tokens: None, observer: None }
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

    /// Checks a request and queues it. This blocks while prompts are templated and tokenized.
    pub fn generate(&self, mut request: Request) -> Result<Reply, GenerateError> {
        request.validate(self.engine.vocab_size())?;
        request.max_tokens = request.max_tokens.or(self.default_max_tokens);
        if request.prompts.is_empty() {
            return Err(SubmitError::EmptyPrompt.into());
        }
        let rules = Rules {
            tokenizer: Arc::clone(&self.tokenizer),
            stop_tokens: self.stop_tokens(&request)?,
            scored: request.logprobs.is_some(),
        };
        let prompts = std::mem::take(&mut request.prompts).into_iter();
        let prompts: Vec<_> =
            prompts.map(|prompt| self.encode(prompt)).collect::<Result<_, _>>()?;
        self.check_reply_size(&request, &prompts)?;

        let jobs = prompts.iter().flat_map(|prompt| self.jobs(&request, prompt, &rules));
        let queued = Instant::now();
        let events = self.engine.submit(jobs.collect())?;
        let prompt_tokens = prompts.iter().map(|prompt| prompt.tokens.len()).sum();
        let choices = self.choices(&request, prompts);
        let stopwatch =
            Stopwatch::new(request.arrival, queued, choices.len(), self.observer.clone());
        Ok(Reply::new(events, choices, request.choices as usize, rules, prompt_tokens, stopwatch))
    }

    fn stop_tokens(&self, request: &Request) -> Result<Vec<u32>, GenerateError> {
        let vocab_size = self.engine.vocab_size();
        if let Some(&token) = request.stop_tokens.iter().find(|&&id| id as usize >= vocab_size) {
            return Err(GenerateError::UnknownStopToken { token, vocab_size });
        }
        let ends = if request.ignore_eos { &[] } else { self.tokenizer.end_tokens() };
        Ok([ends, &request.stop_tokens].concat())
    }

    fn encode(&self, prompt: Prompt) -> Result<Encoded, GenerateError> {
        let starts_message = matches!(prompt, Prompt::Conversation(_));
        let (tokens, source) = match prompt {
            Prompt::Conversation(conversation) => {
                let template = self.template.as_ref().ok_or(GenerateError::NoTemplate)?;
                let rendered = template.render(&conversation)?;
                self.check_size(rendered.text())?;
                let encoded = rendered.encode(&self.tokenizer)?;
                (encoded.tokens, Some(encoded.text))
            }
            Prompt::Text(text) => {
                self.check_size(&text)?;
                (self.tokenizer.encode(&text, true)?, Some(text))
            }
            Prompt::Tokens(tokens) => (tokens, None),
        };
        // The engine checks this too, but only after the other prompts have been paid for.
        let context = self.engine.context();
        if tokens.len() > context {
            return Err(SubmitError::TooLong { tokens: tokens.len(), context }.into());
        }
        Ok(Encoded { tokens: tokens.into(), source, starts_message })
    }

    /// Spares the time and memory of tokenizing megabytes that cannot fit.
    fn check_size(&self, text: &str) -> Result<(), GenerateError> {
        let (tokens, context) = (self.tokenizer.min_tokens(text), self.engine.context());
        if tokens > context { Err(GenerateError::FarTooLong { tokens, context }) } else { Ok(()) }
    }

    fn check_reply_size(
        &self,
        request: &Request,
        prompts: &[Encoded],
    ) -> Result<(), GenerateError> {
        let listed_tokens = prompts.iter().map(|prompt| {
            let echoed = if request.echo { prompt.tokens.len() } else { 0 };
            let room = self.engine.context() - prompt.tokens.len();
            echoed + request.logprobs.map_or(0, |_| request.max_tokens.unwrap_or(room).min(room))
        });
        let entries = (listed_tokens.sum::<usize>())
            .saturating_mul(request.choices as usize)
            .saturating_mul(1 + request.logprobs.unwrap_or(0));
        if entries > MAX_REPLY_ENTRIES {
            return Err(GenerateError::ReplyTooLarge { entries, limit: MAX_REPLY_ENTRIES });
        }
        Ok(())
    }

    /// Choices are numbered within their prompt, so a batch draws what lone requests would.
    fn jobs(&self, request: &Request, prompt: &Encoded, rules: &Rules) -> Vec<Job> {
        let neutral = SamplingParams { seed: fastrand::u64(..), ..SamplingParams::default() };
        let sampling = request.sampling.over(self.defaults.over(neutral));
        let job = |choice| Job {
            max_tokens: request.max_tokens.unwrap_or(self.engine.context()),
            sampling: sampling.clone(),
            choice,
            stop_tokens: rules.stop_tokens.clone(),
            logprobs: request.logprobs,
            prompt_logprobs: request.logprobs.filter(|_| request.echo),
            priority: request.priority,
            cache_salt: request.cache_salt.clone(),
            ..Job::new(Arc::clone(&prompt.tokens))
        };
        (0..request.choices).map(job).collect()
    }

    fn choices(&self, request: &Request, prompts: Vec<Encoded>) -> Vec<Choice> {
        let stops = StopMatcher::new(&request.stop);
        let mut choices = Vec::new();
        for Encoded { tokens, source, starts_message } in prompts {
            let echo = request.echo.then(|| Arc::new(Echo::new(&tokens, source, &self.tokenizer)));
            let skip_space =
                starts_message && !request.echo && self.tokenizer.strips_leading_space();
            for _ in 0..request.choices {
                let decoder = Decoder::new(skip_space);
                choices.push(Choice::new(choices.len(), echo.clone(), decoder, stops.clone()));
            }
        }
        choices
    }
}

//! From a request to running jobs.

use std::sync::Arc;
use std::time::Instant;

use tokenmill_engine::{Adapter, Engine, Job, SubmitError};
use tokenmill_formats::SentenceFiles;
use tokenmill_grammar::{Compiler, Grammar};
use tokenmill_media::{Encoder as MediaEncoder, MediaError, Modality};
use tokenmill_sampling::{Constraint, Report, SamplingParams};
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::Detection;

use super::choice::{Choice, Opening, Rules};
use super::decoder::Decoder;
use super::dialect::{Dialect, TemplateSettings};
use super::echo::Echo;
use super::encode::{Encoded, Encoder};
use super::error::GenerateError;
use super::media;
use super::outlet::Outlet;
use super::overrides::SamplingOverrides;
use super::request::Request;
use super::stop::StopMatcher;
use super::stream::Reply;
use super::submission::{prompt_usage, submit};
use super::timing::{Observer, Outcome, Stopwatch, Timings};
use super::turn::{Split, Turn};
use crate::Task;
use crate::pooling::Sentences;
use crate::prompt::{ChatTemplate, Conversation, EncodedPrompt, Media, RenderedPrompt};

/// A model that answers requests. Share it between threads to have them share the engine's steps.
pub struct Generator {
    engine: Arc<Engine>,
    media: Option<MediaEncoder>,
    tokenizer: Arc<Tokenizer>,
    dialect: Dialect,
    sentences: Sentences,
    grammars: Compiler,
    defaults: SamplingOverrides,
    default_max_tokens: Option<usize>,
    adapters: Vec<(Option<String>, Arc<Adapter>)>,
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
            sentences: Sentences::new(None, &tokenizer),
            engine: Arc::new(engine),
            media: None,
            tokenizer,
            dialect: Dialect::new(template, TemplateSettings::default()),
            defaults,
            default_max_tokens: None,
            adapters: Vec::new(),
            observer: None,
        }
    }

    /// Sets the token limit of requests that have none.
    pub fn with_default_max_tokens(self, default_max_tokens: Option<usize>) -> Self {
        Self { default_max_tokens, ..self }
    }

    pub fn with_template_settings(self, settings: TemplateSettings) -> Self {
        Self { dialect: Dialect::new(self.dialect.template, settings), ..self }
    }

    /// Has text that is pooled prepared, and its embedding normalised, as these files say.
    pub fn with_sentence_files(self, files: Option<SentenceFiles>) -> Self {
        Self { sentences: Sentences::new(files, &self.tokenizer), ..self }
    }

    /// Lets conversations have the media that `encoder` takes.
    pub fn with_media(self, encoder: MediaEncoder) -> Self {
        Self { media: Some(encoder), ..self }
    }

    pub fn media(&self) -> Option<&MediaEncoder> {
        self.media.as_ref()
    }

    /// The error says what the model takes instead.
    pub fn check_takes(&self, modality: Modality) -> Result<(), MediaError> {
        media::marker(self.media(), modality).map(drop)
    }

    /// Keeps the model's adapters by name, for callers to put in their requests.
    pub fn with_adapters(self, adapters: Vec<(Option<String>, Arc<Adapter>)>) -> Self {
        Self { adapters, ..self }
    }

    /// Without a name, the one for requests that ask for the model itself, if there is one.
    pub fn adapter(&self, name: Option<&str>) -> Option<Arc<Adapter>> {
        let (_, adapter) = self.adapters.iter().find(|(own, _)| own.as_deref() == name)?;
        Some(Arc::clone(adapter))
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
        self.dialect.template.as_ref()
    }

    pub(crate) fn sentences(&self) -> &Sentences {
        &self.sentences
    }

    pub(crate) fn stopwatch(&self, arrival: Instant, queued: Instant, choices: usize) -> Stopwatch {
        Stopwatch::new(arrival, queued, choices, self.observer.clone())
    }

    /// How the model writes calls and thinking.
    pub fn detection(&self) -> &Detection {
        self.dialect.detection(&self.tokenizer)
    }

    /// Checks a request and queues it. This blocks while prompts are templated and tokenized, a
    /// grammar is compiled and new media are decoded. They are encoded while the reply is awaited.
    pub fn generate(&self, mut request: Request) -> Result<Reply, GenerateError> {
        self.check(&mut request)?;
        let prompts = std::mem::take(&mut request.prompts);
        let brought = self.brought(request.template.as_deref())?;
        let encoder = self.encoder(brought.as_ref(), &request, self.engine.context());
        let prompts = prompts.into_iter().map(|prompt| encoder.encode(prompt));
        let mut prompts: Vec<_> = prompts.collect::<Result<_, _>>()?;
        let lengths = || prompts.iter().map(|prompt| prompt.tokens.len());
        request.check_reply_size(lengths(), self.engine.context())?;

        let is_raw = prompts.iter().all(|prompt| prompt.turn.split == Split::Nothing);
        let syntax = (!is_raw).then(|| encoder.syntax());
        let rules = Rules::new(&request, syntax, &self.tokenizer);
        let pattern = self.job(&request, &rules)?;
        let constraints = self.constraints(&encoder, &prompts)?;
        // Candidates are numbered within their prompt, so a batch draws what lone requests would.
        let jobs = prompts.iter().zip(&constraints).flat_map(|(prompt, constraint)| {
            (0..request.candidates()).map(|choice| Job {
                prompt: Arc::clone(&prompt.tokens),
                message_ends: Arc::clone(&prompt.message_ends),
                choice,
                constraint: constraint.clone(),
                ..pattern.clone()
            })
        });
        let (jobs, usage, queued) = (jobs.collect(), prompt_usage(&prompts), Instant::now());
        let work = submit(&self.engine, self.media(), jobs, &mut prompts)?;
        let outlet = Outlet::new(&request, prompts.len());
        let choices = self.choices(&encoder, prompts);
        let stopwatch = self.stopwatch(request.arrival, queued, choices.len());
        Ok(Reply::new(work, choices, outlet, rules, usage, stopwatch))
    }

    /// Also fills in what the request leaves to the model.
    fn check(&self, request: &mut Request) -> Result<(), GenerateError> {
        Task::Generate.check(self.engine.abilities())?;
        request.max_tokens =
            request.max_tokens.or(self.default_max_tokens).or(request.fallback_max_tokens);
        request.scoring.by_draft_model &= self.engine.has_draft_model();
        request.validate(self.engine.vocab_size())?;
        if request.prompts.is_empty() {
            return Err(SubmitError::EmptyPrompt.into());
        }
        Ok(())
    }

    /// The length of the prompts that `generate` would build, whether or not they fit the context.
    pub fn count_tokens(&self, request: Request) -> Result<usize, GenerateError> {
        Ok(self.prompt_tokens(request)?.iter().map(|tokens| tokens.len()).sum())
    }

    /// Those prompts. Their media are measured, and not encoded.
    pub fn prompt_tokens(&self, request: Request) -> Result<Vec<Arc<[u32]>>, GenerateError> {
        Task::Generate.check(self.engine.abilities())?;
        self.tokens_within(request, usize::MAX)
    }

    /// The same within the limits of `generate`, which bound the work of any request.
    pub fn checked_prompt_tokens(
        &self,
        mut request: Request,
    ) -> Result<Vec<Arc<[u32]>>, GenerateError> {
        self.check(&mut request)?;
        self.tokens_within(request, self.engine.context())
    }

    fn tokens_within(
        &self,
        mut request: Request,
        context: usize,
    ) -> Result<Vec<Arc<[u32]>>, GenerateError> {
        let prompts = std::mem::take(&mut request.prompts);
        let brought = self.brought(request.template.as_deref())?;
        let encoder = self.encoder(brought.as_ref(), &request, context);
        prompts.into_iter().map(|prompt| Ok(encoder.encode(prompt)?.tokens)).collect()
    }

    /// The text that `generate` would make of a conversation without media, given a request's
    /// `template` or none.
    pub fn render(
        &self,
        conversation: Conversation,
        template: Option<&str>,
    ) -> Result<RenderedPrompt, GenerateError> {
        if let Some(Media { name, .. }) = conversation.media.first() {
            let error = MediaError::Invalid("media serve only to generate a reply".into());
            return Err(GenerateError::Media { name: name.clone(), error });
        }
        let brought = self.brought(template)?;
        brought.as_ref().unwrap_or(&self.dialect).render(conversation, &self.tokenizer)
    }

    fn encoder<'a>(
        &'a self,
        brought: Option<&'a Dialect>,
        request: &'a Request,
        context: usize,
    ) -> Encoder<'a> {
        let dialect = brought.unwrap_or(&self.dialect);
        Encoder { tokenizer: &self.tokenizer, dialect, request, media: self.media(), context }
    }

    fn brought(&self, template: Option<&str>) -> Result<Option<Dialect>, GenerateError> {
        let Some(source) = template else { return Ok(None) };
        let template = ChatTemplate::from_request(source, &self.tokenizer)?;
        Ok(Some(Dialect::new(Some(template), self.dialect.settings.clone())))
    }

    /// What all of a request's jobs have in common.
    fn job(&self, request: &Request, rules: &Rules) -> Result<Job, GenerateError> {
        let own = SamplingParams {
            seed: fastrand::u64(..),
            mirostat: request.mirostat,
            logit_bias: request.preferences.biases(&self.tokenizer)?,
            bad_words: request.preferences.bans(&self.tokenizer)?,
            min_tokens: request.min_tokens,
            end_tokens: [&rules.end_tokens[..], &request.stop_tokens].concat().into(),
            ..SamplingParams::default()
        };
        let (sampling, scoring) = (request.sampling.over(self.defaults.over(own)), request.scoring);
        Ok(Job {
            max_tokens: request.max_tokens.unwrap_or(self.engine.context()),
            final_tokens: rules.final_tokens.clone(),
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
            adapter: request.adapter.clone(),
            replica: request.replica,
            transfer: request.transfer.clone(),
            sampling,
            ..Job::new([])
        })
    }

    /// One for each prompt. Prompts that leave the model in the same place share theirs.
    fn constraints(
        &self,
        encoder: &Encoder,
        prompts: &[Encoded],
    ) -> Result<Vec<Option<Arc<dyn Constraint>>>, GenerateError> {
        let mut built: Vec<(&Turn, Option<Arc<dyn Constraint>>)> = Vec::new();
        let constraints = prompts.iter().map(|Encoded { turn, .. }| {
            if let Some((_, known)) = built.iter().find(|(earlier, _)| *earlier == turn) {
                return Ok(known.clone());
            }
            let constraint = turn.constraint(encoder.syntax(), encoder.request, &self.grammars)?;
            built.push((turn, constraint.clone()));
            Ok(constraint)
        });
        constraints.collect()
    }

    fn choices(&self, encoder: &Encoder, prompts: Vec<Encoded>) -> Vec<Choice> {
        let (request, resumed) = (encoder.request, encoder.bytes(&encoder.request.resumed));
        let stops = StopMatcher::default().with(&request.stop, request.keep_stop);
        let mut choices = Vec::new();
        for Encoded { tokens, source, starts_message, stops: mut turn_ends, turn, .. } in prompts {
            let spelled = (request.echo || request.verbatim)
                .then(|| Arc::new(Echo::new(&tokens, source, &self.tokenizer)));
            let prompt = spelled.as_ref().filter(|_| request.verbatim).map(|spelled| {
                Arc::new(EncodedPrompt { text: spelled.text.clone(), tokens: tokens.to_vec() })
            });
            let opening = Opening { echo: spelled.filter(|_| request.echo), prompt };
            let decoder = if starts_message && !request.echo {
                Decoder::new(self.tokenizer.strips_leading_space() && !matches_first_space(request))
            } else {
                Decoder::after(if request.echo { &[] } else { &resumed[..] })
            };
            if request.ignore_eos || !request.is_free_text() {
                turn_ends.clear();
            }
            let splitter = turn.splitter(encoder.syntax(), request, &self.tokenizer);
            let choice =
                Choice::new(opening, decoder, splitter, stops.clone().with(&turn_ends, false));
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

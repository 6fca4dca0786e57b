//! What surrounds the choices of a reply or a chunk, and what the choices of both routes share.

use std::time::{Instant, SystemTime};

use serde::Serialize;
use tokenmill_chat::reply::{Delta, Finish, Timings, Usage};
use utoipa::ToSchema;

use super::Style;

#[derive(Serialize, ToSchema)]
pub struct Envelope<Choice> {
    pub id: String,
    pub object: &'static str,
    pub created: u64,
    pub model: String,
    #[schema(inline)]
    pub choices: Vec<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<UsageInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<RequestMetrics>,
}

#[derive(Serialize, ToSchema)]
pub struct UsageInfo {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_tokens_details: Option<PromptTokensDetails>,
    #[serde(skip_serializing_if = "Option::is_none")]
    completion_tokens_details: Option<CompletionTokensDetails>,
}

#[derive(Serialize, ToSchema)]
struct PromptTokensDetails {
    cached_tokens: usize,
    image_tokens: usize,
    video_tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    audio_tokens: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct CompletionTokensDetails {
    reasoning_tokens: usize,
}

impl UsageInfo {
    pub fn new(usage: Usage, with_details: bool) -> Self {
        let Usage { prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens, .. } = usage;
        let prompt = PromptTokensDetails {
            cached_tokens,
            image_tokens: usage.image_tokens,
            video_tokens: usage.video_tokens,
            audio_tokens: Some(usage.audio_tokens).filter(|&count| count > 0),
        };
        let completion = CompletionTokensDetails { reasoning_tokens };
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: with_details.then_some(prompt),
            completion_tokens_details: with_details.then_some(completion),
        }
    }
}

/// Four Unix times, then four durations in seconds.
#[derive(Serialize, ToSchema)]
pub struct RequestMetrics {
    arrival_time: f64,
    inference_start_time: Option<f64>,
    engine_recv_first_token_time: Option<f64>,
    engine_recv_latest_token_time: Option<f64>,
    first_token_time: Option<f64>,
    time_in_queue: Option<f64>,
    preprocess_cost_time: f64,
    model_execute_time: Option<f64>,
}

/// One moment on both clocks, so that a request's times stay the same from chunk to chunk.
#[derive(Clone, Copy)]
pub struct Clock {
    pub arrival: Instant,
    pub unix_time: f64,
}

impl Clock {
    pub fn start() -> Self {
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Self { arrival: Instant::now(), unix_time }
    }

    pub fn metrics(self, timings: Timings) -> RequestMetrics {
        let Timings { queued, inference_start, first_token, latest_token, .. } = timings;
        let seconds = |from: Instant, to: Instant| (to - from).as_secs_f64();
        let unix = |moment| self.unix_time + seconds(self.arrival, moment);
        let since_start = |moment: Option<Instant>| Some(seconds(inference_start?, moment?));
        RequestMetrics {
            arrival_time: self.unix_time,
            inference_start_time: inference_start.map(unix),
            engine_recv_first_token_time: first_token.map(unix),
            engine_recv_latest_token_time: latest_token.map(unix),
            first_token_time: since_start(first_token),
            time_in_queue: inference_start.map(|start| seconds(queued, start)),
            preprocess_cost_time: seconds(self.arrival, queued),
            model_execute_time: since_start(latest_token),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
    FunctionCall,
}

impl FinishReason {
    pub fn new(finish: Finish, style: Style<'_>) -> Self {
        match finish {
            Finish::Stop => Self::Stop,
            Finish::Length => Self::Length,
            Finish::ToolCalls if style.legacy_calls => Self::FunctionCall,
            Finish::ToolCalls => Self::ToolCalls,
        }
    }
}

/// What `return_token_ids` adds. A stream has the prompt's two in each choice's first chunk.
#[derive(Serialize, ToSchema)]
pub struct TokenIds {
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_token_ids: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    completion_token_ids: Option<Vec<u32>>,
    /// The templated prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_tokens: Option<String>,
    /// The text of `completion_token_ids`, control tokens and stop strings included.
    #[serde(skip_serializing_if = "Option::is_none")]
    completion_tokens: Option<String>,
}

impl TokenIds {
    pub fn new(delta: &Delta, is_wanted: bool) -> Self {
        Self {
            prompt_token_ids: delta.prompt.as_ref().map(|prompt| prompt.tokens.clone()),
            completion_token_ids: is_wanted.then(|| delta.ids.clone()),
            prompt_tokens: delta.prompt.as_ref().map(|prompt| prompt.text.clone()),
            completion_tokens: is_wanted.then(|| delta.raw_text.clone()),
        }
    }
}

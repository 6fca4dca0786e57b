//! Why a reply was not started or broke off, in the words of the request that asked for it.

use std::fmt::Display;

use tokenmill_chat::reply::{Failure, GenerateError, OutOfRange, SubmitError};
use tokenmill_chat::{Task, Unable};

use crate::error::ApiError;
use crate::wire::Names;

/// Words a refusal with the field names of this request.
pub fn refusal(error: GenerateError, names: Names) -> ApiError {
    let spelled = |field| match field {
        "prompt" => names.prompt,
        "logprobs" => names.top_logprobs,
        "repetition_penalty" => names.repetition_penalty,
        "tools" => names.tools,
        "tool_choice" => names.tool_choice,
        same => same,
    };
    let field = match error {
        GenerateError::Unable(unable) => return wrong_route(&unable),
        GenerateError::OutOfRange(OutOfRange { field, expected }) => {
            return ApiError::out_of_range(spelled(field), expected);
        }
        GenerateError::Submit(SubmitError::TooLong { tokens, context }) => {
            return too_long(names.prompt, tokens, context);
        }
        GenerateError::FarTooLong { tokens, context } => {
            return too_long(names.prompt, format_args!("at least {tokens}"), context);
        }
        GenerateError::Submit(SubmitError::QueueFull) => return ApiError::busy(),
        GenerateError::Submit(SubmitError::Stopped) => return ApiError::unavailable(error),
        GenerateError::Conflict { field, .. }
        | GenerateError::UnknownToken { field, .. }
        | GenerateError::ReplyTooLarge { field, .. } => spelled(field),
        GenerateError::Tool { index, problem } => {
            let param = format!("{}[{index}]", names.tools);
            return ApiError::bad_request(&param, format_args!("{param}: {problem}"));
        }
        GenerateError::Media { ref name, error: ref cause } => {
            return match cause.is_clients() {
                true => ApiError::bad_request(name, &error),
                false => ApiError::internal(&error),
            };
        }
        GenerateError::NoTemplate => {
            let message = "This model has no chat template. Send a raw prompt to /v1/completions, \
                           or start tokenmill with --chat-format NAME, such as chatml, or with \
                           --chat-template FILE.";
            return ApiError::bad_request(names.prompt, message);
        }
        GenerateError::MediaSettings(_) => "mm_processor_kwargs",
        GenerateError::Submit(SubmitError::Unable) => "model",
        GenerateError::Grammar(_) => names.constraint,
        GenerateError::NoInfill => "suffix",
        GenerateError::Template(_) => names.template,
        GenerateError::Submit(SubmitError::EmptyPrompt | SubmitError::UnknownToken { .. })
        | GenerateError::Submit(SubmitError::BadMedia(_))
        | GenerateError::Tokenizer(_) => names.prompt,
    };
    ApiError::bad_request(field, error)
}

/// Words a failure, blaming `constraint_field` if the reply had no way to go on.
pub fn broken_off(failure: Failure, constraint_field: &str) -> ApiError {
    let error = match failure {
        Failure::Engine(_) => ApiError::internal(failure),
        Failure::Busy => ApiError::busy(),
        Failure::Unsatisfiable(_) => ApiError::bad_request(constraint_field, failure),
    };
    error.counted()
}

fn wrong_route(unable: &Unable) -> ApiError {
    let routes = Vec::from_iter(unable.alternatives().map(|task| match task {
        Task::Generate => "/v1/chat/completions, /v1/completions, /v1/responses, /v1/messages",
        Task::Embed => "/v1/embeddings",
        Task::Score => "/v1/reward",
        Task::Rank => "/v1/rerank",
    }));
    let message = format!("Wrong route: {unable}. It serves {}.", routes.join(", "));
    ApiError::bad_request("model", message).code("unsupported_route")
}

/// Agents look for these words to know that they should shorten their history.
fn too_long(field: &str, tokens: impl Display, context: usize) -> ApiError {
    let message = format!(
        "This model's maximum context length is {context} tokens, for the prompt and the reply \
         together. However, the prompt alone has {tokens} tokens."
    );
    ApiError::bad_request(field, message).code("context_length_exceeded")
}

//! From a request body to a running reply, for every route that generates text.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::response::Response;
use tokenmill_chat::reply::{GenerateError, OutOfRange, Reply, Request, SubmitError};

use super::Shared;
use super::deliver::Writer;
use crate::error::ApiError;
use crate::state::{Model, State};
use crate::wire::{Delivery, GenerationFields, Protocol};
use crate::{parameters, unsupported};

/// A disconnect drops this future or the response's body, and with it the reply, which cancels it.
pub async fn generate<P: Protocol>(state: Shared, body: Body) -> Result<Response, ApiError> {
    let (shared, arrival) = (Arc::clone(&state), Instant::now());
    let start = move |body: &[u8], model| start::<P>(&shared, body, model, arrival);
    let (reply, delivery, writer) = state.process(body, start).await?;
    match delivery {
        Delivery::Whole => writer.whole(reply).await,
        Delivery::Stream { final_usage, running_usage } => {
            Ok(writer.stream(reply, final_usage, running_usage))
        }
    }
}

fn start<P: Protocol>(
    state: &State,
    body: &[u8],
    model: Arc<Model>,
    arrival: Instant,
) -> Result<(Reply, Delivery, Writer<P>), ApiError> {
    let (own, shared) = read_fields::<P>(state, body)?;
    tracing::debug!("{} request for {:?} from {:?}", P::OBJECT, shared.model, shared.user);
    let delivery = shared.delivery()?;
    let penalty_field = shared.repetition_penalty_field();
    let request = own.into_request(shared, model.generator.engine().vocab_size())?;
    let request = Request { arrival, ..request };
    let reply =
        model.generator.generate(request).map_err(|error| refusal::<P>(error, penalty_field))?;
    Ok((reply, delivery, Writer::new(model)))
}

fn read_fields<P: Protocol>(state: &State, body: &[u8]) -> Result<(P, GenerationFields), ApiError> {
    let given = parameters::parse(body)?;
    let fields = (parameters::read(&given)?, parameters::read(&given)?);
    let declared = [parameters::declared::<P>(), parameters::declared::<GenerationFields>()];
    let served = |name: &str| declared.iter().any(|names| names.contains(&name));
    for name in unsupported::check(&given, served)? {
        state.ignored.log(name);
    }
    Ok(fields)
}

/// Words a refusal with the field names of this request.
fn refusal<P: Protocol>(error: GenerateError, penalty_field: &str) -> ApiError {
    match error {
        GenerateError::OutOfRange(OutOfRange { field, expected }) => {
            let field = match field {
                "logprobs" => P::TOP_LOGPROBS_FIELD,
                "repetition_penalty" => penalty_field,
                same => same,
            };
            ApiError::out_of_range(field, expected)
        }
        GenerateError::UnknownStopToken { .. } => ApiError::bad_request("stop_token_ids", error),
        GenerateError::ReplyTooLarge { .. } => ApiError::bad_request(P::TOP_LOGPROBS_FIELD, error),
        GenerateError::Submit(SubmitError::TooLong { tokens, context }) => {
            too_long::<P>(tokens, context)
        }
        GenerateError::FarTooLong { tokens, context } => {
            too_long::<P>(format_args!("at least {tokens}"), context)
        }
        GenerateError::Submit(SubmitError::QueueFull) => ApiError::busy(),
        GenerateError::Submit(SubmitError::Stopped) => ApiError::unavailable(error),
        GenerateError::Submit(SubmitError::EmptyPrompt | SubmitError::UnknownToken { .. })
        | GenerateError::NoTemplate
        | GenerateError::Template(_)
        | GenerateError::Tokenizer(_) => ApiError::bad_request(P::PROMPT_FIELD, error),
    }
}

/// Agents look for these words to know that they should shorten their history.
fn too_long<P: Protocol>(tokens: impl Display, context: usize) -> ApiError {
    let message = format!(
        "This model's maximum context length is {context} tokens, for the prompt and the reply \
         together. However, the prompt alone has {tokens} tokens."
    );
    ApiError::bad_request(P::PROMPT_FIELD, message).code("context_length_exceeded")
}

//! From a request's body to a running response.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use tokenmill_chat::prompt::Conversation;
use tokenmill_chat::reply::{GenerateError, Request, ToolUse};

use super::events::Outbox;
use super::framing::Framing;
use super::history::{self, Entry, History};
use super::object::ResponseObject;
use super::request::{self, ResponseRequest, Truncation};
use super::run::Run;
use super::store::{self, Opening, Store, Turn};
use super::tools::{self, Callable, ToolSpec, Toolbox};
use super::transcript::Transcript;
use crate::error::ApiError;
use crate::refusals::refusal;
use crate::request_log::Record;
use crate::state::{Model, State};
use crate::transfer::{Role, Wish};
use crate::wire::unions::{AsObject, TextOrList};
use crate::wire::{Attachments, Clock, Names};

pub enum Transport {
    Http { is_codex: bool, host: Option<String> },
    Socket { stream_id: Option<String> },
}

/// Who asks, and what they can see of the store.
pub struct Caller {
    pub transport: Transport,
    pub store: Store,
}

pub async fn start(state: &Arc<State>, body: Body, caller: Caller) -> Result<Run, ApiError> {
    let (shared, clock, record) = (Arc::clone(state), Clock::start(), Record::current());
    state
        .process(body, move |body, model| submit(&shared, body, model, caller, clock, record))
        .await
}

/// The ids of the prompt that `start` would submit.
pub fn prompt_tokens(
    state: &State,
    body: &[u8],
    model: &Model,
    record: &Record,
) -> Result<Vec<u32>, ApiError> {
    let Translated { request, names, params, .. } =
        translate(state, body, model, &state.responses.store, record)?;
    let prompts = model.generator.checked_prompt_tokens(request);
    Ok(prompts.map_err(|error| word(error, names, &params))?.concat())
}

struct Translated {
    request: Request,
    names: Names,
    /// The fields that remain for the response to repeat.
    own: ResponseRequest,
    user: Option<String>,
    tools: Vec<ToolSpec>,
    params: Vec<String>,
    callables: HashMap<String, Callable>,
    opening: Opening,
    wish: Option<Wish>,
}

fn translate(
    state: &State,
    body: &[u8],
    model: &Model,
    store: &Store,
    record: &Record,
) -> Result<Translated, ApiError> {
    let (mut own, shared) = request::read(body, &state.ignored)?;
    let (user, wish) = (shared.user.clone(), Wish::routed(&shared));
    record.set_user(own.safety_identifier.as_deref().or(user.as_deref()));
    let (mut request, mut names) = own.sampling(shared, &state.allowances(model))?;
    let Gathered { previous, mut entries, earlier } =
        gather(&mut own, store, state.attachments(model))?;
    let tools: Vec<_> = own.tools.take().into_iter().flatten().map(|tool| tool.0).collect();
    let toolbox = Toolbox::new(&tools, &entries, &state.ignored)?;
    let parallel = own.parallel_tool_calls != Some(false);
    request.tool_use = ToolUse { choice: toolbox.choice(own.tool_choice.as_ref())?, parallel };

    let Toolbox { functions, params, callables } = toolbox;
    if request.grammar.is_none() && !functions.is_empty() {
        names.constraint = "tools";
    }
    let only_prefills = own.only_prefills();
    let variables = own.take_variables();
    let media_settings = own.mm_processor_kwargs.take().unwrap_or_default();
    let frame = Framing {
        base: Conversation {
            tools: functions,
            variables,
            media_settings,
            ..Conversation::default()
        },
        instructions: own.instructions.as_deref().filter(|text| !text.is_empty()),
        only_prefills,
        drops_old_reasoning: own.drops_old_reasoning(),
    };
    let cut = match own.truncation {
        Some(Truncation::Auto) => frame.cut(&entries, &request, &model.generator),
        Some(Truncation::Disabled) | None => 0,
    };
    request.prompts = vec![frame.prompt(history::truncated(&entries, cut))];
    let opening = match cut {
        0 => Opening { previous, input: entries.split_off(earlier) },
        // Later turns then extend this prompt, and find it in the cache.
        _ => {
            Opening { previous: None, input: history::truncated(&entries, cut).cloned().collect() }
        }
    };
    Ok(Translated { request, names, own, user, tools, params, callables, opening, wish })
}

fn submit(
    state: &State,
    body: &[u8],
    model: Arc<Model>,
    Caller { transport, store }: Caller,
    clock: Clock,
    record: Record,
) -> Result<Run, ApiError> {
    let Translated { mut request, names, own, user, tools, params, callables, opening, wish } =
        translate(state, body, &model, &store, &record)?;
    let only_prefills = own.only_prefills();
    let (outbox, wants_overflow_event, host) = match transport {
        Transport::Http { is_codex, host } => {
            (Outbox::new(own.stream == Some(true), None), is_codex, host)
        }
        Transport::Socket { stream_id } => (Outbox::new(true, stream_id), true, None),
    };
    let response = ResponseObject {
        id: store::new_id()?,
        created_at: clock.unix_time as u64,
        model: model.id.clone(),
        temperature: request.sampling.temperature,
        top_p: request.sampling.top_p,
        user,
        ..repeat(own, tools)
    };
    let grant = |wish: Wish| wish.grant(state, &model, &mut request, host.as_deref(), body);
    let role = wish.map_or(Role::Alone, grant);
    let reply = model.generate(Request { arrival: clock.arrival, ..request });
    let reply = reply.map_err(|error| word(error, names, &params));
    let mut run = Run {
        transcript: Transcript::begin(response, outbox, callables),
        reply: None,
        constraint_field: names.constraint,
        scores: 0,
        model,
        store,
        opening,
        only_prefills,
        offer: None,
        record,
    };
    match reply {
        Ok(reply) => (run.reply, run.offer) = (Some(reply), role.begin()),
        // Codex shortens its history only if it learns of this from `response.failed`.
        Err(error) if error.error.code == Some("context_length_exceeded") => {
            if !(wants_overflow_event && run.is_streamed()) {
                return Err(error);
            }
            error.outcome.into_iter().for_each(|outcome| state.outcomes.count(outcome));
            run.fail(&error);
        }
        Err(error) => return Err(error),
    }
    Ok(run)
}

struct Gathered {
    /// The turn that the request continues.
    previous: Option<Arc<Turn>>,
    /// The whole conversation.
    entries: Vec<Entry>,
    /// How many of those came before this request.
    earlier: usize,
}

fn gather(
    own: &mut ResponseRequest,
    store: &Store,
    mut files: Attachments,
) -> Result<Gathered, ApiError> {
    let find = |id: &str| {
        store.turn(id).ok_or_else(|| {
            let message = format!("Previous response with id '{id}' not found.");
            ApiError::bad_request("previous_response_id", message)
                .code("previous_response_not_found")
        })
    };
    let previous = own.previous_response_id.as_deref().map(find).transpose()?;
    let mut history = History::default();
    for entry in previous.iter().flat_map(|turn| turn.history()) {
        history.push(entry.clone())?;
    }
    let earlier = history.entries.len();
    match own.input.take() {
        Some(TextOrList::Text(text)) => history.push(Entry::Text { role: "user", text })?,
        Some(TextOrList::List(items)) => {
            for (index, AsObject(item)) in items.into_iter().enumerate() {
                let known = files.media.len();
                history.push(item.into_entry(index, store, &mut files)?)?;
                for media in &files.media[known..] {
                    history.push(Entry::Media(media.clone().into()))?;
                }
            }
        }
        None => {}
    }
    if history.entries.is_empty() && own.instructions.is_none() && !own.only_prefills() {
        return Err(ApiError::missing(["input".into()]));
    }
    Ok(Gathered { previous, entries: history.entries, earlier })
}

/// `params` says where the request gave each of the conversation's tools.
fn word(error: GenerateError, names: Names, params: &[String]) -> ApiError {
    match error {
        GenerateError::Tool { index, problem } => {
            ApiError::bad_request(&params[index], format_args!("{}: {problem}", params[index]))
        }
        other => refusal(other, names),
    }
}

/// The fields in which a response repeats its request.
fn repeat(own: ResponseRequest, mut tools: Vec<ToolSpec>) -> ResponseObject {
    tools::skip_hosted(&mut tools);
    ResponseObject {
        object: "response",
        instructions: own.instructions,
        max_output_tokens: own.max_output_tokens,
        metadata: own.metadata.unwrap_or_default(),
        parallel_tool_calls: own.parallel_tool_calls != Some(false),
        previous_response_id: own.previous_response_id,
        prompt_cache_key: own.prompt_cache_key,
        reasoning: own.reasoning.map(|it| it.0).unwrap_or_default(),
        safety_identifier: own.safety_identifier,
        store: own.store != Some(false),
        text: own.text.map(|it| it.0).unwrap_or_default(),
        tool_choice: own.tool_choice.unwrap_or("auto".into()),
        tools,
        top_logprobs: own.top_logprobs.unwrap_or(0),
        truncation: own.truncation.unwrap_or_default(),
        ..ResponseObject::default()
    }
}

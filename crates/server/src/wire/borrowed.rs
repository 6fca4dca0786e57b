//! What the Responses and Messages APIs share, above all the fields of chat that they serve too.

use utoipa::PartialSchema;
use utoipa::openapi::{Object, RefOr, Schema};

use super::{ChatRequest, GenerationFields};
use crate::error::ApiError;
use crate::parameters::{self, IgnoredNames, Parameters};
use crate::unsupported;

/// The fields of chat that mean the same on those routes.
const BORROWED: &[&str] = &[
    "model",
    "user",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "repeat_penalty",
    "frequency_penalty",
    "presence_penalty",
    "seed",
    "mirostat_mode",
    "mirostat_tau",
    "mirostat_eta",
    "logit_bias",
    "logit_bias_type",
    "logits_processors_args",
    "bad_words",
    "bad_words_token_ids",
    "min_tokens",
    "stop",
    "stop_token_ids",
    "ignore_eos",
    "reasoning_max_tokens",
    "priority",
    "cache_salt",
    "gpu_preference",
    "kv_transfer_params",
];

/// The names that a route knows, besides those that it borrows.
pub struct Route<'a> {
    pub path: &'a str,
    pub own: &'a [&'a [&'a str]],
    /// Refused unless false or empty.
    pub hosted: &'a [&'a str],
}

impl Route<'_> {
    /// Reads the borrowed fields. Chat's others are refused, since ignoring one would change the
    /// reply.
    pub fn read(
        &self,
        mut given: Parameters,
        ignored: &IgnoredNames,
    ) -> Result<GenerationFields, ApiError> {
        let served =
            |name: &str| self.own.iter().chain([&BORROWED]).any(|names| names.contains(&name));
        let refused = [
            self.hosted,
            parameters::declared::<ChatRequest>(),
            parameters::declared::<GenerationFields>(),
        ];
        for name in unsupported::check(&given, served)? {
            let value = &given[name];
            let asks_nothing = match name {
                "n" => *value == 1,
                "parallel_tool_calls" => *value == true,
                _ => *value == false || value.as_array().is_some_and(Vec::is_empty),
            };
            if !refused.iter().any(|names| names.contains(&name)) {
                ignored.log(name);
            } else if !asks_nothing {
                return Err(ApiError::unsupported(name, format_args!("`{name}` on {}", self.path)));
            }
        }
        given.retain(|name, _| BORROWED.contains(&name.as_str()));
        parameters::read(&given)
    }
}

/// One object, with the fields of each of `own` and then the borrowed ones.
pub fn schema(own: impl IntoIterator<Item = RefOr<Schema>>) -> Object {
    let fields = |schema: RefOr<Schema>| match schema {
        RefOr::T(Schema::Object(object)) => Some(object.properties),
        _ => None,
    };
    let mut all = Object::new();
    all.properties.extend(own.into_iter().filter_map(fields).flatten());
    let of_chat = fields(GenerationFields::schema()).into_iter().flatten();
    all.properties.extend(of_chat.filter(|(name, _)| BORROWED.contains(&name.as_str())));
    all
}

/// Whether the model may call a tool with these `allowed_callers`. Other callers are hosted programs.
pub fn allows_model(callers: Option<&[String]>) -> bool {
    callers.is_none_or(|all| all.iter().any(|caller| caller == "direct"))
}

/// Stands for a picture or file in a tool's result. An agent sends its history again with every
/// turn, so after a refusal it could never go on.
pub fn left_out(kind: &str) -> String {
    format!("[The tool returned {kind}, which you cannot read.]")
}

//! The items of a request's `input`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use utoipa::ToSchema;

use super::free_text;
use super::history::Entry;
use super::store::Store;
use super::tools::{self, ToolSpec};
use crate::error::{ApiError, Fault, Step};
use crate::wire::borrowed;
use crate::wire::parts::{self, Attachments, ContentPart};
use crate::wire::schemas;
use crate::wire::unions::{AsObject, TextOrList};

const ROLES: [&str; 4] = ["user", "assistant", "system", "developer"];

type Content = TextOrList<AsObject<ContentPart>>;

#[derive(Deserialize, ToSchema)]
pub struct InputItem {
    /// `message` (the default), `reasoning`, `function_call`, `function_call_output`,
    /// `custom_tool_call`, `custom_tool_call_output`, `item_reference` or `additional_tools`.
    r#type: Option<String>,
    id: Option<String>,
    role: Option<String>,
    #[schema(schema_with = schemas::content)]
    content: Option<Content>,
    /// Stands for reasoning that has no `content`.
    #[schema(schema_with = schemas::content)]
    summary: Option<Content>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    arguments: Option<String>,
    input: Option<String>,
    #[schema(schema_with = schemas::content)]
    output: Option<Content>,
    #[schema(value_type = Option<Vec<ToolSpec>>)]
    tools: Option<Vec<AsObject<ToolSpec>>>,
    /// Chat's field, read only to refuse it: ignoring it would lose the calls.
    #[schema(ignore, value_type = Object)]
    tool_calls: Option<Vec<IgnoredAny>>,
}

/// An item's index in `input`, for errors.
#[derive(Clone, Copy)]
struct Place(usize);

impl InputItem {
    pub fn into_entry(
        self,
        index: usize,
        store: &Store,
        files: &mut Attachments,
    ) -> Result<Entry, ApiError> {
        let place = Place(index);
        if self.tool_calls.is_some_and(|calls| !calls.is_empty()) {
            let message = "On this route each call is a `function_call` item of its own.";
            return Err(ApiError::bad_request(&format!("input[{index}].tool_calls"), message));
        }
        let is_bare_id = self.id.is_some() && self.role.is_none();
        let implied = if is_bare_id { "item_reference" } else { "message" };
        Ok(match self.r#type.as_deref().unwrap_or(implied) {
            "message" => {
                let role = place.role(&place.need("role", self.role)?)?;
                let (content, files) = (place.need("content", self.content)?, Some(files));
                let text = place.text("content", content, files.filter(|_| role == "user"))?;
                Entry::Text { role, text }
            }
            "reasoning" => {
                let read = |field, given: Option<_>| given.map(|it| place.text(field, it, None));
                let content = read("content", self.content).transpose()?;
                let summary = read("summary", self.summary).transpose()?;
                Entry::Reasoning(
                    content.filter(|it| !it.is_empty()).or(summary).unwrap_or_default(),
                )
            }
            kind @ ("function_call" | "custom_tool_call") => Entry::Call {
                id: place.need("call_id", self.call_id)?,
                name: tools::flat_name(self.namespace.as_deref(), &place.need("name", self.name)?),
                arguments: match kind {
                    "function_call" => place.need("arguments", self.arguments)?,
                    _ => free_text::arguments(&place.need("input", self.input)?),
                },
            },
            "function_call_output" | "custom_tool_call_output" => Entry::Result {
                call_id: self.call_id,
                text: place.text("output", place.need("output", self.output)?, Some(files))?,
            },
            "item_reference" => {
                let id = place.need("id", self.id)?;
                store.item(&id).ok_or_else(|| {
                    let message = format!("No stored response has an item with the id `{id}`.");
                    ApiError::bad_request(&format!("input[{index}].id"), message)
                })?
            }
            "additional_tools" => {
                let tools = place.need("tools", self.tools)?;
                let tools: Vec<_> = tools.into_iter().map(|tool| tool.0).collect();
                Entry::Tools(serde_json::to_string(&tools).map_err(ApiError::internal)?)
            }
            other => {
                let param = format!("input[{index}].type");
                return Err(ApiError::unsupported(&param, format_args!("`{other}` items")));
            }
        })
    }
}

impl Place {
    fn path(self, field: &str) -> [Step; 3] {
        ["input".into(), Step::Index(self.0), field.into()]
    }

    fn need<T>(self, field: &str, value: Option<T>) -> Result<T, ApiError> {
        value.ok_or_else(|| ApiError::missing(self.path(field)))
    }

    fn role(self, given: &str) -> Result<&'static str, ApiError> {
        ROLES.into_iter().find(|role| *role == given).ok_or_else(|| {
            let problem = format!("must be one of {}", ROLES.join(", "));
            ApiError::field(self.path("role"), Fault::ValueError, problem)
        })
    }

    /// With the stand-ins of the media that it adds to `files`. Without those, media are refused.
    fn text(
        self,
        field: &str,
        content: Content,
        mut files: Option<&mut Attachments>,
    ) -> Result<String, ApiError> {
        let parts = match content {
            TextOrList::Text(text) => return Ok(text),
            TextOrList::List(parts) => parts.into_iter().enumerate(),
        };
        let texts = parts.map(|(at, AsObject(part))| {
            let path = || format!("input[{}].{field}[{at}]", self.0);
            if let Some((modality, files)) = parts::modality(&part.r#type).zip(files.as_deref_mut())
            {
                let note = files.note_if_unread(modality).filter(|_| field == "output");
                return note.map_or_else(|| part.attach(modality, &path(), files), Ok);
            }
            let (name, text) = match part.r#type.as_str() {
                "input_text" | "output_text" | "text" | "reasoning_text" | "summary_text" => {
                    ("text", part.text)
                }
                "refusal" => ("refusal", part.refusal),
                "input_file" if field == "output" => return Ok(borrowed::left_out("a file")),
                other => {
                    let what = format_args!("`{other}` content here");
                    return Err(ApiError::unsupported(&format!("{}.type", path()), what));
                }
            };
            let path = self.path(field).into_iter().chain([Step::Index(at), name.into()]);
            text.ok_or_else(|| ApiError::missing(path))
        });
        texts.collect()
    }
}

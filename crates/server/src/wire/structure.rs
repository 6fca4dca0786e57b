//! The request fields that hold the reply to a grammar.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokenmill_chat::reply::{Grammar, Structure};
use utoipa::ToSchema;

use super::generation::GenerationFields;
use super::unions::{AsObject, TextOrObject};
use crate::error::ApiError;
use crate::parameters;

/// No larger grammar compiles, so larger text is not worth parsing.
const MAX_JSON_TEXT_BYTES: usize = 1 << 20;

#[derive(Deserialize, ToSchema)]
pub(super) struct ResponseFormat {
    #[schema(inline)]
    r#type: FormatType,
    /// For `json_object`.
    schema: Option<Value>,
    #[schema(value_type = Option<JsonSchemaFormat>)]
    json_schema: Option<AsObject<JsonSchemaFormat>>,
    /// For `structural_tag`.
    #[schema(value_type = Option<Vec<TagStructure>>)]
    structures: Option<Vec<AsObject<TagStructure>>>,
    /// For `structural_tag`.
    triggers: Option<Vec<String>>,
    // Shows that a schema was put here, a level too high.
    #[schema(ignore)]
    properties: Option<IgnoredAny>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FormatType {
    Text,
    JsonObject,
    JsonSchema,
    StructuralTag,
}

#[derive(Deserialize, ToSchema)]
struct JsonSchemaFormat {
    schema: Option<Value>,
    /// A label, which the model does not see.
    #[serde(rename = "name")]
    _name: Option<String>,
    /// A label, which the model does not see.
    #[serde(rename = "description")]
    _description: Option<String>,
    /// The schema is enforced either way.
    #[serde(rename = "strict")]
    _strict: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct TagStructure {
    begin: String,
    schema: Option<Value>,
    end: String,
}

#[derive(Deserialize)]
struct StructuralTag {
    structures: Vec<AsObject<TagStructure>>,
    triggers: Vec<String>,
}

impl GenerationFields {
    /// The one grammar that the request may have, and its field.
    pub(super) fn take_grammar(&mut self) -> Result<Option<(&'static str, Grammar)>, ApiError> {
        let format = self.response_format.take().map(|format| format.0.into_grammar());
        let schema = self.guided_json.take().map(|schema| json("guided_json", schema));
        let given = [
            ("response_format", format.transpose()?.flatten()),
            ("guided_json", schema.transpose()?.map(Grammar::JsonSchema)),
            ("guided_regex", self.guided_regex.take().map(Grammar::Regex)),
            ("guided_choice", self.guided_choice.take().map(Grammar::Choice)),
            ("guided_grammar", self.guided_grammar.take().map(Grammar::Source)),
            // llama.cpp's clients send an empty one to mean none.
            ("grammar", self.grammar.take().filter(|text| !text.is_empty()).map(Grammar::Source)),
            ("structural_tag", self.structural_tag.take().map(StructuralTag::read).transpose()?),
        ];
        let mut given = given.into_iter().filter_map(|(field, grammar)| Some((field, grammar?)));
        match (given.next(), given.next()) {
            (Some((one, _)), Some((other, _))) => {
                let message = format!(
                    "You can only use one kind of guided decoding, but `{one}` and `{other}` are set."
                );
                Err(ApiError::bad_request(other, message))
            }
            (only, _) => Ok(only),
        }
    }
}

impl ResponseFormat {
    fn into_grammar(self) -> Result<Option<Grammar>, ApiError> {
        let wants_schema = self.json_schema.is_some() || self.properties.is_some();
        let schema = self.json_schema.and_then(|format| format.0.schema).or(self.schema);
        if wants_schema && schema.is_none() {
            let message = "`response_format` has no schema where one is read. Put it in \
                `response_format.json_schema.schema`, with the type `json_schema`.";
            return Err(ApiError::bad_request("response_format", message));
        }
        let within = |name: &str| ["response_format".into(), name.into()];
        Ok(Some(match (self.r#type, schema) {
            (FormatType::Text, None) => return Ok(None),
            (FormatType::JsonObject, None) => Grammar::JsonObject,
            (FormatType::JsonObject | FormatType::JsonSchema, Some(schema)) => {
                Grammar::JsonSchema(schema)
            }
            (FormatType::StructuralTag, None) => StructuralTag {
                structures: self
                    .structures
                    .ok_or_else(|| ApiError::missing(within("structures")))?,
                triggers: self.triggers.ok_or_else(|| ApiError::missing(within("triggers")))?,
            }
            .into_grammar(),
            (FormatType::JsonSchema, None) => {
                let message = "The type `json_schema` needs `response_format.json_schema.schema`.";
                return Err(ApiError::bad_request("response_format", message));
            }
            (FormatType::Text | FormatType::StructuralTag, Some(_)) => {
                let message = "A schema needs the type `json_schema` or `json_object`.";
                return Err(ApiError::bad_request("response_format", message));
            }
        }))
    }
}

impl StructuralTag {
    fn read(given: TextOrObject) -> Result<Grammar, ApiError> {
        let given = json("structural_tag", given)?;
        let tag: AsObject<Self> = parameters::read_within(&["structural_tag"], &given)?;
        Ok(tag.0.into_grammar())
    }

    fn into_grammar(self) -> Grammar {
        let structure =
            |AsObject(TagStructure { begin, schema, end })| Structure { begin, schema, end };
        let structures = self.structures.into_iter().map(structure).collect();
        Grammar::StructuralTag { structures, triggers: self.triggers }
    }
}

fn json(field: &str, given: TextOrObject) -> Result<Value, ApiError> {
    let problem = match given {
        TextOrObject::Object(fields) => return Ok(fields.into()),
        TextOrObject::Text(text) if text.len() > MAX_JSON_TEXT_BYTES => {
            format!("is longer than {MAX_JSON_TEXT_BYTES} bytes")
        }
        TextOrObject::Text(text) => match serde_json::from_str(text.trim_start_matches('\u{feff}'))
        {
            Ok(value) => return Ok(value),
            Err(error) => format!("is not valid JSON: {error}"),
        },
    };
    Err(ApiError::bad_request(field, format_args!("`{field}` {problem}.")))
}

//! A request's tools and `tool_choice`, as the functions that a model knows.

use std::collections::{HashMap, HashSet};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use tokenmill_chat::reply::ToolChoice;
use utoipa::ToSchema;

use super::free_text;
use super::history::Entry;
use crate::error::{ApiError, Fault, Step};
use crate::parameters::{self, IgnoredNames};
use crate::wire::borrowed;
use crate::wire::unions::AsObject;

/// Every tool of a namespace repeats its name.
const MAX_NAMESPACE_BYTES: usize = 256;

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct ToolSpec {
    /// `function`, `custom` or `namespace`. A tool of any other type is skipped.
    r#type: String,
    name: Option<String>,
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    parameters: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
    /// The tool is skipped unless this holds `direct`.
    #[serde(skip_serializing_if = "Option::is_none")]
    allowed_callers: Option<Vec<String>>,
    /// What a custom tool's input must look like.
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<InputFormat>,
    /// A namespace's functions and custom tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>)]
    tools: Option<Vec<ToolSpec>>,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputFormat {
    Text,
    Grammar {
        #[schema(inline)]
        syntax: Syntax,
        definition: String,
    },
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Syntax {
    Lark,
    Regex,
}

/// A tool as the client knows it.
pub struct Callable {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
}

#[derive(Default)]
pub struct Toolbox {
    /// In the chat shape.
    pub functions: Vec<Value>,
    /// Where the request gave each of those.
    pub params: Vec<String>,
    /// By the name that the model uses.
    pub callables: HashMap<String, Callable>,
}

/// The name that the model uses.
pub fn flat_name(namespace: Option<&str>, name: &str) -> String {
    match namespace.map(|namespace| namespace.trim_end_matches('_')) {
        None | Some("") => name.into(),
        Some(namespace) => format!("{namespace}__{name}"),
    }
}

/// Takes hosted tools out of a list, since nothing here could run them.
pub fn skip_hosted(tools: &mut Vec<ToolSpec>) {
    tools.retain(ToolSpec::is_callable);
    for tool in tools {
        if let Some(members) = &mut tool.tools {
            members.retain(ToolSpec::is_callable);
            tool.description.get_or_insert_default();
        }
    }
}

impl ToolSpec {
    fn is_callable(&self) -> bool {
        matches!(self.r#type.as_str(), "function" | "custom" | "namespace")
            && borrowed::allows_model(self.allowed_callers.as_deref())
    }

    /// `preface` goes before the description.
    fn function(&self, name: &str, preface: Option<&str>) -> Value {
        let grammar = match &self.format {
            Some(InputFormat::Grammar { syntax, definition }) => Some((*syntax, definition)),
            Some(InputFormat::Text) | None => None,
        };
        let (regex, rules) = match grammar.filter(|_| self.r#type == "custom") {
            Some((Syntax::Regex, regex)) => (Some(regex.as_str()), None),
            Some((Syntax::Lark, rules)) => {
                (None, Some(format!("The input must follow this Lark grammar:\n{rules}")))
            }
            None => (None, None),
        };
        let parameters = match &self.parameters {
            _ if self.r#type == "custom" => free_text::parameters(regex),
            Some(parameters) => parameters.clone().into(),
            None => json!({"type": "object", "properties": {}}),
        };
        let texts = [preface, self.description.as_deref(), rules.as_deref()];
        let texts: Vec<_> = texts.into_iter().flatten().filter(|text| !text.is_empty()).collect();
        let mut function =
            json!({"name": name, "description": texts.join("\n\n"), "parameters": parameters});
        if self.strict == Some(true) || regex.is_some() {
            function["strict"] = true.into();
        }
        json!({"type": "function", "function": function})
    }
}

impl Toolbox {
    /// The request's own tools, then those that items of its conversation add.
    pub fn new(
        tools: &[ToolSpec],
        history: &[Entry],
        ignored: &IgnoredNames,
    ) -> Result<Self, ApiError> {
        let mut toolbox = Self::default();
        for (index, tool) in tools.iter().enumerate() {
            toolbox.add(tool, None, &mut None, format!("tools[{index}]"), ignored)?;
        }
        let mut seen = HashSet::new();
        for entry in history {
            let Entry::Tools(json) = entry else { continue };
            // A client may send the same item with every turn.
            if !seen.insert(json) {
                continue;
            }
            let tools: Vec<ToolSpec> = serde_json::from_str(json).map_err(ApiError::internal)?;
            for (index, tool) in tools.iter().enumerate() {
                let param = format!("additional_tools[{index}]");
                toolbox.add(tool, None, &mut None, param, ignored)?;
            }
        }
        Ok(toolbox)
    }

    /// The first tool of a namespace takes `preface`, which describes them all.
    fn add(
        &mut self,
        tool: &ToolSpec,
        namespace: Option<&str>,
        preface: &mut Option<&str>,
        param: String,
        ignored: &IgnoredNames,
    ) -> Result<(), ApiError> {
        if !tool.is_callable() {
            let name = tool.name.as_ref().map(|name| format!(",name={name}"));
            ignored.log(&format!("tools[type={}{}]", tool.r#type, name.unwrap_or_default()));
            return Ok(());
        }
        let missing = |field| ApiError::missing(steps(&format!("{param}.{field}")));
        let name = tool.name.as_deref().ok_or_else(|| missing("name"))?;
        if tool.r#type == "namespace" {
            if namespace.is_some() {
                return Err(ApiError::bad_request(&param, "A namespace cannot hold a namespace."));
            }
            if name.len() > MAX_NAMESPACE_BYTES {
                let problem = format!("must be at most {MAX_NAMESPACE_BYTES} bytes long");
                let path = steps(&format!("{param}.name"));
                return Err(ApiError::field(path, Fault::ValueError, problem));
            }
            let mut preface = tool.description.as_deref();
            let members = tool.tools.as_ref().ok_or_else(|| missing("tools"))?;
            return members.iter().enumerate().try_for_each(|(at, member)| {
                self.add(member, Some(name), &mut preface, format!("{param}.tools[{at}]"), ignored)
            });
        }
        let flat = flat_name(namespace, name);
        if self.callables.contains_key(&flat) {
            let message = format!("Two tools have the name `{flat}`.");
            return Err(ApiError::bad_request(&param, message));
        }
        self.functions.push(tool.function(&flat, preface.take()));
        self.params.push(param);
        let (name, namespace) = (name.into(), namespace.map(Into::into));
        self.callables
            .insert(flat, Callable { name, namespace, is_custom: tool.r#type == "custom" });
        Ok(())
    }

    pub fn choice(&self, given: Option<&Value>) -> Result<ToolChoice, ApiError> {
        let Some(given) = given else { return Ok(ToolChoice::Auto) };
        if given.is_string() {
            return Ok(match parameters::read_within(&["tool_choice"], given)? {
                Mode::Auto => ToolChoice::Auto,
                Mode::None => ToolChoice::None,
                Mode::Required => ToolChoice::Required,
            });
        }
        let AsObject::<Chosen>(chosen) = parameters::read_within(&["tool_choice"], given)?;
        if chosen.r#type != "allowed_tools" {
            return self.chosen_name(&chosen).map(ToolChoice::Named);
        }
        let missing = |field: &str| ApiError::missing(["tool_choice".into(), field.into()]);
        let mode = chosen.mode.ok_or_else(|| missing("mode"))?;
        let mut names = Vec::new();
        for AsObject(tool) in chosen.tools.ok_or_else(|| missing("tools"))? {
            match tool.r#type.as_str() {
                "function" | "custom" => names.push(self.chosen_name(&tool)?),
                "namespace" => names.extend(self.members(tool.name.as_deref())),
                _hosted => {}
            }
            if names.len() > self.callables.len() {
                names.sort_unstable();
                names.dedup();
            }
        }
        Ok(match mode {
            Mode::None => ToolChoice::None,
            Mode::Auto if names.is_empty() => ToolChoice::None,
            Mode::Auto => ToolChoice::Among { names, required: false },
            Mode::Required => ToolChoice::Among { names, required: true },
        })
    }

    fn members(&self, namespace: Option<&str>) -> impl Iterator<Item = String> {
        let is_member = move |tool: &Callable| tool.namespace.as_deref() == namespace;
        let members = self.callables.iter().filter(move |(_, tool)| is_member(tool));
        members.map(|(flat, _)| flat.clone())
    }

    /// A name without a namespace also finds a namespace's tool, if only one has that name.
    fn chosen_name(&self, chosen: &Chosen) -> Result<String, ApiError> {
        if !matches!(chosen.r#type.as_str(), "function" | "custom") {
            let what = format!("`{}` in `tool_choice`", chosen.r#type);
            return Err(ApiError::unsupported("tool_choice.type", what));
        }
        let name = chosen.name.as_deref();
        let name = name.ok_or_else(|| ApiError::missing(steps("tool_choice.name")))?;
        let flat = flat_name(chosen.namespace.as_deref(), name);
        if self.callables.contains_key(&flat) {
            return Ok(flat);
        }
        let mut alike = self.callables.iter().filter(|(_, tool)| tool.name == name);
        match (alike.next(), alike.next(), &chosen.namespace) {
            (Some((flat, _)), None, None) => Ok(flat.clone()),
            _ => {
                let message =
                    format!("`tool_choice` names `{flat}`, which is not one of the tools.");
                Err(ApiError::bad_request("tool_choice", message))
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Auto,
    None,
    Required,
}

#[derive(Deserialize)]
struct Chosen {
    r#type: String,
    name: Option<String>,
    namespace: Option<String>,
    mode: Option<Mode>,
    #[serde(default, deserialize_with = "allowed_tools")]
    tools: Option<Vec<AsObject<Chosen>>>,
}

/// Each may need a search of all the tools.
fn allowed_tools<'de, D: Deserializer<'de>>(
    list: D,
) -> Result<Option<Vec<AsObject<Chosen>>>, D::Error> {
    const MOST: usize = 1024;
    match Option::<Vec<_>>::deserialize(list)? {
        Some(tools) if tools.len() > MOST => {
            Err(D::Error::custom(format_args!("must have at most {MOST} items")))
        }
        tools => Ok(tools),
    }
}

/// The path that `param`, such as `tools[0].name`, spells.
fn steps(param: &str) -> Vec<Step> {
    let words = param.split(['.', '[', ']']).filter(|word| !word.is_empty());
    words.map(|word| word.parse().map_or_else(|_| word.into(), Step::Index)).collect()
}

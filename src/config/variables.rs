//! Settings in the environment.

use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result};
use serde_json::Value;

use super::layer::Given;
use super::llama_cpp;
use super::schema::{self, Setting};
use super::warnings::Warnings;

const PREFIX: &str = "TOKENMILL_";

pub const CONFIG: &str = "TOKENMILL_CONFIG";
/// These three are llama-cpp-python's.
pub const BARE_CONFIG: &str = "CONFIG_FILE";
pub const BARE_MODEL: &str = "MODEL";
pub const BARE_KEY: &str = "API_KEY";

/// The variable's value, unless it is absent or empty.
pub fn get(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub fn given(warnings: &mut Warnings) -> Result<Vec<Given>> {
    let mut all = Vec::new();
    for (name, value) in env::vars_os() {
        let place = name.to_string_lossy().into_owned();
        let Some(key) = place.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
        // The last two are for scripts and tests.
        if ["config", "bin", "test_gpu"].contains(&key.as_str()) {
            continue;
        }
        if !schema::is_known(&key) {
            let near = schema::nearest(&key, &["config"]).map(str::to_uppercase);
            let advice = near.map(|near| format!(". Did you mean {PREFIX}{near}?"));
            warnings.add(format!("{place} is not a setting{}", advice.unwrap_or_default()));
            continue;
        }
        let Some(text) = text(&place, &key, &value, warnings)? else { continue };
        let value = if schema::find(&key).is_some_and(Setting::is_list) {
            text.split(',').map(str::trim).collect()
        } else {
            Value::from(text)
        };
        all.push(Given { place, key, value });
    }
    Ok(all)
}

/// llama-cpp-python's variables, which are the names of its settings in any case, with no prefix.
pub fn bare(wanted: impl Fn(&str) -> bool, warnings: &mut Warnings) -> Result<Vec<Given>> {
    let mut all = Vec::new();
    for (name, value) in env::vars_os() {
        let place = name.to_string_lossy().into_owned();
        let key = place.to_lowercase();
        if llama_cpp::has(&key)
            && wanted(&key)
            && let Some(text) = text(&place, &key, &value, warnings)?
        {
            all.push(Given { place, key, value: text.into() });
        }
    }
    Ok(all)
}

/// `None` if the variable counts as unset.
fn text<'a>(
    place: &str,
    key: &str,
    value: &'a OsStr,
    warnings: &mut Warnings,
) -> Result<Option<&'a str>> {
    let text = value.to_str().with_context(|| format!("{place} must be UTF-8"))?.trim();
    // Kubernetes sets this for a service named tokenmill.
    if key == "port" && text.starts_with("tcp://") {
        warnings.no_effect(place, "it is a service's address and not a number");
        return Ok(None);
    }
    // A secret that failed to arrive must not leave the server open.
    Ok((!text.is_empty() || key == "api_key").then_some(text))
}

//! Settings in the environment.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use super::layer::Given;
use super::schema::{self, Setting};
use super::warnings::Warnings;

const PREFIX: &str = "TOKENMILL_";

pub fn config_file() -> Option<PathBuf> {
    // The second is llama-cpp-python's.
    let paths = ["TOKENMILL_CONFIG", "CONFIG_FILE"].into_iter().filter_map(env::var_os);
    paths.map(PathBuf::from).find(|path| !path.as_os_str().is_empty())
}

pub fn given(warnings: &mut Warnings) -> Result<Vec<Given>> {
    let mut all = Vec::new();
    for (name, value) in env::vars_os() {
        let place = name.to_string_lossy().into_owned();
        let Some(key) = place.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
        // `TOKENMILL_BIN` tells scripts where this program is.
        if ["config", "bin"].contains(&key.as_str()) {
            continue;
        }
        if !schema::is_known(&key) {
            let near = schema::nearest(&key, &["config"]).map(str::to_uppercase);
            let advice = near.map(|near| format!(". Did you mean {PREFIX}{near}?"));
            warnings.add(format!("{place} is not a setting{}", advice.unwrap_or_default()));
            continue;
        }
        let text = value.to_str().with_context(|| format!("{place} must be UTF-8"))?.trim();
        // A secret that failed to arrive must not leave the server open.
        if text.is_empty() && key != "api_key" {
            continue;
        }
        // Kubernetes sets this for a service named tokenmill.
        if key == "port" && text.starts_with("tcp://") {
            warnings.no_effect(&place, "it is a service's address and not a number");
            continue;
        }
        let value = if schema::find(&key).is_some_and(Setting::is_list) {
            text.split(',').map(str::trim).collect()
        } else {
            Value::from(text)
        };
        all.push(Given { place, key, value });
    }
    Ok(all)
}

//! The environment variables that `huggingface_hub` reads, with the same precedence.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use crate::Check;

pub(crate) struct Settings {
    pub cache: Option<PathBuf>,
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
    pub proxy: Option<ureq::Proxy>,
    /// How long the hub may stay silent.
    pub timeout: Duration,
    /// The wait before the first retry. It doubles with each further one.
    pub backoff: Duration,
    pub check: Check,
}

impl Settings {
    pub fn from_env() -> Self {
        let settings = Self::from_variables(|name| env::var_os(name), env::home_dir().as_deref());
        Self { proxy: ureq::Proxy::try_from_env(), ..settings }
    }

    pub fn from_variables(get: impl Fn(&str) -> Option<OsString>, home: Option<&Path>) -> Self {
        let text = |name| trimmed(get(name)?.to_str()?);
        let path = |name| {
            let path = PathBuf::from(get(name).filter(|value| !value.is_empty())?);
            Some(match (path.strip_prefix("~"), home) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => path,
            })
        };
        let hf_home = path("HF_HOME").or_else(|| {
            Some(
                path("XDG_CACHE_HOME")
                    .or(home.map(|home| home.join(".cache")))?
                    .join("huggingface"),
            )
        });
        let in_hf_home = |name| Some(hf_home.as_ref()?.join(name));
        let saved_token =
            || trimmed(&fs::read_to_string(path("HF_TOKEN_PATH").or(in_hf_home("token"))?).ok()?);
        let endpoint = text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let timeout = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse::<u32>().ok());
        Self {
            check: |_| Ok(()),
            cache: path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).or(in_hf_home("hub")),
            endpoint: endpoint.trim_end_matches('/').into(),
            token: text("HF_TOKEN").or(text("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token),
            offline: text("HF_HUB_OFFLINE").is_some_and(|value| {
                ["1", "true", "yes", "on"].contains(&value.to_ascii_lowercase().as_str())
            }),
            proxy: None,
            timeout: Duration::from_secs(timeout.filter(|&value| value > 0).unwrap_or(30).into()),
            backoff: Duration::from_millis(250),
        }
    }
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(home: &Path, variables: &[(&str, &str)]) -> Settings {
        let get = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.into());
        Settings::from_variables(get, Some(home))
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let home = tempfile::tempdir().unwrap();
        let all = [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c")];
        let expected = ["a", "b/hub", "c/huggingface/hub", ".cache/huggingface/hub"];
        for (unset, expected) in expected.into_iter().enumerate() {
            assert_eq!(
                settings(home.path(), &all[unset..]).cache,
                Some(home.path().join(expected))
            );
        }
        assert_eq!(Settings::from_variables(|_| Some("".into()), None).cache, None);
    }

    #[test]
    fn the_token_variable_beats_the_token_file() {
        let home = tempfile::tempdir().unwrap();
        let token = |value| settings(home.path(), &[("HF_HOME", "~"), ("HF_TOKEN", value)]).token;
        assert_eq!(token(""), None);
        fs::write(home.path().join("token"), "\u{feff}saved\r\n").unwrap();
        assert_eq!(token("").unwrap(), "saved");
        assert_eq!(token("given").unwrap(), "given");
    }

    #[test]
    fn offline_takes_the_usual_spellings() {
        let home = tempfile::tempdir().unwrap();
        for (value, offline) in [("1", true), ("True", true), ("0", false), ("", false)] {
            assert_eq!(settings(home.path(), &[("HF_HUB_OFFLINE", value)]).offline, offline);
        }
    }
}

//! The command line of `serve`.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::Value;

use super::layer::Given;
use super::{DEFAULT_MODEL, llama_cpp, schema};
use crate::load::MODEL_HELP;

const POSITIONAL: &str = "MODEL";
const CONFIG: &str = "config";

/// Only some of the settings: the rest may come from variables and a file.
pub struct Flags(ArgMatches);

impl Flags {
    pub fn config_file(&self) -> Option<PathBuf> {
        self.0.get_one(CONFIG).cloned()
    }

    /// Whether the command line is one that was written for llama-cpp-python's server.
    pub(super) fn is_foreign(&self) -> bool {
        // Clap keeps neither which of a flag's names was used, nor whether `serve` was typed.
        let words = Vec::from_iter(env::args_os().skip(1).map(|it| it.to_string_lossy().into()));
        let flags = words.iter().filter_map(|word: &String| word.strip_prefix("--"));
        let has_command = words.first().is_some_and(|first| first == "serve");
        flags.filter_map(|flag| flag.split('=').next()).any(|name| {
            name == "config_file"
                || llama_cpp::is_telling(name)
                || (name == "model" && !has_command)
        })
    }

    pub(super) fn given(&self) -> Result<Vec<Given>> {
        let mut all = Vec::new();
        let mut read = |id: &str, key: &str, place: String, is_list: bool| -> Result<()> {
            if self.0.value_source(id) != Some(ValueSource::CommandLine) {
                return Ok(());
            }
            let texts = self.0.get_raw(id).into_iter().flatten().map(|text| text.to_str());
            let texts: Vec<_> =
                texts.collect::<Option<_>>().with_context(|| format!("{place} must be UTF-8"))?;
            let value = if is_list { texts.into() } else { Value::from(texts.concat()) };
            all.push(Given { place, key: key.into(), value });
            Ok(())
        };
        read(POSITIONAL, "model", POSITIONAL.into(), false)?;
        for setting in schema::all() {
            let key = setting.key();
            read(key, key, format!("--{}", key.replace('_', "-")), setting.is_list())?;
        }
        for key in llama_cpp::keys() {
            read(&foreign_id(key), key, format!("--{key}"), llama_cpp::LISTS.contains(&key))?;
        }
        Ok(all)
    }
}

/// `--cache_type` is llama-cpp-python's and `--cache-type` is ours, so their ids must differ.
fn foreign_id(key: &str) -> String {
    format!("--{key}")
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let model =
            Arg::new(POSITIONAL).help(format!("{MODEL_HELP} [default: {DEFAULT_MODEL} as Q8_0]"));
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .aliases(["config_file", "config-file"])
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML, YAML or JSON file of settings, which may list several models");
        let ours = schema::all().iter().map(|setting| {
            let (key, arg) = (setting.key(), setting.arg().clone().display_order(None));
            let has_other_spelling = key.contains('_') && llama_cpp::keys().all(|its| its != key);
            if has_other_spelling { arg.alias(key) } else { arg }
        });
        let foreign = llama_cpp::keys().map(|key| {
            let arg = Arg::new(foreign_id(key)).long(key).value_name("VALUE").hide(true);
            let arg = arg.allow_negative_numbers(true);
            if llama_cpp::LISTS.contains(&key) { arg.num_args(0..) } else { arg }
        });
        command.args([model, config]).args(ours).args(foreign).args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

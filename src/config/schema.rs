//! Reads the declarations of the settings, so that variables and files need none of their own.

use std::any::TypeId;
use std::error::Error;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::builder::Resettable;
use clap::{Arg, ArgAction, Args, Command};

use super::llama_cpp;
use super::settings::{ModelSettings, ServerSettings};

static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let of = |command: Command, is_per_model| {
        let setting = |arg: &Arg| Setting { arg: arg.clone(), is_per_model };
        Vec::from_iter(command.get_arguments().map(setting))
    };
    let server = of(parser::<ServerSettings>(), false);
    server.into_iter().chain(of(parser::<ModelSettings>(), true)).collect()
});

pub struct Setting {
    arg: Arg,
    pub is_per_model: bool,
}

/// Parses a group of settings from flags alone.
pub fn parser<T: Args>() -> Command {
    T::augment_args(Command::new("settings").no_binary_name(true)).mut_args(adapt)
}

fn adapt(arg: Arg) -> Arg {
    // What one setting needs may come from another source, so that is checked after merging.
    let arg = arg.requires(Resettable::Reset);
    if arg.get_value_parser().type_id() == TypeId::of::<bool>() {
        let switch = arg.num_args(0..=1).require_equals(true).default_missing_value("true");
        switch.value_name("BOOL").hide_possible_values(true)
    } else {
        arg.allow_negative_numbers(true)
    }
}

pub fn all() -> &'static [Setting] {
    &SETTINGS
}

pub fn find(key: &str) -> Option<&'static Setting> {
    all().iter().find(|setting| setting.key() == key)
}

pub fn is_known(key: &str) -> bool {
    find(key).is_some() || llama_cpp::keys().any(|known| known == key)
}

/// The setting, or one of `others`, that `key` is probably a misspelling of.
pub fn nearest(key: &str, others: &[&'static str]) -> Option<&'static str> {
    let key = key.to_lowercase();
    let known = llama_cpp::keys().chain(all().iter().map(Setting::key)).chain(others.to_vec());
    let scored = known.map(|known| (known, strsim::jaro_winkler(&key, known)));
    let best = scored.max_by(|a, b| a.1.total_cmp(&b.1));
    best.filter(|&(_, likeness)| likeness > 0.8).map(|(known, _)| known)
}

impl Setting {
    pub fn key(&self) -> &str {
        self.arg.get_id().as_str()
    }

    pub fn arg(&self) -> &Arg {
        &self.arg
    }

    pub fn flag(&self, value: &str) -> String {
        format!("--{}={value}", self.key().replace('_', "-"))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.arg.get_action(), ArgAction::Append)
    }

    pub fn is_text(&self) -> bool {
        self.is_path() || self.arg.get_value_parser().type_id() == TypeId::of::<String>()
    }

    pub fn is_path(&self) -> bool {
        ["model", "draft", "mmproj"].contains(&self.key())
            || self.arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
    }

    /// Says what is wrong with `value`, without repeating it.
    pub fn check(&self, value: &str) -> Result<(), String> {
        if value.trim().is_empty() {
            return Err("give a value, or leave the setting out".into());
        }
        let parser = Command::new("setting").no_binary_name(true).arg(&self.arg);
        let Err(error) = parser.try_get_matches_from([self.flag(value)]) else { return Ok(()) };
        let choices = self.arg.get_possible_values();
        let choices = choices.iter().filter(|choice| !choice.is_hide_set());
        let choices = Vec::from_iter(choices.map(|choice| choice.get_name()));
        Err(match error.source() {
            Some(cause) if choices.is_empty() => cause.to_string(),
            _ => format!("give one of {}", choices.join(", ")),
        })
    }
}

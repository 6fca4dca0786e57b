//! `tokenmill completions`.

use anyhow::Result;
use clap::builder::Resettable;
use clap::{Arg, ArgAction, Command, ValueHint};
use clap_complete::Shell;

use crate::terminal::print;

/// Their values are text, since they may be repositories, but as often they are paths.
const NAMES_OF_FILES: [&str; 5] = ["MODEL", "model", "draft", "lora", "mmproj"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    shell: Shell,
}

pub fn write(args: &Args, command: Command) -> Result<()> {
    let (mut script, name) = (Vec::new(), command.get_name().to_owned());
    let version = env!("CARGO_PKG_VERSION");
    clap_complete::generate(args.shell, &mut visible(&command).version(version), name, &mut script);
    Ok(print(&String::from_utf8(script)?)?)
}

/// The generator would offer hidden flags too, such as all of llama-cpp-python's.
fn visible(command: &Command) -> Command {
    let args = command.get_arguments().filter(|arg| !arg.is_hide_set());
    Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(args.map(for_completion))
        .subcommands(command.get_subcommands().map(visible))
}

fn for_completion(arg: &Arg) -> Arg {
    let own = arg.clone().conflicts_with(Resettable::Reset).requires(Resettable::Reset);
    if arg.is_require_equals_set() {
        // A switch takes a value only after `=`, and the scripts would take the next word for it.
        let switch = Arg::new(arg.get_id()).long(arg.get_long().unwrap_or_default().to_owned());
        switch.help(arg.get_help().cloned().unwrap_or_default()).action(ArgAction::SetTrue)
    } else if NAMES_OF_FILES.contains(&arg.get_id().as_str()) {
        own.value_hint(ValueHint::AnyPath)
    } else {
        own
    }
}

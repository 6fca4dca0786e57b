//! The completion scripts, in real shells.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{Outcome, is_installed};

/// The first word of each line that `script` prints, with the binary on the path.
fn words(shell: &str, script: &str) -> Vec<String> {
    let folder = Path::new(env!("CARGO_BIN_EXE_tokenmill")).parent().unwrap();
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(shell);
    command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    command.env("HOME", home.path()).args(["-c", script]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let said = Outcome::of(child).succeeds().stdout;
    said.lines().filter_map(|line| line.split_whitespace().next()).map(Into::into).collect()
}

fn assert_completes(complete: impl Fn(&str) -> Vec<String>) {
    assert_eq!(complete("tokenmill ins"), ["inspect"]);
    assert_eq!(complete("tokenmill run-batch --overw"), ["--overwrite"]);
    assert_eq!(complete("tokenmill serve --quant q4"), ["q4_0"]);
    assert!(!complete("tokenmill serve --").iter().any(|flag| flag.contains('_')));
}

#[test]
fn bash_completes_commands_flags_and_values() {
    if is_installed("bash") {
        assert_completes(|line| {
            let script = format!(
                r#"eval "$(tokenmill completions bash)"
                COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
                _tokenmill tokenmill "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD-1]}}"
                printf '%s\n' "${{COMPREPLY[@]}}""#
            );
            words("bash", &script)
        });
    }
}

#[test]
fn fish_completes_commands_flags_and_values() {
    if is_installed("fish") {
        assert_completes(|line| {
            words("fish", &format!("tokenmill completions fish | source; complete -C '{line}'"))
        });
    }
}

/// It completes only on a terminal.
#[test]
fn zsh_takes_its_script() {
    if is_installed("zsh") {
        let script = r#"autoload compinit; compinit -uD; eval "$(tokenmill completions zsh)"
            print $_comps[tokenmill]"#;
        assert_eq!(words("zsh", script), ["_tokenmill"]);
    }
}

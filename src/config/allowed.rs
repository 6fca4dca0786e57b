//! The hosts, origins and folders that an operator allows.

use std::fs;
use std::path::PathBuf;

use tokenmill_server::Sources;

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct SourceArgs {
    /// A host from which requests may have media fetched; may be repeated
    #[arg(long, value_name = "NAME[:PORT]", value_parser = media_host)]
    media_host: Vec<String>,
    /// A folder whose files requests may name with file: URLs; may be repeated
    #[arg(long, value_name = "DIR", value_parser = folder)]
    media_folder: Vec<PathBuf>,
}

impl SourceArgs {
    pub fn sources(&self) -> Sources {
        Sources { hosts: self.media_host.clone(), folders: self.media_folder.clone() }
    }
}

fn media_host(text: &str) -> Result<String, &'static str> {
    let advice = "give one name with no scheme or path, such as images.example.com";
    is_host(text).then(|| text.to_ascii_lowercase()).ok_or(advice)
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    fs::canonicalize(text).ok().filter(|path| path.is_dir()).ok_or("give a folder that exists")
}

pub(super) fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim_end_matches('/');
    let valid = text == "*" || text.split_once("://").is_some_and(|(_, host)| is_host(host));
    let advice = "give * or a scheme and host with no path, such as https://chat.example.com";
    valid.then(|| text.to_ascii_lowercase()).ok_or(advice)
}

pub(super) fn host_name(text: &str) -> Result<String, &'static str> {
    let advice = "give * or a name with no scheme or path, such as llm.example.com";
    (text == "*" || is_host(text)).then(|| text.to_ascii_lowercase()).ok_or(advice)
}

fn is_host(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
}

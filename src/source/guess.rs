//! What a name that finds no model may have been meant as.

use std::fs;
use std::path::Path;

use tokenmill_hub::State;

const MAX_SLIPS: usize = 2;
const MAX_NEIGHBOURS: usize = 10_000;

pub fn meant(name: &str) -> Option<String> {
    from_address(name).or_else(|| in_cache(name)).or_else(|| beside(Path::new(name)))
}

/// The repository or the file that a page of the hub shows.
fn from_address(address: &str) -> Option<String> {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let path = ["huggingface.co/", "hf.co/"].iter().find_map(|host| rest.strip_prefix(host))?;
    match Vec::from_iter(path.split(['?', '#']).next()?.splitn(5, '/'))[..] {
        [org, repo, _, _, file] if file.ends_with(".gguf") => Some(format!("{org}/{repo}:{file}")),
        [org, repo, ..] => Some(format!("{org}/{repo}")),
        _ => None,
    }
}

/// A downloaded model, whose owner may have been left out.
fn in_cache(name: &str) -> Option<String> {
    let entries = tokenmill_hub::inventory(|_| Ok(())).ok()?.entries.into_iter();
    let complete = entries.filter(|entry| matches!(entry.state, State::Complete(_)));
    nearest(name, complete.map(|entry| entry.name), |known| match name.contains('/') {
        true => known,
        false => known.split_once('/').map_or(known, |(_, rest)| rest),
    })
}

/// A file or folder in the same folder, whose ending may have been left out.
fn beside(path: &Path) -> Option<String> {
    let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
    let entries = fs::read_dir(Path::new(".").join(folder)).ok()?.take(MAX_NEIGHBOURS).flatten();
    let models = entries.filter_map(|entry| {
        let (name, path) = (entry.file_name().into_string().ok()?, entry.path());
        (name.ends_with(".gguf") || path.join("config.json").is_file()).then_some(name)
    });
    let found = nearest(name.trim_end_matches(".gguf"), models, |it| it.trim_end_matches(".gguf"))?;
    Some(folder.join(found).to_str()?.into()).filter(|found| Path::new(found).exists())
}

/// The name whose `part` is most like `typed`, if it is very like it.
fn nearest(
    typed: &str,
    known: impl Iterator<Item = String>,
    part: impl Fn(&str) -> &str,
) -> Option<String> {
    let typed = typed.to_lowercase();
    // Other digits mean another size or version, and not a slip.
    let digits = |text: &str| String::from_iter(text.chars().filter(char::is_ascii_digit));
    let scored = known.filter_map(|name| {
        let own = part(&name).to_lowercase();
        let slips = strsim::osa_distance(&typed, &own);
        let is_near = slips <= MAX_SLIPS.min(typed.len() / 4) && digits(&typed) == digits(&own);
        is_near.then_some((slips, name))
    });
    scored.min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::from_address;

    #[test]
    fn an_address_on_the_hub_stands_for_a_name() {
        for (address, name) in [
            ("https://huggingface.co/o/r", Some("o/r")),
            ("https://huggingface.co/o/r/tree/main", Some("o/r")),
            (
                "https://huggingface.co/o/r/resolve/main/a/m.gguf?download=true",
                Some("o/r:a/m.gguf"),
            ),
            ("hf.co/o/r:Q8_0", Some("o/r:Q8_0")),
            ("https://huggingface.co/o", None),
            ("https://example.com/o/r", None),
        ] {
            assert_eq!(from_address(address).as_deref(), name, "{address}");
        }
    }
}

//! What the cache holds, under the names that would find it. Any program may have written there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::cache::{self, Cache, FOLDER_PREFIX, Partial};
use crate::name::RepoName;
use crate::repository::{Complete, find_cached};
use crate::select::{ADAPTER, INDEX, WEIGHTS, read_json};
use crate::settings::Settings;
use crate::{Check, HubError, gguf};

pub struct Inventory {
    pub cache: PathBuf,
    /// Sorted by name.
    pub entries: Vec<Entry>,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// What [`resolve`](crate::resolve) takes.
    pub name: String,
    pub kind: Kind,
    pub state: State,
    /// Of the files that it uses, as far as they are here.
    pub bytes: u64,
}

/// As far as the names of the files tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Model,
    Projector,
    Adapter,
}

#[derive(Debug, PartialEq)]
pub enum State {
    Complete(PathBuf),
    Incomplete,
    /// Downloading the rest would not help.
    Unusable,
}

pub(crate) fn take(settings: &Settings) -> Result<Inventory, HubError> {
    let root = settings.cache.clone().ok_or(HubError::NoCache)?;
    let folders = match fs::read_dir(&root) {
        Ok(folders) => Vec::from_iter(folders.flatten().filter(|it| it.path().is_dir())),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        Err(cause) => return Err(HubError::UnreadableCache { path: root, cause }),
    };
    let ids = folders.iter().filter_map(|folder| {
        Some(folder.file_name().to_str()?.strip_prefix(FOLDER_PREFIX)?.replace("--", "/"))
    });
    let mut entries =
        Vec::from_iter(ids.flat_map(|id| Holdings::read(&root, &id).entries(settings.check)));
    entries.sort_by_cached_key(|entry| entry.name.to_lowercase());
    Ok(Inventory { cache: root, entries })
}

/// One repository's files, of all revisions.
struct Holdings<'a> {
    id: &'a str,
    cache: Cache,
    /// The newest copy of each whole file.
    whole: BTreeMap<String, PathBuf>,
    partials: Vec<Partial>,
}

impl<'a> Holdings<'a> {
    fn read(root: &Path, id: &'a str) -> Self {
        let (cache, mut whole) = (Cache::new(root, id), BTreeMap::new());
        for snapshot in cache.snapshots().iter().rev() {
            let files = cache::files(snapshot).into_iter();
            whole.extend(files.map(|file| (file.clone(), snapshot.join(file))));
        }
        Self { id, whole, partials: cache.partials(), cache }
    }

    fn entries(&self, check: Check) -> Vec<Entry> {
        let begun = self.partials.iter().filter_map(|partial| partial.file.as_ref());
        let files = BTreeSet::from_iter(self.whole.keys().chain(begun).cloned());
        let mut entries = Vec::from_iter(gguf::tags(&files).iter().map(|tag| {
            let kind = if gguf::is_projector(tag) { Kind::Projector } else { Kind::Model };
            self.entry(Some(tag), kind)
        }));
        let is_adapter = files.contains(ADAPTER[0]);
        entries.extend(is_adapter.then(|| self.entry(None, Kind::Adapter)));

        // GGUF repositories often have a `config.json` too, which alone makes no second model.
        let has_weights = files.contains(WEIGHTS) || files.contains(INDEX);
        let is_downloading = !is_adapter && self.partials_of(None).next().is_some();
        if has_weights || is_downloading || (entries.is_empty() && !files.is_empty()) {
            let is_usable = match self.whole.get("config.json") {
                Some(path) => read_json(path).is_some_and(|config| check(&config).is_ok()),
                None => is_downloading || files.iter().any(|file| file.starts_with("tokenizer")),
            };
            let model = self.entry(None, Kind::Model);
            entries.push(if is_usable { model } else { Entry { state: State::Unusable, ..model } });
        }
        entries
    }

    /// The GGUF file that `tag` names, or without one the folder.
    fn entry(&self, tag: Option<&str>, kind: Kind) -> Entry {
        let Self { id, cache, whole, .. } = self;
        let name = tag.map_or(id.to_string(), |tag| format!("{id}:{tag}"));
        // Old names such as `gpt2` have no owner, and would be taken for paths.
        let is_found_by_name = RepoName::parse(id).is_some();
        let copy = find_cached(&RepoName { id, tag, is_adapter: kind == Kind::Adapter }, cache);
        let stem = tag.and_then(gguf::stem);
        if let Ok(Some(Complete { path, bytes })) = copy
            && path.to_str().and_then(gguf::stem).is_some() == tag.is_some()
        {
            let name = if is_found_by_name { name } else { path.to_string_lossy().into() };
            return Entry { name, kind, state: State::Complete(path), bytes };
        }
        let whole = whole.iter().filter(|(file, _)| gguf::stem(file) == stem);
        let begun = self.partials_of(stem).map(|partial| partial.bytes);
        let bytes = whole.map(|(_, path)| cache::size(path)).chain(begun).sum();
        let state = if is_found_by_name { State::Incomplete } else { State::Unusable };
        Entry { name, kind, state, bytes }
    }

    /// Of the GGUF model with this stem, or of no GGUF model.
    fn partials_of(&self, stem: Option<&str>) -> impl Iterator<Item = &Partial> {
        self.partials.iter().filter(move |it| it.file.as_deref().and_then(gguf::stem) == stem)
    }
}

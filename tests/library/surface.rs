//! `surface.txt` lists all that the library promises, so that no change to it goes unnoticed.
//! Lines may be added, but a release never changes or removes one. To write it anew:
//!
//!     UPDATE_SURFACE=1 cargo test --test library surface

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::{env, fs};

/// Its `HAS` tells whether `T` has `Trait`: an inherent constant hides a trait's where its bound holds.
struct Probe<Trait: ?Sized, T>(PhantomData<Trait>, PhantomData<T>);

trait Lacks {
    const HAS: bool = false;
}

impl<Trait: ?Sized, T> Lacks for Probe<Trait, T> {}

macro_rules! probe_for {
    ($($bound:ident)*) => {
        $(impl<T: $bound> Probe<dyn $bound, T> {
            const HAS: bool = true;
        })*

        macro_rules! auto_traits_of {
            ($type:ty) => {
                [$(Probe::<dyn $bound, $type>::HAS.then_some(stringify!($bound))),*]
            };
        }
    };
}

probe_for!(Send Sync Unpin UnwindSafe RefUnwindSafe);

/// Each type's name, with the auto traits that it has. Private fields decide those.
macro_rules! types {
    ($($name:ident)*) => {
        [$((stringify!($name), auto_traits_of!(tokenmill::$name))),*]
    };
}

/// The declarations in formatted source, each on one line and with its depth. Bodies are left out.
fn declarations(source: &str) -> Vec<(usize, String)> {
    let (mut found, mut open) = (Vec::new(), None::<(usize, String)>);
    for line in source.lines().take_while(|line| *line != "#[cfg(test)]") {
        let (text, depth) = (line.trim(), (line.len() - line.trim_start().len()) / 4);
        // What looked like the start of one was a function's last expression.
        open.take_if(|(start, _)| depth < *start && !text.is_empty());
        if open.is_none() && (depth > 1 || text.is_empty() || text.starts_with(['/', '}'])) {
            continue;
        }
        let (start, mut whole) = open.take().unwrap_or((depth, String::new()));
        whole = format!("{whole} {text}");
        if depth == start && text.ends_with(['{', '}', ';', ',', ']']) {
            let whole = whole.trim_matches([' ', '{']).replace("( ", "(").replace(", )", ")");
            found.push((start, whole.replace("(mut self", "(self")));
        } else {
            open = Some((start, whole));
        }
    }
    found
}

/// The public types and what they have, each line led by the item that it is part of.
fn public_items(source: &str, is_public: impl Fn(&str) -> bool) -> Vec<String> {
    const HIDDEN: &str = "#[doc(hidden)]";
    let (mut lines, mut attributes, mut item) = (Vec::new(), String::new(), None);
    for (depth, text) in declarations(source) {
        if depth > 0 {
            let is_shown = |item: &&String| {
                text.starts_with("pub ") || text.starts_with("type ") || item.contains("enum ")
            };
            lines.extend(item.iter().filter(is_shown).map(|item| format!("{item} {{ {text} }}")));
        } else if text.starts_with("#[derive") || text == "#[non_exhaustive]" || text == HIDDEN {
            attributes += &format!(" {text}");
        } else if let Some(path) = text.strip_prefix("pub use ") {
            let names = path.rsplit("::").next().unwrap().trim_matches(['{', '}', ';']).split(',');
            lines.extend(names.filter_map(|name| {
                Some(format!("tokenmill::{}{attributes}", name.split_whitespace().last()?))
            }));
            attributes.clear();
        } else if !text.starts_with('#') {
            let mut words = text.split(|c: char| !c.is_alphanumeric());
            let is_item =
                text.starts_with("pub ") || text.starts_with("impl") && words.any(&is_public);
            // A tuple struct's private fields are left out.
            let is_opaque = text.starts_with("pub struct") && text.matches("pub ").count() == 1;
            let head = text.split_once('(').filter(|_| is_opaque);
            item = is_item.then(|| head.map_or(&*text, |(head, _)| head).to_owned());
            // An inherent `impl` promises nothing by itself.
            let promises = item.iter().filter(|it| it.starts_with("pub ") || it.contains(" for "));
            lines.extend(promises.map(|item| format!("{item}{attributes}")));
            attributes.clear();
        }
    }
    lines
}

#[test]
fn the_public_surface_is_the_listed_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let types = types! {
        Batch Context Delta Device EmbedOptions Error ErrorKind Finish Logits Message Model
        ModelBuilder Quant Reply Request Sequence Stream
    };
    let mut lines = BTreeSet::from_iter(types.iter().map(|(name, traits)| {
        format!("{name}: {}", Vec::from_iter(traits.iter().flatten().copied()).join(" + "))
    }));
    let files = fs::read_dir(root.join("src/library")).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([root.join("src/lib.rs")]).filter(|path| !path.ends_with("mod.rs")) {
        let is_public = |word: &str| types.iter().any(|(name, _)| *name == word);
        lines.extend(public_items(&fs::read_to_string(path).unwrap(), is_public));
    }

    let path = root.join("tests/library/surface.txt");
    if env::var_os("UPDATE_SURFACE").is_some() {
        fs::write(&path, String::from_iter(lines.iter().map(|line| format!("{line}\n")))).unwrap();
    }
    let listed = BTreeSet::from_iter(fs::read_to_string(path).unwrap().lines().map(String::from));
    let [gone, new] = [listed.difference(&lines), lines.difference(&listed)].map(Vec::from_iter);
    assert!(
        gone.is_empty() && new.is_empty(),
        "promised and gone: {gone:#?}\nnot listed: {new:#?}"
    );
}

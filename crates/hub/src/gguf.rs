//! Picks one model from a repository's GGUF files, by their names alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::FetchError;
use crate::name::RepoName;

/// A file's name without `.gguf` and any `-00001-of-00003`.
pub(crate) fn stem(file: &str) -> Option<&str> {
    split(file).map(|(stem, _)| stem)
}

/// The stem, and the number of parts if the name is that of a part.
fn split(file: &str) -> Option<(&str, Option<u32>)> {
    let (whole, _) = file.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gguf"))?;
    let number = |digits: &str| digits.parse().ok().filter(|&n: &u32| digits.len() == 5 && n > 0);
    let part = || {
        let (rest, count) = whole.rsplit_once("-of-")?;
        let (stem, index) = rest.rsplit_once('-')?;
        number(index).and(number(count)).map(|count| (stem, Some(count)))
    };
    part().or(Some((whole, None)))
}

struct Model<'a> {
    stem: &'a str,
    quant: Option<String>,
    file: &'a str,
    parts: Option<u32>,
}

/// The files of the one model that `repo` means, in order.
pub(crate) fn choose(repo: &RepoName, files: &BTreeSet<String>) -> Result<Vec<String>, FetchError> {
    let is_whole_file = |tag: &&str| files.contains(*tag) && matches!(split(tag), Some((_, None)));
    // Only its whole name finds a projector.
    if let Some(file) = repo.tag.filter(is_whole_file) {
        return Ok(vec![file.into()]);
    }
    let all = models(files);
    if all.is_empty() {
        return Err(repo.tag.map_or(FetchError::NoModel, |tag| FetchError::NoGguf(tag.into())));
    }
    let fitting = match repo.tag {
        Some(tag) => matching(&all, tag),
        None => all.iter().collect(),
    };
    match fitting[..] {
        [model] => parts(model, files),
        [] => Err(FetchError::UnknownTag {
            tag: repo.tag.unwrap_or_default().into(),
            choices: all.iter().map(|model| choice(repo, model, &all)).collect(),
        }),
        _ => Err(FetchError::Ambiguous {
            choices: fitting.iter().map(|model| choice(repo, model, &all)).collect(),
        }),
    }
}

pub(crate) fn is_projector(file: &str) -> bool {
    stem(file).is_some_and(|stem| stem.to_ascii_lowercase().contains("mmproj"))
}

/// The projector that loses nothing and is no larger than it must be.
pub(crate) fn projector(files: &BTreeSet<String>) -> Option<String> {
    let rank = |file: &&String| {
        let quant = stem(file).and_then(quant);
        let best_first = ["F16", "BF16", "F32", "Q8_0"];
        best_first.iter().position(|it| Some(*it) == quant.as_deref()).unwrap_or(usize::MAX)
    };
    files.iter().filter(|file| is_projector(file)).min_by_key(rank).cloned()
}

/// For each model and projector among `files`, a tag that means it whatever else the repository has.
pub(crate) fn tags(files: &BTreeSet<String>) -> Vec<String> {
    let tag = |model: Model| match model.parts {
        Some(_) => format!("{}.gguf", model.stem),
        None => model.file.into(),
    };
    let projectors = files.iter().filter(|file| is_projector(file)).cloned();
    models(files).into_iter().map(tag).chain(projectors).collect()
}

fn models(files: &BTreeSet<String>) -> Vec<Model<'_>> {
    let mut models = BTreeMap::new();
    for file in files {
        let Some((stem, parts)) = split(file) else { continue };
        let (quant, lower) = (quant(stem), stem.to_ascii_lowercase());
        // Vision projectors and importance matrices are GGUF files too.
        let is_companion = is_projector(file) || (lower.contains("imatrix") && quant.is_none());
        // Of a model that is there both whole and split, the whole file is taken.
        if !is_companion && (parts.is_none() || !models.contains_key(stem)) {
            models.insert(stem, Model { stem, quant, file, parts });
        }
    }
    models.into_values().collect()
}

/// The last word of a path that names a weight type, in capitals.
fn quant(stem: &str) -> Option<String> {
    let is_type = |word: &&str| {
        let digits = |prefix| word.strip_prefix(prefix).and_then(|rest| rest.split('_').next());
        let is_number = |digits: &str| digits.parse::<u8>().is_ok();
        ["Q", "IQ", "TQ", "F", "FP", "BF", "MXFP", "NVFP"]
            .into_iter()
            .filter_map(digits)
            .any(is_number)
    };
    stem.to_ascii_uppercase().rsplit(['-', '.', '/']).find_map(|word| {
        let after_underscores = word.match_indices('_').map(|(at, _)| &word[at + 1..]);
        std::iter::once(word).chain(after_underscores).find(is_type).map(str::to_owned)
    })
}

/// A tag is a file's name, a weight type, or a longer ending such as `UD-Q4_K_XL`.
fn matching<'a>(all: &'a [Model<'a>], tag: &str) -> Vec<&'a Model<'a>> {
    let tag = stem(tag).unwrap_or(tag).to_ascii_uppercase();
    let rules: [&dyn Fn(&Model) -> bool; 3] = [
        &|model| model.stem.eq_ignore_ascii_case(&tag),
        &|model| model.quant.as_ref() == Some(&tag),
        &|model| {
            let stem = model.stem.to_ascii_uppercase();
            stem.strip_suffix(&tag).is_some_and(|start| start.ends_with(['-', '.', '/']))
        },
    ];
    let fitting = rules.map(|rule| Vec::from_iter(all.iter().filter(|model| rule(model))));
    fitting.into_iter().find(|models| !models.is_empty()).unwrap_or_default()
}

/// What to type to get `model`.
fn choice(repo: &RepoName, model: &Model, all: &[Model]) -> String {
    let unique = model.quant.as_deref().filter(|quant| matching(all, quant).len() == 1);
    format!("{}:{}", repo.id, unique.unwrap_or(model.stem))
}

fn parts(model: &Model, files: &BTreeSet<String>) -> Result<Vec<String>, FetchError> {
    let Some(count) = model.parts else { return Ok(vec![model.file.into()]) };
    (1..=count)
        .map(|index| format!("{}-{index:05}-of-{count:05}.gguf", model.stem))
        .map(
            |part| {
                if files.contains(&part) { Ok(part) } else { Err(FetchError::MissingFile(part)) }
            },
        )
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 14] = [
        "README.md",
        "m-BF16.gguf",
        "m-IQ4_XS.gguf",
        "m-Q4_0_4_4.gguf",
        "m-Q4_K_M.gguf",
        "m-UD-Q4_K_XL.gguf",
        "m.q5_k_s-imat.gguf",
        "m_q2_k.gguf",
        "Q8_0/m-00001-of-00002.gguf",
        "Q8_0/m-00002-of-00002.gguf",
        "Q6_K/m-Q6_K-00002-of-00002.gguf",
        "mmproj-m-F16.gguf",
        "mmproj-m-BF16.gguf",
        "imatrix.gguf",
    ];

    fn pick(files: &[&str], tag: Option<&str>) -> Result<Vec<String>, FetchError> {
        let repo = RepoName { id: "o/r", tag, is_adapter: false };
        choose(&repo, &files.iter().map(|&file| file.into()).collect())
    }

    #[test]
    fn a_tag_picks_its_files_in_any_case() {
        for (tag, expected) in [
            ("bf16", 1..2),
            ("Q4_k_m", 4..5),
            ("m-Q4_K_M.gguf", 4..5),
            ("Q4_K_XL", 5..6),
            ("UD-Q4_K_XL", 5..6),
            ("Q5_K_S", 6..7),
            ("Q2_K", 7..8),
            ("q8_0", 8..10),
            ("mmproj-m-F16.gguf", 11..12),
        ] {
            assert_eq!(pick(&FILES, Some(tag)).unwrap(), FILES[expected], "{tag}");
        }
    }

    #[test]
    fn a_piece_of_a_tag_or_a_projector_is_no_match() {
        for tag in ["F16", "Q4_K", "Q4_0", "Q4_XS", "K_M", "mmproj-m-F16", ""] {
            let message = pick(&FILES, Some(tag)).unwrap_err().to_string();
            assert!(message.contains("has no") && message.contains("o/r:Q4_K_M"), "{message}");
        }
    }

    #[test]
    fn a_missing_part_is_named() {
        let message = pick(&FILES, Some("Q6_K")).unwrap_err().to_string();
        assert!(message.contains("m-Q6_K-00001-of-00002.gguf"), "{message}");
    }

    #[test]
    fn without_a_tag_the_only_model_is_taken() {
        let files = ["m.gguf", "m-00001-of-00001.gguf", "mmproj.gguf", "imatrix.gguf"];
        assert_eq!(pick(&files, None).unwrap(), ["m.gguf"]);
    }

    #[test]
    fn every_choice_offered_picks_one_model() {
        let files = ["a-Q4_0.gguf", "b-Q4_0.gguf", "b-Q8_0.gguf", "plain.gguf"];
        assert!(matches!(pick(&files, Some("Q4_0")), Err(FetchError::Ambiguous { .. })));
        let Err(FetchError::Ambiguous { choices }) = pick(&files, None) else { panic!() };
        assert_eq!(choices, ["o/r:a-Q4_0", "o/r:b-Q4_0", "o/r:Q8_0", "o/r:plain"]);
        for (choice, file) in choices.iter().zip(files) {
            assert_eq!(pick(&files, choice.strip_prefix("o/r:")).unwrap(), [file]);
        }
    }
}

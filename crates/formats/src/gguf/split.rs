//! Models split over files named `NAME-00001-of-00003.gguf`.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Metadata;
use crate::error::{FormatError, Result};

/// A file's place in a model, counting from 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Part {
    pub number: u64,
    pub count: u64,
}

impl Part {
    /// A file that is not split is part 1 of 1.
    pub fn from_metadata(metadata: &Metadata, path: &Path) -> Result<Self> {
        let read =
            |key| metadata.uint(key).map_err(|error| FormatError::invalid(path, error.to_string()));
        let index = read("split.no")?.unwrap_or(0);
        // Merging a split model leaves a count of 0 behind.
        let count = read("split.count")?.unwrap_or(1).max(1);
        if index >= count {
            let problem = format!("key `split.no` is {index}, but `split.count` is {count}");
            return Err(FormatError::invalid(path, problem));
        }
        Ok(Self { number: index + 1, count })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {} of {}", self.number, self.count)
    }
}

/// The path of one part, from which the others follow.
pub(super) struct SplitName<'a> {
    path: &'a Path,
    model: &'a str,
    pub part: Part,
}

impl<'a> SplitName<'a> {
    pub fn parse(path: &'a Path) -> Option<Self> {
        let stem = path.file_name()?.to_str()?.strip_suffix(".gguf")?;
        let (rest, count) = stem.rsplit_once("-of-")?;
        let (model, number) = rest.rsplit_once('-')?;
        let five_digits = |digits: &str| digits.parse().ok().filter(|_| digits.len() == 5);
        let part = Part { number: five_digits(number)?, count: five_digits(count)? };
        Some(Self { path, model, part })
    }

    pub fn sibling(&self, number: u64) -> PathBuf {
        let (model, count) = (self.model, self.part.count);
        self.path.with_file_name(format!("{model}-{number:05}-of-{count:05}.gguf"))
    }
}

//! Parsers for the kinds of value that many flags take. Each error says what to give instead.

use std::env;
use std::num::NonZeroUsize;
use std::time::Duration;

use bytesize::ByteSize;

/// Expands `~/`, which a shell leaves as it is after `=`, in a variable or in a file.
pub fn in_home(path: &str) -> String {
    let expanded = path.strip_prefix("~/").and_then(|rest| Some(env::home_dir()?.join(rest)));
    expanded.map_or_else(|| path.into(), |path| path.to_string_lossy().into())
}

pub fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().map(NonZeroUsize::get).map_err(|_| "give a whole number of at least 1")
}

pub fn one_to(most: usize) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let count = at_least_one(text).ok().filter(|&count| count <= most);
        count.ok_or_else(|| format!("give a whole number from 1 to {most}"))
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size such as 24MiB, 2GB or 1.5GiB, or bytes")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, 0 or more")
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn sizes_have_binary_or_decimal_units_or_none() {
        let sizes = ["24MiB", "2GB", "1.5GiB", "24 mib", "4097"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [24 << 20, 2_000_000_000, 3 << 29, 24 << 20, 4097]);
        for text in ["", "-1GB", "MiB", "NaN", "1.2.3GB", "50%"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}

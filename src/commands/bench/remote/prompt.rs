//! Prompts of a known length, without a tokenizer.

use std::sync::LazyLock;

/// After a space, each is one token in the usual vocabularies.
const COMMON_WORDS: &str = "\
    air area art back bank bed black blue board body book box boy call car care case change child \
    city class cold cost country cut dark day deep dog door early earth end eye face fact family \
    field find fire food force form free friend full game girl good great green ground group half \
    hand hard head heart help high home hour house idea job key kind king land large law level life \
    light line list long love low market mind money month morning music name new night north note \
    number office old open order page paper part people place plan play point power price red rest \
    river road room run school sea short side small sound south space star state story street sun \
    table team time town tree voice wall water way week white wind word work world year young";

static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| COMMON_WORDS.split(' ').collect());

/// Random words, each after a space, so that two prompts share no prefix worth caching.
pub fn words(count: usize) -> String {
    (0..count).flat_map(|_| [" ", WORDS[fastrand::usize(..WORDS.len())]]).collect()
}

//! Tells the control markers that a template wrote from those that a client typed.
//!
//! Escaping the client's text cannot work: a template may trim, split or join strings until a
//! marker appears that was in none of them. So the client's text is left alone and the template's
//! is tagged. Before compiling, the first character of each marker in the template is swapped for
//! a private-use character that occurs nowhere in the conversation. After rendering it is swapped
//! back, and only those places may become control tokens.
//!
//! Some templates assemble markers, as in `'<|' + role + '|>'`. Both ends are then tagged, and the
//! result counts if the middle is a standard role, a number or one of the template's own strings.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

use super::PromptError;

const ROLES: [&str; 7] =
    ["system", "developer", "user", "assistant", "tool", "function", "ipython"];

/// Unicode's two private-use planes. No string operation turns other characters into these.
const TAGS: std::ops::RangeInclusive<char> = '\u{F0000}'..='\u{10FFFF}';

/// Where `format` inserts a value, which is as good as the end of a literal.
const PLACEHOLDERS: [&str; 3] = ["{}", "%s", "%d"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Whole,
    Opening,
    Closing,
}

/// A marker, or one end of a marker, in a template's own text.
type Piece = (Kind, String);

/// The markers of one template. Functions that take `tags` expect one for each piece, in order.
pub struct Markers {
    searcher: AhoCorasick,
    pieces: Vec<Piece>,
    /// The template's strings that it may put in the middle of a marker, in lower case.
    middles: HashSet<String>,
    /// Private-use characters in the template, which cannot serve as tags.
    taken: HashSet<char>,
}

impl Markers {
    pub fn new(markers: &[String], texts: &[&str]) -> Result<Self, PromptError> {
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(markers);
        let searcher = searcher.map_err(|error| PromptError::InvalidTemplate(error.to_string()))?;
        let whole = texts.iter().flat_map(|&text| {
            searcher.find_iter(text).map(|found| (Kind::Whole, text[found.range()].to_owned()))
        });
        let mut pieces: BTreeSet<Piece> = whole.collect();

        let fragments = || texts.iter().flat_map(|text| fragments(text).map(|range| &text[range]));
        let longest = markers.iter().map(String::len).max().unwrap_or(0);
        let (mut endings, mut beginnings) = (HashSet::new(), HashSet::new());
        for text in fragments() {
            for length in 1..=longest.min(text.len()) {
                endings.extend(text.get(text.len() - length..));
                beginnings.extend(text.get(..length));
            }
        }
        let words: HashSet<_> = texts.iter().map(|text| text.to_lowercase()).collect();
        let mut middles = HashSet::new();
        for marker in markers {
            let cuts = || marker.char_indices().skip(1).map(|(cut, _)| cut);
            for start in cuts().filter(|&start| endings.contains(&marker[..start])) {
                for end in cuts().filter(|&end| end >= start && beginnings.contains(&marker[end..]))
                {
                    let middle = marker[start..end].to_lowercase();
                    if is_always_allowed(&middle) || words.contains(&middle) {
                        pieces.insert((Kind::Opening, marker[..start].into()));
                        pieces.insert((Kind::Closing, marker[end..].into()));
                        middles.insert(middle);
                    }
                }
            }
        }
        let taken = private_characters(texts).collect();
        Ok(Self { searcher, pieces: pieces.into_iter().collect(), middles, taken })
    }

    /// Picks the first tags that occur neither in the template nor in the client's strings.
    pub fn choose_tags(&self, typed: &[&str]) -> Result<Vec<char>, PromptError> {
        let typed: HashSet<_> = private_characters(typed).collect();
        let free = TAGS.filter(|tag| !typed.contains(tag) && !self.taken.contains(tag));
        let tags: Vec<_> = free.take(self.pieces.len()).collect();
        if tags.len() < self.pieces.len() {
            let problem = "it uses nearly every character of Unicode's private-use planes";
            return Err(PromptError::InvalidConversation(problem.into()));
        }
        Ok(tags)
    }

    /// Tags the markers in one of the template's texts.
    pub fn tag(&self, text: &str, tags: &[char]) -> String {
        let tag_of = |kind, range: Range<usize>| {
            let piece = (kind, text.get(range.clone())?);
            let index = self.pieces.binary_search_by(|(kind, text)| (*kind, &**text).cmp(&piece));
            Some((range, tags[index.ok()?]))
        };
        let whole =
            self.searcher.find_iter(text).filter_map(|found| tag_of(Kind::Whole, found.range()));
        let ends = fragments(text).flat_map(|Range { start, end }| {
            let lengths = (1..=self.searcher.max_pattern_len().min(end - start)).rev();
            let candidates = lengths.flat_map(move |length| {
                [(Kind::Opening, end - length..end), (Kind::Closing, start..start + length)]
            });
            candidates.filter_map(|(kind, range)| tag_of(kind, range))
        });
        // The end and the tag of each place, by its start. Of two that overlap, the first found stays.
        let mut places = BTreeMap::new();
        for (range, tag) in whole.chain(ends) {
            if places.range(..range.end).next_back().is_none_or(|(_, &(end, _))| end <= range.start)
            {
                places.insert(range.start, (range.end, tag));
            }
        }
        let tagged = |(at, character)| places.get(&at).map_or(character, |&(_, tag)| tag);
        text.char_indices().map(tagged).collect()
    }

    /// Removes the tags from a rendering, and returns it with the places of the template's markers.
    pub fn untag(
        &self,
        tagged: &str,
        tags: &[char],
        typed: &[&str],
    ) -> (String, Vec<Range<usize>>) {
        let mut text = String::with_capacity(tagged.len());
        let mut places = Vec::new();
        for character in tagged.chars() {
            match TAGS.contains(&character).then(|| tags.binary_search(&character)) {
                Some(Ok(index)) => {
                    let (kind, piece) = &self.pieces[index];
                    places.push((*kind, text.len()..text.len() + piece.len(), piece));
                    text.extend(piece.chars().next());
                }
                _ => text.push(character),
            }
        }
        // The template may have cut a piece short.
        places.retain(|(_, range, piece)| text.get(range.clone()) == Some(piece));

        let own_middles = self.untyped_middles(typed);
        let mut trusted: Vec<Range<usize>> = Vec::new();
        for (index, (kind, range, _)) in places.iter().enumerate() {
            let place = match (kind, places.get(index + 1)) {
                (Kind::Whole, _) => range.clone(),
                (Kind::Opening, Some((Kind::Closing, closing, _))) => {
                    let middle = text.get(range.end..closing.start).map(str::to_lowercase);
                    if !middle.is_some_and(|middle| own_middles.contains(middle.as_str())) {
                        continue;
                    }
                    range.start..closing.end
                }
                _ => continue,
            };
            if trusted.last().is_none_or(|last| last.end <= place.start) {
                trusted.push(place);
            }
        }
        (text, trusted)
    }

    /// A string of the template's that the client typed as well could have come from either.
    fn untyped_middles(&self, typed: &[&str]) -> HashSet<&str> {
        let short = typed.iter().map(|text| text.trim());
        let short = short.filter(|text| text.len() <= self.searcher.max_pattern_len());
        let typed: HashSet<_> = short.map(str::to_ascii_lowercase).collect();
        let middles = self.middles.iter().map(String::as_str);
        middles.filter(|middle| is_always_allowed(middle) || !typed.contains(*middle)).collect()
    }
}

/// A standard role, a number or nothing.
fn is_always_allowed(middle: &str) -> bool {
    ROLES.contains(&middle) || middle.bytes().all(|byte| byte.is_ascii_digit())
}

/// The stretches of `text` between placeholders.
fn fragments(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut gaps: Vec<_> = PLACEHOLDERS
        .iter()
        .flat_map(|placeholder| text.match_indices(placeholder))
        .map(|(at, placeholder)| (at, at + placeholder.len()))
        .chain([(text.len(), text.len())])
        .collect();
    gaps.sort_unstable();
    gaps.into_iter().scan(0, |start, (end, next)| Some(std::mem::replace(start, next)..end))
}

fn private_characters(texts: &[&str]) -> impl Iterator<Item = char> {
    texts.iter().flat_map(|text| text.chars()).filter(|character| TAGS.contains(character))
}

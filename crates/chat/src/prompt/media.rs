//! Pictures, video and sound in a conversation.
//!
//! A message's text holds a random stand-in for each, so whatever joins, moves or rewraps messages
//! moves their media with them. Only the template sees lists of parts.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};
use tokenmill_media::Modality;

use super::Message;

/// Unicode's object replacement character, at both ends of a stand-in.
const EDGE: char = '\u{FFFC}';
const STAND_IN_BYTES: usize = 32 + 2 * EDGE.len_utf8();

/// One file, as it was sent.
#[derive(Clone, PartialEq)]
pub struct Media {
    pub modality: Modality,
    pub bytes: Arc<[u8]>,
    /// What errors call it, such as its place in the request.
    pub name: String,
    /// Spend few tokens on it.
    pub is_low_detail: bool,
    stand_in: String,
    /// What the model's template writes for it. The generator fills this in.
    pub(crate) marker: String,
}

impl Media {
    pub fn new(modality: Modality, bytes: impl Into<Arc<[u8]>>, name: impl Into<String>) -> Self {
        let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
        Self {
            modality,
            bytes: bytes.into(),
            name: name.into(),
            is_low_detail: false,
            stand_in: format!("{EDGE}{high:016x}{low:016x}{EDGE}"),
            marker: String::new(),
        }
    }

    /// The text to put in a message's content, where this belongs.
    pub fn stand_in(&self) -> &str {
        &self.stand_in
    }
}

impl fmt::Debug for Media {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Media({:?}, {} bytes)", self.modality, self.bytes.len())
    }
}

/// The bytes of a text that stand for the media with this index.
pub(crate) type Place = (Range<usize>, usize);

pub(super) struct StandIns<'a> {
    media: &'a [Media],
    indices: HashMap<&'a str, usize>,
}

impl<'a> StandIns<'a> {
    pub fn new(media: &'a [Media]) -> Self {
        Self { media, indices: media.iter().map(Media::stand_in).zip(0..).collect() }
    }

    pub fn find(&self, text: &str) -> Vec<Place> {
        let ranges = text.match_indices(EDGE).map(|(start, _)| start..start + STAND_IN_BYTES);
        ranges.filter_map(|at| Some((at.clone(), *self.indices.get(text.get(at)?)?))).collect()
    }

    /// The media that messages name, in order.
    pub fn named_in(&self, messages: &[Message]) -> Vec<usize> {
        let texts = messages.iter().filter_map(|message| message.content.as_deref());
        texts.flat_map(|text| self.find(text)).map(|(_, index)| index).collect()
    }

    /// Turns the content into transformers' list of parts if it has media that `is_part`, or
    /// `always`. Other media keep their stand-ins.
    pub fn make_parts(&self, message: &mut Message, is_part: fn(Modality) -> bool, always: bool) {
        let mut places = self.find(message.content.as_deref().unwrap_or_default());
        places.retain(|&(_, index)| is_part(self.media[index].modality));
        let Some(text) = message.content.take_if(|_| always || !places.is_empty()) else { return };
        let text_part = |text: &str| json!({"type": "text", "text": text});
        let (mut parts, mut start) = (Vec::new(), 0);
        for (place, index) in places {
            parts.extend((start < place.start).then(|| text_part(&text[start..place.start])));
            let kind = match self.media[index].modality {
                Modality::Image => "image",
                Modality::Video => "video",
                Modality::Audio => "audio",
            };
            // Some templates look for the key rather than the type.
            parts.push(json!({"type": kind, kind: ""}));
            start = place.end;
        }
        parts.extend((start < text.len() || parts.is_empty()).then(|| text_part(&text[start..])));
        message.extra.insert("content".into(), Value::Array(parts));
    }

    /// Where a rendering has the media `named`, as stand-ins or as markers that the template wrote
    /// at `trusted`. Fails with the first that is missing, or the last if there are too many.
    pub fn locate(
        &self,
        text: &str,
        trusted: &[Range<usize>],
        named: &[usize],
    ) -> Result<Vec<Place>, usize> {
        let mut markers = Vec::from_iter(named.iter().map(|&it| self.media[it].marker.as_str()));
        markers.sort_unstable();
        markers.dedup();
        let written = trusted.iter().filter_map(|&Range { start, .. }| {
            let marker = markers.iter().find(|&marker| text[start..].starts_with(marker))?;
            Some(start..start + marker.len())
        });
        let mut found = Vec::from_iter(written.chain(self.find(text).into_iter().map(|it| it.0)));
        found.sort_by_key(|place| place.start);
        let (mut found, mut places) = (found.into_iter(), Vec::<Place>::new());
        for &index in named {
            let Media { marker, stand_in, .. } = &self.media[index];
            let fits = |place: &Range<usize>| {
                [marker, stand_in].iter().any(|&own| *own == text[place.clone()])
                    && places.last().is_none_or(|(last, _)| last.end <= place.start)
            };
            places.push((found.next().filter(fits).ok_or(index)?, index));
        }
        match named.last() {
            Some(&last) if found.next().is_some() => Err(last),
            _ => Ok(places),
        }
    }
}

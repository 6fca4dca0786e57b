//! A format and thinking markers, joined to one model's vocabulary.

use std::sync::Arc;

use tokenmill_tokenizer::Tokenizer;

use crate::format::{ANALYSIS_CHANNEL, Format, Layout, Notation, Part, Thinking, spell};

/// How one model writes calls and thinking. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Syntax {
    pub format: &'static Format,
    pub thinking: Option<&'static Thinking>,
    markers: Arc<[KnownMarker]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KnownMarker {
    pub text: &'static str,
    /// Set if only this control token is the marker, and the same text in other tokens is not.
    pub control: Option<u32>,
}

/// Where the prompt leaves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At the start of its turn, free to think first. With channels, a header comes next.
    Turn,
    /// Inside thinking that the prompt opened.
    Thinking,
    /// In the answer: the prompt closed thinking, or the model continues a message.
    Answer,
}

impl Syntax {
    /// A format with channels brings its own thinking.
    pub fn new(
        format: &'static Format,
        thinking: Option<&'static Thinking>,
        tokenizer: &Tokenizer,
    ) -> Self {
        let thinking = if format.channels().is_some() { Some(&ANALYSIS_CHANNEL) } else { thinking };
        let mut markers = Vec::new();
        // The generic format is taught in a message, whose text never becomes a control token.
        let calls = call_markers(format).into_iter().map(|text| (text, !format.is_generic()));
        let thoughts = thinking.into_iter().flat_map(|it| markers_of(it.open).chain([it.close]));
        for (text, may_be_control) in calls.chain(thoughts.map(|text| (text, true))) {
            if markers.iter().all(|known: &KnownMarker| known.text != text) {
                let control = token(text, tokenizer);
                let control = control.filter(|&id| may_be_control && tokenizer.is_control(id));
                markers.push(KnownMarker { text, control });
            }
        }
        Self { format, thinking, markers: markers.into() }
    }

    /// The control token that alone counts as this marker. With `None` the marker is its text,
    /// in whatever tokens.
    pub fn control_token(&self, marker: &str) -> Option<u32> {
        self.markers.iter().find(|known| known.text == marker)?.control
    }

    pub(crate) fn markers(&self) -> &[KnownMarker] {
        &self.markers
    }

    /// The model's end tokens, with those that follow a call and without one that only ends a
    /// channel.
    pub fn end_tokens(&self, tokenizer: &Tokenizer) -> Vec<u32> {
        let mut ids = tokenizer.end_tokens().to_vec();
        ids.extend(self.format.ends.iter().filter_map(|text| token(text, tokenizer)));
        let channel_end = self.format.channels().and_then(|it| token(it.end, tokenizer));
        ids.retain(|&id| Some(id) != channel_end);
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Where a prompt that ends with the template's generation prompt leaves the model. Only its
    /// very end counts, so a marker typed in a message changes nothing.
    pub fn start(&self, prompt: &str) -> Start {
        let ends_with = |layout| prompt.trim_end().ends_with(opening_text(layout).as_str());
        match (self.thinking, self.format.channels()) {
            (Some(thinking), _) if ends_with(thinking.open) => Start::Thinking,
            (_, Some(channels)) if ends_with(channels.answer) => Start::Answer,
            (Some(thinking), None) if prompt.trim_end().ends_with(thinking.close) => Start::Answer,
            _ => Start::Turn,
        }
    }

    /// The same for a prompt that may stop inside a message: a continued one, or raw text.
    pub fn start_within(&self, prompt: &str, tokenizer: &Tokenizer) -> Start {
        let Some(thinking) = self.thinking else { return Start::Answer };
        let open = opening_text(thinking.open);
        // A control marker after the opening shows that its message has ended.
        let is_open = |rest: &str| {
            !rest.contains(thinking.close)
                && !tokenizer.control_markers().iter().any(|marker| rest.contains(marker))
        };
        if prompt.rsplit_once(&open).is_some_and(|(_, rest)| is_open(rest)) {
            return Start::Thinking;
        }
        let before_header = self.format.channels().is_some_and(|channels| {
            prompt.ends_with(&opening_text(channels.start)) || prompt.ends_with(channels.end)
        });
        if before_header { Start::Turn } else { Start::Answer }
    }
}

fn opening_text(layout: Layout) -> String {
    spell(layout, "", "", "").trim_end().into()
}

/// The id of the one token that spells `text`.
fn token(text: &str, tokenizer: &Tokenizer) -> Option<u32> {
    let ids = tokenizer.encode(text, false).ok()?;
    ids.into_iter().find(|&id| tokenizer.token_bytes(id) == text.as_bytes())
}

fn call_markers(format: &Format) -> Vec<&'static str> {
    let mut layouts = [format.layouts, format.slips, &[format.opening, format.closing]].concat();
    let mut markers = format.ends.to_vec();
    if let Some(channels) = format.channels() {
        layouts.extend([channels.start, channels.answer, channels.preamble, channels.json_answer]);
        markers.push(channels.end);
    }
    if let Notation::BareKeys { quote } = format.notation {
        markers.push(quote);
    }
    markers.extend(layouts.into_iter().flat_map(markers_of));
    markers
}

fn markers_of(layout: Layout) -> impl Iterator<Item = &'static str> {
    layout.iter().filter_map(|part| match part {
        Part::Marker(text) => Some(*text),
        _ => None,
    })
}

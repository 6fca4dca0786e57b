//! From a rendered conversation with media to tokens.

use std::ops::Range;
use std::sync::Arc;

use serde_json::{Map, Value};
use tokenmill_media::{Bitmap, Chunk, Encoder, MediaError, Modality, Piece};
use tokenmill_tokenizer::Tokenizer;

use super::error::{GenerateError, ensure};
use crate::prompt::{Conversation, EncodedPrompt, Media, RenderedPrompt};

/// In one conversation.
pub const MAX_MEDIA_PARTS: usize = 512;

const NOUNS: [(Modality, &str); 3] =
    [(Modality::Image, "images"), (Modality::Video, "video"), (Modality::Audio, "audio")];

/// A chunk in a prompt.
pub(super) struct Placed {
    pub start: usize,
    pub chunk: Chunk,
    /// Of the file that it is from.
    pub name: Arc<str>,
}

#[derive(Default)]
pub(super) struct Layout {
    pub chunks: Vec<Placed>,
    /// For each file, its tokens from the first chunk to the last.
    extents: Vec<Range<usize>>,
}

impl Layout {
    /// Whether the prompt's first `len` tokens end inside a file.
    pub fn cuts_media(&self, len: usize) -> bool {
        let next = self.extents.partition_point(|extent| extent.end <= len);
        self.extents.get(next).is_some_and(|extent| extent.start < len)
    }

    pub fn tokens_of(&self, modality: Modality) -> usize {
        let chunks = self.chunks.iter().map(|placed| &placed.chunk);
        chunks.filter(|chunk| chunk.modality == modality).map(|chunk| chunk.tokens).sum()
    }
}

/// What the model's template writes for a file of this kind, or else what the model takes.
pub(super) fn marker(encoder: Option<&Encoder>, modality: Modality) -> Result<&str, MediaError> {
    let marker = |modality| encoder?.processor().marker(modality);
    marker(modality).ok_or_else(|| {
        let taken = Vec::from_iter(NOUNS.iter().filter(|it| marker(it.0).is_some()).map(|it| it.1));
        let taken = match taken.split_last() {
            None => "only text".into(),
            Some((last, rest)) => format!("{} and {last}", [&["text"], rest].concat().join(", ")),
        };
        let given: String = NOUNS.iter().filter(|it| it.0 == modality).map(|it| it.1).collect();
        MediaError::Invalid(format!("this model takes {taken}, not {given}"))
    })
}

/// Checks a conversation's media settings, even if it has no media, and gives each file its marker.
pub(super) fn prepare(
    encoder: Option<&Encoder>,
    conversation: &mut Conversation,
) -> Result<(), GenerateError> {
    for media in &mut conversation.media {
        let marker = marker(encoder, media.modality);
        media.marker = marker.map_err(|error| blame(&media.name, error))?.into();
    }
    let checked = match (encoder, &conversation.media_settings) {
        (_, settings) if settings.is_empty() => Ok(()),
        (Some(it), settings) => it.processor().options(settings, it.limits()).map(drop),
        (None, _) => Err(MediaError::Option("this model takes only text".into())),
    };
    checked.map_err(GenerateError::MediaSettings)
}

pub(super) struct Expander<'a> {
    pub encoder: &'a Encoder,
    pub tokenizer: &'a Tokenizer,
    pub settings: &'a Map<String, Value>,
    pub context: usize,
}

impl Expander<'_> {
    /// Replaces each file's marker with the processor's pieces. Nothing is resized or encoded yet.
    pub fn expand(
        &self,
        rendered: &RenderedPrompt,
        media: &[Media],
    ) -> Result<(EncodedPrompt, Layout), GenerateError> {
        let expected = format_args!("a conversation with at most {MAX_MEDIA_PARTS} media parts");
        ensure(rendered.media().len() <= MAX_MEDIA_PARTS, "prompt", expected)?;
        let mut prompt = EncodedPrompt { text: String::new(), tokens: Vec::new() };
        let (mut layout, mut run, mut copied) = (Layout::default(), RenderedPrompt::default(), 0);
        for (place, index) in rendered.media() {
            if prompt.tokens.len() > self.context {
                let (tokens, context) = (prompt.tokens.len(), self.context);
                return Err(GenerateError::FarTooLong { tokens, context });
            }
            run.push_part_of(rendered, copied..place.start);
            copied = place.end;
            let (name, first) = (Arc::<str>::from(&*media[*index].name), layout.chunks.len());
            let pieces = self.pieces(&media[*index]).map_err(|error| blame(&name, error))?;
            for piece in pieces {
                match piece {
                    Piece::Text(text) => run.push_trusted(&text),
                    Piece::Chunk(chunk) => {
                        self.append(std::mem::take(&mut run), &mut prompt)?;
                        let (start, id) = (prompt.tokens.len(), chunk.placeholder);
                        let spelling = String::from_utf8_lossy(self.tokenizer.token_bytes(id));
                        prompt.text += &spelling.repeat(chunk.tokens);
                        prompt.tokens.resize(start + chunk.tokens, id);
                        layout.chunks.push(Placed { start, chunk, name: Arc::clone(&name) });
                    }
                }
            }
            layout.extents.extend(layout.chunks.get(first).map(|it| it.start..prompt.tokens.len()));
        }
        run.push_part_of(rendered, copied..rendered.text().len());
        self.append(run, &mut prompt)?;
        Ok((prompt, layout))
    }

    fn pieces(&self, media: &Media) -> Result<Vec<Piece>, MediaError> {
        let (processor, limits) = (self.encoder.processor(), self.encoder.limits());
        let options = processor.options(self.settings, limits)?;
        let options = if media.is_low_detail { options.low_detail() } else { options };
        let bitmap = Bitmap::decode(media.modality, Arc::clone(&media.bytes), limits)?;
        processor.pieces(&bitmap, &options)
    }

    fn append(&self, run: RenderedPrompt, prompt: &mut EncodedPrompt) -> Result<(), GenerateError> {
        let EncodedPrompt { text, tokens } = run.encode(self.tokenizer)?;
        prompt.text += &text;
        prompt.tokens.extend(tokens);
        Ok(())
    }
}

pub(super) fn blame(name: &str, error: MediaError) -> GenerateError {
    match error {
        MediaError::Option(_) => GenerateError::MediaSettings(error),
        _ => GenerateError::Media { name: name.into(), error },
    }
}

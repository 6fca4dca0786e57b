//! The parts of a message's content, and the files that they bring.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tokenmill_chat::prompt::{Media, Modality};
use tokenmill_chat::reply::{Generator, MAX_MEDIA_PARTS};
use utoipa::ToSchema;

use super::unions::TextOrObject;
use super::{borrowed, schemas};
use crate::error::{ApiError, Fault, Step};
use crate::intake::MAX_BODY_WITH_MEDIA_BYTES;
use crate::sources::{self, Sources};

/// The fields of every type of part. A file is a URL, or an object with a `url` or base64 `data`.
#[derive(Deserialize, ToSchema)]
pub struct ContentPart {
    /// Text, `refusal`, `image_url`, `video_url`, `audio_url`, `input_image`, `input_video`,
    /// `input_audio`, `image`, `video` or `audio`.
    pub r#type: String,
    pub text: Option<String>,
    pub refusal: Option<String>,
    #[schema(schema_with = schemas::text_or_object)]
    image_url: Option<TextOrObject>,
    #[schema(schema_with = schemas::text_or_object)]
    video_url: Option<TextOrObject>,
    #[schema(schema_with = schemas::text_or_object)]
    audio_url: Option<TextOrObject>,
    #[schema(schema_with = schemas::text_or_object)]
    input_video: Option<TextOrObject>,
    #[schema(schema_with = schemas::text_or_object)]
    input_audio: Option<TextOrObject>,
    #[schema(schema_with = schemas::text_or_object)]
    image: Option<TextOrObject>,
    #[schema(schema_with = schemas::text_or_object)]
    video: Option<TextOrObject>,
    #[schema(schema_with = schemas::text_or_object)]
    audio: Option<TextOrObject>,
    url: Option<String>,
    /// Base64.
    data: Option<String>,
    /// `low` spends few tokens on a picture. `auto`, `high` and `original` are the model's way.
    detail: Option<String>,
    /// Refused, since the server keeps no files.
    file_id: Option<String>,
}

pub enum Source {
    Url(String),
    Base64(String),
}

/// The files of one request.
pub struct Attachments {
    model: Arc<Generator>,
    sources: Sources,
    pub media: Vec<Media>,
    bytes: usize,
}

/// The kind of file that a part or block of this `type` brings.
pub fn modality(r#type: &str) -> Option<Modality> {
    match r#type {
        "image_url" | "input_image" | "image" => Some(Modality::Image),
        "video_url" | "input_video" | "video" => Some(Modality::Video),
        "audio_url" | "input_audio" | "audio" => Some(Modality::Audio),
        _ => None,
    }
}

/// Whether there is such a part anywhere in `value`.
pub fn has_media(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_media),
        Value::Object(fields) => {
            value["type"].as_str().and_then(modality).is_some() || fields.values().any(has_media)
        }
        _ => false,
    }
}

impl Attachments {
    pub fn new(model: &Arc<Generator>, sources: &Sources) -> Self {
        Self { model: Arc::clone(model), sources: sources.clone(), media: Vec::new(), bytes: 0 }
    }

    /// Gets the file of the part at `path`, which may block, and keeps it.
    pub fn add(
        &mut self,
        modality: Modality,
        path: &str,
        source: impl FnOnce() -> Result<Source, ApiError>,
    ) -> Result<&mut Media, ApiError> {
        let refuse = |problem: String| ApiError::bad_request(path, format!("{path}: {problem}"));
        self.model.check_takes(modality).map_err(|error| refuse(error.to_string()))?;
        if self.media.len() == MAX_MEDIA_PARTS {
            return Err(refuse(format!("a request may have {MAX_MEDIA_PARTS} media parts")));
        }
        let bytes = match source()? {
            Source::Url(url) => self.sources.fetch(&url).map_err(|it| refuse(it.to_string()))?,
            Source::Base64(data) => {
                sources::decode_base64(&data).map_err(|it| refuse(it.to_string()))?
            }
        };
        // A short body can name many large files.
        self.bytes += bytes.len();
        if self.bytes > 4 * MAX_BODY_WITH_MEDIA_BYTES {
            let limit = (4 * MAX_BODY_WITH_MEDIA_BYTES) >> 20;
            return Err(refuse(format!("a request's files may have {limit} MiB in all")));
        }
        let index = self.media.len();
        self.media.push(Media::new(modality, bytes, path));
        Ok(&mut self.media[index])
    }

    /// What stands in a tool's result for a file that the model cannot take.
    pub fn note_if_unread(&self, modality: Modality) -> Option<String> {
        self.model.check_takes(modality).err()?;
        Some(borrowed::left_out(match modality {
            Modality::Image => "an image",
            Modality::Video => "a video",
            Modality::Audio => "audio",
        }))
    }
}

impl ContentPart {
    /// Adds the file of the part at `path` to `files`, and gives its stand-in.
    pub fn attach(
        self,
        modality: Modality,
        path: &str,
        files: &mut Attachments,
    ) -> Result<String, ApiError> {
        let (field, own) = match modality {
            Modality::Image => ("image_url", self.image_url.or(self.image)),
            Modality::Video => ("video_url", self.video_url.or(self.input_video).or(self.video)),
            Modality::Audio => ("audio_url", self.audio_url.or(self.input_audio).or(self.audio)),
        };
        let (mut url, mut data, mut detail) = (self.url, self.data, self.detail);
        match own {
            Some(TextOrObject::Text(text)) => url = Some(text),
            Some(TextOrObject::Object(mut fields)) => {
                let mut take = |name: &str| match fields.swap_remove(name) {
                    Some(Value::String(text)) => Ok(Some(text)),
                    None | Some(Value::Null) => Ok(None),
                    Some(_) => {
                        Err(invalid(path, Fault::TypeError, &format!("a string as `{name}`")))
                    }
                };
                url = take("url")?.or(take(field)?).or(url);
                (data, detail) = (take("data")?.or(data), take("detail")?.or(detail));
            }
            None => {}
        }
        let source = || match (data.filter(|data| !data.is_empty()), url) {
            (Some(data), _) if !data.starts_with("data:") => Ok(Source::Base64(data)),
            (Some(url), _) | (None, Some(url)) => Ok(Source::Url(url)),
            (None, None) if self.file_id.is_some() => {
                Err(ApiError::unsupported(&format!("{path}.file_id"), "`file_id`"))
            }
            (None, None) => Err(invalid(path, Fault::Missing, "a `url` or base64 `data`")),
        };
        let media = files.add(modality, path, source)?;
        media.is_low_detail = match detail.as_deref() {
            None | Some("auto" | "high" | "original") => false,
            Some("low") => true,
            Some(_) => {
                let expected = "a `detail` of auto, low, high or original";
                return Err(invalid(path, Fault::ValueError, expected));
            }
        };
        Ok(media.stand_in().into())
    }
}

/// A 422 for the part at `path`, such as `messages[0].content[1]`.
fn invalid(path: &str, fault: Fault, expected: &str) -> ApiError {
    let steps = path.split(['[', ']', '.']).filter(|step| !step.is_empty());
    let steps = steps.map(|step| step.parse().map_or_else(|_| step.into(), Step::Index));
    ApiError::field(steps, fault, format_args!("must have {expected}"))
}

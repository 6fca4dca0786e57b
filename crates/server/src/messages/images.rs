//! `image` blocks, and their place among a turn's texts.

use serde::Deserialize;
use serde_json::Value;
use tokenmill_chat::prompt::Modality;

use super::history::required;
use crate::error::ApiError;
use crate::parameters;
use crate::wire::parts::Source;
use crate::wire::{AsObject, Attachments};

#[derive(Deserialize)]
struct ImageSource {
    r#type: String,
    data: Option<String>,
    url: Option<String>,
}

/// What a block adds to its message.
pub enum Piece {
    Paragraph(String),
    StandIn(String),
}

/// Adds the picture of the block at `path` to `files`.
pub fn attach(
    source: Option<Value>,
    path: &str,
    files: &mut Attachments,
) -> Result<Piece, ApiError> {
    let read = || {
        let (source, path) = (required(source, path, "source")?, format!("{path}.source"));
        let AsObject(ImageSource { r#type, data, url }) =
            parameters::read_within(&[&path], source)?;
        match r#type.as_str() {
            "base64" => required(data, &path, "data").map(Source::Base64),
            "url" => required(url, &path, "url").map(Source::Url),
            other => Err(ApiError::unsupported(&path, format_args!("`{other}` image sources"))),
        }
    };
    Ok(Piece::StandIn(files.add(Modality::Image, path, read)?.stand_in().into()))
}

/// A blank line parts two texts. Nothing goes beside a picture, as in transformers.
pub fn join(pieces: Vec<Piece>) -> String {
    let (mut whole, mut follows_text) = (String::new(), false);
    for piece in pieces {
        match piece {
            Piece::Paragraph(text) if text.is_empty() => {}
            Piece::Paragraph(text) => {
                whole.extend([if follows_text { "\n\n" } else { "" }, &text]);
                follows_text = true;
            }
            Piece::StandIn(text) => {
                whole += &text;
                follows_text = false;
            }
        }
    }
    whole
}

//! Integer input in OpenAI's cl100k vocabulary, which LangChain sends by default whatever the model.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use tokenmill_chat::pooling::{Item, Place};

use super::errors::Names;
use crate::error::ApiError;
use crate::intake::MAX_BODY_BYTES;
use crate::state::Model;

const ORDINARY_TOKENS: usize = 100_256;

/// Turns every item of ids into its text. LangChain cuts long texts between any two tokens, so bytes
/// that form no character become U+FFFD.
pub fn decode(items: &mut [Item], names: Names) -> Result<(), ApiError> {
    let mut total = 0;
    for (index, item) in items.iter_mut().enumerate() {
        let Item::Tokens(ids) = item else { continue };
        let (name, mut bytes) = (names.of(Place::Item(index)), Vec::new());
        // In pieces, since one id can stand for 128 bytes.
        for piece in ids.chunks(4096) {
            let decoded = tiktoken_rs::cl100k_base_singleton().decode_bytes(piece);
            bytes.extend(decoded.map_err(|error| {
                let message = format!(
                    "{name} has the token id {}, which is not in cl100k. This server reads integer \
                     input as cl100k; send text instead.",
                    error.token,
                );
                ApiError::bad_request(&name, message)
            })?);
            if total + bytes.len() > MAX_BODY_BYTES {
                let message = format!("input decodes to more than {} MiB.", MAX_BODY_BYTES >> 20);
                return Err(ApiError::bad_request("input", message));
            }
        }
        total += bytes.len();
        *item = Item::Text(String::from_utf8_lossy(&bytes).into());
    }
    Ok(())
}

/// The models whose operator has been warned.
#[derive(Default)]
pub struct Suspicions(Mutex<HashSet<String>>);

impl Suspicions {
    /// Ids that are all in range may still be cl100k's, and no test tells for sure. LangChain's
    /// never start with the model's opening token, so such ids get one warning in the log.
    pub fn check(&self, items: &[Item], model: &Model) {
        let opening = model.generator.tokenizer().leading_tokens();
        let limit = model.generator.engine().vocab_size().min(ORDINARY_TOKENS);
        let is_suspect = |item: &Item| {
            matches!(item, Item::Tokens(ids)
                if !ids.is_empty() && (opening.is_empty() || !ids.starts_with(opening))
                    && ids.iter().all(|&id| (id as usize) < limit))
        };
        let is_new =
            || self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(model.id.clone());
        if items.iter().all(is_suspect) && is_new() {
            tracing::warn!(
                "a client sent token ids to embed, and they are read as {}'s own. If it is \
                 LangChain, they are OpenAI's and the embeddings are wrong: give it \
                 check_embedding_ctx_length=False, or start the server with --cl100k-input",
                model.id,
            );
        }
    }
}

//! Reads `tokenizer.json`.

use tokenizers::decoders::DecoderWrapper;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{Encoding, Model as _, ModelWrapper, PostProcessor, Token};

use crate::error::{Result, TokenizerError, catch_panic};
use crate::pipeline::{Model, Steps};
use crate::spelling::Spelling;
use crate::tokenizer::{Description, MAX_VOCABULARY};

pub const FILE: &str = "tokenizer.json";

pub fn parse(json: &str) -> Result<tokenizers::Tokenizer> {
    catch_panic(|| json.trim_start_matches('\u{FEFF}').parse())
        .map_err(|error| TokenizerError::invalid(FILE, error))
}

pub fn describe(parsed: tokenizers::Tokenizer) -> Result<Description> {
    let mut added: Vec<_> = parsed.get_added_tokens_decoder().into_iter().collect();
    added.sort_unstable_by_key(|(id, _)| *id);
    let mut tokens = Vec::new();
    let added_text = added.iter().map(|(id, token)| (token.content.clone(), *id));
    for (text, id) in parsed.get_model().get_vocab().into_iter().chain(added_text) {
        let id = id as usize;
        if id >= MAX_VOCABULARY {
            let problem = format!("{text:?} has id {id}; ids must be below {MAX_VOCABULARY}");
            return Err(TokenizerError::invalid(FILE, problem));
        }
        tokens.resize(tokens.len().max(id + 1), String::new());
        tokens[id] = text;
    }

    let (prefix, suffix) = catch_panic(|| wrapping(&parsed))
        .map_err(|error| TokenizerError::invalid(FILE, format!("post_processor: {error}")))?;
    if let Some(id) = prefix.iter().chain(&suffix).find(|&&id| id as usize >= tokens.len()) {
        let problem = format!("post_processor adds id {id}, which is not in the vocabulary");
        return Err(TokenizerError::invalid(FILE, problem));
    }
    let mut model = parsed.get_model().clone();
    if let ModelWrapper::BPE(bpe) = &mut model {
        // Dropout is for training: it makes the ids random.
        bpe.dropout = None;
    }
    Ok(Description {
        steps: Steps {
            added,
            normalizer: parsed.get_normalizer().cloned(),
            pre_tokenizer: parsed.get_pre_tokenizer().cloned(),
            model: Model::Library(Box::new(model)),
        },
        tokens,
        spelling: spelling(&parsed),
        strips_leading_space: has_decoder(&parsed, |step| match step {
            DecoderWrapper::Strip(strip) => strip.content == ' ' && strip.start > 0,
            DecoderWrapper::Metaspace(mark) => mark.get_prepend_scheme() != PrependScheme::Never,
            _ => false,
        }),
        prefix,
        suffix,
        named: Vec::new(),
        end_tokens: Vec::new(),
        infill: None,
    })
}

pub fn spelling(parsed: &tokenizers::Tokenizer) -> Spelling {
    use DecoderWrapper::{ByteFallback, ByteLevel, Metaspace, Replace};
    if has_decoder(parsed, |step| matches!(step, ByteLevel(_))) {
        Spelling::ByteLevel
    } else if has_decoder(parsed, |step| {
        matches!(step, ByteFallback(_) | Metaspace(_) | Replace(_))
    }) {
        Spelling::SentencePiece
    } else {
        Spelling::Plain
    }
}

fn has_decoder(parsed: &tokenizers::Tokenizer, test: fn(&DecoderWrapper) -> bool) -> bool {
    match parsed.get_decoder() {
        Some(DecoderWrapper::Sequence(steps)) => steps.get_decoders().iter().any(test),
        decoder => decoder.is_some_and(test),
    }
}

/// The ids that the post-processor puts before and after a text, found by giving it one token.
fn wrapping(parsed: &tokenizers::Tokenizer) -> tokenizers::Result<(Vec<u32>, Vec<u32>)> {
    let Some(processor) = parsed.get_post_processor() else {
        return Ok(Default::default());
    };
    let probe = Encoding::from_tokens(vec![Token::new(u32::MAX, "a".into(), (0, 1))], 0);
    let wrapped = processor.process(probe, None, true)?;
    let ids = wrapped.get_ids();
    let text = ids.iter().position(|&id| id == u32::MAX).ok_or("it drops the text")?;
    Ok((ids[..text].to_vec(), ids[text + 1..].to_vec()))
}

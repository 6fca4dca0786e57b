//! Reads `tokenizer.json`.

use tokenizers::decoders::DecoderWrapper;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{Encoding, Model as _, ModelWrapper, PostProcessor, Token, TruncationDirection};

use crate::error::{Result, TokenizerError, catch_panic};
use crate::frame::{Framing, Layout, Side};
use crate::pipeline::{Model, Steps};
use crate::spelling::Spelling;
use crate::tokenizer::{Description, MAX_VOCABULARY};
use crate::wordpiece::CONTINUATION;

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

    let single = catch_panic(|| single_layout(&parsed))
        .map_err(|error| TokenizerError::invalid(FILE, format!("post_processor: {error}")))?;
    // Only some routes need pairs, so the model loads without them.
    let pair = catch_panic(|| pair_layout(&parsed)).ok();
    let layouts = pair.iter().chain([&single]);
    let highest = layouts.flat_map(|ids| [&ids.before, &ids.between, &ids.after]).flatten().max();
    if let Some(id) = highest.filter(|&&id| id as usize >= tokens.len()) {
        let problem = format!("post_processor adds id {id}, which is not in the vocabulary");
        return Err(TokenizerError::invalid(FILE, problem));
    }
    let side = match parsed.get_truncation().map(|truncation| truncation.direction) {
        Some(TruncationDirection::Left) => Side::Left,
        _ => Side::Right,
    };
    let spelling = spelling(&parsed);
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
        spelling,
        strips_leading_space: spelling == Spelling::WordPiece
            || has_decoder(&parsed, |step| match step {
                DecoderWrapper::Strip(strip) => strip.content == ' ' && strip.start > 0,
                DecoderWrapper::Metaspace(mark) => {
                    mark.get_prepend_scheme() != PrependScheme::Never
                }
                _ => false,
            }),
        framing: Framing { single, pair, side },
        named: Vec::new(),
        end_tokens: Vec::new(),
        infill: None,
    })
}

pub fn spelling(parsed: &tokenizers::Tokenizer) -> Spelling {
    use DecoderWrapper::{ByteFallback, ByteLevel, Metaspace, Replace};
    if let ModelWrapper::WordPiece(model) = parsed.get_model() {
        let is_usual = model.continuing_subword_prefix == CONTINUATION;
        if is_usual { Spelling::WordPiece } else { Spelling::Plain }
    } else if has_decoder(parsed, |step| matches!(step, ByteLevel(_))) {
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

/// Stand-ins for the two texts. The post-processor's layouts are found by giving it these.
const FIRST: u32 = u32::MAX;
const SECOND: u32 = u32::MAX - 1;

fn probe(id: u32, token_type: u32) -> Encoding {
    Encoding::from_tokens(vec![Token::new(id, "a".into(), (0, 1))], token_type)
}

fn single_layout(parsed: &tokenizers::Tokenizer) -> tokenizers::Result<Layout> {
    let Some(processor) = parsed.get_post_processor() else {
        return Ok(Layout::default());
    };
    let framed = processor.process(probe(FIRST, 0), None, true)?;
    match framed.get_ids().split(|&id| id == FIRST).collect::<Vec<_>>()[..] {
        [before, after] => {
            Ok(Layout { before: before.into(), after: after.into(), ..Layout::default() })
        }
        _ => Err("it drops or repeats the text".into()),
    }
}

fn pair_layout(parsed: &tokenizers::Tokenizer) -> tokenizers::Result<Layout> {
    let Some(processor) = parsed.get_post_processor() else {
        return Ok(Layout { second_type_after: Some(0), ..Layout::default() });
    };
    let framed = processor.process(probe(FIRST, 0), Some(probe(SECOND, 1)), true)?;
    let (ids, types) = (framed.get_ids(), framed.get_type_ids());
    let parts: Vec<_> = ids.split(|&id| id >= SECOND).collect();
    let [before, between, after] = parts[..] else {
        return Err("it drops or repeats a text".into());
    };
    let (first, second) = (before.len(), before.len() + 1 + between.len());
    let zeros = types.iter().take_while(|&&token_type| token_type == 0).count();
    let has_segments = (first + 1..=second).contains(&zeros)
        && types[zeros..].iter().all(|&token_type| token_type == 1);
    if [ids[first], ids[second]] != [FIRST, SECOND] || !(has_segments || zeros == ids.len()) {
        return Err("the texts or their types are out of order".into());
    }
    Ok(Layout {
        before: before.into(),
        between: between.into(),
        after: after.into(),
        second_type_after: has_segments.then(|| zeros - first - 1),
    })
}

//! Reads a Hugging Face folder the way transformers' `AutoTokenizer` does.

use serde_json::{Map, Value};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{AddedToken, NormalizerWrapper};
use tokenmill_formats::Folder;

use crate::error::{Result, TokenizerError, catch_panic};
use crate::frame::Side;
use crate::json;
use crate::spelling::Spelling;
use crate::tokenizer::Description;

const CONFIG: &str = "tokenizer_config.json";

type Settings = Map<String, Value>;

pub fn describe(folder: &Folder) -> Result<Description> {
    let Some(text) = folder.text(json::FILE)? else {
        let problem = format!("no such file in {}", folder.path().display());
        return Err(TokenizerError::invalid(json::FILE, problem));
    };
    let mut parsed = json::parse(&text)?;
    let mut settings = read_object(folder, CONFIG)?;
    // Folders that list their added tokens in the configuration keep this file only for old readers.
    if !settings.contains_key("added_tokens_decoder") {
        settings.extend(read_object(folder, "special_tokens_map.json")?);
    }
    let strips_leading_space = catch_panic(|| {
        add_tokens(&mut parsed, &settings)?;
        apply_class(&mut parsed, &settings)
    })
    .map_err(|error| TokenizerError::invalid(CONFIG, error))?;
    let named = named_tokens(&settings)
        .filter_map(|(name, text)| Some((name.to_owned(), parsed.token_to_id(text)?)))
        .collect();

    let mut description = Description { named, ..json::describe(parsed)? };
    description.strips_leading_space =
        strips_leading_space.unwrap_or(description.strips_leading_space);
    description.framing.side = truncation_side(&settings)?.unwrap_or(description.framing.side);
    description.end_tokens = end_tokens(folder)?;
    Ok(description)
}

fn read_object(folder: &Folder, file: &str) -> Result<Settings> {
    match folder.json(file)? {
        None => Ok(Settings::new()),
        Some(Value::Object(settings)) => Ok(settings),
        Some(_) => Err(TokenizerError::invalid(file, "expected an object")),
    }
}

fn truncation_side(settings: &Settings) -> Result<Option<Side>> {
    match settings.get("truncation_side") {
        None | Some(Value::Null) => Ok(None),
        Some(side) if side == "left" => Ok(Some(Side::Left)),
        Some(side) if side == "right" => Ok(Some(Side::Right)),
        Some(side) => {
            let problem = format!("truncation_side is {side}; expected \"left\" or \"right\"");
            Err(TokenizerError::invalid(CONFIG, problem))
        }
    }
}

/// A token is written as its text, or as an object with `content` and flags.
fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

fn named_tokens(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    let extra = settings.get("extra_special_tokens").and_then(Value::as_object);
    let names = settings.iter().filter(|(name, _)| name.ends_with("_token"));
    names
        .chain(extra.into_iter().flatten())
        .filter_map(|(name, token)| Some((name.as_str(), token_text(token)?)))
}

/// Adds the tokens that the settings have and `tokenizer.json` lacks or describes differently.
fn add_tokens(parsed: &mut tokenizers::Tokenizer, settings: &Settings) -> tokenizers::Result<()> {
    let mut listed = Vec::new();
    let decoder = settings.get("added_tokens_decoder").and_then(Value::as_object);
    for (id, token) in decoder.into_iter().flatten() {
        let damaged = || format!("added_tokens_decoder[{id:?}] needs a numeric id and content");
        let flag = |name: &str| token[name].as_bool();
        let special = flag("special").unwrap_or(false);
        let added = AddedToken::from(token_text(token).ok_or_else(damaged)?, special)
            .single_word(flag("single_word").unwrap_or(false))
            .lstrip(flag("lstrip").unwrap_or(false))
            .rstrip(flag("rstrip").unwrap_or(false))
            .normalized(flag("normalized").unwrap_or(!special));
        listed.push((id.parse::<u32>().map_err(|_| damaged())?, added));
    }
    listed.sort_by_key(|(id, _)| *id);
    parsed.add_tokens(listed.into_iter().map(|(_, token)| token))?;

    let unnamed = ["additional_special_tokens", "extra_special_tokens"]
        .into_iter()
        .filter_map(|key| settings.get(key)?.as_array())
        .flatten()
        .filter_map(token_text);
    let known = parsed.get_added_vocabulary().get_vocab();
    let missing: Vec<_> = named_tokens(settings)
        .map(|(_, text)| text)
        .chain(unnamed)
        .filter(|text| !known.contains_key(*text))
        .map(|text| AddedToken::from(text, true))
        .collect();
    parsed.add_tokens(missing)?;
    Ok(())
}

/// For these two values of `tokenizer_class`, transformers takes only the vocabulary from
/// `tokenizer.json` and brings its own rules for splitting text. Returns whether those rules drop
/// a leading space when decoding.
fn apply_class(
    parsed: &mut tokenizers::Tokenizer,
    settings: &Settings,
) -> tokenizers::Result<Option<bool>> {
    let flag = |name: &str| settings.get(name).and_then(Value::as_bool);
    let class = settings.get("tokenizer_class").and_then(Value::as_str).unwrap_or_default();
    let strips_leading_space = match (class.trim_end_matches("Fast"), json::spelling(parsed)) {
        ("GPT2Tokenizer", Spelling::ByteLevel) => {
            let add_prefix_space = flag("add_prefix_space").unwrap_or(false);
            parsed.with_pre_tokenizer(Some(ByteLevel::new(add_prefix_space, true, true)));
            false
        }
        ("LlamaTokenizer", Spelling::SentencePiece) => {
            let scheme = match (flag("add_prefix_space"), flag("legacy")) {
                (Some(false), _) => PrependScheme::Never,
                (_, Some(true)) => PrependScheme::Always,
                _ => PrependScheme::First,
            };
            parsed.with_pre_tokenizer(Some(Metaspace::new('\u{2581}', scheme, false)));
            scheme != PrependScheme::Never
        }
        _ => return Ok(None),
    };
    parsed.with_normalizer(None::<NormalizerWrapper>)?;
    Ok(Some(strips_leading_space))
}

/// Like `generate` in transformers, this prefers `generation_config.json` to `config.json`.
fn end_tokens(folder: &Folder) -> Result<Vec<u32>> {
    let generation = folder.json("generation_config.json")?.unwrap_or_default();
    let (file, ids) = match &generation["eos_token_id"] {
        Value::Null => ("config.json", &folder.config()["eos_token_id"]),
        ids => ("generation_config.json", ids),
    };
    let ids = match ids {
        Value::Null => &[],
        Value::Array(ids) => ids.as_slice(),
        id => std::slice::from_ref(id),
    };
    let parse = |id: &Value| {
        let parsed = id.as_u64().and_then(|id| u32::try_from(id).ok());
        parsed.ok_or_else(|| {
            TokenizerError::invalid(
                file,
                format!("eos_token_id holds {id}, which is not a token id"),
            )
        })
    };
    ids.iter().map(parse).collect()
}

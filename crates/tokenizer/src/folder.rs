//! Reads a Hugging Face folder the way transformers' `AutoTokenizer` does.

use serde_json::{Map, Value};
use tokenizers::AddedToken;
use tokenmill_formats::Folder;

use crate::classes::Class;
use crate::error::{Result, TokenizerError, catch_panic};
use crate::frame::{Layout, Side};
use crate::spelling::Spelling;
use crate::tokenizer::Description;
use crate::{json, model_file, wordpiece};

const CONFIG: &str = "tokenizer_config.json";
const WORD_LIST: &str = "vocab.txt";
const ADDED_WORDS: &str = "added_tokens.json";

pub type Settings = Map<String, Value>;

pub fn describe(folder: &Folder) -> Result<Description> {
    let mut settings = read_object(folder, CONFIG)?;
    // Folders that list their added tokens in the configuration keep this file only for old readers.
    if !settings.contains_key("added_tokens_decoder") {
        settings.extend(read_object(folder, "special_tokens_map.json")?);
    }
    let class = Class::named(&settings, folder.config());
    let text = folder.text(json::FILE)?;
    let mut parsed = match &text {
        Some(text) => json::parse(text)?,
        None => read_vocabulary(folder, class, &settings)?,
    };
    let class = class.filter(|class| class.suits(&parsed));
    if let Some(class) = class {
        class.complete(&mut settings);
    }
    let strips_leading_space = catch_panic(|| {
        add_tokens(&mut parsed, &settings)?;
        class.map(|class| class.apply(&mut parsed, &settings)).transpose()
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
    if text.is_none() && description.spelling == Spelling::SentencePiece {
        let added = |role: &str| {
            let adds = settings.get(&format!("add_{role}")) == Some(&Value::Bool(true));
            let named = description.named.iter().filter(|(name, _)| adds && name == role);
            named.map(|(_, id)| *id).collect()
        };
        let (before, after) = (added("bos_token"), added("eos_token"));
        description.framing.single = Layout { before, after, ..Layout::default() };
        description.framing.pair = None;
    }
    Ok(description)
}

/// Older folders have only SentencePiece's own file, or BERT's list of pieces, one on each line.
fn read_vocabulary(
    folder: &Folder,
    class: Option<Class>,
    settings: &Settings,
) -> Result<tokenizers::Tokenizer> {
    let mut parsed = if let Some(bytes) = folder.bytes(model_file::FILE)? {
        let is_legacy = settings.get("legacy").and_then(Value::as_bool).unwrap_or(true);
        catch_panic(|| model_file::parse(&bytes, is_legacy))
            .map_err(|error| TokenizerError::invalid(model_file::FILE, error))?
    } else if let Some(text) = folder.text(WORD_LIST)?.filter(|_| class == Some(Class::Bert)) {
        let unknown = settings.get("unk_token").and_then(token_text).unwrap_or("[UNK]");
        let pieces = text.trim_end().lines().map(|line| line.trim_end().into());
        let model = wordpiece::model(pieces, unknown);
        tokenizers::Tokenizer::new(model.map_err(|e| TokenizerError::invalid(WORD_LIST, e))?)
    } else {
        let problem = format!("no such file in {}", folder.path().display());
        return Err(TokenizerError::invalid(json::FILE, problem));
    };
    if !settings.contains_key("added_tokens_decoder") {
        let mut added = Vec::from_iter(read_object(folder, ADDED_WORDS)?);
        added.sort_by_key(|(_, id)| id.as_u64());
        let tokens = added.iter().map(|(text, _)| {
            AddedToken::from(text, special_tokens(settings).any(|special| special == text))
        });
        parsed.add_tokens(tokens).map_err(|error| TokenizerError::invalid(ADDED_WORDS, error))?;
    }
    Ok(parsed)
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
pub fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

fn named_tokens(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    let extra = settings.get("extra_special_tokens").and_then(Value::as_object);
    let names = settings.iter().filter(|(name, _)| name.ends_with("_token"));
    names
        .chain(extra.into_iter().flatten())
        .filter_map(|(name, token)| Some((name.as_str(), token_text(token)?)))
}

fn special_tokens(settings: &Settings) -> impl Iterator<Item = &str> {
    let unnamed = ["additional_special_tokens", "extra_special_tokens"]
        .into_iter()
        .filter_map(|key| settings.get(key)?.as_array())
        .flatten()
        .filter_map(token_text);
    named_tokens(settings).map(|(_, text)| text).chain(unnamed)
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

    let known = parsed.get_added_vocabulary().get_vocab();
    let missing: Vec<_> = special_tokens(settings)
        .filter(|text| !known.contains_key(*text))
        .map(|text| AddedToken::from(text, true))
        .collect();
    parsed.add_tokens(missing)?;
    Ok(())
}

/// Like `generate` in transformers, this prefers `generation_config.json` to `config.json`.
fn end_tokens(folder: &Folder) -> Result<Vec<u32>> {
    let generation = folder.json("generation_config.json")?.unwrap_or_default();
    let (file, ids) = match &generation["eos_token_id"] {
        Value::Null => match &folder.config()["eos_token_id"] {
            Value::Null => ("config.json", &folder.config()["text_config"]["eos_token_id"]),
            ids => ("config.json", ids),
        },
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

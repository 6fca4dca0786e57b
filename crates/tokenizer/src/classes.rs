//! For some values of `tokenizer_class`, transformers takes only the vocabulary from
//! `tokenizer.json` and brings its own rules for splitting text.

use serde_json::Value;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{ModelWrapper, NormalizerWrapper, Result, Tokenizer};

use crate::folder::{Settings, token_text};
use crate::spelling::Spelling;
use crate::{json, preparation};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Gpt2,
    Llama,
    Bert,
    XlmRoberta,
}

impl Class {
    /// `config` is the model's, which decides when the settings name no class.
    pub fn named(settings: &Settings, config: &Value) -> Option<Self> {
        let name = settings.get("tokenizer_class").and_then(Value::as_str);
        let name = name.or(config["tokenizer_class"].as_str());
        match (name.map(|name| name.trim_end_matches("Fast")), config["model_type"].as_str()) {
            // Transformers ignores the class that these name, such as GPT-2's in Phi 4.
            (_, Some("phi3" | "ernie4_5" | "mistral" | "mistral3" | "ministral3")) => None,
            (Some("GPT2Tokenizer"), _) => Some(Self::Gpt2),
            (Some("LlamaTokenizer"), _) => Some(Self::Llama),
            (Some("BertTokenizer"), _) | (None, Some("bert" | "nomic_bert")) => Some(Self::Bert),
            (Some("XLMRobertaTokenizer"), _) | (None, Some("xlm-roberta")) => {
                Some(Self::XlmRoberta)
            }
            _ => None,
        }
    }

    /// Whether the vocabulary is of the kind that the class is for.
    pub fn suits(self, parsed: &Tokenizer) -> bool {
        match self {
            Self::Gpt2 => json::spelling(parsed) == Spelling::ByteLevel,
            Self::Llama => json::spelling(parsed) == Spelling::SentencePiece,
            Self::Bert => matches!(parsed.get_model(), ModelWrapper::WordPiece(_)),
            Self::XlmRoberta => matches!(parsed.get_model(), ModelWrapper::Unigram(_)),
        }
    }

    /// Names the tokens that the settings leave to the class.
    pub fn complete(self, settings: &mut Settings) {
        const ROLES: [&str; 7] = ["unk", "cls", "sep", "pad", "mask", "bos", "eos"];
        let tokens: &[&str] = match self {
            Self::Bert => &["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"],
            Self::XlmRoberta => &["<unk>", "<s>", "</s>", "<pad>", "<mask>", "<s>", "</s>"],
            Self::Gpt2 | Self::Llama => &[],
        };
        for (role, &token) in ROLES.iter().zip(tokens) {
            settings.entry(format!("{role}_token")).or_insert(token.into());
        }
    }

    /// Returns whether the class drops a leading space when decoding.
    pub fn apply(self, parsed: &mut Tokenizer, settings: &Settings) -> Result<bool> {
        let flag = |name: &str| settings.get(name).and_then(Value::as_bool);
        let token = |parsed: &Tokenizer, name: &str| {
            let text = settings.get(name).and_then(token_text);
            text.and_then(|text| Some((text.to_owned(), parsed.token_to_id(text)?)))
                .ok_or_else(|| format!("{name} names no token"))
        };
        let (normalizer, strips_leading_space) = match self {
            Self::Gpt2 => {
                let add_prefix_space = flag("add_prefix_space").unwrap_or(false);
                parsed.with_pre_tokenizer(Some(ByteLevel::new(add_prefix_space, true, true)));
                (None, false)
            }
            Self::Llama => {
                let scheme = match (flag("add_prefix_space"), flag("legacy")) {
                    (Some(false), _) => PrependScheme::Never,
                    (_, Some(true)) => PrependScheme::Always,
                    _ => PrependScheme::First,
                };
                parsed.with_pre_tokenizer(Some(Metaspace::new('\u{2581}', scheme, false)));
                (None, scheme != PrependScheme::Never)
            }
            Self::Bert => {
                let (last, first) = (token(parsed, "sep_token")?, token(parsed, "cls_token")?);
                parsed.with_post_processor(Some(BertProcessing::new(last, first)));
                parsed.with_pre_tokenizer(Some(BertPreTokenizer));
                let splits_han = flag("tokenize_chinese_chars").unwrap_or(true);
                let lowercase = flag("do_lower_case").unwrap_or(true);
                let steps = BertNormalizer::new(true, splits_han, flag("strip_accents"), lowercase);
                (Some(steps.into()), true)
            }
            Self::XlmRoberta => {
                let (last, first) = (token(parsed, "eos_token")?, token(parsed, "bos_token")?);
                parsed.with_post_processor(Some(RobertaProcessing::new(last, first)));
                let adds_space = flag("add_prefix_space").unwrap_or(true);
                parsed.with_pre_tokenizer(Some(preparation::marked_words(adds_space)));
                (parsed.get_normalizer().and_then(character_map), adds_space)
            }
        };
        parsed.with_normalizer(normalizer)?;
        Ok(strips_leading_space)
    }
}

fn character_map(step: &NormalizerWrapper) -> Option<NormalizerWrapper> {
    match step {
        NormalizerWrapper::Sequence(steps) => steps.as_ref().iter().find_map(character_map),
        NormalizerWrapper::Precompiled(_) => Some(step.clone()),
        _ => None,
    }
}

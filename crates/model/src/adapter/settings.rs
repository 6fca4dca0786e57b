//! An adapter's settings, from PEFT's `adapter_config.json` or GGUF metadata.

use regex::Regex;
use serde_json::Value;
use tokenmill_formats::{Checkpoint, Metadata};

use super::error::{AdapterError, setting};

/// PEFT's settings that are read here, or matter only in training, or show in which tensors exist.
/// Any other must be switched off.
const HARMLESS: [&str; 32] = [
    "alora_invocation_tokens",
    "alpha_pattern",
    "astra_config",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_alpha",
    "lora_dropout",
    "lora_ga_config",
    "megatron_config",
    "megatron_core",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
    "velora_config",
];

/// PEFT's other initialisations, such as PiSSA, change the model's own weights too.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

/// A number that PEFT's patterns may replace for some modules.
struct Patterned {
    usual: f64,
    patterns: Vec<(Regex, f64)>,
}

pub(super) struct Settings {
    pub trigger: Vec<u32>,
    /// Only GGUF states it.
    pub architecture: Option<String>,
    /// Whether a kind of projection that it changes in one layer is changed in all.
    pub spans_all_layers: bool,
    /// `None` stands for the rank, so that terms are not scaled.
    alpha: Option<Patterned>,
    rank: Option<Patterned>,
    is_stabilised: bool,
}

impl Settings {
    pub fn read(files: &Checkpoint, vocab_size: usize) -> Result<Self, AdapterError> {
        match files {
            Checkpoint::Folder(folder) => Self::of_peft(folder.config(), vocab_size),
            Checkpoint::Gguf(gguf) => Self::of_gguf(gguf.metadata(), vocab_size),
        }
    }

    /// The rank that the settings give a module, if they give any.
    pub fn rank(&self, module: &str) -> Option<f64> {
        self.rank.as_ref().map(|rank| rank.of(module))
    }

    pub fn scale(&self, module: &str, rank: usize) -> f32 {
        let divisor = if self.is_stabilised { (rank as f64).sqrt() } else { rank as f64 };
        self.alpha.as_ref().map_or(1.0, |alpha| (alpha.of(module) / divisor) as f32)
    }

    fn of_peft(config: &Value, vocab_size: usize) -> Result<Self, AdapterError> {
        const TRIGGER: &str = "alora_invocation_tokens";
        let refuse = |key: &str, why: &str| {
            Err(setting(key, format!("is {:.80}, which {why}", config[key].to_string())))
        };
        if config["peft_type"] != "LORA" {
            return refuse("peft_type", "is not supported; only LORA is");
        }
        let trigger = match &config[TRIGGER] {
            Value::Null => Some(Vec::new()),
            ids => ids.as_array().and_then(|ids| ids.iter().map(Value::as_i64).collect()),
        };
        let trigger = check_trigger(TRIGGER, trigger, vocab_size)?;
        for (key, value) in config.as_object().into_iter().flatten() {
            let is_spelt_trigger = key == "invocation_string" && !trigger.is_empty();
            if !(is_off(value) || is_spelt_trigger || HARMLESS.contains(&key.as_str())) {
                return refuse(key, "is not supported; merge the adapter into its model");
            }
        }
        if config["init_lora_weights"].as_str().is_some_and(|way| !PLAIN_STARTS.contains(&way)) {
            let why = "may change the model's own weights; save it as a plain LoRA, or merge it";
            return refuse("init_lora_weights", why);
        }
        if !matches!(config["use_rslora"], Value::Null | Value::Bool(_)) {
            return refuse("use_rslora", "is neither true nor false");
        }
        let is_bare_name = |name: &Value| name.as_str().is_some_and(|name| !name.contains('.'));
        let targets = config["target_modules"].as_array();
        Ok(Self {
            trigger,
            architecture: None,
            spans_all_layers: targets.is_some_and(|names| names.iter().all(is_bare_name))
                && ["layers_to_transform", "exclude_modules"]
                    .iter()
                    .all(|key| is_off(&config[key])),
            alpha: Some(Patterned::read(config, "lora_alpha", "alpha_pattern")?),
            rank: Some(Patterned::read(config, "r", "rank_pattern")?),
            is_stabilised: config["use_rslora"] == true,
        })
    }

    fn of_gguf(metadata: &Metadata, vocab_size: usize) -> Result<Self, AdapterError> {
        const TRIGGER: &str = "adapter.alora.invocation_tokens";
        const ALPHA: &str = "adapter.lora.alpha";
        for (key, wanted) in [("general.type", "adapter"), ("adapter.type", "lora")] {
            if metadata.string(key)? != Some(wanted) {
                return Err(setting(key, format!("is not {wanted:?}, so this is no LoRA adapter")));
            }
        }
        let trigger = Some(metadata.ints(TRIGGER)?.unwrap_or_default());
        let alpha = metadata.float(ALPHA)?.filter(|&alpha| alpha != 0.0);
        Ok(Self {
            trigger: check_trigger(TRIGGER, trigger, vocab_size)?,
            architecture: Some(metadata.string("general.architecture")?.unwrap_or("").into()),
            spans_all_layers: false,
            alpha: alpha.map(|usual| Patterned { usual, patterns: Vec::new() }),
            rank: None,
            is_stabilised: false,
        })
    }
}

impl Patterned {
    fn read(config: &Value, key: &str, patterns_key: &str) -> Result<Self, AdapterError> {
        // Both the rank and alpha are 8 by default.
        let usual = config.get(key).map_or(Some(8.0), Value::as_f64);
        let usual = usual.ok_or_else(|| setting(key, "must be a number"))?;
        let invalid = |problem: &str| setting(patterns_key, problem);
        let pattern = |(pattern, value): (&String, &Value)| {
            let unreadable =
                |_| invalid(&format!("has {pattern:?}, a pattern that cannot be read"));
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$")).map_err(unreadable)?;
            Ok((regex, value.as_f64().ok_or_else(|| invalid("must give a number to each name"))?))
        };
        let patterns = match &config[patterns_key] {
            Value::Null => Vec::new(),
            Value::Object(map) => map.iter().map(pattern).collect::<Result<_, AdapterError>>()?,
            _ => return Err(invalid("must give a number to each name")),
        };
        Ok(Self { usual, patterns })
    }

    fn of(&self, module: &str) -> f64 {
        let first = self.patterns.iter().find(|(pattern, _)| pattern.is_match(module));
        first.map_or(self.usual, |&(_, value)| value)
    }
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(items) => items.is_empty(),
        _ => false,
    }
}

fn check_trigger(
    key: &str,
    ids: Option<Vec<i64>>,
    vocab_size: usize,
) -> Result<Vec<u32>, AdapterError> {
    let known = |id| {
        let outside = || setting(key, format!("has {id}, outside the vocabulary of {vocab_size}"));
        u32::try_from(id).ok().filter(|&id| (id as usize) < vocab_size).ok_or_else(outside)
    };
    ids.ok_or_else(|| setting(key, "must be a list of token ids"))?.into_iter().map(known).collect()
}

//! Settings that a decoder's loader never asked for.
//!
//! Published files are full of leftovers, and new maths arrives as new settings, so neither
//! ignoring nor refusing them all would do. One that is switched on is refused if its name speaks
//! of the computation, and is otherwise reported.

use std::collections::HashSet;

use serde_json::Value;
use tokenmill_formats::Checkpoint;

use super::{Config, Names, TEXT, brief, to_json};
use crate::LoadError;

/// Parts of the names of settings that have no say in the text model's results: those for
/// training, generation, bookkeeping and other modalities, and sizes that the tensors confirm.
const HARMLESS: &str = "_name_or_path architectures auto_map model_type version dtype \
    tokenizer_class transformers.js unsloth pretraining initializer dropout pdrop _loss_ \
    gradient_checkpointing use_cache cache_implementation attn_implementation flash_att \
    output_attentions output_hidden_states output_router_logits return_dict is_llama_config \
    _token_id _token_index label problem_type max_length do_sample num_beams top_k top_p \
    typical_p repetition_penalty vision image audio video mm. mm_ mrope dimension_sections \
    finetuned max_position_embeddings original_context_length intermediate_size \
    feed_forward_length pooling_type quantization dual_chunk_attention_config.";

/// Settings of other families and programs that published files carry, and transformers ignores.
const LEFTOVERS: [&str; 3] = ["sliding_window", "max_window_layers", "rope_scaling.attn_factor"];

/// Parts of the names of settings that do have a say.
const MATHS: &str = "attention attn rope rotary alibi position window chunk softcap logit scal \
    multiplier factor norm clip clamp bias expert moe router residual activation _act sink \
    causal layer_types gate qk_ kv_";

/// The one such GGUF setting that lies outside the architecture's own.
const ROTATED: &str = "prism.hadamard.version";

impl Config<'_> {
    /// Refuses what probably changes the results, and gives the names of the other unknown ones.
    pub fn judge_unread(&self, asked: &HashSet<String>) -> Result<Vec<String>, LoadError> {
        if let Checkpoint::Gguf(gguf) = self.checkpoint
            && gguf.metadata().get(ROTATED).is_some()
        {
            let problem = "says that the weights are rotated, which is not supported".into();
            return Err(LoadError::Setting { key: ROTATED.into(), problem });
        }
        self.judge_unread_in([if self.is_wrapped() { TEXT } else { "" }, ""], asked)
    }

    /// The same within one group of settings, such as a tower's.
    pub fn judge_unread_in(
        &self,
        [in_folder, in_gguf]: Names,
        asked: &HashSet<String>,
    ) -> Result<Vec<String>, LoadError> {
        let dotted =
            |group: &str| if group.is_empty() { String::new() } else { format!("{group}.") };
        let mut unread = Vec::new();
        let scope = match self.checkpoint {
            Checkpoint::Folder(folder) => {
                let all = folder.config();
                let group = if in_folder.is_empty() { all } else { &all[in_folder] };
                gather(dotted(in_folder), group, asked, &mut unread);
                dotted(in_folder)
            }
            Checkpoint::Gguf(gguf) => {
                let scope = format!("{}.{}", self.architecture, dotted(in_gguf));
                let is_unread = |key: &str| key.starts_with(&scope) && !asked.contains(key);
                let entries = gguf.metadata().iter().filter(|(key, _)| is_unread(key));
                unread.extend(entries.map(|(key, value)| (key.into(), to_json(value))));
                scope
            }
        };
        let mut unknown = Vec::new();
        for (key, value) in unread {
            let name = key[scope.len()..].to_lowercase();
            let has = |parts: &str| parts.split(' ').any(|part| name.contains(part));
            if is_off(&value) || has(HARMLESS) {
                continue;
            }
            if has(MATHS) && !LEFTOVERS.iter().any(|leftover| name.ends_with(leftover)) {
                let (key, architecture) = (printable(&key), self.architecture);
                let problem = format!(
                    "is {}, which probably changes the results and is not supported for \
                     {architecture}. If it is only a leftover, remove it",
                    brief(&value),
                );
                return Err(LoadError::Setting { key, problem });
            }
            unknown.push(printable(&key));
        }
        Ok(unknown)
    }
}

/// Looks inside the groups of settings that the loader has looked inside.
fn gather(scope: String, group: &Value, asked: &HashSet<String>, out: &mut Vec<(String, Value)>) {
    for (name, value) in group.as_object().into_iter().flatten() {
        let (key, inside) = (format!("{scope}{name}"), format!("{scope}{name}."));
        if asked.contains(&key) {
            continue;
        }
        if value.is_object() && asked.iter().any(|asked| asked.starts_with(&inside)) {
            gather(inside, value, asked, out);
        } else {
            out.push((key, value.clone()));
        }
    }
}

/// Nothing, or a number that leaves a sum or a product as it is.
fn is_off(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => matches!(number.as_f64(), Some(0.0 | 1.0)),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(true) | Value::String(_) => false,
    }
}

fn printable(key: &str) -> String {
    key.escape_debug().take(120).collect()
}

//! The next-token head against llama.cpp's, and against itself however its cache was filled.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenmill_cpu::Cpu;
use tokenmill_model::{Batch, CacheType, Context, LoadError, LoadOptions, Model, SequenceId};

use crate::support::{Loader, edited, fixture, load, on};

const FAMILIES: [&str; 3] = ["qwen3_5", "qwen3_5-moe", "qwen3_5-trained"];

fn options(next_token_head: bool) -> LoadOptions {
    LoadOptions { next_token_head, ..Default::default() }
}

fn model(path: &str, with_head: bool) -> Arc<Model> {
    load(&fixture(path), Cpu::new(2), &options(with_head)).unwrap()
}

/// One sequence, and the state that its next row would give the head.
struct Text {
    context: Context,
    sequence: SequenceId,
    state: Vec<f32>,
}

impl Text {
    fn new(model: Arc<Model>) -> Self {
        let state = vec![0.0; model.info().hidden_size];
        let mut context = Context::new(model, 512, CacheType::F16).unwrap();
        Self { sequence: context.memory().create(&[], 0), context, state }
    }

    fn batch(&mut self, tokens: &[u32], ahead: usize) -> Batch {
        let mut batch = Batch::default();
        batch.push(self.sequence, self.context.memory().len(self.sequence) + ahead, tokens, 1);
        batch
    }

    fn feed(&mut self, tokens: &[u32]) -> Vec<f32> {
        let batch = self.batch(tokens, 0);
        let logits = self.context.step(&batch).unwrap().to_vec();
        self.state = self.context.logit_states().unwrap().to_vec();
        logits
    }

    /// The head's logits after each of `tokens`, each row from the state of the one before.
    fn draft(&mut self, tokens: &[u32]) -> Vec<Vec<f32>> {
        let mut state = self.state.clone();
        let row = |(ahead, &token)| {
            let batch = self.batch(&[token], ahead);
            let logits = self.context.step_head(&batch, &state, ahead).unwrap().to_vec();
            state = self.context.logit_states().unwrap().to_vec();
            logits
        };
        tokens.iter().enumerate().map(row).collect()
    }
}

#[test]
fn the_head_matches_llama_cpp() {
    let files = FAMILIES.into_iter().flat_map(|it| [(it, "hf"), (it, "model.gguf")]);
    match_llama_cpp(&on(Cpu::new(2)), files);
}

pub fn match_llama_cpp<'a>(load: Loader, files: impl IntoIterator<Item = (&'a str, &'a str)>) {
    for (family, file) in files {
        let json = std::fs::read(fixture(family).join("expected-head.json")).unwrap();
        let json: Value = serde_json::from_slice(&json).unwrap();
        let numbers = |key| serde_json::from_value::<Vec<f64>>(json[key].clone()).unwrap();
        let tokens = Vec::from_iter(numbers("tokens").into_iter().map(|id| id as u32));
        let chained = json["chained"].as_u64().unwrap() as usize;
        let (known, drafted) = tokens.split_at(tokens.len() - chained - 1);

        let mut text = Text::new(load(&format!("{family}/{file}"), &options(true)));
        let mut rows = Vec::new();
        for token in known.chunks(1) {
            rows.extend(text.draft(token));
            text.feed(token);
        }
        rows.extend(text.draft(drafted));

        let errors = rows.iter().zip(&tokens[1..]).zip(numbers("logprobs"));
        let errors = errors.map(|((row, &next), wanted)| {
            let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
            (f64::from(row[next as usize]) - total.ln() - wanted).abs()
        });
        let error = errors.sum::<f64>() / (tokens.len() - 1) as f64;
        println!("{family}/{file}: mean logprob error {error:.5}");
        assert!(error < 0.002, "{family}/{file}");
        for (&ours, theirs) in rows[rows.len() - 1].iter().zip(numbers("last_logits")) {
            assert!((f64::from(ours) - theirs).abs() < 0.02, "{family}/{file}: {ours}, {theirs}");
        }
    }
}

#[test]
fn neither_the_head_nor_wrong_drafts_change_a_bit() {
    let mut rng = fastrand::Rng::with_seed(1);
    let tokens = Vec::from_iter((0..200).map(|_| rng.u32(..320)));
    for path in ["qwen3_5/hf", "qwen3_5-moe/model.gguf"] {
        let [mut plain, mut whole, mut pieces] =
            [false, true, true].map(|with_head| Text::new(model(path, with_head)));
        whole.feed(&tokens);
        for piece in tokens.chunks(13) {
            pieces.draft(&[7; 6]);
            assert!(pieces.feed(piece) == plain.feed(piece), "{path}");
        }
        assert!(pieces.draft(&[1, 2, 3]) == whole.draft(&[1, 2, 3]), "{path}");
    }
}

#[test]
fn the_head_is_loaded_only_when_asked_for() {
    for path in ["qwen3_5/hf", "qwen3_5/model.gguf"] {
        let [plain, with_head] = [false, true].map(|with_head| model(path, with_head));
        assert!(plain.info().weight_bytes < with_head.info().weight_bytes);
        let mut text = Text::new(plain);
        let batch = text.batch(&[1], 0);
        let error = text.context.step_head(&batch, &text.state, 0).unwrap_err();
        assert!(error.to_string().contains("without a next-token head"));
    }
    for path in ["llama/hf", "qwen3_5-options/hf", "qwen3_5-options/model.gguf"] {
        let error = load(&fixture(path), Cpu::new(1), &options(true)).err();
        assert!(matches!(error, Some(LoadError::NoNextTokenHead)), "{path}");
    }
}

#[test]
fn the_published_settings_are_all_known() {
    let path = fixture("qwen3_5/hf/config.json");
    let mut config: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let settings = config["text_config"].as_object_mut().unwrap();
    settings.remove("layer_types");
    let published = json!({
        "full_attention_interval": 4, "mamba_ssm_dtype": "float32", "mlp_only_layers": [],
        "mtp_use_dedicated_embeddings": false, "output_gate_type": "swish",
        "partial_rotary_factor": 0.25, "router_aux_loss_coef": 0.001,
    });
    settings.extend(published.as_object().unwrap().clone());
    let folder = edited("qwen3_5", "config.json", "text_config", config["text_config"].take());
    let loaded = load(folder.path(), Cpu::new(1), &options(true)).unwrap();
    assert!(
        Text::new(loaded).feed(&[5, 6, 7]) == Text::new(model("qwen3_5/hf", true)).feed(&[5, 6, 7])
    );
}

#[test]
fn settings_that_call_for_other_maths_are_refused_by_name() {
    for (key, value) in [
        ("mtp_num_hidden_layers", Value::from(2)),
        ("mtp_use_dedicated_embeddings", true.into()),
        ("attn_output_gate", false.into()),
        ("output_gate_type", "sigmoid".into()),
        ("linear_num_key_heads", 4.into()),
        ("layer_types", vec!["full_attention"].into()),
        ("layer_types", vec!["sliding_attention"; 4].into()),
    ] {
        let folder = edited("qwen3_5", "config.json", &format!("text_config.{key}"), value);
        let error = load(folder.path(), Cpu::new(1), &options(true)).err().unwrap();
        assert!(error.to_string().contains(key), "{error}");
    }
}

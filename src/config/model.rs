//! One served model: its names, and what can be checked before it is loaded.

use anyhow::{Result, ensure};
use tokenmill_formats::Checkpoint;
use tokenmill_model::RopeSettings;

use super::layer::Layer;
use super::{DEFAULT_MODEL, ModelSettings, llama_cpp};
use crate::load::Quant;
use crate::source::Source;

/// GGUF keeps RoPE's settings as 32-bit floats.
const ROPE_TOLERANCE: f64 = 1e-6;

pub struct ModelConfig {
    pub id: String,
    /// Its other names.
    pub aliases: Vec<String>,
    /// llama-cpp-python's id for a model with no alias. It holds a path, so it is never listed.
    pub path_name: Option<String>,
    pub source: Source,
    pub settings: ModelSettings,
    /// Where `rope_freq_base` and `rope_freq_scale` were given, and their values.
    rope: [Option<(String, f64)>; 2],
}

impl ModelConfig {
    pub(super) fn new(layer: &Layer) -> Result<Self> {
        let mut settings: ModelSettings = layer.parse()?;
        // llama-cpp-python accepts a context beyond the trained one.
        settings.load.may_lower_ctx = layer.get("ctx").is_some_and(|ctx| ctx.written_as == "n_ctx");
        let source = match (&settings.model, &settings.hf_model_repo_id) {
            (Some(file), Some(repository)) => Source::in_repository(repository, file)?,
            (Some(name), None) => Source::named(name),
            (None, _) => {
                settings.load.quant.get_or_insert(Quant::Q8_0);
                Source::named(DEFAULT_MODEL)
            }
        };
        let (id, aliases, path_name) = match settings.alias.split_first() {
            Some((id, others)) => (id.clone(), others.to_vec(), None),
            None => (source.default_id(), Vec::new(), settings.model.clone()),
        };
        let place = |key| layer.get(key).map(|entry| entry.place.clone());
        let rope = [
            place("rope_freq_base").zip(settings.rope_freq_base),
            place("rope_freq_scale").zip(settings.rope_freq_scale),
        ];
        Ok(Self { id, aliases, path_name, source, settings, rope })
    }

    /// Finds the mistakes that show without a download and without reading the weights.
    pub(super) fn check_files(&self) -> Result<()> {
        let open = || self.source.open_model().map(|(checkpoint, _)| checkpoint);
        let checkpoint = self.source.is_local().then(open).transpose()?;
        self.settings.extras.check(checkpoint.as_ref())?;
        checkpoint.map_or(Ok(()), |checkpoint| self.check_rope(&checkpoint))
    }

    pub fn check_rope(&self, checkpoint: &Checkpoint) -> Result<()> {
        for (index, given) in self.rope.iter().enumerate() {
            let Some((place, given)) = given else { continue };
            let RopeSettings { base, scale } = RopeSettings::read(checkpoint)?;
            let own = [base, scale][index];
            ensure!(
                (given / own - 1.0).abs() <= ROPE_TOLERANCE,
                "{place} is {given}: {}, which say {own}. Leave the setting out",
                llama_cpp::ROPE,
            );
        }
        Ok(())
    }
}

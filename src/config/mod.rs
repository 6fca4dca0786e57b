//! The settings of `serve`: flags over variables over a file's model over the file's top.

mod document;
mod file;
mod flags;
mod layer;
mod llama_cpp;
mod schema;
mod settings;
mod variables;
mod warnings;

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use crate::load::Quant;
use crate::source::Source;
use file::File;
pub use flags::Flags;
use layer::Layer;
pub use settings::{MetricsFormat, ModelSettings, ServerSettings};
use warnings::Warnings;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

pub struct Config {
    pub server: ServerSettings,
    /// At least one.
    pub models: Vec<ModelConfig>,
    pub warnings: Warnings,
}

pub struct ModelConfig {
    pub id: String,
    /// Its other names.
    pub aliases: Vec<String>,
    pub source: Source,
    pub settings: ModelSettings,
}

impl Config {
    pub fn read(flags: &Flags) -> Result<Self> {
        let mut warnings = Warnings::default();
        let variables = Layer::new(variables::given(&mut warnings)?, &mut warnings)?;
        let upper = Layer::new(flags.given()?, &mut warnings)?.over(&variables);
        let path = flags.config_file().or_else(variables::config_file);
        let file = path.map(|path| File::read(&path, &mut warnings)).transpose()?;
        let File { mut top, mut models } = file.unwrap_or_default();

        if upper.get("model").is_some() {
            models.clear();
            if top.get("model").is_some() {
                top.remove("hf_model_repo_id");
            }
        }
        let shared = upper.over(&top);
        if let Some(alias) = shared.get("alias").filter(|_| models.len() > 1) {
            bail!("{} would name all {} models. Give each its own", alias.place, models.len());
        }
        if models.is_empty() {
            models.push(Layer::default());
        }
        let server: ServerSettings = shared.parse()?;
        let models = models.iter().map(|own| ModelConfig::new(&upper.over(&own.over(&top))));
        let models = models.collect::<Result<Vec<_>>>()?;
        check_names(&models)?;
        check_max_tokens(&server, &models)?;
        Ok(Self { server, models, warnings })
    }
}

impl ModelConfig {
    fn new(layer: &Layer) -> Result<Self> {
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
        let (id, aliases) = match settings.alias.split_first() {
            Some((id, others)) => (id.clone(), others.to_vec()),
            None => (source.default_id(), Vec::new()),
        };
        Ok(Self { id, aliases, source, settings })
    }
}

fn check_names(models: &[ModelConfig]) -> Result<()> {
    let mut owners = HashMap::new();
    for (index, model) in models.iter().enumerate() {
        for name in [&model.id].into_iter().chain(&model.aliases) {
            ensure!(
                name != "default" || index == 0,
                "models[{index}] is called `default`, which always means the first model. Give \
                 it another alias, or move it to the front"
            );
            match owners.insert(name, index) {
                None => {}
                Some(first) if first == index => bail!("the alias `{name}` is given twice"),
                Some(first) => bail!(
                    "models[{first}] and models[{index}] are both called `{name}`. Give each its \
                     own alias"
                ),
            }
        }
    }
    Ok(())
}

fn check_max_tokens(server: &ServerSettings, models: &[ModelConfig]) -> Result<()> {
    for ModelConfig { id, settings, .. } in models {
        if let Some((default, limit)) = settings.defaults.max_tokens.zip(server.max_tokens_limit) {
            ensure!(
                default <= limit,
                "max_tokens is {default} for {id}, above the max_tokens_limit of {limit}. Lower it"
            );
        }
    }
    Ok(())
}

//! The settings of `serve`: flags over variables over a file's model over the file's top.

mod allowed;
mod defaults;
mod document;
mod file;
mod flags;
mod layer;
mod llama_cpp;
mod model;
mod replicas;
mod schema;
mod settings;
mod transfer;
mod variables;
mod warnings;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

pub use allowed::SourceArgs;
pub use defaults::RequestDefaults;
use file::File;
pub use flags::Flags;
use layer::Layer;
pub use model::ModelConfig;
pub use replicas::ReplicaArgs;
pub use settings::{MetricsFormat, ModelSettings, ServerSettings};
pub use transfer::TransferArgs;
use variables::{BARE_CONFIG, BARE_KEY, BARE_MODEL, CONFIG};
use warnings::Warnings;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

/// The settings that cannot apply to a whole list of models.
const NAMING: [&str; 3] = ["model", "model_alias", "hf_model_repo_id"];

pub struct Config {
    pub server: ServerSettings,
    /// At least one.
    pub models: Vec<ModelConfig>,
    pub warnings: Warnings,
}

pub fn is_set_by_bare_variables() -> bool {
    [BARE_MODEL, BARE_CONFIG].into_iter().any(|name| variables::get(name).is_some())
}

impl Config {
    pub fn read(flags: &Flags) -> Result<Self> {
        let mut warnings = Warnings::default();
        let variables = Layer::new(variables::given(&mut warnings)?, &mut warnings)?;
        let mut upper = Layer::new(flags.given()?, &mut warnings)?.over(&variables);
        let own_path = flags.config_file().or(variables::get(CONFIG).map(PathBuf::from));
        let bare_path = variables::get(BARE_CONFIG).filter(|_| own_path.is_none());
        let has_bare_path = bare_path.is_some();
        let path = own_path.or(bare_path.map(PathBuf::from));
        let file = path.map(|path| File::read(&path, &mut warnings)).transpose()?;
        let File { mut top, mut models, is_foreign } = file.unwrap_or_default();

        if upper.get("model").is_some() {
            models.clear();
            if top.get("model").is_some() {
                top.remove("hf_model_repo_id");
            }
        }
        let has_model = !models.is_empty() || upper.over(&top).get("model").is_some();
        let has_bare_model = !has_model && variables::get(BARE_MODEL).is_some();
        // Names such as `PORT` and `HOST` may be meant for other programs, so they need a sign.
        if is_foreign || has_bare_path || has_bare_model || flags.is_foreign() {
            let wanted = |key: &str| models.is_empty() || !NAMING.contains(&key);
            let mut bare = Layer::new(variables::bare(wanted, &mut warnings)?, &mut warnings)?;
            // As in llama-cpp-python, only these two beat the file.
            upper = upper.over(&bare.split_off(&["host", "port"]));
            top = top.over(&bare);
        }
        let shared = upper.over(&top);
        if let Some(alias) = shared.get("alias").filter(|_| models.len() > 1) {
            bail!("{} would name all {} models. Give each its own", alias.place, models.len());
        }
        if models.is_empty() {
            models.push(Layer::default());
        }
        let server: ServerSettings = shared.parse()?;
        if server.api_key.is_empty() && variables::get(BARE_KEY).is_some() {
            warnings.add(format!(
                "{BARE_KEY} is not read, so the server needs no key. Set TOKENMILL_{BARE_KEY} or \
                 --api-key"
            ));
        }
        let models = models.iter().map(|own| {
            let mut model = ModelConfig::new(&upper.over(&own.over(&top)))?;
            let is_shared = |key| models.len() > 1 && own.get(key).is_none();
            model.settings.extras.shares_draft = is_shared("draft");
            model.settings.extras.shares_disk_cache = is_shared("disk_cache");
            Ok(model)
        });
        let mut models = models.collect::<Result<Vec<_>>>()?;
        number_namesakes(&mut models, &mut warnings);
        check_names(&models)?;
        check_max_tokens(&server, &models)?;
        // The first is about to be loaded.
        for (index, model) in models.iter().enumerate().skip(1) {
            model.check_files().with_context(|| format!("models[{index}]"))?;
        }
        Ok(Self { server, models, warnings })
    }
}

/// Files of one name in different folders become `m`, `m-2` and so on.
fn number_namesakes(models: &mut [ModelConfig], warnings: &mut Warnings) {
    for index in 1..models.len() {
        let ModelConfig { id, path_name: Some(path), .. } = &models[index] else { continue };
        let earlier = || models[..index].iter().filter(|other| other.path_name.is_some());
        let is_repeat = earlier().any(|other| other.path_name.as_ref() == Some(path));
        if !is_repeat && earlier().any(|other| other.id == *id) {
            let is_taken =
                |name: &String| models.iter().any(|it| it.id == *name || it.aliases.contains(name));
            let mut numbered = (2..).map(|number| format!("{id}-{number}"));
            let free = numbered.find(|name| !is_taken(name)).expect("numbers never run out");
            warnings.add(format!("models[{index}] is called `{free}`, since `{id}` is taken"));
            models[index].id = free;
        }
    }
}

fn check_names(models: &[ModelConfig]) -> Result<()> {
    let mut owners = HashMap::new();
    for (index, model) in models.iter().enumerate() {
        let (own, adapters) =
            ([&model.id].into_iter().chain(&model.aliases), &model.settings.extras.adapters);
        adapters.check_names(&Vec::from_iter(own.clone().map(String::as_str)))?;
        for name in own.cloned().chain(adapters.names()) {
            ensure!(
                name != "default" || index == 0,
                "models[{index}] is called `default`, which always means the first model. Give \
                 it another alias, or move it to the front"
            );
            match owners.insert(name.clone(), index) {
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

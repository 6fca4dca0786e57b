//! The networks that turn pictures and sound into rows for a decoder. Each family is one file over
//! [`block`], and one row of [`FAMILIES`].

mod block;
mod gemma3;
mod idefics3;
mod info;
mod patches;
mod qwen3_vl;
mod runner;
mod siglip;
mod whisper;

use std::cell::RefCell;
use std::sync::Arc;

use tokenmill_backend::Backend;
use tokenmill_formats::Checkpoint;

use crate::config::{Config, Names};
use crate::outline::Nowhere;
use crate::weights::{TOWERS, Weights};
use crate::{LoadError, LoadOptions};
pub use info::{Modality, TowerFamily, TowerInfo, TowerInput};
use runner::Pass;
pub use runner::{EncodeError, TowerRunner};

/// What `general.architecture` is in every mmproj file.
pub(crate) const MMPROJ: &str = "clip";
const PROJECTOR: Names = ["", "projector_type"];
const VISION: Names = ["vision_config", "vision"];

type Loaded = (TowerInfo, Box<dyn Network>);

struct Family {
    /// Its `model_type`s, and its projector's type in an mmproj file.
    names: Names,
    /// The group that holds its settings.
    settings: Names,
    load: fn(Config, Weights) -> Result<Loaded, LoadError>,
}

const FAMILIES: &[Family] = &[
    Family { names: ["idefics3|smolvlm", "idefics3"], settings: VISION, load: idefics3::load },
    Family { names: ["gemma3", "gemma3"], settings: VISION, load: gemma3::load },
    Family {
        names: ["qwen3_vl|qwen3_vl_moe|qwen3_5|qwen3_5_moe", "qwen3vl_merger"],
        settings: VISION,
        load: qwen3_vl::load,
    },
    Family {
        names: ["qwen2_audio", "qwen2a"],
        settings: ["audio_config", "audio"],
        load: whisper::load,
    },
];

trait Network: Send + Sync {
    /// Appends the input's rows. It has as many values as its size says, and some.
    fn encode(
        &self,
        input: &TowerInput,
        pass: &mut Pass,
        out: &mut Vec<f32>,
    ) -> Result<(), EncodeError>;
}

/// An encoder and its projector: weights, shared and read-only.
pub struct Tower {
    backend: Arc<dyn Backend>,
    network: Box<dyn Network>,
    info: TowerInfo,
}

impl Tower {
    /// From a model's own folder, or an mmproj file. `None` for a text model, and for a folder whose
    /// tower is not supported or was left out.
    pub fn load(
        checkpoint: &Checkpoint,
        backend: Arc<dyn Backend>,
        options: &LoadOptions,
    ) -> Result<Option<Self>, LoadError> {
        let asked = RefCell::default();
        let config = Config::new(checkpoint)?.recording(&asked);
        let is_ours = |name: &&str| {
            let name = name.strip_prefix("model.").unwrap_or(name);
            config.is_gguf() || TOWERS.iter().any(|start| name.starts_with(start))
        };
        let mut names = checkpoint.tensor_names().filter(is_ours).peekable();
        let Some(family) = find(config)?.filter(|_| config.is_gguf() || names.peek().is_some())
        else {
            return Ok(None);
        };
        let tally = RefCell::default();
        let devices = backend.clone().into();
        let weights = Weights::new(checkpoint, &devices, options, &tally).outside();
        let (mut info, network) = (family.load)(config, weights)?;
        let tally = tally.into_inner();
        if let Some(unused) = names.find(|name| !tally.used.contains(*name)) {
            return Err(LoadError::UnusedTensor { name: unused.into(), architecture: info.name() });
        }
        // The settings that this lets pass are mostly the processor's.
        config.judge_unread_in(family.settings, &asked.borrow())?;
        info.parameters = tally.parameters.values().sum();
        info.weight_bytes = tally.bytes.values().sum();
        Ok(Some(Self { backend, network, info }))
    }

    /// Fails where [`Self::load`] would, short of unreadable weights, and keeps no memory.
    pub fn outline(
        checkpoint: &Checkpoint,
        options: &LoadOptions,
    ) -> Result<Option<TowerInfo>, LoadError> {
        Ok(Self::load(checkpoint, Arc::new(Nowhere), options)?.map(|tower| tower.info))
    }

    pub fn info(&self) -> &TowerInfo {
        &self.info
    }
}

fn find(config: Config) -> Result<Option<&'static Family>, LoadError> {
    let name = config.architecture();
    if !config.is_gguf() {
        return Ok(FAMILIES.iter().find(|it| it.names[0].split('|').any(|known| known == name)));
    }
    if name != MMPROJ {
        return Ok(None);
    }
    // A file with two towers names a type for each.
    let name = config.text(PROJECTOR)?.or(config.text(["", "vision.projector_type"])?);
    let name = name.ok_or_else(|| config.invalid(PROJECTOR, "is missing"))?;
    let family = FAMILIES.iter().find(|family| family.names[1] == name).ok_or_else(|| {
        let supported: Vec<_> = FAMILIES.iter().map(|family| family.names[1]).collect();
        let (name, supported) = (name.chars().take(60).collect::<String>(), supported.join(", "));
        let problem = format!("is {name:?}, which is not supported; supported: {supported}");
        config.invalid(PROJECTOR, problem)
    });
    family.map(Some)
}

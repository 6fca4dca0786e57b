//! How a model is loaded.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, ensure};
use tokenmill_devices::Choice;

use crate::load::{self, Extras, Files, LoadArgs, Processor};
use crate::source::Source;
use crate::{ErrorKind, Model, Result};

/// Settings for loading a [`Model`], from [`Model::builder`].
///
/// Each method is the command's flag of the same name, and errors spell it that way: `--ctx` means
/// [`ctx`](Self::ctx).
///
/// ```
/// use tokenmill::{Model, Quant};
///
/// # let name = "tests/fixtures/llama/hf";
/// let model = Model::builder(name).threads(1).ctx(512).quant(Quant::Q8_0).load()?;
/// assert_eq!(model.context_length(), 512);
/// # Ok::<(), tokenmill::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is loaded until `load` is called"]
pub struct ModelBuilder {
    name: PathBuf,
    threads: Option<usize>,
    ctx: Option<usize>,
    quant: Option<Quant>,
    cache_memory: Option<u64>,
    mmproj: Option<PathBuf>,
    device: Device,
    gpu_layers: Option<usize>,
    cpu_experts: bool,
}

/// What computes a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Real GPUs if they hold the model, and otherwise the CPU, which also takes over if one fails.
    Auto,
    /// The only one on which results are the same, bit for bit, whatever else is computed.
    Cpu,
    /// The GPU with this number in `tokenmill devices`, or else the best, even a software one.
    Gpu(Option<usize>),
}

/// What weights can be quantised to while they load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quant {
    /// 8.5 bits for a weight.
    Q8_0,
    /// 4.5 bits for a weight. Embeddings and the output head keep at least eight.
    Q4_0,
}

impl ModelBuilder {
    pub(super) fn new(name: &Path) -> Self {
        let name = name.into();
        Self {
            name,
            threads: None,
            ctx: None,
            quant: None,
            cache_memory: None,
            mmproj: None,
            device: Device::Cpu,
            gpu_layers: None,
            cpu_experts: false,
        }
    }

    /// What computes. Unlike the command's, the default is [`Device::Cpu`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Puts only the last so many layers on GPUs, and the rest on the CPU.
    pub fn gpu_layers(self, layers: usize) -> Self {
        Self { gpu_layers: Some(layers), ..self }
    }

    /// Keeps a mixture's experts on the CPU, and the rest of each layer on GPUs.
    pub fn cpu_experts(self, on_cpu: bool) -> Self {
        Self { cpu_experts: on_cpu, ..self }
    }

    /// Threads for the kernels, lowered to the CPUs that the process may use. The default is its
    /// physical cores. Models with the same number share one set of threads, and take turns.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The most tokens in a prompt and its reply together. The default is what the model was
    /// trained for, or less if the cache cannot hold that.
    pub fn ctx(self, tokens: usize) -> Self {
        Self { ctx: Some(tokens), ..self }
    }

    /// Quantises the weights while they load. By default they keep their precision.
    pub fn quant(self, quant: Quant) -> Self {
        Self { quant: Some(quant), ..self }
    }

    /// The most memory for the cache that all requests share, which takes it only as it fills.
    /// The default is half of what is free once the weights are loaded.
    pub fn cache_memory(self, bytes: u64) -> Self {
        Self { cache_memory: Some(bytes), ..self }
    }

    /// The image or audio encoder of a GGUF model: a file, or `org/repo:FILE.gguf`.
    pub fn mmproj(self, name: impl AsRef<Path>) -> Self {
        Self { mmproj: Some(name.as_ref().into()), ..self }
    }

    /// Downloads the model if need be, reads it and starts its engine.
    ///
    /// # Errors
    /// Always [`ErrorKind::Load`]. A model that is too large is refused before a weight is read.
    pub fn load(self) -> Result<Model> {
        self.start().map_err(|error| ErrorKind::Load.because(error))
    }

    fn start(&self) -> anyhow::Result<Model> {
        ensure!(self.threads != Some(0), "--threads must be at least 1");
        ensure!(self.ctx != Some(0), "--ctx must be at least 1");
        let mut args = LoadArgs::default();
        (args.threads, args.ctx, args.cache_memory) = (self.threads, self.ctx, self.cache_memory);
        args.quant = self.quant.map(|quant| match quant {
            Quant::Q8_0 => load::Quant::Q8_0,
            Quant::Q4_0 => load::Quant::Q4_0,
        });
        args.devices.device = Some(match self.device {
            Device::Auto => Choice::Auto,
            Device::Cpu => Choice::Cpu,
            Device::Gpu(number) => Choice::Gpu(number),
        });
        (args.devices.gpu_layers, args.devices.cpu_experts) =
            (self.gpu_layers, Some(self.cpu_experts));
        let mut extras = Extras::default();
        extras.media.mmproj = self.mmproj.as_deref().map(text).transpose()?.map(Into::into);
        let source = Source::named(text(&self.name)?);
        let files = Files::open(&source, &args, &extras)?;
        let processor = shared_processor(Processor::threads_for(self.threads));
        let mut loaded = files.load(&processor, None)?;
        // A caller holds what it has asked for, so there is no need to turn one away.
        loaded.accept_any_queue();
        Model::start(loaded, processor)
    }
}

fn text(path: &Path) -> anyhow::Result<&str> {
    path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))
}

/// Two sets of threads on the same cores would be many times slower than one that is shared.
fn shared_processor(threads: usize) -> Arc<Processor> {
    static IN_USE: Mutex<Vec<Weak<Processor>>> = Mutex::new(Vec::new());
    let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    in_use.retain(|processor| processor.strong_count() > 0);
    let known = in_use.iter().filter_map(Weak::upgrade).find(|it| it.threads == threads);
    known.unwrap_or_else(|| {
        let processor = Arc::new(Processor::new(Some(threads)));
        in_use.push(Arc::downgrade(&processor));
        processor
    })
}

//! `--device` and its neighbours: which GPUs a model gets, and what to say if it gets none.

use anyhow::{Error, Result, anyhow};
use tokenmill_devices::{Choice, Gpus, Needs, Request, Site, Unplaced};

use crate::terminal::{note, warn};
use crate::values::size;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceArgs {
    /// What computes: auto takes real GPUs that hold the model, or else the CPU [default: auto]
    #[arg(long, value_name = "auto|cpu|gpu|gpu:N")]
    pub device: Option<Choice>,
    /// Put only the last N layers on GPUs, and the rest on the CPU [default: all]
    #[arg(long, value_name = "N", value_parser = layers)]
    pub gpu_layers: Option<usize>,
    /// Keep a mixture's experts on the CPU, and the rest of each layer on GPUs
    #[arg(long, value_parser = clap::builder::BoolishValueParser::new(), value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub cpu_experts: Option<bool>,
    /// Most memory that loaded models take of each GPU, such as 6GiB [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub gpu_memory: Option<u64>,
}

fn layers(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "give a whole number, or leave it out for all layers")
}

impl DeviceArgs {
    fn stated(&self) -> Result<Option<Choice>> {
        self.device.map_or_else(|| Choice::from_variable().map_err(Error::msg), |it| Ok(Some(it)))
    }

    fn request(&self, most_copies: Option<usize>) -> Result<Request> {
        let Self { gpu_layers, gpu_memory, .. } = *self;
        let (device, cpu_experts) =
            (self.stated()?.unwrap_or_default(), self.cpu_experts == Some(true));
        Ok(Request { device, gpu_layers, cpu_experts, gpu_memory, most_copies })
    }

    /// Whether the CPU stands in for a GPU that fails.
    pub(super) fn may_fall_back(&self) -> bool {
        self.request(None).is_ok_and(|request| request.device == Choice::Auto)
    }

    /// A site for each copy of the model, or none if the CPU computes. `needs` is `None` for a model
    /// that cannot be loaded, since loading it then says why.
    pub(super) fn place(
        &self,
        (gpus, most_copies): (&'static Gpus, Option<usize>),
        needs: impl FnOnce() -> Option<Needs>,
    ) -> Result<Vec<Site>> {
        let request = self.request(most_copies)?;
        let place = |cards: Vec<_>| match (!cards.is_empty()).then(needs).flatten() {
            Some(needs) => tokenmill_devices::place(&cards, &request, &needs),
            None => Ok(Vec::new()),
        };
        let wants_gpu = request.gpu_layers.is_some_and(|count| count > 0) || request.cpu_experts;
        match (gpus.candidates(&request).and_then(place), request.device) {
            (Ok(_), Choice::Cpu) if wants_gpu => {
                warn("--gpu-layers and --cpu-experts have no effect with --device cpu");
            }
            (Ok(_), Choice::Gpu(_)) if request.gpu_layers == Some(0) => {
                warn("the CPU computes, since --gpu-layers is 0");
            }
            (Ok(sites), _) => return Ok(sites),
            // Most machines have none, and their users need not hear of it at every start.
            (Err(Unplaced::NoGpu), Choice::Auto) if !wants_gpu && self.stated()?.is_none() => {}
            (Err(Unplaced::NoGpu), Choice::Auto) => {
                note("No real GPU was found, so the CPU computes")
            }
            (Err(why), Choice::Auto) => {
                warn(format_args!("the CPU computes, since {}", explain(&why)))
            }
            (Err(why), device) => {
                return Err(anyhow!("cannot use --device {device}: {}", explain(&why)));
            }
        }
        Ok(Vec::new())
    }

    /// Whether the model would get GPUs if others left them, and gets none now.
    pub(super) fn is_crowded_out(
        &self,
        (gpus, most_copies): (&'static Gpus, Option<usize>),
        needs: impl FnOnce() -> Option<Needs>,
    ) -> bool {
        let Ok(request) = self.request(most_copies) else { return false };
        let cards = gpus.candidates(&request).unwrap_or_default();
        let needs = (!cards.is_empty()).then(needs).flatten();
        needs.is_some_and(|needs| tokenmill_devices::is_crowded_out(&cards, &request, &needs))
    }
}

/// The cause, and what to do about it.
fn explain(why: &Unplaced) -> String {
    let advice = match why {
        Unplaced::NoGpu => "Install its Vulkan, Metal or DX12 driver, or use --device cpu".into(),
        Unplaced::NoSuchGpu { .. } => "`tokenmill devices` lists them".into(),
        Unplaced::Broken { .. } => "Update its driver, or choose another --device".into(),
        Unplaced::Short(shortage) => {
            let layers = shortage.gpu_layers.map(|count| format!("--gpu-layers {count}"));
            let experts = shortage.fits_with_cpu_experts.then(|| "--cpu-experts".into());
            match &Vec::from_iter(experts.into_iter().chain(layers))[..] {
                [] => "Use a lower --ctx, --quant or a smaller model".into(),
                flags => format!("It fits with {}", flags.join(" or ")),
            }
        }
    };
    format!("{why}. {advice}")
}

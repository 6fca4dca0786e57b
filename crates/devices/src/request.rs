//! What a user asks for.

use std::str::FromStr;
use std::{env, fmt};

const VARIABLE: &str = "TOKENMILL_DEVICE";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    /// Real GPUs that hold the model, or else the CPU.
    #[default]
    Auto,
    Cpu,
    /// The one with this number, or else the best that there are.
    Gpu(Option<usize>),
}

impl Choice {
    /// What `TOKENMILL_DEVICE` says, if anything.
    pub fn from_variable() -> Result<Option<Self>, String> {
        let Some(text) = env::var_os(VARIABLE).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let choice = text.to_string_lossy().parse();
        choice.map(Some).map_err(|advice| format!("{VARIABLE} is {text:?}: {advice}"))
    }
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu(None)),
            other => (other.strip_prefix("gpu:").and_then(|number| number.parse().ok()))
                .map(|number| Self::Gpu(Some(number)))
                .ok_or("give auto, cpu, gpu, or gpu:N with a number from `tokenmill devices`"),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu(None) => f.write_str("gpu"),
            Self::Gpu(Some(number)) => write!(f, "gpu:{number}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub device: Choice,
    /// How many of the last layers go to GPUs. `None` is all.
    pub gpu_layers: Option<usize>,
    pub cpu_experts: bool,
    /// The most that this model and the loaded ones take of each GPU together.
    pub gpu_memory: Option<u64>,
    /// `None` asks for as many as the GPUs hold without the CPU's help.
    pub most_copies: Option<usize>,
}

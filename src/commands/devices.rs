//! `tokenmill devices`.

use anyhow::Result;
use indicatif::HumanBytes;
use tokenmill_cpu::Cpu;
use tokenmill_devices::{Card, Gpus};

use crate::terminal::{note, print};

pub fn list() -> Result<()> {
    let cpu = Cpu::new(tokenmill_platform::default_threads()).description();
    let free =
        tokenmill_platform::available_memory().map(|it| format!(", {} free", HumanBytes(it)));
    print(&format!("{:<7}{cpu}{}\n", "cpu", free.unwrap_or_default()))?;
    let cards = Gpus::system().cards();
    cards.iter().try_for_each(|card| print(&describe(card)))?;
    if cards.is_empty() {
        note("No GPU was found. One needs its Vulkan, Metal or DX12 driver");
    } else if !cards.iter().any(Card::is_real) {
        note("--device auto takes no software GPU, since the CPU's own kernels are faster");
    }
    Ok(())
}

fn describe(card: &Card) -> String {
    let (name, adapter) = (card.to_string(), &card.adapter);
    let [free, all] =
        [adapter.free_bytes, adapter.memory_bytes].map(|it| Some(HumanBytes(it? as u64)));
    let memory = match (free, all) {
        (Some(free), Some(all)) => format!("{free} free of {all}"),
        (Some(bytes), None) | (None, Some(bytes)) => bytes.to_string(),
        (None, None) => "memory unknown".into(),
    };
    format!(
        "{name:<7}{}, {}, {memory}\n{:<7}{}, {}; features: {}\n",
        adapter.name, adapter.kind, "", adapter.api, adapter.driver, adapter.features
    )
}

//! The GPUs that this machine has.

use std::cell::Cell;
use std::fmt;
use std::io::Write;
use std::sync::LazyLock;

use futures::executor::block_on;
use wgpu::{AdapterInfo, DeviceType};

use crate::kernel::{MAX_BINDINGS, MAX_PARAMETER_WORDS, MAX_WORKGROUP_BYTES};
use crate::{Features, capacity};

/// The better kinds sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterKind {
    Discrete,
    /// Shares the host's memory.
    Integrated,
    Virtual,
    /// A program on the CPU that imitates a GPU.
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Virtual => "virtual",
            Self::Software => "software",
        })
    }
}

/// A GPU that can be opened.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub name: String,
    pub api: &'static str,
    pub driver: String,
    pub kind: AdapterKind,
    pub memory_bytes: Option<usize>,
    /// What this process could still take when the adapter was listed.
    pub free_bytes: Option<usize>,
    pub features: Features,
    pub(crate) raw: wgpu::Adapter,
}

/// Every GPU that can run the kernels, the best kinds first.
pub fn adapters() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.backends = wgpu::Backends::PRIMARY;
    // The drivers' debugging layers are off even in a debug build, unless `WGPU_VALIDATION` asks.
    descriptor.flags = wgpu::InstanceFlags::empty().with_env();
    let found =
        block_on(wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::PRIMARY));
    let usable: Vec<_> = found.into_iter().filter(is_usable).collect();
    let infos: Vec<_> = usable.iter().map(wgpu::Adapter::get_info).collect();
    let distinct = usable.into_iter().enumerate().filter(|(index, _)| !is_repeat(&infos, *index));
    let mut adapters: Vec<_> = distinct.map(|(_, adapter)| describe(adapter)).collect();
    adapters.sort_by_key(|adapter| adapter.kind);
    adapters
}

/// The best adapter. With none, the calling test is reported as skipped, or fails if
/// `TOKENMILL_TEST_GPU` is set.
#[doc(hidden)]
pub fn adapter_for_tests() -> Option<&'static Adapter> {
    static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(adapters);
    thread_local!(static IS_REPORTED: Cell<bool> = const { Cell::new(false) });
    if ADAPTERS.is_empty() && !IS_REPORTED.replace(true) {
        let is_required = std::env::var_os("TOKENMILL_TEST_GPU").is_some();
        assert!(!is_required, "TOKENMILL_TEST_GPU is set, but there is no GPU");
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("a test");
        // The test harness would swallow `eprintln!`.
        _ = writeln!(std::io::stderr(), "SKIPPED {test}: no GPU; see scripts/install_lavapipe.sh");
    }
    ADAPTERS.first()
}

/// Windows offers most cards twice, and Vulkan has more of the features. Vulkan itself offers a card
/// once for each installed driver. Counted twice, its memory would be planned twice.
fn is_repeat(all: &[AdapterInfo], index: usize) -> bool {
    let is_vulkan = |info: &&AdapterInfo| info.backend == wgpu::Backend::Vulkan;
    let own = &all[index];
    if is_vulkan(&own) {
        let (slot, mut earlier) = (&own.device_pci_bus_id, all[..index].iter().filter(is_vulkan));
        !slot.is_empty() && earlier.any(|other| other.device_pci_bus_id == *slot)
    } else {
        all.iter().filter(is_vulkan).any(|it| (it.vendor, it.device) == (own.vendor, own.device))
    }
}

fn is_usable(adapter: &wgpu::Adapter) -> bool {
    let limits = adapter.limits();
    adapter.features().contains(wgpu::Features::IMMEDIATES)
        && limits.max_immediate_size as usize >= 4 * MAX_PARAMETER_WORDS
        && limits.max_storage_buffers_per_shader_stage as usize > MAX_BINDINGS
        && limits.max_compute_invocations_per_workgroup >= 256
        && limits.max_compute_workgroup_size_x >= 256
        && limits.max_compute_workgroup_storage_size >= MAX_WORKGROUP_BYTES
}

fn describe(raw: wgpu::Adapter) -> Adapter {
    let (info, capacity) = (raw.get_info(), capacity::of(&raw));
    let mut features = Features::of(raw.features());
    // Lavapipe lists them at any width, but refuses them or crashes unless it has eight lanes.
    features.cooperative_matrices &=
        info.device_type != DeviceType::Cpu || info.subgroup_max_size == 8;
    Adapter {
        name: info.name,
        api: match info.backend {
            wgpu::Backend::Metal => "Metal",
            wgpu::Backend::Dx12 => "DirectX 12",
            _ => "Vulkan",
        },
        driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
        kind: match info.device_type {
            DeviceType::DiscreteGpu => AdapterKind::Discrete,
            DeviceType::IntegratedGpu => AdapterKind::Integrated,
            DeviceType::VirtualGpu | DeviceType::Other => AdapterKind::Virtual,
            DeviceType::Cpu => AdapterKind::Software,
        },
        memory_bytes: capacity.map(|capacity| capacity.total as usize),
        free_bytes: capacity.and_then(|capacity| capacity.free).map(|bytes| bytes as usize),
        features,
        raw,
    }
}

#[cfg(test)]
mod tests {
    use wgpu::Backend::{Dx12, Vulkan};

    use super::*;

    #[test]
    fn a_card_is_listed_once_and_its_twin_too() {
        let offers = [
            (Dx12, 1, "0000:01:00.0", true),
            (Vulkan, 1, "0000:01:00.0", false),
            (Vulkan, 1, "0000:02:00.0", false),
            (Vulkan, 1, "0000:01:00.0", true),
            (Dx12, 2, "0000:03:00.0", false),
            (Vulkan, 3, "", false),
            (Vulkan, 3, "", false),
        ];
        let all = offers.map(|(backend, device, slot, _)| AdapterInfo {
            device,
            device_pci_bus_id: slot.into(),
            ..AdapterInfo::new(DeviceType::DiscreteGpu, backend)
        });
        for (index, (.., expected)) in offers.into_iter().enumerate() {
            assert_eq!(is_repeat(&all, index), expected, "offer {index}");
        }
    }
}

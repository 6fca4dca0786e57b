//! How much memory an adapter has, which only its own API tells.

#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub total: u64,
    pub free: Option<u64>,
}

pub(crate) fn of(adapter: &wgpu::Adapter) -> Option<Capacity> {
    match adapter.get_info().backend {
        #[cfg(any(windows, target_os = "linux"))]
        wgpu::Backend::Vulkan => vulkan(adapter),
        #[cfg(target_os = "macos")]
        wgpu::Backend::Metal => metal(adapter),
        #[cfg(windows)]
        wgpu::Backend::Dx12 => directx(adapter),
        _ => None,
    }
}

/// The largest heap on the device. A smaller one is usually a window onto the same memory.
#[cfg(any(windows, target_os = "linux"))]
fn vulkan(adapter: &wgpu::Adapter) -> Option<Capacity> {
    use ash::vk;

    // SAFETY: The adapter is only asked questions, and is not destroyed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (shared, card) = (adapter.shared_instance(), adapter.raw_physical_device());
    // SAFETY: The card belongs to this instance, and the adapter keeps both alive.
    let memory = unsafe { shared.raw_instance().get_physical_device_memory_properties(card) };
    let (index, heap) = (memory.memory_heaps_as_slice().iter().enumerate())
        .filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
        .max_by_key(|(_, heap)| heap.size)?;

    let abilities = adapter.physical_device_capabilities();
    let version = shared.instance_api_version().min(abilities.properties().api_version);
    let has_budget = version >= vk::API_VERSION_1_1
        && abilities.supports_extension(ash::ext::memory_budget::NAME);
    let free = has_budget.then(|| {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: As above, and both the version and the extension were checked.
        unsafe { shared.raw_instance().get_physical_device_memory_properties2(card, &mut chain) };
        budget.heap_budget[index].saturating_sub(budget.heap_usage[index])
    });
    Some(Capacity { total: heap.size, free })
}

#[cfg(target_os = "macos")]
fn metal(adapter: &wgpu::Adapter) -> Option<Capacity> {
    use objc2_metal::MTLDevice;

    // SAFETY: The adapter is only asked questions, and is not destroyed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let total = adapter.raw_device().recommendedMaxWorkingSetSize();
    let used = adapter.raw_device().currentAllocatedSize() as u64;
    Some(Capacity { total, free: Some(total.saturating_sub(used)) })
}

#[cfg(windows)]
fn directx(adapter: &wgpu::Adapter) -> Option<Capacity> {
    use windows::Win32::Graphics::Dxgi::DXGI_MEMORY_SEGMENT_GROUP_LOCAL;

    // SAFETY: The adapter is only asked questions, and is not destroyed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    let info =
        adapter.raw_adapter().query_video_memory_info(DXGI_MEMORY_SEGMENT_GROUP_LOCAL).ok()?;
    Some(Capacity { total: info.Budget, free: Some(info.Budget.saturating_sub(info.CurrentUsage)) })
}

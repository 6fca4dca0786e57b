//! The cores and memory that this process may use, which in a container are less than the machine's.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.

mod groups;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

pub use groups::CoreGroup;
#[cfg(target_os = "linux")]
use linux::System;
#[cfg(not(target_os = "linux"))]
use portable::System;

/// The most threads that can run at once: the lesser of the CPU quota and the affinity mask.
pub fn max_threads() -> usize {
    let known = System::current().usable_cpus();
    known.or_else(|| Some(std::thread::available_parallelism().ok()?.get())).unwrap_or(1)
}

/// One thread for each physical core, within [`max_threads`]. Two threads on one core only compete
/// for its vector units.
pub fn default_threads() -> usize {
    max_threads().min(System::current().physical_cores().unwrap_or(usize::MAX)).max(1)
}

/// Divides the cores that the process may use, and `threads`, into `count` groups. A group lies
/// within one NUMA node, or is made of whole nodes. Only on Linux does it name its CPUs.
pub fn core_groups(count: usize, threads: usize) -> Vec<CoreGroup> {
    groups::divide(&System::current().nodes(), count, threads)
}

impl CoreGroup {
    /// Keeps the calling thread, and all that it starts later, on the group's CPUs if it names any.
    pub fn pin_thread(&self) -> std::io::Result<()> {
        if self.cpus.is_empty() { Ok(()) } else { System::pin_thread(&self.cpus) }
    }
}

/// The bytes that can still be used without swapping or reaching a container's limit. Page cache
/// that the kernel can drop counts as free.
pub fn available_memory() -> Option<u64> {
    System::current().available_memory()
}

/// The bytes of this process that are in memory now.
pub fn resident_memory() -> Option<u64> {
    System::current().resident_memory()
}

/// The most that [`resident_memory`] has been. Known on Linux and macOS.
pub fn peak_resident_memory() -> Option<u64> {
    System::current().peak_resident_memory()
}

/// False only if there is surely no GPU, so that no driver need be loaded to find out.
pub fn may_have_gpu() -> bool {
    System::current().may_have_gpu()
}

/// Asks for huge pages where the system gives them on request. Without them everything still works.
pub fn prefer_huge_pages(memory: &memmap2::MmapMut) {
    System::prefer_huge_pages(memory);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_machine_has_cores_and_memory() {
        assert!((1..=max_threads()).contains(&default_threads()));
        assert!(available_memory().unwrap() > 1 << 20);
        let touched = std::hint::black_box(vec![1u8; 32 << 20]);
        assert!(resident_memory().unwrap() > touched.len() as u64);
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        assert!(peak_resident_memory().unwrap() > touched.len() as u64);
    }
}

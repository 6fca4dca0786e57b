//! Systems other than Linux.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate};

use crate::groups::Node;

pub(crate) struct System(sysinfo::System);

impl System {
    pub fn current() -> Self {
        Self(sysinfo::System::new())
    }

    /// The standard library knows all there is to know.
    pub fn usable_cpus(&self) -> Option<usize> {
        None
    }

    pub fn physical_cores(&self) -> Option<usize> {
        sysinfo::System::physical_core_count()
    }

    pub fn nodes(&self) -> Vec<Node> {
        Vec::new()
    }

    pub fn pin_thread(_cpus: &[usize]) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub fn may_have_gpu(&self) -> bool {
        true
    }

    pub fn prefer_huge_pages(_memory: &memmap2::MmapMut) {}

    pub fn available_memory(mut self) -> Option<u64> {
        self.0.refresh_memory();
        Some(self.0.available_memory()).filter(|&bytes| bytes > 0)
    }

    pub fn resident_memory(mut self) -> Option<u64> {
        let pid = sysinfo::get_current_pid().ok()?;
        let memory = ProcessRefreshKind::nothing().with_memory();
        self.0.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
        Some(self.0.process(pid)?.memory())
    }

    #[cfg(target_os = "macos")]
    pub fn peak_resident_memory(&self) -> Option<u64> {
        use nix::sys::resource::{UsageWho, getrusage};
        // macOS counts this in bytes.
        getrusage(UsageWho::RUSAGE_SELF).ok()?.max_rss().try_into().ok()
    }

    #[cfg(not(target_os = "macos"))]
    pub fn peak_resident_memory(&self) -> Option<u64> {
        None
    }
}

//! Linux, through `/proc`, `/sys` and `/dev`.

mod cgroup;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) struct System {
    root: PathBuf,
}

impl System {
    pub fn current() -> Self {
        Self { root: "/".into() }
    }

    pub fn usable_cpus(&self) -> Option<usize> {
        let allowed = self.allowed_cpus()?.len();
        Some(allowed.min(cgroup::cpu_quota(&self.root).unwrap_or(usize::MAX)).max(1))
    }

    /// The cores that the affinity mask touches.
    pub fn physical_cores(&self) -> Option<usize> {
        let cpus = self.allowed_cpus()?.into_iter();
        let cores: Option<HashSet<String>> = cpus.map(|cpu| self.siblings(cpu)).collect();
        Some(cores?.len())
    }

    pub fn available_memory(&self) -> Option<u64> {
        let system = self.kibibytes("proc/meminfo", "MemAvailable:");
        system.into_iter().chain(cgroup::memory_headroom(&self.root)).min()
    }

    pub fn resident_memory(&self) -> Option<u64> {
        self.kibibytes("proc/self/status", "VmRSS:")
    }

    pub fn peak_resident_memory(&self) -> Option<u64> {
        self.kibibytes("proc/self/status", "VmHWM:")
    }

    /// Mesa's drivers use render nodes. The others are NVIDIA's, WSL's, Arm's and Qualcomm's.
    pub fn may_have_gpu(&self) -> bool {
        let devices = self.root.join("dev");
        let mut nodes = fs::read_dir(devices.join("dri")).into_iter().flatten().flatten();
        nodes.any(|node| node.file_name().as_encoded_bytes().starts_with(b"renderD"))
            || ["nvidiactl", "dxg", "mali0", "kgsl-3d0"].iter().any(|it| devices.join(it).exists())
    }

    pub fn prefer_huge_pages(memory: &memmap2::MmapMut) {
        let _ = memory.advise(memmap2::Advice::HugePage);
    }

    /// The affinity mask, which reflects cpusets too, without the CPUs that are offline.
    fn allowed_cpus(&self) -> Option<Vec<usize>> {
        let mut cpus = cpu_list(field(&self.read("proc/self/status")?, "Cpus_allowed_list:")?)?;
        let online = self.read("sys/devices/system/cpu/online").and_then(|list| cpu_list(&list));
        // Some containers show a renumbered list, which says nothing about the mask's CPUs.
        if let Some(online) = online.filter(|online| online.iter().any(|cpu| cpus.contains(cpu))) {
            cpus.retain(|cpu| online.contains(cpu));
        }
        Some(cpus)
    }

    /// The list of the CPUs on one CPU's core.
    fn siblings(&self, cpu: usize) -> Option<String> {
        self.read(&format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
    }

    fn kibibytes(&self, file: &str, key: &str) -> Option<u64> {
        field(&self.read(file)?, key)?.parse::<u64>().ok()?.checked_mul(1024)
    }

    fn read(&self, file: &str) -> Option<String> {
        read(&self.root, file)
    }
}

fn read(folder: &Path, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(folder.join(file)).ok()?).trim().to_owned())
}

/// The word after `key`, in a text with one key on each line.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next())?
    })
}

/// Expands a list such as `0-3,8`.
fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(usize::from));
    }
    Some(cpus)
}

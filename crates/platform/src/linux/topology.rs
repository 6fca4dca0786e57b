//! Which cores are on which NUMA node, and keeping a thread on some of them.

use std::collections::BTreeMap;
use std::{fs, io};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use super::{System, cpu_list};
use crate::groups::{Core, Node};

impl System {
    /// Those with a CPU in the affinity mask. A kernel without NUMA has one.
    pub fn nodes(&self) -> Vec<Node> {
        let listed = self.listed_nodes();
        let mut nodes = BTreeMap::<usize, BTreeMap<usize, Core>>::new();
        for cpu in self.allowed_cpus().unwrap_or_default() {
            let node = listed.iter().find(|(_, cpus)| cpus.contains(&cpu)).map_or(0, |it| it.0);
            let siblings = self.siblings(cpu).and_then(|list| cpu_list(&list));
            let core = siblings.and_then(|cpus| cpus.first().copied()).unwrap_or(cpu);
            nodes.entry(node).or_default().entry(core).or_default().push(cpu);
        }
        let nodes = nodes.into_iter();
        nodes.map(|(id, cores)| Node { id, cores: cores.into_values().collect() }).collect()
    }

    fn listed_nodes(&self) -> Vec<(usize, Vec<usize>)> {
        let entries = fs::read_dir(self.root.join("sys/devices/system/node"));
        let node = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
            Some((id, cpu_list(&super::read(&entry.path(), "cpulist")?)?))
        };
        entries.into_iter().flatten().flatten().filter_map(node).collect()
    }

    pub fn pin_thread(cpus: &[usize]) -> io::Result<()> {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
    }
}

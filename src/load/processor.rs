//! The devices that replicas compute on. This is the one place that chooses a back end.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, panic, thread};

use tokenmill_cpu::Cpu;
use tokenmill_model::Backend;
use tokenmill_platform::CoreGroup;

use crate::terminal::warn;

/// One device for each replica. Models that share it take turns on each.
pub struct Processor {
    pub(super) devices: Vec<Device>,
    pub threads: usize,
}

/// A group of cores, with the threads that run the kernels on it.
#[derive(Clone)]
pub(super) struct Device {
    cpu: Cpu,
    group: CoreGroup,
}

impl Processor {
    /// For one replica.
    pub fn new(requested_threads: Option<usize>) -> Self {
        Self::divided(requested_threads, 1)
    }

    pub fn divided(requested_threads: Option<usize>, replicas: usize) -> Self {
        let threads = Self::threads_for(requested_threads);
        if replicas > threads {
            warn(format_args!(
                "--replicas {replicas} is more than the threads ({threads}), and each still gets one"
            ));
        }
        Self::on(match replicas {
            1 => vec![CoreGroup { threads, ..CoreGroup::default() }],
            _ => tokenmill_platform::core_groups(replicas, threads),
        })
    }

    pub(super) fn on(groups: Vec<CoreGroup>) -> Self {
        let threads = groups.iter().map(|group| group.threads).sum();
        let device = |group| Device { cpu: within(&group, || Cpu::new(group.threads)), group };
        Self { devices: groups.into_iter().map(device).collect(), threads }
    }

    pub fn threads_for(requested: Option<usize>) -> usize {
        // Threads that cannot all run at once wait for each other, and are many times slower.
        let most = tokenmill_platform::max_threads();
        let threads = requested.unwrap_or_else(tokenmill_platform::default_threads);
        if threads > most {
            warn(format_args!(
                "--threads {threads} is lowered to {most}, the CPUs that this process may use"
            ));
        }
        threads.min(most)
    }

    /// The devices that should have a copy of the weights. Every other shares memory with one.
    pub(super) fn homes(&self) -> Vec<&Device> {
        let mut homes = Vec::<&Device>::new();
        for device in &self.devices {
            if !homes.iter().any(|home| home.shares_memory_with(device)) {
                homes.push(device);
            }
        }
        homes
    }

    pub(super) fn description(&self) -> String {
        match &self.devices[..] {
            [device] => device.to_string(),
            devices => format!("{} replicas", devices.len()),
        }
    }
}

impl Device {
    /// Whether weights that were loaded for one are as near to the other.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        self.group.nodes == other.group.nodes
    }

    /// Runs `work` so that the memory which it fills and the threads which it starts are near this device.
    pub fn near<T: Send>(&self, work: impl FnOnce(Arc<dyn Backend>) -> T + Send) -> T {
        within(&self.group, || work(Arc::new(self.cpu.clone())))
    }

    /// Makes the calling thread drive this device, through a back end that adds to `pulse` for as
    /// long as it gets on. On a restart, the thread before may still be stuck in it.
    pub fn enter(&self, is_restart: bool, pulse: Arc<AtomicU64>) -> Arc<dyn Backend> {
        pin(&self.group);
        if is_restart {
            self.cpu.replace_threads();
        }
        Arc::new(self.cpu.with_pulse(pulse))
    }
}

/// The device, its instruction set and its threads.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.cpu.description())?;
        match &self.group {
            CoreGroup { cpus, .. } if cpus.is_empty() => Ok(()),
            CoreGroup { cpus, nodes, .. } => {
                write!(f, ", on CPUs {} of NUMA node {}", ranges(cpus), ranges(nodes))
            }
        }
    }
}

/// A thread of its own leaves the caller's affinity as it is.
fn within<T: Send>(group: &CoreGroup, work: impl FnOnce() -> T + Send) -> T {
    if group.cpus.is_empty() {
        return work();
    }
    let pinned = || {
        pin(group);
        work()
    };
    let outcome = thread::scope(|scope| scope.spawn(pinned).join());
    outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))
}

fn pin(group: &CoreGroup) {
    if let Err(error) = group.pin_thread() {
        warn(format_args!("cannot keep a replica on CPUs {}: {error}", ranges(&group.cpus)));
    }
}

/// Ascending numbers as Linux lists them, such as `0-3,8`.
fn ranges(numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

//! The cores and GPUs that models may compute on.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, panic, thread};

use tokenmill_cpu::Cpu;
use tokenmill_devices::Gpus;
use tokenmill_model::Backend;
use tokenmill_platform::CoreGroup;

use crate::terminal::warn;

/// Models that share it take turns on each group of cores.
pub struct Processor {
    /// One for each replica on the CPU.
    pub(super) groups: Vec<Cores>,
    pub threads: usize,
    pub(super) gpus: &'static Gpus,
    /// `None` is one for each GPU that holds the model.
    pub(super) replicas: Option<usize>,
}

/// A group of cores, with the threads that run the kernels on it.
#[derive(Clone)]
pub(super) struct Cores {
    cpu: Cpu,
    group: CoreGroup,
}

impl Processor {
    /// For one replica.
    pub fn new(requested_threads: Option<usize>) -> Self {
        Self::divided(requested_threads, Some(1))
    }

    pub fn divided(requested_threads: Option<usize>, requested_replicas: Option<usize>) -> Self {
        let (threads, replicas) =
            (Self::threads_for(requested_threads), requested_replicas.unwrap_or(1));
        if replicas > threads {
            warn(format_args!(
                "--replicas {replicas} is more than the threads ({threads}), and each still gets one"
            ));
        }
        let groups = match replicas {
            1 => vec![CoreGroup { threads, ..CoreGroup::default() }],
            _ => tokenmill_platform::core_groups(replicas, threads),
        };
        Self { replicas: requested_replicas, ..Self::on(groups) }
    }

    pub(super) fn on(groups: Vec<CoreGroup>) -> Self {
        let (threads, replicas) = (groups.iter().map(|it| it.threads).sum(), Some(groups.len()));
        let cores = |group| Cores { cpu: within(&group, || Cpu::new(group.threads)), group };
        Self {
            groups: groups.into_iter().map(cores).collect(),
            threads,
            gpus: Gpus::system(),
            replicas,
        }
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

    /// The groups that should have a copy of the weights. Every other shares memory with one.
    pub(super) fn homes(&self) -> Vec<&Cores> {
        let mut homes = Vec::<&Cores>::new();
        for cores in &self.groups {
            if !homes.iter().any(|home| home.shares_memory_with(cores)) {
                homes.push(cores);
            }
        }
        homes
    }

    /// A replica's. Those on GPUs share one group unless `--replicas` was given.
    pub(super) fn cores(&self, replica: usize) -> &Cores {
        &self.groups[replica % self.groups.len()]
    }
}

impl Cores {
    /// Whether weights that were loaded for one are as near to the other.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        self.group.nodes == other.group.nodes
    }

    /// Runs `work` so that the memory which it fills and the threads which it starts are near these cores.
    pub fn near<T: Send>(&self, work: impl FnOnce(Arc<dyn Backend>) -> T + Send) -> T {
        within(&self.group, || work(Arc::new(self.cpu.clone())))
    }

    /// Makes the calling thread drive these cores, through a back end that adds to `pulse` for as
    /// long as it gets on. On a restart, the thread before may still be stuck in it.
    pub fn enter(&self, is_restart: bool, pulse: Arc<AtomicU64>) -> Arc<dyn Backend> {
        pin(&self.group);
        if is_restart {
            self.cpu.replace_threads();
        }
        Arc::new(self.cpu.with_pulse(pulse))
    }
}

/// The instruction set and the threads.
impl fmt::Display for Cores {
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

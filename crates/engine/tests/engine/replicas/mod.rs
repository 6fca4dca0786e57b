//! Several replicas of the stand-in, which a test can hold up or break.

mod control;
mod failover;
mod placement;
mod restarts;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use tokenmill_engine::{
    Abilities, Batch, Core, CoreError, Engine, EngineOptions, Job, Memory, PAGE_TOKENS, Page,
    PageKind, Pooler, Pooling, ReplicaOptions, ReplicaStatus,
};

use crate::support::{Client, HashCore, expected, text};

const CONTEXT: usize = 128 * PAGE_TOKENS;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// Steps block for as long as the device has this fault.
    Hold,
    /// The same, with a pulse.
    Toil,
    /// Every further step of the core fails.
    Break,
    /// The core panics outside a step.
    Crash,
}

/// What a replica's cores run on.
#[derive(Default)]
struct Device {
    /// It strikes after this many more steps. All but a hold strike once.
    fault: Option<(Fault, usize)>,
    /// Strikes any step that has these tokens in a row.
    allergy: Option<(Fault, Vec<u32>)>,
    held_steps: usize,
    refuses_to_start: bool,
    attempts: Vec<Instant>,
    live_cores: usize,
}

struct Devices {
    all: Mutex<Vec<Device>>,
    changed: Condvar,
}

impl Devices {
    fn edit<T>(&self, replica: usize, edit: impl FnOnce(&mut Device) -> T) -> T {
        let result = edit(&mut self.all.lock().unwrap()[replica]);
        self.changed.notify_all();
        result
    }

    fn release(&self, replica: usize) {
        self.edit(replica, |device| (device.fault, device.allergy) = (None, None));
    }
}

struct Frail {
    inner: HashCore,
    devices: Arc<Devices>,
    replica: usize,
    pulse: Arc<AtomicU64>,
    damage: Option<Fault>,
}

impl Frail {
    fn meet_fault(&mut self, tokens: &[u32]) {
        let mut all = self.devices.all.lock().unwrap();
        loop {
            let device = &mut all[self.replica];
            let is_in_step = |run: &[u32]| tokens.windows(run.len()).any(|it| it == run);
            let allergy = device.allergy.as_ref().filter(|(_, run)| is_in_step(run));
            let due = device.fault.filter(|(_, steps)| *steps == 0).map(|(fault, _)| fault);
            match due.or(allergy.map(|(fault, _)| *fault)) {
                None => return device.fault.iter_mut().for_each(|(_, steps)| *steps -= 1),
                Some(fault @ (Fault::Break | Fault::Crash)) => {
                    (self.damage, device.fault) = (Some(fault), None);
                    return;
                }
                Some(fault) => _ = self.pulse.fetch_add((fault == Fault::Toil).into(), Relaxed),
            }
            device.held_steps += 1;
            all = self.devices.changed.wait_timeout(all, Duration::from_millis(5)).unwrap().0;
            all[self.replica].held_steps -= 1;
        }
    }
}

impl Drop for Frail {
    fn drop(&mut self) {
        self.devices.edit(self.replica, |device| device.live_cores -= 1);
    }
}

impl Core for Frail {
    fn vocab_size(&self) -> usize {
        self.inner.vocab_size()
    }

    fn memory(&mut self) -> &mut Memory {
        assert!(self.damage != Some(Fault::Crash), "crashed");
        self.inner.memory()
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        if self.damage.is_none() {
            self.meet_fault(batch.tokens());
        }
        if self.damage == Some(Fault::Break) {
            Err("broken".into())
        } else {
            self.inner.step(batch)
        }
    }

    fn save_page(&mut self, kind: PageKind, page: Page) -> Result<Vec<u8>, CoreError> {
        self.inner.save_page(kind, page)
    }

    fn restore_page(&mut self, kind: PageKind, page: Page, bytes: &[u8]) -> bool {
        self.inner.restore_page(kind, page, bytes)
    }

    fn abilities(&self) -> Abilities {
        self.inner.abilities()
    }

    fn pooler(&self, tokens: &[u32], pooling: Pooling) -> Option<Pooler> {
        self.inner.pooler(tokens, pooling)
    }

    fn states(&mut self) -> Result<&[f32], CoreError> {
        self.inner.states()
    }
}

/// Lets every held step go when it is dropped.
struct Controls(Arc<Devices>);

impl Drop for Controls {
    fn drop(&mut self) {
        let count = self.0.all.lock().unwrap().len();
        (0..count).for_each(|replica| self.0.release(replica));
    }
}

struct Rig {
    /// First, so that a failing test does not leave the engine waiting for a held step.
    controls: Controls,
    engine: Engine,
}

fn replicas(count: usize) -> ReplicaOptions {
    ReplicaOptions { count, restart_delay: Duration::from_millis(1), ..ReplicaOptions::default() }
}

fn usual_parts() -> (HashCore, EngineOptions) {
    (HashCore::new(256), EngineOptions { context: CONTEXT, ..EngineOptions::default() })
}

impl Rig {
    fn new(options: ReplicaOptions) -> Self {
        Self::with(options, |_| usual_parts())
    }

    fn with_queue(count: usize, max_running: usize, max_waiting: usize) -> Self {
        Self::with(replicas(count), move |_| {
            let (core, options) = usual_parts();
            (core, EngineOptions { max_running, max_waiting, ..options })
        })
    }

    fn with(
        options: ReplicaOptions,
        parts: impl Fn(usize) -> (HashCore, EngineOptions) + Send + Sync + 'static,
    ) -> Self {
        let all = Mutex::new(Vec::from_iter((0..options.count).map(|_| Device::default())));
        let devices = Arc::new(Devices { all, changed: Condvar::new() });
        let controls = Controls(devices.clone());
        let engine = Engine::replicated(options, move |replica| {
            devices.edit(replica, |device| {
                device.attempts.push(Instant::now());
                device.live_cores += usize::from(!device.refuses_to_start);
                if device.refuses_to_start { Err("unplugged") } else { Ok(()) }
            })?;
            let ((inner, options), pulse) = (parts(replica), Arc::<AtomicU64>::default());
            let options = EngineOptions { pulse: Some(pulse.clone()), ..options };
            Ok((Frail { inner, devices: devices.clone(), replica, pulse, damage: None }, options))
        });
        Self { controls, engine: engine.unwrap() }
    }

    fn device<T>(&self, replica: usize, edit: impl FnOnce(&mut Device) -> T) -> T {
        self.controls.0.edit(replica, edit)
    }

    fn strike(&self, replica: usize, fault: Fault, after_steps: usize) {
        self.device(replica, |device| device.fault = Some((fault, after_steps)));
    }

    fn release(&self, replica: usize) {
        self.controls.0.release(replica);
    }

    fn submit(&self, job: &Job) -> Client {
        Client::new(self.engine.submit(vec![job.clone()]).unwrap(), 1)
    }

    /// Runs `job` on `replica`, which is held after `steps` steps.
    fn begin(&self, replica: usize, job: &Job, steps: usize) -> Client {
        self.strike(replica, Fault::Hold, steps);
        let client = self.submit(&on(replica, job));
        until(|| self.device(replica, |device| device.held_steps > 0));
        client
    }

    /// The replica that served it, and its cached tokens.
    fn serve(&self, job: &Job) -> (usize, usize) {
        let client = finish(self.submit(job), job);
        (client.events.replica(), client.cached[0].unwrap())
    }

    fn each<T>(&self, part: impl Fn(&ReplicaStatus) -> T) -> Vec<T> {
        self.engine.replicas().iter().map(part).collect()
    }
}

#[track_caller]
fn until(mut has_happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_happened() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Reads to the end, which must be that of an undisturbed `job`.
#[track_caller]
fn finish(mut client: Client, job: &Job) -> Client {
    until(|| client.read());
    assert_eq!(client.outcomes[0], expected(job, CONTEXT));
    client
}

#[track_caller]
fn failure(mut client: Client) -> String {
    until(|| client.read());
    client.outcomes[0].finish.clone().unwrap().unwrap_err()
}

/// A prompt made of random passages, each given by its seed and length.
fn job(passages: &[(u64, usize)]) -> Job {
    let passage = |&(seed, len): &(u64, usize)| text(&mut fastrand::Rng::with_seed(seed), len);
    let prompt = Vec::from_iter(passages.iter().flat_map(passage));
    Job { max_tokens: 12, logprobs: Some(2), ..Job::new(prompt) }
}

fn on(replica: usize, job: &Job) -> Job {
    Job { replica: Some(replica), ..job.clone() }
}

//! A server with several replicas of the scripted model, which a test can hold up or break.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};
use tokenmill_chat::reply::Generator;
use tokenmill_engine::{CoreError, Engine, EngineOptions, ReplicaOptions};
use tokenmill_server::Settings;

use crate::client::{Client, PATIENCE, with};
use crate::model::{Scripted, Setup};

const MODEL: &str = "parrot";

/// What a replica computes on.
#[derive(Clone, Default)]
struct Device {
    /// Counts the cores that were made on it. All but the latest fail.
    generation: usize,
    steps_before_hold: Option<usize>,
    is_holding: bool,
    refuses_to_start: bool,
}

struct Devices {
    all: Mutex<Vec<Device>>,
    changed: Condvar,
}

impl Devices {
    fn edit<T>(&self, edit: impl FnOnce(&mut [Device]) -> T) -> T {
        let result = edit(&mut self.all.lock().unwrap());
        self.changed.notify_all();
        result
    }

    fn until(&self, replica: usize, test: impl Fn(&Device) -> bool) -> MutexGuard<'_, Vec<Device>> {
        let all = self.all.lock().unwrap();
        let (all, wait) =
            self.changed.wait_timeout_while(all, PATIENCE, |all| !test(&all[replica])).unwrap();
        if wait.timed_out() {
            // A poisoned lock would hide this message behind others.
            drop(all);
            panic!("replica {replica} never got there");
        }
        all
    }

    fn start(&self, replica: usize) -> Result<usize, CoreError> {
        self.edit(|all| match all[replica] {
            Device { refuses_to_start: true, .. } => Err("the device is unplugged".into()),
            Device { generation, .. } => {
                all[replica] = Device { generation: generation + 1, ..Device::default() };
                Ok(generation + 1)
            }
        })
    }

    fn step(&self, replica: usize, generation: usize) -> Result<(), CoreError> {
        let must_hold =
            |it: &Device| it.generation == generation && it.steps_before_hold == Some(0);
        self.edit(|all| all[replica].is_holding = must_hold(&all[replica]));
        let device = &mut self.until(replica, |it| !must_hold(it))[replica];
        if device.generation != generation {
            return Err("the device fell over".into());
        }
        device.steps_before_hold.iter_mut().for_each(|steps| *steps -= 1);
        Ok(())
    }
}

pub struct Rig {
    pub client: Client,
    devices: Arc<Devices>,
}

impl Rig {
    /// With no watchdog, so that a test may hold a step for as long as it needs.
    pub fn new(count: usize) -> Self {
        Self::with(count, None, EngineOptions::default().max_running)
    }

    pub fn with(count: usize, hang_timeout: Option<Duration>, max_running: usize) -> Self {
        let (generator, devices) = build(count, hang_timeout, max_running);
        let client = Client::without_model(Settings::default());
        client.add_generator(MODEL, &[], generator);
        Self { client, devices }
    }

    /// Lets `replica` take `steps` more steps, and blocks it in the next.
    pub fn hold_after(&self, replica: usize, steps: usize) {
        self.devices.edit(|all| all[replica].steps_before_hold = Some(steps));
    }

    pub fn until_held(&self, replica: usize) {
        drop(self.devices.until(replica, |device| device.is_holding));
    }

    pub fn release(&self) {
        self.devices.edit(|all| all.iter_mut().for_each(|device| device.steps_before_hold = None));
    }

    /// Fails every step of the replica's present core, a held one too.
    pub fn break_core(&self, replica: usize) {
        self.devices.edit(|all| all[replica].generation += 1);
    }

    pub fn refuse_restarts(&self, replica: usize, refuses: bool) {
        self.devices.edit(|all| all[replica].refuses_to_start = refuses);
    }

    /// The metric `tokenmill_replica_<name>` of each replica.
    pub fn each(&self, name: &str) -> Vec<f64> {
        self.values(|replica| series(name, MODEL, replica))
    }

    /// How many requests have had this outcome on each replica.
    pub fn ended(&self, outcome: &str) -> Vec<f64> {
        let label = format!(r#",outcome="{outcome}"}}"#);
        self.values(|replica| series("requests_total", MODEL, replica).replace('}', &label))
    }

    fn values(&self, series: impl Fn(usize) -> String) -> Vec<f64> {
        let count = self.devices.edit(|all| all.len());
        (0..count).map(|replica| self.client.metric(&series(replica))).collect()
    }

    #[track_caller]
    pub fn until(&self, name: &str, replica: usize, value: f64) {
        self.client.until(&series(name, MODEL, replica), value);
    }

    /// The HTTP status of `/health`, its word for it, and the healthy replicas out of all.
    pub fn health(&self) -> Value {
        let (status, body) = self.client.get("/health");
        json!([status, body["status"], body["healthy_gpus"], body["total_gpus"]])
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.release();
    }
}

pub fn series(name: &str, model: &str, replica: usize) -> String {
    format!(r#"tokenmill_replica_{name}{{model_name="{model}",replica="{replica}"}}"#)
}

fn build(
    count: usize,
    hang_timeout: Option<Duration>,
    max_running: usize,
) -> (Generator, Arc<Devices>) {
    let all = Mutex::new(vec![Device::default(); count]);
    let devices = Arc::new(Devices { all, changed: Condvar::new() });
    let (shared, restart_delay) = (Arc::clone(&devices), Duration::from_millis(5));
    let options = ReplicaOptions { count, hang_timeout, restart_delay, ..Default::default() };
    let engine = Engine::replicated(options, move |replica| {
        let (generation, devices) = (shared.start(replica)?, Arc::clone(&shared));
        let options = EngineOptions { max_running, ..Setup::default().options };
        let hook = Box::new(move |_: &[u32]| devices.step(replica, generation));
        Ok((Scripted::new(options.context, 1.0, hook), options))
    });
    (Setup::default().load_over(engine.unwrap()), devices)
}

/// A model whose replicas never fail.
pub fn replicated(count: usize) -> Generator {
    build(count, None, EngineOptions::default().max_running).0
}

/// `request` with a preference for `replica`.
pub fn on(replica: i64, request: &Value) -> Value {
    with(request, json!({"gpu_preference": replica}))
}

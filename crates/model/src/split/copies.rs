//! Where a split step's buffers are, and moving them.
//!
//! A [`Buffer`] here is only a number. Each device has a real one of that number, which is brought
//! up to date, by way of the host, when an operation there needs it.

use std::mem;

use tokenmill_backend::{BackendError, Buffer, Executor, Rotary};

struct Device {
    executor: Box<dyn Executor>,
    buffers: Vec<Buffer>,
    /// Which of those are up to date.
    is_fresh: Vec<bool>,
    /// Whether it has had work since it was last read.
    is_busy: bool,
    /// Reading this only waits for the device.
    nothing: Buffer,
}

/// What the host knows of a buffer.
#[derive(Clone, Copy, Default, PartialEq)]
enum Known {
    #[default]
    Nothing,
    Rows {
        width: usize,
    },
    /// Angles have a form of each device's own, so each makes them from the positions.
    Positions,
}

#[derive(Default)]
struct HostCopy {
    known: Known,
    values: Vec<f32>,
    positions: Vec<[u32; 3]>,
}

pub(super) struct Copies {
    devices: Vec<Device>,
    host: Vec<HostCopy>,
    /// The first since the step began.
    failure: Option<BackendError>,
}

fn number(buffer: &Buffer) -> usize {
    *buffer.get()
}

impl Copies {
    pub fn new(executors: Vec<Box<dyn Executor>>) -> Self {
        let device = |mut executor: Box<dyn Executor>| Device {
            nothing: executor.buffer(),
            executor,
            buffers: Vec::new(),
            is_fresh: Vec::new(),
            is_busy: false,
        };
        let devices = executors.into_iter().map(device).collect();
        Self { devices, host: Vec::new(), failure: None }
    }

    pub fn buffer(&mut self) -> Buffer {
        for device in &mut self.devices {
            device.buffers.push(device.executor.buffer());
            device.is_fresh.push(true);
        }
        self.host.push(HostCopy::default());
        Buffer::new(self.host.len() - 1)
    }

    pub fn limit_threads(&mut self, threads: usize) {
        self.devices.iter_mut().for_each(|device| device.executor.limit_threads(threads));
    }

    pub fn health(&self) -> Result<(), BackendError> {
        self.devices.iter().try_for_each(|device| device.executor.health())
    }

    /// A device's executor, and the way to its own copy of a buffer that was brought there.
    pub fn on<'a>(
        &'a mut self,
        device: usize,
    ) -> (&'a mut dyn Executor, impl Fn(&Buffer) -> &'a Buffer) {
        let Device { executor, buffers, is_busy, .. } = &mut self.devices[device];
        *is_busy = true;
        let buffers = &*buffers;
        (&mut **executor, move |buffer: &Buffer| &buffers[number(buffer)])
    }

    /// A device on which the buffer is up to date.
    pub fn holder(&self, buffer: &Buffer) -> Option<usize> {
        self.devices.iter().position(|device| device.is_fresh[number(buffer)])
    }

    pub fn is_on(&self, device: usize, buffer: &Buffer) -> bool {
        self.devices[device].is_fresh[number(buffer)]
    }

    /// Its height and width. Angles count as having no columns.
    pub fn shape(&self, buffer: &Buffer) -> [usize; 2] {
        let copy = &self.host[number(buffer)];
        match (self.holder(buffer).map(|device| &self.devices[device]), copy.known) {
            (Some(Device { executor, buffers, .. }), Known::Nothing | Known::Rows { .. }) => {
                let own = &buffers[number(buffer)];
                [executor.height(own), executor.width(own)]
            }
            (None, Known::Rows { width }) => [copy.values.len() / width, width],
            _ => [copy.positions.len(), 0],
        }
    }

    /// Takes a device's copy out, for an operation to change. [`Self::put_back`] follows.
    pub fn take(&mut self, device: usize, buffer: &Buffer) -> Buffer {
        mem::replace(&mut self.devices[device].buffers[number(buffer)], Buffer::new(()))
    }

    pub fn put_back(&mut self, device: usize, buffer: &Buffer, changed: Buffer) {
        self.replace(buffer, Known::Nothing);
        self.devices[device].buffers[number(buffer)] = changed;
        self.devices[device].is_fresh[number(buffer)] = true;
    }

    fn replace(&mut self, buffer: &Buffer, known: Known) -> &mut HostCopy {
        self.devices.iter_mut().for_each(|device| device.is_fresh[number(buffer)] = false);
        let copy = &mut self.host[number(buffer)];
        copy.known = known;
        copy
    }

    pub fn set_values(&mut self, buffer: &Buffer, values: &[f32], width: usize) {
        values.clone_into(&mut self.replace(buffer, Known::Rows { width }).values);
    }

    pub fn set_positions(&mut self, buffer: &Buffer, positions: &[[u32; 3]]) {
        positions.clone_into(&mut self.replace(buffer, Known::Positions).positions);
    }

    /// The positions, for a change, if the buffer holds angles.
    pub fn positions_mut(&mut self, buffer: &Buffer) -> Option<&mut Vec<[u32; 3]>> {
        let is_angles = self.host[number(buffer)].known == Known::Positions;
        is_angles.then(|| &mut self.replace(buffer, Known::Positions).positions)
    }

    pub fn bring_angles(&mut self, device: usize, rotary: &Rotary, angles: &Buffer) {
        let (number, device) = (number(angles), &mut self.devices[device]);
        if !mem::replace(&mut device.is_fresh[number], true) {
            let positions = &self.host[number].positions;
            device.executor.rotary_angles(rotary, positions, &mut device.buffers[number]);
        }
    }

    /// Makes a device's copies up to date.
    pub fn bring<'a>(&mut self, device: usize, buffers: impl IntoIterator<Item = &'a Buffer>) {
        let stale = Vec::from_iter(buffers.into_iter().filter(|it| !self.is_on(device, it)));
        self.fetch(&stale);
        let Device { executor, buffers, is_fresh, .. } = &mut self.devices[device];
        for number in stale.into_iter().map(number) {
            let HostCopy { known: Known::Rows { width }, values, .. } = &self.host[number] else {
                panic!("angles are only for rotating");
            };
            executor.write(values, *width, &mut buffers[number]);
            is_fresh[number] = true;
        }
    }

    /// Makes the host's copies up to date, with one wait for each device that has some.
    fn fetch(&mut self, buffers: &[&Buffer]) {
        for source in 0..self.devices.len() {
            let is_due = |buffer: &&&Buffer| {
                self.host[number(buffer)].known == Known::Nothing
                    && self.holder(buffer) == Some(source)
            };
            let mut numbers = Vec::from_iter(buffers.iter().filter(is_due).map(|it| number(it)));
            numbers.sort_unstable();
            numbers.dedup();
            if !numbers.is_empty() {
                self.read(source, &numbers);
            }
        }
    }

    /// `numbers` ascend.
    fn read(&mut self, source: usize, numbers: &[usize]) {
        let Device { executor, buffers, is_busy, nothing, .. } = &mut self.devices[source];
        let pairs = buffers.iter().zip(&mut self.host).enumerate();
        let wanted = pairs.filter(|(number, _)| numbers.contains(number));
        let mut wanted = Vec::from_iter(wanted.map(|(_, (own, copy))| (own, &mut copy.values)));
        if let Err(error) = executor.read_with(nothing, &mut wanted) {
            self.failure.get_or_insert(error);
        }
        *is_busy = false;
        for &number in numbers {
            let (own, copy) = (&buffers[number], &mut self.host[number]);
            let width = executor.width(own);
            // After a failure the step runs out on rows of the right shape, and nobody sees them.
            copy.values.resize(executor.height(own) * width, 0.0);
            copy.known = Known::Rows { width };
        }
    }

    /// Ends a step on every device, and has [`Self::values`] ready for these buffers.
    pub fn finish(&mut self, buffers: &[&Buffer]) -> Result<(), BackendError> {
        self.fetch(buffers);
        for device in 0..self.devices.len() {
            if self.devices[device].is_busy {
                self.read(device, &[]);
            }
        }
        self.failure.take().map_or_else(|| self.health(), Err)
    }

    pub fn values(&self, buffer: &Buffer) -> &[f32] {
        &self.host[number(buffer)].values
    }
}

mod paged;
mod recurrence;
mod rotary;
mod within;

use tokenmill_backend::{Backend, Executor};

use super::{agrees_on, gpus};

/// These kernels use no optional feature, so one of the GPUs is enough.
fn agrees(label: &str, tolerance: f32, run: impl Fn(&dyn Backend, &mut dyn Executor) -> Vec<f32>) {
    agrees_on(gpus().get(..1).unwrap_or_default(), label, tolerance, run);
}

//! The one place where back ends are chosen.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Error, Result, bail};
use tokenmill_backend::Backend;
use tokenmill_cpu::Cpu;
use tokenmill_devices::{
    Choice, Gpus, Needs, Request, Shortage, Site, Unplaced, is_device_failure, place,
};
use tokenmill_model::{CacheType, Devices, Outline};

use crate::boundary::lock;
use crate::log;

/// Weak, so that its threads end with the last model.
static SHARED: Mutex<Weak<Cpu>> = Mutex::new(Weak::new());

/// All models and towers share one set of threads, since more threads than cores would slow each
/// other down.
pub fn cpu() -> Arc<dyn Backend> {
    log::passing_on_warnings(|| {
        let mut shared = lock(&SHARED);
        let new = || Arc::new(Cpu::new(tokenmill_platform::default_threads()));
        let cpu = shared.upgrade().unwrap_or_else(new);
        *shared = Arc::downgrade(&cpu);
        cpu
    })
}

/// A negative count means all layers.
fn request(n_gpu_layers: i32) -> Result<Request> {
    let device = Choice::from_variable().map_err(Error::msg)?.unwrap_or_default();
    let gpu_layers = n_gpu_layers.try_into().ok();
    Ok(Request { device, gpu_layers, most_copies: Some(1), ..Request::default() })
}

pub fn has_gpu() -> Result<bool> {
    Ok(Gpus::system().candidates(&request(-1)?).is_ok_and(|cards| !cards.is_empty()))
}

/// Loads a model where `n_gpu_layers` asks. `load` is also told the bytes of weights that go to
/// GPUs' own memory. The site is `None` on the CPU.
pub fn load<T>(
    outline: &Outline,
    n_gpu_layers: i32,
    load: impl Fn(Devices, u64) -> Result<T>,
) -> Result<(T, Option<Site>)> {
    let request = request(n_gpu_layers)?;
    // No context exists yet, so room is left for one of usual length.
    let sites = Gpus::system().candidates(&request).and_then(|cards| match &cards[..] {
        [] => Ok(Vec::new()),
        cards => log::passing_on_warnings(|| {
            place(cards, &request, &Needs::of(outline, CacheType::default(), None))
        }),
    });
    match (sites.map(|mut sites| sites.pop()), request.device) {
        (Ok(Some(site)), device) => match load(site.devices(cpu()), site.bytes_apart()) {
            Err(error) if device == Choice::Auto && is_device_failure(&*error) => {
                log::warn(format_args!("the CPU computes, since the GPU failed: {error:#}"));
            }
            outcome => return Ok((outcome?, Some(site))),
        },
        (Ok(None), _) => {}
        // This is the default, which asks for nothing where there is no GPU.
        (Err(Unplaced::NoGpu), Choice::Auto) if n_gpu_layers < 0 => {}
        (Err(why), Choice::Auto) => {
            log::warn(format_args!("n_gpu_layers: the CPU computes, since {}", explain(&why)));
        }
        (Err(why), device) => bail!("TOKENMILL_DEVICE is {device}, but {}", explain(&why)),
    }
    Ok((load(cpu().into(), 0)?, None))
}

fn explain(why: &Unplaced) -> String {
    let Unplaced::Short(Shortage { gpu_layers: Some(count), .. }) = why else {
        return why.to_string();
    };
    format!("{why}. It fits with n_gpu_layers {count}")
}

//! Whatever goes wrong is an error that names its cause.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use tokenmill_backend::{Backend, BackendError};

use super::{adapter, buffer, device, gpus, narrow_gpu, skipped};
use crate::kernel::Kernel;
use crate::{Features, Gpu, self_check};

fn assert_fails<T>(result: Result<T, BackendError>, words: &str) {
    let message = result.err().expect("it fails").to_string();
    assert!(message.contains(words) && message.contains(&adapter().name), "{message}");
}

#[test]
fn the_self_check_passes_with_and_without_features() {
    for gpu in gpus() {
        self_check::run(gpu).unwrap();
    }
}

#[test]
fn a_failed_self_check_steps_down_and_then_refuses() {
    if skipped() {
        return;
    }
    let wrong = |gpu: &Gpu| Err(gpu.device.error("disagrees"));
    let plain_only = |gpu: &Gpu| if gpu.features() == Features::NONE { Ok(()) } else { wrong(gpu) };
    let stepped_down = Gpu::open_checked(adapter(), Features::ALL, plain_only).unwrap();
    assert_eq!(stepped_down.features(), Features::NONE);
    assert_fails(Gpu::open_checked(adapter(), Features::ALL, wrong), "disagrees");
}

#[test]
fn the_self_check_sees_one_wrong_value_and_what_is_no_number() {
    assert_eq!(self_check::relative_error(&[4.0, 2.0], &[4.0, 1.0]), 0.25);
    assert_eq!(self_check::relative_error(&[f32::NAN, 1.0], &[4.0, 1.0]), f32::INFINITY);
}

#[test]
fn running_out_of_memory_fails_only_that_executor() {
    if skipped() {
        return;
    }
    let limited = Gpu::on(device(Features::NONE)).with_memory_limit(1 << 16);
    for (gpu, words) in [(limited, "working memory"), (narrow_gpu(1 << 16), "at most 65536")] {
        let [mut greedy, mut modest] = [(); 2].map(|()| gpu.executor());
        let small = buffer(&mut *greedy, &[1.0], 1);
        let mut large = buffer(&mut *greedy, &vec![1.0; 1 << 15], 1);
        greedy.scale(&mut large, 2.0);
        assert!(matches!(greedy.read(&large), Err(BackendError::OutOfMemory { .. })));
        assert_fails(greedy.read(&small), words);
        assert_fails(greedy.health(), words);

        let rows = buffer(&mut *modest, &[5.0], 1);
        assert_eq!(modest.read(&rows).unwrap(), [5.0]);
    }
}

#[test]
fn a_vector_that_does_not_fit_fails_the_device() {
    if skipped() {
        return;
    }
    let gpu = Gpu::on(device(Features::NONE)).with_memory_limit(100);
    gpu.vector(vec![1.0; 100]);
    assert_fails(gpu.health(), "cannot allocate 400 bytes");
}

#[test]
fn a_lost_device_fails_all_that_follows() {
    if skipped() {
        return;
    }
    let gpu = Gpu::on(device(Features::NONE));
    let (mut executor, mut rec) = (gpu.executor(), gpu.recorder());
    let memory = gpu.device.allocate(4, "a test").unwrap();
    let mut rows = buffer(&mut *executor, &[1.0], 1);
    executor.read(&rows).unwrap();
    executor.scale(&mut rows, 2.0);
    // Only wgpu knows of this loss.
    gpu.device.raw.destroy();
    assert_fails(executor.read(&rows), "was lost");
    assert_fails(gpu.health(), "was lost");
    assert_fails(gpu.device.allocate(4, "a test"), "was lost");
    let mut bytes = [9; 4];
    assert_fails(rec.download(&memory, 0, &mut bytes), "was lost");
    assert_eq!(bytes, [0; 4]);

    let closed = Gpu::on(device(Features::NONE));
    closed.close();
    assert_fails(closed.health(), "was lost");
}

#[test]
fn a_wait_that_gets_no_answer_ends() {
    if skipped() {
        return;
    }
    let mut device = device(Features::NONE);
    device.patience = Duration::from_millis(10);
    let (_silent, done) = mpsc::channel::<()>();
    assert_fails(device.wait(None, &done, || {}), "no answer");
    assert_fails(device.health(), "no answer");
}

#[test]
fn work_that_cannot_run_is_an_error() {
    if skipped() {
        return;
    }
    let gpu = Gpu::on(device(Features::NONE));
    let kernel = Kernel { name: "nonsense", parts: &["nonsense"], constants: &[] };
    for (groups, words) in [(usize::MAX, "workgroups at once"), (1, "refused its work")] {
        let mut rec = gpu.recorder();
        rec.dispatch(&kernel, &0u32, &[], [groups, 1, 1], 0);
        assert_fails(rec.finish(&mut []), words);
    }
}

/// Lavapipe's subgroups are as wide as its vectors, which it takes from the environment.
#[test]
fn the_self_check_passes_with_subgroups_of_other_sizes() {
    const WIDTH: &str = "LP_NATIVE_VECTOR_WIDTH";
    if skipped() {
        return;
    }
    if std::env::var_os(WIDTH).is_some() {
        return self_check::run(&Gpu::on(device(Features::ALL))).unwrap();
    }
    for bits in ["128", "512"] {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.arg("subgroups_of_other_sizes").env(WIDTH, bits).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{bits} bits, {}: {report}", output.status);
    }
}

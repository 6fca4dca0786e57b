//! What a step costs, and the order of its parts.

use tokenmill_backend::{Activation, Backend};

use super::{buffer, device, gpus, random, skipped};
use crate::{Counters, Features, Gpu};

#[test]
fn a_steady_step_makes_nothing_and_waits_once() {
    if skipped() {
        return;
    }
    let gpu = Gpu::on(device(Features::ALL));
    let (executor, weight) = (&mut *gpu.executor(), gpu.vector(random(1, 64)));
    let [mut hidden, mut normed] = [(); 2].map(|()| executor.buffer());
    let mut step = |rows: usize| {
        let (before, mut states) = (gpu.counters(), Vec::new());
        executor.write(&random(2, rows * 64), 64, &mut hidden);
        executor.rms_norm(&hidden, &weight, 1e-5, &mut normed);
        executor.activate(Activation::Silu, &mut normed, None);
        executor.keep_rows(&mut normed, &[rows as u32 - 1]);
        let last = executor.read_with(&normed, &mut [(&hidden, &mut states)]).unwrap();
        assert_eq!((last.len(), states), (64, random(2, rows * 64)));
        gpu.counters() - before
    };
    assert_eq!(step(40).pipelines_made, 3);
    let row = 4 * 64;
    let steady = Counters {
        dispatches: 4,
        submissions: 1,
        read_backs: 1,
        // The write, the norm and its weight, the activation, and the kept row's two moves.
        device_bytes: (3 + 7 + 6 + 4) * row,
        uploaded_bytes: 3 * row + 4,
        downloaded_bytes: 4 * row,
        ..Counters::default()
    };
    assert_eq!([step(3), step(3)], [steady; 2]);

    let before = gpu.counters();
    let empty = executor.buffer();
    assert!(executor.read(&empty).unwrap().is_empty());
    assert_eq!(gpu.counters(), before);
}

#[test]
fn writes_and_growth_keep_their_place_among_dispatches() {
    for gpu in gpus() {
        let executor = &mut *gpu.executor();
        let (mut sum, mut term) = (buffer(executor, &[0.0; 2], 2), executor.buffer());
        for (value, len) in [(1.0, 2), (10.0, 2), (100.0, 20_000), (1000.0, 2)] {
            executor.write(&vec![value; len], 2, &mut term);
            executor.keep_rows(&mut term, &[len as u32 / 2 - 1]);
            executor.add(&term, None, &mut sum);
        }
        drop(term);
        assert_eq!(executor.read(&sum).unwrap(), [1111.0; 2]);
    }
}

#[test]
fn bytes_are_written_and_copied_in_order() {
    for gpu in gpus() {
        let (mut rec, memory) = (gpu.recorder(), gpu.device.allocate(16, "a test").unwrap());
        rec.write(&memory, 0, &[1, 1, 1, 1, 2, 2, 2, 2]);
        rec.copy(&memory, 0, &memory, 4, 8);
        let mut bytes = [9; 16];
        rec.download(&memory, 0, &mut bytes).unwrap();
        assert_eq!(bytes, [1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 0, 0, 0, 0]);
    }
}

#[test]
fn a_large_write_goes_early_and_leaves_the_tables_valid() {
    if skipped() {
        return;
    }
    let gpu = Gpu::on(device(Features::NONE));
    let (mut rec, bytes) = (gpu.recorder(), 33 << 20);
    let memory = gpu.device.allocate(bytes, "a test").unwrap();
    let starts = [rec.table(&[1, 2]), rec.table(&[3])];
    let mut values = vec![0; bytes];
    values[bytes - 4..].fill(7);
    rec.write(&memory, 0, &values);
    assert_eq!(gpu.counters().submissions, 1);
    assert_eq!(([rec.table(&[3]), rec.table(&[1, 2])], starts), ([2, 0], [0, 2]));
    let mut end = [9; 8];
    rec.download(&memory, bytes - 8, &mut end).unwrap();
    assert_eq!(end, [0, 0, 0, 0, 7, 7, 7, 7]);
}

#[test]
fn executors_on_several_threads_share_a_device() {
    for gpu in gpus() {
        let double = |start: f32| {
            let executor = &mut *gpu.executor();
            let mut rows = buffer(executor, &[start], 1);
            for round in 1..=20 {
                executor.scale(&mut rows, 2.0);
                assert_eq!(executor.read(&rows).unwrap(), [start * (1 << round) as f32]);
            }
        };
        std::thread::scope(|scope| {
            for start in [1.0, 3.0, 5.0] {
                scope.spawn(move || double(start));
            }
        });
    }
}

#[test]
fn memory_that_is_dropped_is_given_back() {
    if skipped() {
        return;
    }
    let gpu = Gpu::on(device(Features::NONE));
    let mut executor = gpu.executor();
    let [mut large, small] = [1 << 18, 1].map(|len| buffer(&mut *executor, &vec![1.0; len], 1));
    executor.scale(&mut large, 2.0);
    executor.read(&small).unwrap();
    let (counted, held) = (gpu.allocated_bytes(), held_bytes(&gpu));
    drop(large);
    executor.read(&small).unwrap();
    assert_eq!(gpu.allocated_bytes(), counted - (1 << 20));
    // Metal has no such report.
    if let (Some(before), Some(after)) = (held, held_bytes(&gpu)) {
        assert!(before - after >= 1 << 20, "from {before} to {after}");
    }
    drop((executor, small));
    assert_eq!(gpu.allocated_bytes(), 0);
}

fn held_bytes(gpu: &Gpu) -> Option<u64> {
    gpu.device.raw.generate_allocator_report().map(|report| report.total_allocated_bytes)
}

#[test]
fn bandwidth_is_measured_over_several_buffers() {
    if skipped() {
        return;
    }
    let gpu = super::narrow_gpu(1 << 17);
    assert!(gpu.measure_bandwidth(1 << 18).unwrap().is_normal());
    assert_eq!((gpu.counters().device_bytes, gpu.allocated_bytes()), (25 << 18, 0));
}

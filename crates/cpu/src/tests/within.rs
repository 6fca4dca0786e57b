use std::ops::Range;

use fastrand::Rng;
use tokenmill_backend::Backend;

use super::{assert_close, buffer, cpus, noise, values};
use crate::Cpu;

const SPANS: [Range<usize>; 4] = [0..1, 1..34, 34..334, 334..341];
const SCALE: f32 = 0.7;

fn attend(cpu: &Cpu, parts: [&[f32]; 3], size: usize, spans: &[Range<usize>]) -> Vec<f32> {
    let (parts, mut out) = (parts.map(|part| buffer(part, 2 * size)), buffer(&[], 1));
    cpu.executor().attend_within(parts.each_ref(), size, spans, SCALE, &mut out);
    values(&out)
}

fn exact([queries, keys, values]: [&[f32]; 3], size: usize) -> Vec<f32> {
    let mut out = Vec::new();
    for (index, query) in queries.chunks(size).enumerate() {
        let span = SPANS.into_iter().find(|span| span.contains(&(index / 2))).unwrap();
        let stored = |all: &[f32], row, at| f64::from(all[(2 * row + index % 2) * size + at]);
        let term = |row, at: usize| f64::from(query[at] * SCALE) * stored(keys, row, at);
        let score = |row| (0..size).map(|at| term(row, at)).sum::<f64>();
        let weights = Vec::from_iter(span.map(|row| (row, score(row).exp())));
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        out.extend((0..size).map(|at| {
            let terms = weights.iter().map(|&(row, weight)| weight * stored(values, row, at));
            (terms.sum::<f64>() / total) as f32
        }));
    }
    out
}

#[test]
fn each_row_sees_its_whole_span_and_nothing_else() {
    let rng = &mut Rng::with_seed(10);
    for size in [32, 20, 48] {
        let parts = [(); 3].map(|()| noise(rng, 341 * 2 * size));
        let parts = parts.each_ref().map(Vec::as_slice);
        let expected = exact(parts, size);
        for [one, three] in cpus() {
            let whole = attend(&one, parts, size, &SPANS);
            assert_close(&whole, &expected, 1e-5, &one.description());
            for span in SPANS {
                let (own, rows) = (span.start * 2 * size..span.end * 2 * size, 0..span.len());
                let alone = attend(&three, parts.map(|part| &part[own.clone()]), size, &[rows]);
                assert!(alone == whole[own], "{span:?} on {}", three.description());
            }
        }
    }
}

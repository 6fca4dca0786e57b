use std::ops::Range;

use fastrand::Rng;
use half::f16;
use tokenmill_backend::{Backend, CacheShape, CacheType, PAGE_TOKENS, Placement, Scoring, Span};

use super::{assert_close, buffer, cpus, noise, values};
use crate::Cpu;

const SLOTS: usize = 530;
const SCALE: f32 = 0.9;

struct Case {
    shape: CacheShape,
    cache_type: CacheType,
    group: usize,
    window: Option<usize>,
    /// Slots that see each other.
    mutual: Vec<Range<usize>>,
    sinks: Option<Vec<f32>>,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
    pages: Vec<u32>,
}

impl Case {
    fn all() -> Vec<Self> {
        let rng = &mut Rng::with_seed(7);
        let case = |((heads, group, head_size, window), cache_type)| {
            let mut pages: Vec<u32> = (0..SLOTS.div_ceil(PAGE_TOKENS) as u32).collect();
            rng.shuffle(&mut pages);
            Self {
                shape: CacheShape { heads, head_size },
                cache_type,
                group,
                window,
                mutual: Vec::new(),
                sinks: (group == 2).then(|| noise(rng, heads * group)),
                queries: noise(rng, SLOTS * heads * group * head_size),
                keys: noise(rng, SLOTS * heads * head_size),
                values: noise(rng, SLOTS * heads * head_size),
                pages,
            }
        };
        let shapes = [
            (2, 1, 64, None),
            (1, 3, 48, None),
            (2, 2, 20, None),
            (1, 7, 16, None),
            (1, 1, 32, Some(5)),
            (2, 2, 16, Some(270)),
        ]
        .into_iter();
        shapes
            .flat_map(|shape| [(shape, CacheType::F16), (shape, CacheType::Int8)])
            .map(case)
            .collect()
    }

    /// Feeds the sequence in chunks of the given lengths, over and over, into pages full of junk.
    fn run(&self, cpu: &Cpu, chunks: &[usize]) -> Vec<f32> {
        let width = self.shape.heads * self.shape.head_size;
        let mut executor = cpu.executor();
        let mut cache = executor.cache(self.shape, self.cache_type, self.pages.len()).unwrap();
        let place = |past: usize, rows| {
            let dropped_pages =
                (past + 1).saturating_sub(self.window.unwrap_or(SLOTS)) / PAGE_TOKENS;
            let pages = dropped_pages..self.pages.len();
            let runs = self.mutual.iter().filter(|run| (past..past + rows).contains(&run.start));
            Placement {
                mutual: runs.map(|run| run.start - past..run.end - past).collect(),
                spans: vec![Span { rows: 0..rows, past, pages, dropped_pages }],
                pages: self.pages.clone(),
            }
        };
        let sinks = self.sinks.clone().map(|sinks| cpu.vector(sinks));
        let scoring = Scoring { scale: SCALE, window: self.window, sinks };
        let junk = buffer(&vec![f32::NAN; self.pages.len() * PAGE_TOKENS * width], width);
        executor.store(&junk, &junk, &place(0, self.pages.len() * PAGE_TOKENS), &mut cache);

        let (mut all, mut past, mut out) = (Vec::new(), 0, buffer(&[], 1));
        for &chunk in chunks.iter().cycle() {
            let rows = chunk.min(SLOTS - past);
            let part = |all: &[f32], width| buffer(&all[past * width..][..rows * width], width);
            let placement = place(past, rows);
            executor.store(
                &part(&self.keys, width),
                &part(&self.values, width),
                &placement,
                &mut cache,
            );
            executor.attend(
                &part(&self.queries, width * self.group),
                &cache,
                &placement,
                &scoring,
                &mut out,
            );
            all.extend(values(&out));
            past += rows;
            if past == SLOTS {
                break;
            }
        }
        all
    }

    fn exact(&self) -> Vec<f32> {
        let CacheShape { heads, head_size } = self.shape;
        let round = |&value: &f32| f16::from_f32(value).to_f64();
        let [keys, values] =
            [&self.keys, &self.values].map(|it| Vec::from_iter(it.iter().map(round)));
        let mut out = Vec::new();
        for (index, query) in self.queries.chunks(head_size).enumerate() {
            let (row, head) = (index / (heads * self.group), index / self.group % heads);
            let stored =
                |all: &[f64], slot: usize, at: usize| all[(slot * heads + head) * head_size + at];
            let weight = |slot| {
                let terms = (0..head_size).map(|at| f64::from(query[at]) * stored(&keys, slot, at));
                (terms.sum::<f64>() * f64::from(SCALE)).exp()
            };
            let is_seen = |slot| row < slot + self.window.unwrap_or(SLOTS);
            let run = self.mutual.iter().find(|run| run.contains(&row));
            let last = run.map_or(row, |run| run.end - 1);
            let weights = Vec::from_iter(
                (0..=last).map(|slot| if is_seen(slot) { weight(slot) } else { 0.0 }),
            );
            let sink = self.sinks.as_ref().map_or(0.0, |sinks| sinks[index % sinks.len()].exp());
            let total = weights.iter().sum::<f64>() + f64::from(sink);
            out.extend((0..head_size).map(|at| {
                let terms = (0..=last).map(|slot| weights[slot] * stored(&values, slot, at));
                (terms.sum::<f64>() / total) as f32
            }));
        }
        out
    }
}

#[test]
fn attention_matches_the_reference_and_the_reference_matches_a_plain_softmax() {
    for case in Case::all() {
        let reference = case.run(&Cpu::scalar(2), &[SLOTS]);
        let rounding = if case.cache_type == CacheType::Int8 { 2e-2 } else { 1e-5 };
        assert_close(&reference, &case.exact(), rounding, "scalar");
        for [cpu, _] in cpus() {
            assert_close(&case.run(&cpu, &[SLOTS]), &reference, 1e-5, &cpu.description());
        }
    }
}

#[test]
fn chunking_and_threads_do_not_change_a_bit() {
    for case in Case::all() {
        for [one, three] in cpus() {
            let whole = case.run(&one, &[SLOTS]);
            for chunks in [&[1][..], &[5], &[2, 3, 4, 9, 61]] {
                assert!(case.run(&three, chunks) == whole, "{chunks:?} on {}", three.description());
            }
        }
    }
}

/// The runs touch, cross a page and a segment, and are longer and shorter than the windows.
#[test]
fn rows_of_a_run_see_each_other_in_any_chunks() {
    for case in Case::all() {
        let case = Case { mutual: vec![0..3, 20..120, 120..130, 253..259, 500..SLOTS], ..case };
        let reference = case.run(&Cpu::scalar(2), &[SLOTS]);
        // The plain softmax rounds keys and values as only this type does.
        if case.cache_type == CacheType::F16 {
            assert_close(&reference, &case.exact(), 1e-5, "scalar");
        }
        for [one, three] in cpus() {
            let whole = case.run(&one, &[SLOTS]);
            assert_close(&whole, &reference, 1e-5, &one.description());
            assert!(case.run(&three, &[3, 17, 100, 133, 6, 1, SLOTS]) == whole);
        }
    }
}

#[test]
fn a_value_beyond_f16_does_not_reach_earlier_rows() {
    let mut case = Case::all().remove(0);
    let width = case.shape.heads * case.shape.head_size;
    let before = case.run(&Cpu::new(1), &[SLOTS]);
    case.values[4 * width] = 1e9;
    let after = case.run(&Cpu::new(1), &[SLOTS]);
    assert_eq!(after[..4 * width], before[..4 * width]);
    assert!(after.iter().all(|value| value.is_finite()));
}

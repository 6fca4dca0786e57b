//! Storing keys and values, and attending to them.

use std::ops::Range;

use tokenmill_backend::{
    Backend, Cache, CacheShape, CacheType, Executor, PAGE_TOKENS, Page, Placement, Scoring, Span,
};
use tokenmill_cpu::Cpu;

use super::agrees;
use crate::tests::{agrees_on, assert_close, buffer, device, gpu, narrow_gpu, random, skipped};
use crate::{Features, Gpu};

const TYPES: [CacheType; 2] = [CacheType::F16, CacheType::Int8];
const TOLERANCE: f32 = 2e-5;

#[derive(Clone, Debug)]
struct Case {
    shape: CacheShape,
    cache_type: CacheType,
    group: usize,
    window: Option<usize>,
    has_sinks: bool,
    scale: f32,
    /// For each step, how many rows each sequence gains.
    steps: Vec<Vec<usize>>,
    /// Runs of the last step's rows that see each other.
    mutual: Vec<Range<usize>>,
    /// Steps that only store.
    unattended: usize,
}

impl Case {
    fn new(cache_type: CacheType, heads: usize, group: usize, head_size: usize) -> Self {
        Self {
            shape: CacheShape { heads, head_size },
            cache_type,
            group,
            window: None,
            has_sinks: false,
            scale: 4.0 / (head_size as f32).sqrt(),
            // A prompt, tokens alone, a mixed batch, and drafts, in whole and in split contexts.
            steps: vec![
                vec![290, 0, 0],
                vec![3, 37, 1],
                vec![1, 1, 1],
                vec![1, 9, 0],
                vec![4, 0, 2],
            ],
            mutual: Vec::new(),
            unattended: 1,
        }
    }

    fn width(&self) -> usize {
        self.shape.heads * self.shape.head_size
    }

    /// Each sequence's pages, shuffled among the others'.
    fn tables(&self) -> Vec<Vec<Page>> {
        let len = |sequence: usize| self.steps.iter().map(|step| step[sequence]).sum::<usize>();
        let counts =
            Vec::from_iter((0..self.steps[0].len()).map(|it| len(it).div_ceil(PAGE_TOKENS)));
        let mut pages = Vec::from_iter(0..counts.iter().sum::<usize>() as Page);
        fastrand::Rng::with_seed(1).shuffle(&mut pages);
        Vec::from_iter(counts.iter().map(|&count| pages.split_off(pages.len() - count)))
    }

    /// Runs the steps in pages that were full of NaN.
    fn run(&self, backend: &dyn Backend, executor: &mut dyn Executor) -> Vec<f32> {
        let (tables, width) = (self.tables(), self.width());
        let pages = tables.concat().len();
        let mut cache = executor.cache(self.shape, self.cache_type, pages).unwrap();
        store(executor, &mut cache, 0, &vec![f32::NAN; PAGE_TOKENS * width], width);
        (1..pages as Page).for_each(|page| executor.copy_page(&mut cache, 0, page));
        let sinks =
            self.has_sinks.then(|| backend.vector(random(2, self.shape.heads * self.group)));
        let scoring = Scoring { scale: self.scale, window: self.window, sinks };

        let (mut lens, mut all, mut out) = (vec![0; tables.len()], Vec::new(), executor.buffer());
        for (index, step) in self.steps.iter().enumerate() {
            let (mut placement, mut rows) = (Placement::default(), 0);
            for ((len, table), &gain) in lens.iter_mut().zip(&tables).zip(step) {
                let unseen = (*len + 1usize).saturating_sub(self.window.unwrap_or(usize::MAX));
                let (dropped_pages, first) = (unseen / PAGE_TOKENS, placement.pages.len());
                placement.pages.extend(&table[dropped_pages..(*len + gain).div_ceil(PAGE_TOKENS)]);
                let pages = first..placement.pages.len();
                placement.spans.push(Span {
                    rows: rows..rows + gain,
                    past: *len,
                    pages,
                    dropped_pages,
                });
                (*len, rows) = (*len + gain, rows + gain);
            }
            if index + 1 == self.steps.len() {
                placement.mutual.clone_from(&self.mutual);
            }
            let mut part = |seed: usize, width| {
                buffer(executor, &random((3 * index + seed) as u64, rows * width), width)
            };
            let (keys, values) = (part(3, width), part(4, width));
            let queries = (index >= self.unattended).then(|| part(5, width * self.group));
            executor.store(&keys, &values, &placement, &mut cache);
            if let Some(queries) = queries {
                executor.attend(&queries, &cache, &placement, &scoring, &mut out);
                all.extend(executor.read(&out).unwrap());
            }
        }
        all
    }

    fn check(&self) {
        let label = format!("{self:?}");
        agrees(&label, TOLERANCE, |backend, executor| self.run(backend, executor));
    }
}

#[test]
fn attention_agrees_for_heads_of_any_size_and_any_sharing() {
    let shapes =
        [(2, 1, 64), (1, 3, 48), (3, 2, 20), (1, 7, 16), (2, 4, 3), (1, 2, 256), (1, 2, 512)];
    for cache_type in TYPES {
        for (heads, group, size) in shapes {
            Case::new(cache_type, heads, group, size).check();
        }
    }
}

#[test]
fn a_prompt_may_need_more_than_one_row_of_workgroups() {
    Case { steps: vec![vec![400]], unattended: 0, ..Case::new(CacheType::F16, 21, 1, 16) }.check();
}

#[test]
fn windows_and_sinks_agree() {
    for cache_type in TYPES {
        for (window, has_sinks) in
            [(Some(1), false), (Some(5), true), (Some(270), true), (None, true)]
        {
            Case { window, has_sinks, unattended: 0, ..Case::new(cache_type, 2, 2, 16) }.check();
        }
    }
}

/// The runs touch, cross a page and a part, and are longer and shorter than the window.
#[test]
fn rows_of_a_run_see_each_other() {
    for window in [None, Some(20)] {
        let steps = vec![vec![240, 0], vec![60, 45]];
        let mutual = vec![0..3, 10..40, 40..47, 60..100, 103..105];
        Case { window, steps, mutual, ..Case::new(CacheType::F16, 1, 3, 32) }.check();
    }
}

/// Scores lie hundreds apart.
#[test]
fn sharp_scores_neither_overflow_nor_vanish() {
    for scale in [40.0, -40.0] {
        let case = Case { scale, has_sinks: true, ..Case::new(CacheType::F16, 1, 2, 16) };
        agrees("sharp scores", 2e-4, |backend, executor| case.run(backend, executor));
    }
}

#[test]
fn a_long_context_is_split_and_merged_by_one_more_dispatch() {
    if skipped() {
        return;
    }
    let steps = vec![vec![20_000, 0], vec![1, 1], vec![3, 0]];
    Case { steps, has_sinks: true, ..Case::new(CacheType::F16, 2, 2, 16) }.check();

    let gpu = Gpu::on(device(Features::NONE));
    let dispatches = |past: usize| {
        let steps = vec![vec![past], vec![1]];
        let (case, before) =
            (Case { steps, ..Case::new(CacheType::F16, 2, 2, 16) }, gpu.counters());
        case.run(&gpu, &mut *gpu.executor());
        (gpu.counters() - before).dispatches
    };
    // Three of them store.
    assert_eq!([100, 3000].map(dispatches), [4, 5]);
}

#[test]
fn a_cache_may_exceed_what_a_kernel_can_bind() {
    const LIMIT: usize = 1 << 17;
    if skipped() {
        return;
    }
    let gpu = [narrow_gpu(LIMIT)];
    for (cache_type, window) in [(CacheType::F16, None), (CacheType::Int8, Some(700))] {
        let mut steps = vec![vec![200, 50]; 9];
        steps.extend([vec![1, 1], vec![3, 0]]);
        let case = Case::new(cache_type, 2, 2, 64);
        let case = Case { window, steps, has_sinks: true, unattended: 9, ..case };
        assert!(case.tables().concat().len() * case.shape.page_bytes(cache_type) > 4 * LIMIT);
        agrees_on(&gpu, "shards", TOLERANCE, |backend, executor| case.run(backend, executor));
    }
}

/// Stores `values` as both keys and values, from the start of a page.
fn store(
    executor: &mut dyn Executor,
    cache: &mut Cache,
    page: Page,
    values: &[f32],
    width: usize,
) -> Placement {
    let span = Span { rows: 0..values.len() / width, past: 0, pages: 0..1, dropped_pages: 0 };
    let placement = Placement { spans: vec![span], pages: vec![page], mutual: Vec::new() };
    let rows = buffer(executor, values, width);
    executor.store(&rows, &rows, &placement, cache);
    placement
}

fn attend(
    executor: &mut dyn Executor,
    cache: &Cache,
    placement: &Placement,
    width: usize,
) -> Vec<f32> {
    let queries = buffer(executor, &random(6, placement.spans[0].rows.len() * width), width);
    let (scoring, mut out) = (Scoring { scale: 1.0, window: None, sinks: None }, executor.buffer());
    executor.attend(&queries, cache, placement, &scoring, &mut out);
    executor.read(&out).unwrap().to_vec()
}

#[test]
fn f16_is_rounded_and_saturated_as_on_the_cpu() {
    if skipped() {
        return;
    }
    let shape = CacheShape { heads: 1, head_size: 16 };
    let ties = [1.0 + 0.5 / 1024.0, 1.0 + 1.5 / 1024.0, 2.5 / 16_777_216.0, 3.5 / 16_777_216.0];
    let edges = [
        0.0,
        1e-9,
        3e-6,
        6.1e-5,
        6.1035e-5,
        0.99999,
        65504.0,
        65519.0,
        65520.0,
        1e9,
        f32::INFINITY,
    ];
    let values = [&ties[..], &edges, &[0.3]].concat();
    let values = Vec::from_iter(values.iter().copied().chain(values.iter().map(|value| -value)));
    let [expected, got] = [Cpu::scalar(1).executor(), gpu().executor()].map(|mut executor| {
        let mut cache = executor.cache(shape, CacheType::F16, 1).unwrap();
        store(&mut *executor, &mut cache, 0, &values, 16);
        let mut saved = vec![0; 2 * shape.saved_bytes(CacheType::F16)];
        executor.export_rows(&cache, 0, 2, &mut saved);
        saved
    });
    assert_eq!(got, expected);
}

#[test]
fn a_stored_nan_reaches_the_result_and_zeros_do_not_become_one() {
    if skipped() {
        return;
    }
    for cache_type in TYPES {
        let executor = &mut *gpu().executor();
        let shape = CacheShape { heads: 2, head_size: 16 };
        let mut cache = executor.cache(shape, cache_type, 1).unwrap();
        let mut values = [0.0; 32];
        values[3] = f32::NAN;
        let placement = store(executor, &mut cache, 0, &values, 32);
        let out = attend(executor, &cache, &placement, 32);
        assert!(out[..16].iter().all(|value| value.is_nan()), "{out:?}");
        assert_eq!(out[16..], [0.0; 16]);
    }
}

/// A page goes out of one device and into another, is copied within a shard and to another one, is
/// read and written, and is then attended to.
#[test]
fn pages_move_within_a_gpu_and_between_devices() {
    const ROWS: usize = 19;
    if skipped() {
        return;
    }
    let (cpu, gpu) = (Cpu::scalar(1), narrow_gpu(1 << 16));
    for cache_type in TYPES {
        let (shape, width) = (CacheShape { heads: 3, head_size: 20 }, 60);
        let journey = |from: &dyn Backend, to: &dyn Backend| {
            let (source, target) = (&mut *from.executor(), &mut *to.executor());
            let mut cache = source.cache(shape, cache_type, 2).unwrap();
            let mut placement = store(source, &mut cache, 1, &random(7, ROWS * width), width);
            let mut saved = vec![0; ROWS * shape.saved_bytes(cache_type)];
            source.export_rows(&cache, 1, ROWS, &mut saved);

            let mut cache = target.cache(shape, cache_type, 20).unwrap();
            target.import_rows(&mut cache, 2, ROWS, &saved);
            target.copy_page(&mut cache, 2, 0);
            target.copy_page(&mut cache, 0, 19);
            let mut page = vec![0; shape.page_bytes(cache_type)];
            target.write_page(&mut cache, 0, &page);
            target.read_page(&cache, 19, &mut page);
            target.write_page(&mut cache, 11, &page);
            let mut again = vec![0; saved.len()];
            target.export_rows(&cache, 11, ROWS, &mut again);
            assert!(again == saved);
            placement.pages[0] = 11;
            attend(target, &cache, &placement, width)
        };
        let expected = journey(&cpu, &cpu);
        assert_close("to the GPU", &journey(&cpu, &gpu), &expected, TOLERANCE);
        assert_close("from the GPU", &journey(&gpu, &cpu), &expected, TOLERANCE);
    }
}

#[test]
fn a_head_beyond_the_limit_is_refused() {
    if skipped() {
        return;
    }
    let shape = CacheShape { heads: 1, head_size: 520 };
    let error = gpu().executor().cache(shape, CacheType::F16, 1).err().unwrap();
    assert!(error.to_string().contains("heads of 520 values"), "{error}");
}

//! What the cache and the steps make of media.

use tokenmill_engine::{
    DiskCache, EngineOptions, Head, Job, Layout, MediaSpan, Pooling, Scheduler, SubmitError,
};

use crate::support::{Client, HashCore, expected, picture};

const CONTEXT: usize = 512;

fn options() -> EngineOptions {
    EngineOptions { context: CONTEXT, max_prefill: 16, ..EngineOptions::default() }
}

fn job(span: MediaSpan, len: usize) -> Job {
    Job { media: [span].into(), max_tokens: 2, logprobs: Some(2), ..Job::new(vec![3; len]) }
}

fn mutual(span: MediaSpan) -> MediaSpan {
    MediaSpan { is_causal: false, ..span }
}

/// Checks the outcome, and gives how many tokens came from the cache.
fn cached(scheduler: &mut Scheduler<HashCore>, job: Job) -> usize {
    let mut client = Client::submit(scheduler, std::slice::from_ref(&job));
    while !client.read() {
        assert!(scheduler.step());
    }
    assert_eq!(client.outcomes[0], expected(&job, CONTEXT));
    client.cached[0].unwrap()
}

/// A picture's first row is in turn the first, the last and some other of a page.
#[test]
fn the_same_picture_is_reused_and_no_row_of_another_in_memory_or_from_disk() {
    for (start, restarts) in [(0, false), (31, false), (31, true), (40, true)] {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            let disk = restarts.then(|| DiskCache::open(folder.path(), 1 << 20, [0; 32]).unwrap());
            Scheduler::new(HashCore::new(64), EngineOptions { disk_cache: disk, ..options() })
        };
        let (mut scheduler, span) = (open(), picture(1, start, 50, 1));
        assert_eq!(cached(&mut scheduler, job(span.clone(), 100)), 0);
        if restarts {
            scheduler.shut_down();
            scheduler = open();
        }
        assert_eq!(cached(&mut scheduler, job(span.clone(), 100)), 99);
        let grid = MediaSpan { grid: Some([5, 10]), ..span.clone() };
        for other in [picture(2, start, 50, 1), picture(1, start, 49, 1), grid, mutual(span)] {
            assert_eq!(cached(&mut scheduler, job(other, 100)), start);
        }
        assert_eq!(cached(&mut scheduler, Job::new(vec![3; 100])), start);
    }
}

#[test]
fn rows_that_see_each_other_are_neither_split_nor_partly_reused() {
    let span = picture(1, 5, 50, 1);
    for (span, steps, reused) in
        [(span.clone(), &[16, 16, 16, 7, 1][..], 54), (mutual(span), &[5, 50, 1], 5)]
    {
        let mut scheduler = Scheduler::new(HashCore::new(64), options());
        cached(&mut scheduler, job(span.clone(), 55));
        assert_eq!(scheduler.core().steps, steps);
        assert_eq!(cached(&mut scheduler, job(span.clone(), 55)), reused);
        assert_eq!(cached(&mut scheduler, job(span.clone(), 56)).min(55), 55);
        let pooling = Some(Pooling { head: Head::Embedding, second_segment: None, skipped: 20 });
        let pooled = Job { pooling, max_tokens: 0, ..job(span, 60) };
        assert_eq!(cached(&mut scheduler, pooled), reused.min(20));
    }
}

#[test]
fn media_that_cannot_be_computed_is_refused() {
    let layout = Layout { window: Some(16), is_recurrent: false };
    let mut scheduler = Scheduler::new(HashCore::with_layout(layout, [16, 4, 0]), options());
    let span = picture(1, 5, 6, 1);
    let twice = Job { media: [span.clone(), span.clone()].into(), ..job(span.clone(), 20) };
    for job in [
        twice,
        job(span.clone(), 10),
        job(MediaSpan { start: usize::MAX, ..span.clone() }, 20),
        job(MediaSpan { len: 0, ..span.clone() }, 20),
        job(MediaSpan { len: 4, ..span.clone() }, 20),
        job(MediaSpan { grid: Some([2, 2]), ..span }, 20),
        job(mutual(picture(1, 5, 66, 1)), 100),
    ] {
        assert!(matches!(scheduler.submit(vec![job]), Err(SubmitError::BadMedia(_))));
    }
    for start in 40..72 {
        cached(&mut scheduler, job(mutual(picture(1, start, 65, 1)), 200));
    }
}

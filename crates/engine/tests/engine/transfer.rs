//! Pages that move from one scheduler to another.

use std::sync::Arc;

use fastrand::Rng;
use tokenmill_engine::transfer::{Depot, Export, Import, Transfer};
use tokenmill_engine::{EngineOptions, Job, Layout, PAGE_TOKENS, Scheduler};

use crate::support::{Client, HashCore, expected, picture, text};

const CONTEXT: usize = 20 * PAGE_TOKENS;
const MODEL: [u8; 32] = [1; 32];
const PLENTY: usize = 1 << 20;
/// The header, the stand-in's page and the checksum.
const ENTRY_BYTES: usize = 716 + 256 + 32;
const PLAIN: Layout = Layout { window: None, is_recurrent: false };
const WINDOWED: Layout = Layout { window: Some(40), ..PLAIN };
const LAYOUTS: [Layout; 4] = [
    PLAIN,
    WINDOWED,
    Layout { is_recurrent: true, ..PLAIN },
    Layout { is_recurrent: true, ..WINDOWED },
];

fn start(layout: Layout) -> Scheduler<HashCore> {
    let capacity = [60, layout.window.map_or(0, |_| 28), 12 * usize::from(layout.is_recurrent)];
    let options = EngineOptions {
        context: CONTEXT,
        max_prefill: 100,
        fingerprint: Some(MODEL),
        ..Default::default()
    };
    Scheduler::new(HashCore::with_layout(layout, capacity), options)
}

fn job(len: usize) -> Job {
    Job { max_tokens: 5, logprobs: Some(3), ..Job::new(text(&mut Rng::with_seed(1), len)) }
}

fn submit(scheduler: &mut Scheduler<HashCore>, jobs: &[Job], transfer: Transfer) -> Client {
    let with = |job: &Job| Job { transfer: Some(transfer.clone()), ..job.clone() };
    Client::submit(scheduler, &Vec::from_iter(jobs.iter().map(with)))
}

/// Gives each job's cached tokens. The output must be right in any case.
fn finish(scheduler: &mut Scheduler<HashCore>, mut client: Client, jobs: &[Job]) -> Vec<usize> {
    while scheduler.step() {}
    assert!(client.read());
    assert_eq!(client.outcomes, Vec::from_iter(jobs.iter().map(|job| expected(job, CONTEXT))));
    client.cached.into_iter().flatten().collect()
}

fn export(scheduler: &mut Scheduler<HashCore>, jobs: &[Job], room: usize) -> Vec<Vec<u8>> {
    let export = Export::new(&Depot::new(room), MODEL);
    let client = submit(scheduler, jobs, Transfer::Export(Arc::clone(&export)));
    finish(scheduler, client, jobs);
    std::iter::from_fn(|| export.next_entry()).collect()
}

fn import(scheduler: &mut Scheduler<HashCore>, jobs: &[Job], entries: &[Vec<u8>]) -> Vec<usize> {
    let depot = Depot::new(PLENTY);
    let (import, supply) = Import::new(&depot, MODEL);
    let client = submit(scheduler, jobs, Transfer::Import(import));
    for entry in entries {
        assert!(!scheduler.step(), "nothing is computed while entries arrive");
        assert!(supply.add(entry.clone(), depot.lease(entry.len()).unwrap()));
    }
    drop(supply);
    finish(scheduler, client, jobs)
}

#[test]
fn only_the_last_row_is_computed_again_at_any_length_and_layout() {
    for layout in LAYOUTS {
        let mut warm = start(layout);
        for len in [1, 2, 9, 31, 32, 33, 34, 64, 65, 100, 101, 108, 109, 300, 33] {
            let jobs = [job(len)];
            for prefill in [&mut start(layout), &mut warm] {
                let entries = export(prefill, &jobs, PLENTY);
                assert_eq!(import(&mut start(layout), &jobs, &entries), [len - 1], "{layout:?}");
            }
        }
    }
}

#[test]
fn choices_batches_and_media_share_one_transfer() {
    let pictured = Job { media: [picture(1, 70, 40, 4)].into(), ..job(150) };
    let jobs = [job(200), Job { choice: 1, ..job(200) }, job(90), pictured];
    for layout in LAYOUTS {
        let entries = export(&mut start(layout), &jobs, PLENTY);
        assert_eq!(import(&mut start(layout), &jobs, &entries), [199, 199, 89, 149], "{layout:?}");
    }
}

#[test]
fn a_missing_entry_is_computed() {
    for layout in LAYOUTS {
        let (jobs, mut least) = ([job(150)], usize::MAX);
        let entries = export(&mut start(layout), &jobs, PLENTY);
        for missing in 0..entries.len() {
            let rest = [&entries[..missing], &entries[missing + 1..]].concat();
            least = least.min(import(&mut start(layout), &jobs, &rest)[0]);
        }
        assert_eq!(least, 0);
    }
}

#[test]
fn entries_serve_only_their_own_salt_and_fingerprint_and_only_whole() {
    let entries = export(&mut start(PLAIN), &[job(50)], PLENTY);
    let salted = Job { cache_salt: Some("other".into()), ..job(50) };
    assert_eq!(import(&mut start(PLAIN), &[salted], &entries), [0]);

    let depot = Depot::new(0);
    let accepts = |fingerprint, entry: &[u8]| {
        let (_import, supply) = Import::new(&depot, fingerprint);
        supply.add(entry.to_vec(), depot.lease(0).unwrap())
    };
    assert!(accepts(MODEL, &entries[0]) && !accepts([2; 32], &entries[0]));
    for at in 0..ENTRY_BYTES {
        let mut flipped = entries[0].clone();
        flipped[at] ^= 0x40;
        assert!(!accepts(MODEL, &flipped) && !accepts(MODEL, &entries[0][..at]), "byte {at}");
    }
}

#[test]
fn an_export_keeps_within_its_depot() {
    let jobs = [job(200)];
    let entries = export(&mut start(PLAIN), &jobs, 4 * ENTRY_BYTES - 1);
    assert_eq!(import(&mut start(PLAIN), &jobs, &entries), [3 * PAGE_TOKENS]);
    assert!(export(&mut start(WINDOWED), &jobs, 4 * ENTRY_BYTES).is_empty());
}

#[test]
fn a_waiting_job_holds_up_nobody_and_frees_its_entries_as_it_starts() {
    let (mut decode, depot, jobs) = (start(PLAIN), Depot::new(PLENTY), [job(200)]);
    let (import, supply) = Import::new(&depot, MODEL);
    let waiting = submit(&mut decode, &jobs, Transfer::Import(Arc::clone(&import)));
    let other = Client::submit(&mut decode, &[job(64)]);
    finish(&mut decode, other, &[job(64)]);

    for entry in export(&mut start(PLAIN), &jobs, PLENTY) {
        assert!(supply.add(entry, depot.lease(ENTRY_BYTES).unwrap()));
    }
    drop(supply);
    assert!(depot.lease(PLENTY).is_none());
    assert_eq!(finish(&mut decode, waiting, &jobs), [199]);
    assert!(depot.lease(PLENTY).is_some());
    assert!((130..=135).contains(&depot.received_tokens()), "the rest was cached");
}

#[test]
fn a_partly_filled_page_holds_nothing_of_its_earlier_user() {
    let mut used = start(PLAIN);
    export(&mut used, &[Job { cache_salt: Some("other".into()), ..job(200) }], 0);
    used.clear_cache();
    assert!(export(&mut used, &[job(40)], PLENTY) == export(&mut start(PLAIN), &[job(40)], PLENTY));
}

#[test]
fn a_replica_on_another_device_neither_gives_nor_takes_pages() {
    let other = || {
        let options = EngineOptions { context: CONTEXT, ..Default::default() };
        Scheduler::new(HashCore::new(60), options)
    };
    let (jobs, depot, mut decode) = ([job(100)], Depot::new(PLENTY), other());
    assert!(export(&mut other(), &jobs, PLENTY).is_empty());

    let (import, supply) = Import::new(&depot, MODEL);
    for entry in export(&mut start(PLAIN), &jobs, PLENTY) {
        assert!(supply.add(entry, depot.lease(ENTRY_BYTES).unwrap()));
    }
    drop(supply);
    let client = submit(&mut decode, &jobs, Transfer::Import(import));
    assert_eq!(finish(&mut decode, client, &jobs), [0]);
}

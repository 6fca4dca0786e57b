//! The disk cache: what comes back, and what must not.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tokenmill_engine::{DiskCache, EngineOptions, Job, PAGE_TOKENS, Scheduler};

use crate::support::{Client, HashCore, expected, text};

const CONTEXT: usize = 8 * PAGE_TOKENS;
/// The header, the stand-in's page and the checksum.
const ENTRY_BYTES: u64 = 716 + 256 + 32;
const PLENTY: u64 = 1 << 20;

fn job(seed: u64, len: usize) -> Job {
    Job { max_tokens: 1, logprobs: Some(3), ..Job::new(text(&mut Rng::with_seed(seed), len)) }
}

fn start(folder: &Path, max_bytes: u64, fingerprint: u8) -> Scheduler<HashCore> {
    let disk_cache = Some(DiskCache::open(folder, max_bytes, [fingerprint; 32]).unwrap());
    Scheduler::new(
        HashCore::new(8),
        EngineOptions { context: CONTEXT, disk_cache, ..Default::default() },
    )
}

/// Serves one job and stops, and gives its cached tokens. The output must be right in any case.
fn serve(mut scheduler: Scheduler<HashCore>, job: &Job) -> usize {
    let mut client = Client::submit(&mut scheduler, std::slice::from_ref(job));
    while scheduler.step() {}
    scheduler.shut_down();
    assert!(client.read());
    assert_eq!(client.outcomes, [expected(job, CONTEXT)]);
    client.cached[0].unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_prefix_comes_back_to_the_token_for_the_same_model_and_salt_only() {
    let folder = tempfile::tempdir().unwrap();
    let run = |fingerprint, job: &Job| serve(start(folder.path(), PLENTY, fingerprint), job);
    assert_eq!(run(1, &job(1, 100)), 0);
    assert_eq!(run(1, &job(1, 100)), 99);
    assert_eq!(run(1, &job(1, 50)), 49);
    assert_eq!(run(1, &job(1, 120)), 100);
    assert_eq!(files(folder.path()).len(), 4);
    assert_eq!(run(2, &job(1, 100)), 0);
    assert_eq!(run(1, &Job { cache_salt: Some("a".into()), ..job(1, 100) }), 0);
    assert_eq!(run(1, &job(1, 120)), 119);
}

#[test]
fn any_damage_to_an_entry_is_a_miss_and_is_mended() {
    let (folder, job) = (tempfile::tempdir().unwrap(), job(2, 20));
    let run = || serve(start(folder.path(), PLENTY, 1), &job);
    run();
    let path = files(folder.path()).remove(0);
    let whole = fs::read(&path).unwrap();
    assert_eq!((whole[0], whole.len() as u64), (3, ENTRY_BYTES));
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x40;
        for damaged in [&flipped, &whole[..at]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(run(), 0, "byte {at}");
            assert_eq!(fs::read(&path).unwrap(), whole);
        }
    }
    assert_eq!(run(), 19);
}

#[test]
fn entries_under_each_others_names_are_misses() {
    let (folder, job) = (tempfile::tempdir().unwrap(), job(3, 64));
    serve(start(folder.path(), PLENTY, 1), &job);
    let scheduler = start(folder.path(), PLENTY, 1);
    let paths = files(folder.path());
    let contents = [1, 0].map(|index| fs::read(&paths[index]).unwrap());
    paths.iter().zip(contents).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    assert_eq!(serve(scheduler, &job), 0);
}

#[test]
fn the_cap_holds_and_the_least_recently_used_tail_goes_first() {
    let folder = tempfile::tempdir().unwrap();
    let run = |job: &Job| {
        let cached = serve(start(folder.path(), 8 * ENTRY_BYTES, 1), job);
        assert!(files(folder.path()).len() <= 8);
        // File times are coarser than the clock.
        std::thread::sleep(std::time::Duration::from_millis(20));
        cached
    };
    let [a, b, c] = [1, 2, 3].map(|seed| job(seed, 3 * PAGE_TOKENS));
    assert_eq!([&a, &b, &a, &c, &a, &b].map(run), [0, 0, 95, 0, 95, 64]);
}

#[test]
fn a_prefix_larger_than_the_cap_keeps_its_beginning() {
    let (folder, job) = (tempfile::tempdir().unwrap(), job(4, 200));
    serve(start(folder.path(), 2 * ENTRY_BYTES, 1), &job);
    assert_eq!(serve(start(folder.path(), 2 * ENTRY_BYTES, 1), &job), 64);
}

#[test]
fn other_models_entries_and_unfinished_writes_make_way_but_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    serve(start(folder.path(), PLENTY, 1), &job(5, 128));
    let own_files = ["notes.page", "model.partial"].map(|name| folder.path().join(name));
    own_files.iter().for_each(|path| fs::write(path, [0; 5000]).unwrap());
    fs::write(folder.path().join(format!("{}.7.partial", "a".repeat(64))), "cut").unwrap();

    serve(start(folder.path(), 3 * ENTRY_BYTES, 2), &job(5, 96));
    assert_eq!(files(folder.path()).len(), 3 + 2);
    assert!(own_files.iter().all(|path| path.exists()));
    assert_eq!(serve(start(folder.path(), PLENTY, 2), &job(5, 96)), 95);
}

#[test]
fn a_folder_that_cannot_be_written_costs_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let scheduler = start(folder.path(), PLENTY, 1);
    fs::remove_dir(folder.path()).unwrap();
    assert_eq!(serve(scheduler, &job(6, 100)), 0);
}

#[test]
fn a_partly_filled_entry_stays_until_a_longer_one_is_written() {
    let [folder, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (short, long) = (job(11, 20), job(11, 25));
    serve(start(elsewhere.path(), PLENTY, 1), &long);
    let name = files(elsewhere.path())[0].with_extension(format!("{}.partial", std::process::id()));
    let obstacle = folder.path().join(name.file_name().unwrap());
    fs::create_dir(&obstacle).unwrap();
    let run = |job| serve(start(folder.path(), PLENTY, 1), job);
    assert_eq!([&short, &long, &long].map(run), [0, 20, 20]);
    fs::remove_dir(obstacle).unwrap();
    assert_eq!([&long, &long].map(run), [20, 24]);
    assert_eq!(files(folder.path()).len(), 1);
}

#[test]
fn pages_that_the_disk_refuses_are_not_copied_over_and_over() {
    let folder = tempfile::tempdir().unwrap();
    let mut scheduler = start(folder.path(), ENTRY_BYTES, 1);
    let _client =
        Client::submit(&mut scheduler, &[Job { max_tokens: CONTEXT, logprobs: None, ..job(7, 1) }]);
    for _ in 0..CONTEXT - 2 {
        assert!(scheduler.step());
        // The writer gets the time to refuse.
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    // Seven whole pages, and one copy to learn the size of a page.
    assert_eq!(scheduler.core().saved_pages, 7 + 1);
}

#[cfg(unix)]
#[test]
fn an_entry_that_cannot_be_opened_for_now_is_kept() {
    let (folder, job) = (tempfile::tempdir().unwrap(), job(8, 20));
    serve(start(folder.path(), PLENTY, 1), &job);
    let scheduler = start(folder.path(), PLENTY, 1);
    let path = files(folder.path()).remove(0);
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink(&path, &path).unwrap();
    assert_eq!(serve(scheduler, &job), 0);
    assert!(path.is_symlink());
}

#[test]
fn a_partly_filled_entry_holds_nothing_of_its_pages_earlier_user() {
    let folder = tempfile::tempdir().unwrap();
    let mut scheduler = start(folder.path(), PLENTY, 1);
    let secret = Job { cache_salt: Some("a".into()), ..job(9, 2 * PAGE_TOKENS) };
    let _first = Client::submit(&mut scheduler, &[secret]);
    while scheduler.step() {}
    scheduler.clear_cache();
    serve(scheduler, &job(10, PAGE_TOKENS + 5));
    let entries = files(folder.path()).into_iter().map(|path| fs::read(path).unwrap());
    let partial = Vec::from_iter(entries.filter(|entry| entry[72] == 5));
    assert_eq!(partial.len(), 1);
    let slots = partial[0][716..][..256].chunks(8);
    assert_eq!(slots.filter(|slot| *slot != [0; 8]).count(), 5);
}

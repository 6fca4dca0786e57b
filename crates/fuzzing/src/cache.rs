//! Stored pages, from the disk cache or from another worker, through to the reply that uses them.
//!
//! An input is a byte for the model and the way in, and then edits to the sound entries of a prompt,
//! four bytes each. An edit may mend the checksum, and an entry's name always fits its header.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use futures::executor::block_on;
use tokenmill_engine::transfer::{Depot, Export, Import, Transfer};
use tokenmill_engine::{DiskCache, EngineOptions, Event, Job, Scheduler};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{CacheType, Context, LoadOptions, Model};
use tokenmill_sampling::TokenScores;

use super::support::{cpu, fixture};

const MODELS: [&str; 3] = ["llama-yarn", "gpt-oss", "qwen3_5-trained"];
const FINGERPRINT: [u8; 32] = [7; 32];
const PROMPT_TOKENS: u32 = 70;
const PLENTY: usize = 1 << 24;
const MAX_EDITS: usize = 12;

/// The layout of an entry, as `docs/caching.md` gives it.
const PARENT: Range<usize> = 40..72;
const COUNT: usize = 72;
const SYMBOLS: usize = 76;
const SYMBOL_BYTES: usize = 16;
const HEADER_BYTES: usize = 716;

struct Subject {
    model: Arc<Model>,
    entries: Vec<Vec<u8>>,
    reply: Reply,
}

#[derive(Default)]
struct Reply {
    cached_tokens: usize,
    tokens: Vec<(u32, Option<TokenScores>)>,
}

static SUBJECTS: LazyLock<[Subject; 3]> = LazyLock::new(|| {
    MODELS.map(|name| {
        let checkpoint = Checkpoint::open(&fixture(name).join("model.gguf")).unwrap();
        let model = Arc::new(Model::load(&checkpoint, cpu(), &LoadOptions::default()).unwrap());
        let export = Export::new(&Depot::new(PLENTY), FINGERPRINT);
        let reply = serve(&model, None, Some(Transfer::Export(Arc::clone(&export))));
        Subject { model, entries: std::iter::from_fn(|| export.next_entry()).collect(), reply }
    })
});

pub fn check(input: &[u8]) -> bool {
    let [choice, edits @ ..] = input else { return false };
    let subject = &SUBJECTS[usize::from(choice & 3) % MODELS.len()];
    let (mut entries, mut is_forged) = (subject.entries.clone(), false);
    for &change in edits.as_chunks().0.iter().take(MAX_EDITS) {
        is_forged |= edit(&mut entries, change);
    }
    let reply = if choice & 4 == 0 {
        let cap = if choice & 8 == 0 { PLENTY } else { usize::from(choice >> 4) << 12 };
        from_disk(&subject.model, &entries, cap as u64)
    } else {
        let depot = Depot::new(PLENTY);
        let (import, supply) = Import::new(&depot, FINGERPRINT);
        for entry in entries {
            let lease = depot.lease(entry.len()).unwrap();
            supply.add(entry, lease);
        }
        drop(supply);
        let reply = serve(&subject.model, None, Some(Transfer::Import(import)));
        assert!(depot.lease(PLENTY).is_some(), "memory for transfers is lost");
        reply
    };
    // Whoever can mend a checksum can change the reply, but still must not stop the engine.
    assert!(is_forged || reply.tokens == subject.reply.tokens, "damage changed the reply");
    reply.cached_tokens > 0
}

/// True if it mended the checksum.
fn edit(entries: &mut Vec<Vec<u8>>, [kind, index, a, b]: [u8; 4]) -> bool {
    let count = entries.len();
    let (index, other) = (usize::from(index) % count, entries[usize::from(a) % count].clone());
    let (entry, wide) = (&mut entries[index], usize::from(u16::from_le_bytes([a, b])));
    let len = entry.len();
    let mut put = |at: usize, bytes: &[u8]| {
        entry.iter_mut().skip(at).zip(bytes).for_each(|(old, new)| *old = *new);
    };
    match kind & 15 {
        0 => put(a.into(), &[b]),
        1 => put(COUNT, &[a % 42]),
        2 => put(SYMBOLS + usize::from(a % 40) * SYMBOL_BYTES, &[b]),
        3 => put(SYMBOLS + usize::from(a % 40) * SYMBOL_BYTES + SYMBOL_BYTES - 1, &[b]),
        4 => put(PARENT.start, other.get(PARENT).unwrap_or_default()),
        5 => put(PARENT.start, &digest(&other).unwrap_or_default()),
        6 => put(0, other.get(..HEADER_BYTES).unwrap_or_default()),
        7 => put(HEADER_BYTES + usize::from(a) * len / 256, &[b; 64]),
        8 => put(HEADER_BYTES, &vec![b; len]),
        9 => put(len.saturating_sub(wide), &[index as u8 ^ 0x7f]),
        10 => entry.resize(wide, 0),
        11 => entry.resize((len + usize::from(a)).saturating_sub(b.into()), 0),
        12 => entries.push(other),
        13 => entries.swap(index, usize::from(a) % count),
        _ if count > 1 => {
            entries.remove(index);
            return false;
        }
        _ => {}
    }
    let parts = entries[index].split_last_chunk_mut().filter(|_| kind & 16 != 0);
    parts.map(|(covered, checksum)| *checksum = *blake3::hash(covered).as_bytes()).is_some()
}

fn digest(entry: &[u8]) -> Option<[u8; 32]> {
    let symbols = entry.get(SYMBOLS..)?.get(..usize::from(entry[COUNT]) * SYMBOL_BYTES)?;
    Some(blake3::keyed_hash(entry[PARENT].try_into().ok()?, symbols).into())
}

fn from_disk(model: &Arc<Model>, entries: &[Vec<u8>], cap: u64) -> Reply {
    let folder = tempfile::tempdir().unwrap();
    for entry in entries {
        let name = blake3::keyed_hash(&FINGERPRINT, &digest(entry).unwrap_or_default());
        fs::write(folder.path().join(format!("{name}.page")), entry).unwrap();
    }
    let reply = serve(model, Some(DiskCache::open(folder.path(), cap, FINGERPRINT).unwrap()), None);
    assert!(size(folder.path()) <= cap, "the folder is over its cap");
    reply
}

fn size(folder: &Path) -> u64 {
    fs::read_dir(folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

fn serve(model: &Arc<Model>, disk_cache: Option<DiskCache>, transfer: Option<Transfer>) -> Reply {
    let core = Context::with_capacity(Arc::clone(model), [6, 6, 4], CacheType::F16).unwrap();
    let fingerprint = Some(FINGERPRINT);
    let options = EngineOptions { context: 96, disk_cache, fingerprint, ..Default::default() };
    let mut job = Job::new(Vec::from_iter(0..PROMPT_TOKENS));
    (job.max_tokens, job.logprobs, job.transfer) = (2, Some(1), transfer);
    job.sampling.temperature = 0.0;
    let mut scheduler = Scheduler::new(core, options);
    let events = scheduler.submit(vec![job]).unwrap();
    while scheduler.step() {}
    scheduler.shut_down();
    let mut reply = Reply::default();
    for (_, event) in block_on(events.collect::<Vec<_>>()) {
        match event {
            Event::Started { cached_tokens, .. } => reply.cached_tokens = cached_tokens,
            Event::Token { token, scores, .. } => reply.tokens.push((token, scores)),
            _ => {}
        }
    }
    reply
}

/// Each model and way in, with a second copy of one entry.
pub fn seeds() -> Vec<Vec<u8>> {
    [0, 1, 2, 4, 5, 6].map(|choice| vec![choice, 12, 0, 1, 0]).into()
}

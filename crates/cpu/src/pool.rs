//! Persistent threads that spin between the operations of a step and sleep between requests.

use std::any::Any;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Spins before a waiting thread starts to offer its core to others.
const SPINS: u32 = 256;

/// Longer than the sampling between two steps.
const AWAKE: Duration = Duration::from_millis(2);

/// A thread claims this fraction of the short tasks that are left in a run.
const SHORT_CLAIM_DIVISOR: usize = 3;

/// Takes a task's number and the number of the thread that runs it.
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// One thread's tasks, on a cache line of their own.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

struct Board {
    /// Odd while workers may join the current job.
    round: AtomicUsize,
    /// How many threads the current job is for.
    invited: AtomicUsize,
    /// Whether the current job's tasks are claimed several at a time.
    is_short: AtomicBool,
    /// Workers that may be looking at `task`.
    joined: AtomicUsize,
    task: UnsafeCell<&'static Task<'static>>,
    shares: Box<[Share]>,
    sleepers: AtomicUsize,
    stop: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `task` is written only while the round is even and no worker has joined an open one, and
// read only by workers that joined an odd round.
unsafe impl Sync for Board {}

/// Clones share their threads.
#[derive(Clone)]
pub(crate) struct Pool {
    /// Each job holds on to the crew that it began with.
    crew: Arc<Mutex<Arc<Crew>>>,
    /// How many of them this clone uses, the calling one included.
    threads: usize,
}

struct Crew {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    /// Contexts that share the pool take turns.
    turn: Mutex<()>,
}

impl Crew {
    fn new(threads: usize) -> Self {
        let board = Arc::new(Board {
            round: AtomicUsize::new(0),
            invited: AtomicUsize::new(0),
            is_short: AtomicBool::new(false),
            joined: AtomicUsize::new(0),
            task: UnsafeCell::new(&|_, _| ()),
            shares: (0..threads.max(1)).map(|_| Share::default()).collect(),
            sleepers: AtomicUsize::new(0),
            stop: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        // A worker that cannot start only costs speed: the others take its share.
        let spawn = |thread| {
            let board = board.clone();
            let builder = thread::Builder::new().name(format!("kernels-{thread}"));
            builder.spawn(move || board.serve(thread)).ok()
        };
        let workers = Vec::from_iter((1..threads).map_while(spawn));
        Self { board, workers, turn: Mutex::new(()) }
    }

    fn threads(&self) -> usize {
        self.workers.len() + 1
    }
}

impl Pool {
    pub fn new(threads: usize) -> Self {
        let crew = Crew::new(threads);
        Self { threads: crew.threads(), crew: Arc::new(Mutex::new(Arc::new(crew))) }
    }

    fn crew(&self) -> Arc<Crew> {
        lock(&self.crew).clone()
    }

    /// Gives every clone new threads. The old ones end once their job, if any, is over.
    pub fn replace_threads(&self) {
        let old = self.crew();
        *lock(&self.crew) = Arc::new(Crew::new(old.board.shares.len()));
    }

    /// Uses `threads` from now on, or all if there are fewer. The others go to sleep.
    pub fn limit(&mut self, threads: usize) {
        self.threads = threads.clamp(1, self.crew().threads());
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs tasks `0..count`. Each thread starts on a run of neighbouring tasks and then helps the
    /// others, so nobody waits for a thread that has lost its core between tasks.
    pub fn run(&self, count: usize, task: impl Fn(usize, usize) + Sync) {
        self.run_tasks(count, false, task);
    }

    /// `is_short` is for tasks of a few microseconds each. Claiming one would stall a stream of
    /// reads from memory, so they are claimed several at a time, and fewer toward the end.
    pub fn run_tasks(&self, count: usize, is_short: bool, task: impl Fn(usize, usize) + Sync) {
        if count <= 1 || self.threads == 1 {
            return (0..count).for_each(|index| task(index, 0));
        }
        let crew = self.crew();
        let turn = lock(&crew.turn);
        let (board, shares) = (&*crew.board, self.threads.min(crew.threads()));
        board.invited.store(shares, Relaxed);
        board.is_short.store(is_short, Relaxed);
        for (index, share) in board.shares[..shares].iter().enumerate() {
            share.next.store((count * index).div_ceil(shares), Relaxed);
            share.end.store((count * (index + 1)).div_ceil(shares), Relaxed);
        }
        // SAFETY: no round is open, so nobody reads `task`. The borrow outlasts its use, since this
        // function does not return or unwind before every worker has left the round.
        unsafe { *board.task.get() = std::mem::transmute::<&Task<'_>, &Task<'static>>(&task) };
        board.round.fetch_add(1, SeqCst);
        if board.sleepers.load(SeqCst) > 0 {
            crew.workers[..shares - 1].iter().for_each(|worker| worker.thread().unpark());
        }
        board.work(0, &task);
        board.round.fetch_add(1, SeqCst);
        let mut spins = 0;
        while board.joined.load(SeqCst) > 0 {
            pause(&mut spins);
        }
        let panic = lock(&board.panic).take();
        drop(turn);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    /// Runs `task` on each piece of `items`, with the piece's number.
    pub fn for_each_chunk<T: Send>(
        &self,
        items: &mut [T],
        chunk: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let (len, items) = (items.len(), Disjoint::new(items));
        self.run(len.div_ceil(chunk), |index, _| {
            // SAFETY: each task takes its own piece.
            task(index, unsafe { items.slice(index * chunk..len.min((index + 1) * chunk)) });
        });
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.stop.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // Workers catch their tasks' panics and have none of their own.
            let _ = worker.join();
        }
    }
}

impl Board {
    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while let Some(round) = self.next_round(thread, seen) {
            self.joined.fetch_add(1, SeqCst);
            if self.round.load(SeqCst) == round {
                // SAFETY: this worker joined while the round was open, so its caller is waiting.
                self.work(thread, unsafe { *self.task.get() });
            }
            self.joined.fetch_sub(1, SeqCst);
            seen = round;
        }
    }

    fn next_round(&self, thread: usize, seen: usize) -> Option<usize> {
        let is_new = |&round: &usize| round % 2 == 1 && round != seen;
        let is_invited = |_: &usize| thread < self.invited.load(Relaxed);
        let open = || Some(self.round.load(SeqCst)).filter(is_new).filter(is_invited);
        let (mut spins, mut since) = (0, None);
        while !self.stop.load(Relaxed) {
            if let Some(round) = open() {
                return Some(round);
            }
            pause(&mut spins);
            if spins == SPINS && since.get_or_insert_with(Instant::now).elapsed() > AWAKE {
                self.sleepers.fetch_add(1, SeqCst);
                if open().is_none() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                since = None;
            }
        }
        None
    }

    fn work(&self, thread: usize, task: &Task<'_>) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let (before, after) = self.shares[..self.invited.load(Relaxed)].split_at(thread);
            let is_short = self.is_short.load(Relaxed);
            for share in after.iter().chain(before) {
                let end = share.end.load(Relaxed);
                while let left @ 1.. = end.saturating_sub(share.next.load(Relaxed)) {
                    let count = if is_short { left.div_ceil(SHORT_CLAIM_DIVISOR) } else { 1 };
                    let first = share.next.fetch_add(count, Relaxed);
                    (first..end.min(first + count)).for_each(|index| task(index, thread));
                }
            }
        }));
        if let Err(panic) = outcome {
            *lock(&self.panic) = Some(panic);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pause(spins: &mut u32) {
    if *spins < SPINS {
        *spins += 1;
        std::hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

/// A slice whose parts are written by different tasks at once.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing it only hands out parts, and `slice` makes callers keep them apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<T> Clone for Disjoint<'_, T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), borrow: PhantomData }
    }

    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    pub fn start(&self) -> *const T {
        self.start
    }

    /// # Safety
    /// No other live slice may overlap `range`.
    #[allow(clippy::mut_from_ref)]
    #[inline]
    pub unsafe fn slice(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds as just checked, and exclusive by the caller's word.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

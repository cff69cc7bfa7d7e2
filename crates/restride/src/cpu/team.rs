//! Worker threads that join in a caller's work if they get there in time.
//!
//! Each worker has a *seat*, one atomic word:
//!
//! | from | to | who | when |
//! |---|---|---|---|
//! | `VACANT` | an offer | a caller | it then sends a pool thread to the seat |
//! | `IDLE` | an offer | a caller | |
//! | an offer | `BUSY` | the worker | it takes the offer |
//! | an offer | `IDLE` | that caller | its own share of the work is over |
//! | `BUSY` | `IDLE` | the worker | its call has ended |
//! | `IDLE` | `VACANT` | the worker | no offer came for [`LINGER`] |
//!
//! An offer points into the caller's stack. Taking and withdrawing it are both compare-and-swaps,
//! so exactly one happens, and the caller knows how many calls to wait for before it returns.

use std::any::Any;
use std::hint::spin_loop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::thread_limit::{MAX_THREADS, thread_limit};

/// How long a thread spins before it sleeps. Waking it again takes 50 us or more, which is as
/// long as a whole copy of several megabytes.
const LINGER: Duration = Duration::from_micros(150);

/// How many sleeping workers one thread wakes; each costs it a system call.
const WAKES_PER_THREAD: u32 = 4;

const VACANT: *mut () = ptr::null_mut();
const IDLE: *mut () = ptr::without_provenance_mut(1);
const BUSY: *mut () = ptr::without_provenance_mut(2);

/// A private thread pool, started on first use, in a forked child, and when a job outgrows it.
pub(crate) struct Team {
    name: &'static str,
    crew: AtomicPtr<Crew>,
}

impl Team {
    /// A team whose threads are called `name-0`, `name-1` and so on.
    pub(crate) const fn new(name: &'static str) -> Team {
        let crew = AtomicPtr::new(ptr::null_mut());
        Team { name, crew }
    }

    /// Calls `work(member)` on this thread, as member 0, and on up to `threads - 1` workers, as
    /// distinct members below `threads`. Returns when every call that began has ended, and passes
    /// on a panic from any of them.
    ///
    /// A worker that has not begun when this thread's own call returns never begins, so `work`
    /// must claim its pieces from shared state.
    pub(crate) fn run(&self, threads: usize, work: &(dyn Fn(usize) + Sync)) {
        if threads <= 1 {
            return work(0);
        }
        let job = Job {
            work,
            caller: thread::current(),
            ended: AtomicUsize::new(0),
            panic: Mutex::new(None),
        };
        let seats = self.crew(threads).offer(&job, threads - 1);
        job.call(0);
        let withdraw = |seat: &Seat, member| seat.replace(job.offer(member), IDLE);
        let taken = (1..).zip(seats).filter(|&(m, seat)| !withdraw(seat, m));
        job.wait_for(taken.count());
        let panic = job.panic.into_inner();
        if let Some(payload) = panic.unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(payload);
        }
    }

    /// This process's crew. No lock guards it, so a fork cannot inherit one.
    fn crew(&self, threads: usize) -> &'static Crew {
        let (process, threads) = (std::process::id(), threads.min(MAX_THREADS));
        let serves = |crew: &&Crew| crew.process == process && crew.workers + 1 >= threads;
        loop {
            let current = self.crew.load(Acquire);
            // SAFETY: a published crew is never freed.
            if let Some(crew) = unsafe { current.as_ref() }.filter(serves) {
                return crew;
            }
            let workers = threads.max(thread_limit()) - 1;
            let fresh = Box::into_raw(Box::new(Crew::start(self.name, process, workers)));
            let published = self.crew.compare_exchange(current, fresh, AcqRel, Acquire);
            if published.is_err() {
                // SAFETY: `fresh` came from a box, and no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// The threads of a team in one process.
struct Crew {
    process: u32,
    /// How many were asked for.
    workers: usize,
    pool: Option<rayon::ThreadPool>,
    /// One for each thread of the pool.
    seats: Vec<Seat>,
}

impl Crew {
    fn start(name: &'static str, process: u32, workers: usize) -> Crew {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(workers)
            .thread_name(move |number| format!("{name}-{number}"))
            .build()
            .inspect_err(|error| tracing::warn!(name, %error, "copying without worker threads"))
            .ok();
        let seats = pool.iter().flat_map(|_| 0..workers);
        Crew {
            process,
            workers,
            seats: seats.map(|_| Seat(AtomicPtr::new(VACANT))).collect(),
            pool,
        }
    }

    /// Offers `job` at up to `workers` free seats, and returns those of members 1, 2 and so on.
    fn offer(&'static self, job: &Job, workers: usize) -> SmallVec<[&'static Seat; MAX_THREADS]> {
        let mut offered = SmallVec::new();
        let mut vacant = 0;
        for (number, seat) in self.seats.iter().enumerate() {
            if offered.len() == workers {
                break;
            }
            let offer = job.offer(offered.len() + 1);
            if seat.replace(IDLE, offer) {
                offered.push(seat);
            } else if seat.replace(VACANT, offer) {
                offered.push(seat);
                vacant |= 1 << number;
            }
        }
        self.staff(vacant);
        offered
    }

    /// Sends a thread to each seat in the bit set `seats`. The first to wake help wake the rest.
    fn staff(&'static self, mut seats: u64) {
        let Some(pool) = &self.pool else { return };
        let group_size = seats.count_ones().div_ceil(WAKES_PER_THREAD);
        let without_first = |set: u64| set & set.wrapping_sub(1);
        while seats != 0 {
            let later = (0..group_size).fold(seats, |set, _| without_first(set));
            let group = seats ^ later;
            pool.spawn(move || {
                self.staff(without_first(group));
                self.seats[group.trailing_zeros() as usize].serve();
            });
            seats = later;
        }
    }
}

/// Where one worker looks for offers. Aligned so that spinning on it disturbs no other seat.
#[repr(align(128))]
struct Seat(AtomicPtr<()>);

impl Seat {
    fn replace(&self, from: *mut (), to: *mut ()) -> bool {
        self.0.compare_exchange(from, to, AcqRel, Relaxed).is_ok()
    }

    /// Takes offers until none has come for a while.
    fn serve(&self) {
        loop {
            spin_briefly(|| self.0.load(Relaxed) != IDLE);
            let offer = self.0.load(Relaxed);
            if offer == IDLE {
                if self.replace(IDLE, VACANT) {
                    return;
                }
            } else if let Ok(offer) = self.0.compare_exchange(offer, BUSY, AcqRel, Relaxed) {
                let member = offer.addr() % MAX_THREADS;
                let job = offer.wrapping_byte_sub(member).cast::<Job>();
                // SAFETY: the offer was taken, so the job lives until `ended` counts this call.
                let job = unsafe { &*job };
                job.call(member);
                let caller = job.caller.clone();
                // Freed first, so that the caller's next job finds the seat idle.
                self.0.store(IDLE, Release);
                job.ended.fetch_add(1, Release);
                caller.unpark();
            }
        }
    }
}

/// One call of [`Team::run`]. Aligned so that a member's number fits in its address's low bits.
#[repr(align(64))]
struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    caller: Thread,
    /// How many workers' calls have ended.
    ended: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

const _: () = assert!(align_of::<Job>().is_multiple_of(MAX_THREADS));

impl Job<'_> {
    fn offer(&self, member: usize) -> *mut () {
        let job = ptr::from_ref(self).cast_mut();
        job.wrapping_byte_add(member).cast()
    }

    fn call(&self, member: usize) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (self.work)(member))) {
            let mut first = self.panic.lock().unwrap_or_else(PoisonError::into_inner);
            // Dropping a payload may panic, and nothing may unwind while workers hold the job.
            std::mem::forget(first.replace(payload));
        }
    }

    fn wait_for(&self, calls: usize) {
        let all_ended = || self.ended.load(Acquire) == calls;
        spin_briefly(all_ended);
        while !all_ended() {
            thread::park();
        }
    }
}

/// Spins until `ready` holds or [`LINGER`] has passed.
pub(crate) fn spin_briefly(ready: impl Fn() -> bool) {
    let start = Instant::now();
    while !ready() && start.elapsed() < LINGER {
        spin_loop();
    }
}

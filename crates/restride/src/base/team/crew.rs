//! Worker threads that join in a caller's work if they get there in time.
//!
//! Each worker has a *seat*, and starts when that is first offered work. There are never more than
//! the largest copy can use, however often the limit on threads changes. A seat's state is one
//! atomic word:
//!
//! | from | to | who | when |
//! |---|---|---|---|
//! | `VACANT` | an offer | a caller | it then wakes the seat's thread |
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
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::cores::Cores;
use super::thread_limit::{MAX_THREADS, thread_limit};
use crate::base::float_mode::DefaultFloatMode;
use crate::base::{Registry, spawn};

/// How long a thread spins before it sleeps. Waking it again takes 50 us or more, which is as
/// long as a whole copy of several megabytes.
const LINGER: Duration = Duration::from_micros(150);

/// How many sleeping workers one thread wakes; each costs it a system call.
const WAKES_PER_THREAD: u32 = 4;

const VACANT: *mut () = ptr::null_mut();
const IDLE: *mut () = ptr::without_provenance_mut(1);
const BUSY: *mut () = ptr::without_provenance_mut(2);

/// The caller is a member too.
const SEATS: usize = MAX_THREADS - 1;

/// The workers of all copies.
pub(crate) static TEAM: Team = Team::new();

/// A private set of workers, which a forked child starts afresh.
pub(crate) struct Team(Registry<u32, Crew>);

/// What a job's members spend their time on. The two kinds take seats from opposite ends, so that
/// workers which wait for the link keep none from a copy that could use it.
#[derive(Clone, Copy)]
pub(crate) enum Load {
    Computing,
    Waiting,
}

impl Team {
    pub(crate) const fn new() -> Team {
        Team(Registry::new())
    }

    /// Calls `work(member)` on this thread, as member 0, and on up to `threads - 1` workers, as
    /// distinct members below `threads`. Returns when every call that began has ended, and passes
    /// on a panic from any of them.
    ///
    /// A worker that has not begun when this thread's own call returns never begins, so `work`
    /// must claim its pieces from shared state.
    pub(crate) fn run(&'static self, threads: usize, load: Load, work: &(dyn Fn(usize) + Sync)) {
        if threads <= 1 {
            return work(0);
        }
        if super::lent::run_if_lent(threads, work) {
            return;
        }
        let job = TeamCall {
            work,
            caller: thread::current(),
            ended: AtomicUsize::new(0),
            panic: Mutex::new(None),
        };
        let seats = self.0.of_this_process().offer(&job, threads - 1, load);
        job.call(0);
        let withdraw = |seat: &Seat, member| seat.replace(job.offer(member), IDLE);
        let taken = (1..).zip(seats).filter(|&(m, seat)| !withdraw(seat, m));
        job.wait_for(taken.count());
        let panic = job.panic.into_inner();
        if let Some(payload) = panic.unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(payload);
        }
    }
}

/// The threads of a team in one process.
struct Crew {
    seats: [Seat; SEATS],
}

impl Default for Crew {
    fn default() -> Crew {
        let seats = std::array::from_fn(|_| Seat::default());
        Crew { seats }
    }
}

impl Crew {
    /// Offers `job` at up to `workers` free seats, and returns those of members 1, 2 and so on.
    fn offer(
        &'static self,
        job: &TeamCall,
        workers: usize,
        load: Load,
    ) -> SmallVec<[&'static Seat; MAX_THREADS]> {
        let mut offered = SmallVec::new();
        let mut vacant = 0;
        // Copies that run at once share the workers of one, so together they keep to the limit.
        for place in 0..workers.max(thread_limit() - 1).min(SEATS) {
            if offered.len() == workers {
                break;
            }
            let number = match load {
                Load::Computing => place,
                Load::Waiting => SEATS - 1 - place,
            };
            let (seat, offer) = (&self.seats[number], job.offer(offered.len() + 1));
            if seat.replace(IDLE, offer) {
                offered.push(seat);
            } else if self.has_thread(number) && seat.replace(VACANT, offer) {
                offered.push(seat);
                vacant |= 1 << number;
            }
        }
        self.wake(vacant);
        offered
    }

    /// Whether seat `number` has its thread, after trying to start it.
    fn has_thread(&'static self, number: usize) -> bool {
        let seat = &self.seats[number];
        if seat.thread.get().is_none() && !seat.is_starting.swap(true, Acquire) {
            // A new thread inherits its starter's cores, and OpenMP may have bound that to one.
            let cores = Cores::of_process();
            let worker = spawn(&format!("restride-{number}"), move || {
                cores.bind_this_thread();
                self.attend(seat)
            });
            match worker {
                Ok(worker) => drop(seat.thread.set(worker)),
                Err(error) => {
                    tracing::warn!(%error, "copying with fewer worker threads");
                    seat.is_starting.store(false, Release);
                }
            }
        }
        seat.thread.get().is_some()
    }

    /// The life of the thread of `seat`.
    fn attend(&self, seat: &Seat) {
        let _mode = DefaultFloatMode::enter();
        loop {
            match seat.to_wake.swap(0, Acquire) {
                0 => thread::park(),
                group => {
                    self.wake(without_first(group));
                    seat.serve();
                }
            }
        }
    }

    /// Wakes the thread of each seat in the bit set `seats`. The first to wake help wake the rest.
    fn wake(&self, mut seats: u64) {
        let group_size = seats.count_ones().div_ceil(WAKES_PER_THREAD);
        while seats != 0 {
            let later = (0..group_size).fold(seats, |set, _| without_first(set));
            let group = seats ^ later;
            let first = &self.seats[group.trailing_zeros() as usize];
            first.to_wake.store(group, Release);
            first.thread.get().into_iter().for_each(Thread::unpark);
            seats = later;
        }
    }
}

fn without_first(set: u64) -> u64 {
    set & set.wrapping_sub(1)
}

/// Where one worker looks for offers. Aligned so that spinning on it disturbs no other seat.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// [`VACANT`] at first.
    state: AtomicPtr<()>,
    thread: OnceLock<Thread>,
    /// Set by the one caller that starts the thread.
    is_starting: AtomicBool,
    /// The seats that the sleeping thread is to wake, its own first. The seat is not vacant again
    /// until the thread has taken this, so no second waker can overwrite it.
    to_wake: AtomicU64,
}

impl Seat {
    fn replace(&self, from: *mut (), to: *mut ()) -> bool {
        (self.state.compare_exchange(from, to, AcqRel, Relaxed)).is_ok()
    }

    /// Takes offers until none has come for a while.
    fn serve(&self) {
        loop {
            spin_briefly(|| self.state.load(Relaxed) != IDLE);
            let offer = self.state.load(Relaxed);
            if offer == IDLE {
                if self.replace(IDLE, VACANT) {
                    return;
                }
            } else if let Ok(offer) = self.state.compare_exchange(offer, BUSY, AcqRel, Relaxed) {
                let member = offer.addr() % MAX_THREADS;
                let job = offer.wrapping_byte_sub(member).cast::<TeamCall>();
                // SAFETY: the offer was taken, so the job lives until `ended` counts this call.
                let job = unsafe { &*job };
                job.call(member);
                let caller = job.caller.clone();
                // Freed first, so that the caller's next job finds the seat idle.
                self.state.store(IDLE, Release);
                job.ended.fetch_add(1, Release);
                caller.unpark();
            }
        }
    }
}

/// One call of [`Team::run`]. Aligned so that a member's number fits in its address's low bits.
#[repr(align(64))]
struct TeamCall<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    caller: Thread,
    /// How many workers' calls have ended.
    ended: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

const _: () = assert!(align_of::<TeamCall>().is_multiple_of(MAX_THREADS));

impl TeamCall<'_> {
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

//! Chooses between restride's threads and PyTorch's for the CPU's part of a copy.
//!
//! PyTorch's belong to OpenMP, with a pool for each thread that calls it. They spin for milliseconds
//! after each operation. One of ours that shares a core with them then stalls a copy for several
//! times its length. So any copy borrows them while they spin. The hook's copies also borrow them
//! whenever PyTorch's own copy would have.
//!
//! Otherwise they are left alone: they would go on to spin against other work, such as a
//! `DataLoader`'s, and a forked child waits for ever for a pool that its parent has started.

use std::cell::Cell;
use std::fs;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use libc::pid_t;

use super::faster::transposes_matrix;
use super::libtorch::Libtorch;
use super::statistics::Route;
use super::tensor::Side;

/// A look for a pool takes tens of microseconds, which a program with none should seldom pay.
const TIME_BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// One that has started a pool in vain takes a millisecond.
const TIME_AFTER_FALSE_ALARM: Duration = Duration::from_secs(5);

thread_local! {
    /// One worker in this thread's pool.
    static WORKER: Cell<Option<pid_t>> = const { Cell::new(None) };
    /// When this thread may look for its pool again.
    static NEXT_LOOK: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs a blocking copy of the hook's on the threads that suit it.
pub fn on_best<T>(sides: &[Side; 2], route: Route, copy: impl FnOnce() -> T) -> T {
    let torch = Libtorch::get();
    // One thread obeys `torch.set_num_threads(1)`, which each worker of a `DataLoader` calls.
    let would_take_pool = route == Route::WithinHost
        && (torch.threads() == 1 || (may_use_pool(torch) && !takes_one_thread(sides)));
    match would_take_pool {
        true => restride::with_lent_threads(|_, work| on_pool(work), copy),
        false => restride::with_lent_threads(|_, work| if_spinning(2, work), copy),
    }
}

/// Runs blocking copies, which borrow PyTorch's threads while those spin and are as many as ours.
#[inline(always)]
pub fn beside_pool<T>(copies: impl FnOnce() -> T) -> T {
    restride::with_lent_threads(if_spinning, copies)
}

/// Calls `work` on PyTorch's threads if they spin and are at least so many. It says whether it has.
fn if_spinning(least: usize, work: &(dyn Fn(usize) + Sync)) -> bool {
    let suits = |torch| may_use_pool(torch) && torch.threads() >= least && is_pool_spinning(torch);
    Libtorch::found().is_some_and(suits) && on_pool(work)
}

fn may_use_pool(torch: &Libtorch) -> bool {
    torch.has_openmp() && !is_forked()
}

/// Calls `work` on each of PyTorch's threads, and learns of a worker on the way. It gives true, as a
/// lender does.
fn on_pool(work: &(dyn Fn(usize) + Sync)) -> bool {
    let learnt = AtomicI32::new(0);
    Libtorch::get().on_each_thread(&|number| {
        if number == 1 {
            learnt.store(this_thread(), Relaxed);
        }
        work(number);
    });
    // Inside another parallel region there are no workers.
    if let worker @ 1.. = learnt.into_inner() {
        WORKER.set(Some(worker));
    }
    true
}

fn is_pool_spinning(torch: &Libtorch) -> bool {
    if let Some(answer) = WORKER.get().and_then(is_running) {
        return answer;
    }
    WORKER.set(None);
    let (now, process) = (Instant::now(), std::process::id() as pid_t);
    if NEXT_LOOK.get().is_some_and(|next| now < next) || this_thread() != process {
        return false;
    }
    NEXT_LOOK.set(Some(now + TIME_BETWEEN_LOOKS));
    // OpenMP cannot be asked whether there is a pool, except by using it, which starts one. So only
    // the main thread does that, and only when about as many other threads are running as a pool has.
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten();
    let threads =
        Vec::from_iter(entries.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok()));
    let is_busy_stranger = |&&thread: &&pid_t| {
        let name = || fs::read(format!("/proc/self/task/{thread}/comm")).unwrap_or_default();
        thread != process && is_running(thread) == Some(true) && !name().starts_with(b"restride-")
    };
    if threads.iter().filter(is_busy_stranger).count() < torch.threads() / 2 {
        return false;
    }
    on_pool(&|_| {});
    if WORKER
        .get()
        .is_some_and(|worker| !threads.contains(&worker))
    {
        torch.end_pool();
        WORKER.set(None);
        NEXT_LOOK.set(Some(now + TIME_AFTER_FALSE_ALARM));
    }
    WORKER.get().is_some()
}

fn this_thread() -> pid_t {
    // SAFETY: the call takes no arguments. glibc 2.28, which the wheels serve, has no function for it.
    unsafe { libc::syscall(libc::SYS_gettid) as pid_t }
}

/// Whether a thread of this process is on a core right now. None once it has ended.
fn is_running(thread: pid_t) -> Option<bool> {
    // This is how Linux numbers the clock that counts a thread's running time.
    let clock = !thread << 3 | 6;
    let running_time = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the output is a local.
        (unsafe { libc::clock_gettime(clock, &mut time) } == 0)
            .then_some((time.tv_sec, time.tv_nsec))
    };
    Some(running_time()? != running_time()?)
}

/// Whether PyTorch would do without OpenMP: for few elements, or for a whole transposed matrix.
fn takes_one_thread(sides: &[Side; 2]) -> bool {
    const MOST_ELEMENTS: usize = 1 << 15;
    sides[0].elements() <= MOST_ELEMENTS || transposes_matrix(sides)
}

/// Whether this process was forked and has not started another program, even before our import.
fn is_forked() -> bool {
    /// The kernel's `PF_FORKNOEXEC`, among the flags in the ninth field of a process's status.
    const FORKED: u32 = 0x40;
    /// The process that was last asked about, above the answer for it.
    static KNOWN: AtomicU32 = AtomicU32::new(0);
    let (process, known) = (std::process::id(), KNOWN.load(Relaxed));
    if known >> 1 == process {
        return known & 1 == 1;
    }
    let flags = || {
        let status = fs::read_to_string("/proc/self/stat").ok()?;
        // The second field is a name in parentheses, which may itself hold spaces.
        let later = status.rsplit_once(')')?.1;
        later.split_whitespace().nth(6)?.parse::<u32>().ok()
    };
    let is_child = known != 0;
    let answer = is_child || flags().is_none_or(|flags| flags & FORKED != 0);
    KNOWN.store(process << 1 | u32::from(answer), Relaxed);
    answer
}

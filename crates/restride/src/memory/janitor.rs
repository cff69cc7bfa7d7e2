//! The thread that frees memory whose freeing waits for the whole GPU, and that shrinks caches.

use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, ReentrantMutex};

use crate::gpu::Context;

/// Cached memory that goes unused for between one and two of these is given back...
pub(super) const PERIOD: Duration = Duration::from_secs(10);
/// ...except for this much in each cache.
pub(super) const KEPT_BYTES: usize = 256 << 20;

static THREAD: OnceLock<Option<Thread>> = OnceLock::new();
static DISCARDED: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
/// Held while freeing, so that a thread that is short of memory can wait for frees under way.
static FREEING: ReentrantMutex<()> = ReentrantMutex::new(());

/// None if the system has no thread to spare.
pub(super) fn start() -> Option<&'static Thread> {
    let spawn = || {
        let builder = thread::Builder::new().name("restride-memory".into());
        Some(builder.spawn(serve).ok()?.thread().clone())
    };
    THREAD.get_or_init(spawn).as_ref()
}

pub(super) fn wake() {
    if let Some(thread) = start() {
        thread.unpark();
    }
}

/// Drops `value` soon, on another thread.
pub(super) fn discard(value: impl Send + 'static) {
    if is_forked() {
        drop(value);
    } else if let Some(thread) = start() {
        DISCARDED.lock().push(Box::new(value));
        thread.unpark();
    }
}

/// Whether the driver, and the locks and the thread that go with it, belong to a parent process.
pub(super) fn is_forked() -> bool {
    restride_cuda::running_driver().is_none()
}

/// Frees all that has been discarded, then runs `free`, while no other thread does either.
pub(super) fn after_discarded<R>(free: impl FnOnce() -> R) -> R {
    let _freeing = FREEING.lock();
    let discarded = std::mem::take(&mut *DISCARDED.lock());
    drop(discarded);
    free()
}

fn serve() {
    let mut period_start = Instant::now();
    loop {
        thread::park_timeout(PERIOD.saturating_sub(period_start.elapsed()));
        let period_ended = period_start.elapsed() >= PERIOD;
        if period_ended {
            period_start = Instant::now();
        }
        after_discarded(|| {
            for context in Context::all() {
                context.pinned.release_surplus();
                if let Some(pool) = context.pool.as_ref().filter(|_| period_ended) {
                    pool.release_surplus(&context);
                }
            }
        });
    }
}

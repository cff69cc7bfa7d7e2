//! Surviving `fork`. The driver's threads and device files do not carry over to a child, so a
//! child must never call a driver that was running in its parent.

use std::sync::atomic::{AtomicBool, Ordering};

static HANDLERS_INSTALLED: AtomicBool = AtomicBool::new(false);
static DRIVER_RUNNING: AtomicBool = AtomicBool::new(false);
static DRIVER_INHERITED: AtomicBool = AtomicBool::new(false);
/// A lock that one handler takes and another releases, which a `Mutex` guard cannot express.
static FORK_LOCK: AtomicBool = AtomicBool::new(false);

/// Whether this process descends, by `fork` alone, from one in which the driver was running.
#[inline]
pub(crate) fn driver_is_inherited() -> bool {
    DRIVER_INHERITED.load(Ordering::Relaxed)
}

/// Says whether children forked from now on must leave the driver alone.
pub(crate) fn set_driver_running(running: bool) {
    install_handlers();
    DRIVER_RUNNING.store(running, Ordering::SeqCst);
}

/// Runs a brief step that takes a lock which the C library does not release in a child.
pub(crate) fn without_forking<T>(step: impl FnOnce() -> T) -> T {
    install_handlers();
    lock();
    let result = step();
    unlock();
    result
}

fn install_handlers() {
    // Not `Once`: a child forked in the middle of one would wait on it for ever.
    if !HANDLERS_INSTALLED.load(Ordering::Relaxed)
        && !HANDLERS_INSTALLED.swap(true, Ordering::SeqCst)
    {
        // SAFETY: the handlers only touch atomics and yield, which is allowed around a fork.
        unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(enter_child)) };
    }
}

extern "C" fn lock() {
    while FORK_LOCK.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
}

extern "C" fn unlock() {
    FORK_LOCK.store(false, Ordering::Release);
}

extern "C" fn enter_child() {
    if DRIVER_RUNNING.load(Ordering::SeqCst) {
        DRIVER_INHERITED.store(true, Ordering::SeqCst);
    }
    unlock();
}

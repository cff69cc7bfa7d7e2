//! Removes the unfinished output when a signal ends the program, which runs no destructors.
//!
//! The handler itself does that, so the program cannot go on to rename the file meanwhile.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::{io, mem, ptr};

/// What terminals, `kill`, job schedulers, limits and a failed allocation end a program with.
const FATAL: [c_int; 9] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
    libc::SIGABRT,
];

const MAPPING_FAILED: &str = "error: a mapped file failed during the copy: the input was \
    truncated, or a disk is full or faulty; the output was not changed\n";

/// Never freed, as a handler on another thread may be reading it.
static UNFINISHED: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());
static HAS_REPORTED: AtomicBool = AtomicBool::new(false);

/// Call this before making the file. It replaces the path of the call before.
pub fn remove_on_signal(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    UNFINISHED.store(path.into_raw(), Ordering::Release);
    let address = |handler: extern "C" fn(c_int)| handler as libc::sighandler_t;
    // SAFETY: both handlers use only atomics and async-signal-safe functions.
    unsafe {
        // This turns a file beyond `ulimit -f` into an ordinary error.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::signal(libc::SIGBUS, address(remove_and_fail));
        for signal in FATAL.into_iter().filter(|&signal| !is_ignored(signal)) {
            libc::signal(signal, address(remove_and_die));
        }
    }
    Ok(())
}

extern "C" fn remove_and_die(signal: c_int) {
    // SAFETY: the path was stored before any handler was set, and is a C string for ever.
    unsafe {
        libc::unlink(UNFINISHED.load(Ordering::Acquire));
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Threads may fault together. All but the first return, and fault again until the process ends.
extern "C" fn remove_and_fail(_: c_int) {
    if HAS_REPORTED.swap(true, Ordering::Relaxed) {
        return;
    }
    // SAFETY: the path is as above, and the message has that length.
    unsafe {
        libc::unlink(UNFINISHED.load(Ordering::Acquire));
        let (message, len) = (MAPPING_FAILED.as_ptr().cast(), MAPPING_FAILED.len());
        libc::write(libc::STDERR_FILENO, message, len);
        libc::_exit(1);
    }
}

/// `nohup` and background jobs ignore some signals, and should go on doing so.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with a null new action the call only writes
    // the current one into it.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

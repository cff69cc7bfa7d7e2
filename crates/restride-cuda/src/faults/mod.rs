//! Counting and failing calls into the driver and NVRTC, for tests.
//!
//! Functions go by their C names, without a version suffix.
//!
//! ```no_run
//! use restride_cuda::faults::Watch;
//!
//! let driver = restride_cuda::driver()?;
//! let watch = Watch::this_thread();
//! watch.fail_nth("cuMemAlloc", 1, 2);
//! assert!(driver.alloc(1024).unwrap_err().is_out_of_memory());
//! assert_eq!(watch.calls("cuMemAlloc"), 1);
//! # Ok::<(), restride_cuda::Error>(())
//! ```

mod census;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::census::live_resources;
use crate::sys;

static WATCHES: Mutex<BTreeMap<usize, State>> = Mutex::new(BTreeMap::new());
/// The size of `WATCHES`, so that unwatched calls take no lock.
static WATCH_COUNT: AtomicUsize = AtomicUsize::new(0);

struct State {
    thread: Option<libc::pthread_t>,
    calls: BTreeMap<&'static str, u64>,
    faults: Vec<Fault>,
    failures: u64,
}

struct Fault {
    function: &'static str,
    calls: RangeInclusive<u64>,
    code: i32,
}

/// Counts calls, and fails the chosen ones, until it is dropped.
///
/// A failed call is counted but never reaches the library. The exception is a wait, since a real
/// one fails only once its work has stopped. Methods that take a function's name panic if this
/// crate calls no such function, so that a misspelt test cannot pass.
#[derive(Debug)]
pub struct Watch {
    key: usize,
}

impl Watch {
    /// Watches the calling thread only, which leaves tests on other threads undisturbed.
    pub fn this_thread() -> Self {
        Self::new(Some(current_thread()))
    }

    /// Watches every thread of the process.
    pub fn all_threads() -> Self {
        Self::new(None)
    }

    fn new(thread: Option<libc::pthread_t>) -> Self {
        let mut watches = watches();
        let key = watches.last_key_value().map_or(0, |(last, _)| last + 1);
        watches.insert(
            key,
            State {
                thread,
                calls: BTreeMap::new(),
                faults: Vec::new(),
                failures: 0,
            },
        );
        WATCH_COUNT.store(watches.len(), Ordering::SeqCst);
        Self { key }
    }

    /// Makes the `n`-th call of `function` from now (1 is the next) return the status `code`.
    pub fn fail_nth(&self, function: &str, n: u64, code: i32) {
        self.fail(function, n..=n, code);
    }

    /// Makes the `n`-th call of `function` from now, and all later ones, return `code`.
    pub fn fail_from(&self, function: &str, n: u64, code: i32) {
        self.fail(function, n..=u64::MAX, code);
    }

    fn fail(&self, function: &str, from_now: RangeInclusive<u64>, code: i32) {
        assert!(*from_now.start() > 0, "calls are numbered from 1");
        assert!(code != 0, "a call that is not made cannot succeed");
        let function = known(function);
        self.with_state(|state| {
            let past = state.calls.get(function).copied().unwrap_or(0);
            let calls = from_now.start().saturating_add(past)..=from_now.end().saturating_add(past);
            state.faults.push(Fault {
                function,
                calls,
                code,
            });
        });
    }

    /// How often `function` has been called since the watch began.
    pub fn calls(&self, function: &str) -> u64 {
        let function = known(function);
        self.with_state(|state| state.calls.get(function).copied().unwrap_or(0))
    }

    /// Every function called since the watch began, with its count.
    pub fn all_calls(&self) -> BTreeMap<&'static str, u64> {
        self.with_state(|state| state.calls.clone())
    }

    /// How many calls this watch has failed.
    pub fn failures(&self) -> u64 {
        self.with_state(|state| state.failures)
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(
            watches()
                .get_mut(&self.key)
                .expect("a watch is listed until it drops"),
        )
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watches = watches();
        watches.remove(&self.key);
        WATCH_COUNT.store(watches.len(), Ordering::SeqCst);
    }
}

/// Makes a call unless it is to fail, and gives its status.
#[inline(always)]
pub(crate) fn around(function: &'static str, make: impl FnOnce() -> i32) -> i32 {
    let fault = intercept(function);
    if let Some(code) = fault.filter(|_| !function.ends_with("Synchronize")) {
        return code;
    }
    let code = make();
    if code == 0 {
        census::count(function);
    }
    fault.unwrap_or(code)
}

/// Counts a call, and gives the code to return in its place if it is to fail.
#[inline]
fn intercept(function: &'static str) -> Option<i32> {
    if WATCH_COUNT.load(Ordering::Relaxed) == 0 {
        None
    } else {
        intercept_watched(function)
    }
}

#[cold]
fn intercept_watched(function: &'static str) -> Option<i32> {
    let thread = current_thread();
    let mut code = None;
    for state in watches().values_mut() {
        if state.thread.is_none_or(|watched| watched == thread) {
            let count = state.calls.entry(function).or_default();
            *count += 1;
            let is_due = |fault: &&Fault| fault.function == function && fault.calls.contains(count);
            let due = state.faults.iter().find(is_due).map(|fault| fault.code);
            state.failures += u64::from(due.is_some());
            code = code.or(due);
        }
    }
    code
}

fn watches() -> MutexGuard<'static, BTreeMap<usize, State>> {
    WATCHES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unlike `std::thread::current`, this works in thread-local destructors, which free resources.
fn current_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

fn known(function: &str) -> &'static str {
    let mut names = sys::cuda::FUNCTION_NAMES
        .iter()
        .chain(sys::nvrtc::FUNCTION_NAMES);
    names
        .find(|name| **name == function)
        .unwrap_or_else(|| panic!("restride never calls {function}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_numbered_from_the_request() {
        let watch = Watch::this_thread();
        assert_eq!(intercept("cuMemAlloc"), None);
        watch.fail_nth("cuMemAlloc", 2, 2);
        watch.fail_from("cuMemAlloc", 4, 700);
        assert_eq!(intercept("cuMemFree"), None);
        let codes = [(); 5].map(|()| intercept("cuMemAlloc"));
        assert_eq!(codes, [None, Some(2), None, Some(700), Some(700)]);
        assert_eq!(
            watch.all_calls(),
            BTreeMap::from([("cuMemAlloc", 6), ("cuMemFree", 1)])
        );
        assert_eq!(watch.failures(), 3);
        drop(watch);
        assert_eq!(intercept("cuMemAlloc"), None);
    }

    #[test]
    fn only_a_wait_is_made_before_it_fails() {
        for (function, expected) in [("cuEventRecord", false), ("cuEventSynchronize", true)] {
            let (watch, mut was_made) = (Watch::this_thread(), false);
            watch.fail_nth(function, 1, 999);
            let code = around(function, || {
                was_made = true;
                0
            });
            assert_eq!((code, was_made), (999, expected));
        }
    }

    #[test]
    fn only_a_watch_on_all_threads_sees_another_thread() {
        let (mine, all) = (Watch::this_thread(), Watch::all_threads());
        mine.fail_from("cuGraphLaunch", 1, 1);
        assert_eq!(
            std::thread::spawn(|| intercept("cuGraphLaunch"))
                .join()
                .unwrap(),
            None
        );
        assert_eq!(
            (mine.calls("cuGraphLaunch"), all.calls("cuGraphLaunch")),
            (0, 1)
        );
    }

    #[test]
    #[should_panic(expected = "never calls cuMemAllok")]
    fn a_misspelt_function_is_refused() {
        Watch::this_thread().calls("cuMemAllok");
    }
}

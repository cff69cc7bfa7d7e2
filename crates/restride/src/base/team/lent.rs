//! Lets a framework that keeps its own threads on the cores lend them to a copy.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::MAX_THREADS;
use crate::base::float_mode::DefaultFloatMode;

/// Is asked for a number of threads. If it lends, it calls the work on each of a framework's threads,
/// with that thread's number, and returns true when all calls have ended. The caller's own thread has
/// the number 0, and its call must not wait for another to end, since a pipeline's helpers wait for it.
/// If it does not lend, it calls nothing.
type Lender = fn(usize, &(dyn Fn(usize) + Sync)) -> bool;

thread_local! {
    static LENDER: Cell<Option<Lender>> = const { Cell::new(None) };
}

/// Runs `copies`, whose blocking copies ask `lender` for threads before they take the library's.
/// It is for the Python package.
#[inline]
pub fn with_lent_threads<T>(lender: Lender, copies: impl FnOnce() -> T) -> T {
    let _restore = Restore(LENDER.replace(Some(lender)));
    copies()
}

/// Puts a lender back when it is dropped.
struct Restore(Option<Lender>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        LENDER.set(self.0);
    }
}

/// Does what the team's `run` would, if threads have been lent, and says whether they have.
pub(super) fn run_if_lent(threads: usize, work: &(dyn Fn(usize) + Sync)) -> bool {
    // Work that shares out work of its own cannot borrow the same threads again.
    let loan = Restore(LENDER.take());
    let Some(lender) = loan.0 else {
        return false;
    };
    // Copies rely on distinct members, and on member 0, whatever the lender does.
    let (begun, panic) = (AtomicU64::new(0), Mutex::new(None));
    let join = |member: usize| {
        let _mode = DefaultFloatMode::enter();
        // Nothing may unwind into the framework's threads.
        if member < threads.min(MAX_THREADS)
            && begun.fetch_or(1 << member, Relaxed) & (1 << member) == 0
            && let Err(payload) = catch_unwind(AssertUnwindSafe(|| work(member)))
        {
            std::mem::forget(panic.lock().replace(payload));
        }
    };
    if !lender(threads, &join) {
        return false;
    }
    join(0);
    if let Some(payload) = panic.into_inner() {
        resume_unwind(payload);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::team::{Load, TEAM};

    fn lend(members: impl IntoIterator<Item = usize>, work: &dyn Fn(usize)) -> bool {
        members.into_iter().for_each(work);
        true
    }

    fn members_of(lender: Lender) -> Vec<usize> {
        let members = Mutex::new(Vec::new());
        let note = |member| members.lock().push(member);
        with_lent_threads(lender, || TEAM.run(3, Load::Computing, &note));
        members.into_inner()
    }

    #[test]
    fn each_member_runs_at_most_once_and_the_first_always() {
        assert_eq!(members_of(|_, work| lend(0..100, work)), [0, 1, 2]);
        assert_eq!(members_of(|_, work| lend([2, 2], work)), [2, 0]);
    }

    #[test]
    fn a_lender_that_refuses_leaves_the_work_to_the_team() {
        assert!(members_of(|_, _| false).contains(&0));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_ends_the_loan() {
        let fail = || TEAM.run(2, Load::Computing, &|member| assert_eq!(member, 0));
        let outcome = catch_unwind(|| with_lent_threads(|_, work| lend(0..2, work), fail));
        assert!(outcome.is_err() && LENDER.get().is_none());
    }
}

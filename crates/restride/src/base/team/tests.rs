//! The team's promises to its callers.

use std::panic::catch_unwind;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::crew::{Load, Team};

/// Runs a job that cannot end until every member is in it. The team must be otherwise idle.
fn gather(team: &'static Team, threads: usize, work: impl Fn(usize) + Sync) {
    let everyone = Barrier::new(threads);
    team.run(threads, Load::Computing, &|member| {
        everyone.wait();
        work(member);
    });
}

#[test]
fn members_are_distinct_and_awaited() {
    let team: &Team = Box::leak(Box::new(Team::new()));
    // Workers are first unstarted, then lingering, then asleep.
    for pause in [0, 0, 5] {
        thread::sleep(Duration::from_millis(pause));
        let members = AtomicUsize::new(0);
        gather(team, 12, |member| {
            thread::sleep(Duration::from_millis(member.min(2) as u64));
            members.fetch_add(1 << member, Relaxed);
        });
        assert_eq!(members.into_inner(), (1 << 12) - 1);
    }
}

#[test]
fn concurrent_callers_each_get_their_work_done() {
    const PIECES: usize = 40;
    let team: &Team = Box::leak(Box::new(Team::new()));
    let call = || {
        for threads in (1..=5).cycle().take(400) {
            let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
            team.run(threads, Load::Computing, &|member| {
                assert!(member < threads);
                while next.fetch_add(1, Relaxed) < PIECES {
                    thread::yield_now();
                    done.fetch_add(1, Relaxed);
                }
            });
            assert_eq!(done.into_inner(), PIECES);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(call))));
}

#[test]
fn a_caller_does_not_wait_for_busy_workers() {
    let team: &Team = Box::leak(Box::new(Team::new()));
    let calls = AtomicUsize::new(0);
    gather(team, 4, |_| {
        team.run(4, Load::Computing, &|member| {
            calls.fetch_add(usize::from(member == 0), Relaxed);
        });
    });
    assert_eq!(calls.into_inner(), 4);
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_team() {
    static TEAM: Team = Team::new();
    for culprit in 0..3 {
        let ended = AtomicUsize::new(0);
        let outcome = catch_unwind(|| {
            gather(&TEAM, 3, |member| {
                assert_ne!(member, culprit);
                ended.fetch_add(1, Relaxed);
            });
        });
        assert!(outcome.is_err());
        assert_eq!(ended.into_inner(), 2);
    }
}

/// Forks in a process that runs only this test: the standard library holds a lock while any
/// thread starts or ends, and a child that inherited it could start no workers.
#[test]
#[cfg(unix)]
fn a_forked_child_gets_its_own_workers() {
    unsafe extern "C" {
        fn fork() -> i32;
        fn alarm(seconds: u32) -> u32;
        fn waitpid(process: i32, status: *mut i32, options: i32) -> i32;
        fn _exit(status: i32) -> !;
    }
    const ALONE: &str = "RESTRIDE_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut rerun = std::process::Command::new(std::env::current_exe().unwrap());
        rerun
            .arg("a_forked_child_gets_its_own_workers")
            .env(ALONE, "1");
        let output = rerun.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        return;
    }

    let team: &Team = Box::leak(Box::new(Team::new()));
    let threads = super::thread_limit().max(3);
    gather(team, threads, |_| ());
    // SAFETY: the child uses only the team, and leaves without running the parent's exit code.
    unsafe {
        let child = fork();
        if child == 0 {
            alarm(60);
            _exit(
                catch_unwind(|| gather(team, threads, |_| ()))
                    .is_err()
                    .into(),
            );
        }
        let mut status = -1;
        assert_eq!(waitpid(child, &mut status, 0), child);
        assert_eq!(status, 0);
    }
}

#[test]
fn a_team_grows_for_a_larger_job() {
    let team: &Team = Box::leak(Box::new(Team::new()));
    gather(team, 2, |_| ());
    gather(team, super::thread_limit() + 2, |_| ());
}

#[test]
fn workers_that_wait_leave_others_to_compute() {
    let team: &Team = Box::leak(Box::new(Team::new()));
    let waiting = Barrier::new(4);
    team.run(4, Load::Waiting, &|member| {
        waiting.wait();
        if member == 0 {
            gather(team, 4, |_| ());
        }
        waiting.wait();
    });
}

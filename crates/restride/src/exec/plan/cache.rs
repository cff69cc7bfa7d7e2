//! The latest plans of each thread, within one budget of bytes for the whole process.
//!
//! A thread finds its plans in a list of its own, so threads that copy at once share nothing that
//! they write. Only making a plan, or trimming a pool, looks at the lists of other threads.
//!
//! Nobody ever waits for a list, since a forked child may have inherited its lock held. A thread
//! whose list is busy plans afresh, and a list that is busy is passed over when room is made.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::Subplan;
use crate::base::operation::{Conversion, Operation};
use crate::base::{End, tuning};
use crate::describe::transfer::Terms;
use crate::device::memory::set_higher_caches;
use crate::engine::Machine;
use crate::exec::tables::forget_lasting;
use crate::{HostArray, Plan, Result, Transfer};

/// For the plans of all threads, with the tables and datatypes that they keep alive.
const BUDGET_BYTES: usize = 56 << 20;
/// Each copy searches its thread's list, so that stays short.
const PLANS_PER_THREAD: usize = 32;

/// The latest first.
type RecentPlans = Mutex<Vec<Cached>>;

static LISTS: ArcSwapOption<Vec<Weak<RecentPlans>>> = ArcSwapOption::const_empty();
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Counts the plans that have been cached, and so tells roughly when each was last used.
static CLOCK: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static OWN: Arc<RecentPlans> = register();
}

struct Cached {
    plan: Plan,
    /// Its share of [`HELD_BYTES`].
    bytes: usize,
    /// The generation of the tuning that it was made under.
    tuning: u64,
    used_at: u64,
}

impl Drop for Cached {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.bytes, Relaxed);
    }
}

fn register() -> Arc<RecentPlans> {
    set_higher_caches(|| {
        Plan::forget_recent();
        forget_lasting();
    });
    let list = Arc::<RecentPlans>::default();
    LISTS.rcu(|lists| {
        let others = lists.iter().flat_map(|lists| lists.iter());
        let live = others.filter(|other| other.strong_count() > 0).cloned();
        Some(Arc::new(live.chain([Arc::downgrade(&list)]).collect()))
    });
    list
}

fn all_lists() -> Vec<Arc<RecentPlans>> {
    let lists = LISTS.load();
    let lists = lists.iter().flat_map(|lists| lists.iter());
    lists.filter_map(Weak::upgrade).collect()
}

impl Plan {
    /// One of this thread's latest plans, or else a new one.
    pub(crate) fn recent(transfer: &Transfer<'_>) -> Result<Plan> {
        let tuning = tuning::generation();
        // The list is gone while the thread ends.
        if let Ok(Some(plan)) =
            OWN.try_with(|list| find(list, tuning, |plan| plan.fits(transfer), Plan::clone))
        {
            return Ok(plan);
        }
        let plan = match Plan::on_machine(transfer, Machine::here()?) {
            Err(crate::Error::OutOfMemory { .. }) if HELD_BYTES.load(Relaxed) > 0 => {
                Plan::forget_recent();
                Plan::on_machine(transfer, Machine::here()?)
            }
            outcome => outcome,
        }?;
        let _ = OWN.try_with(|list| keep(list, &plan, tuning));
        Ok(plan)
    }

    /// The one subplan of a copy between such arrays, which casts if their types of number differ, if
    /// one of this thread's latest plans is that.
    #[inline]
    pub(crate) fn recent_between(sides: [&HostArray<'_>; 2], ends: [End; 2]) -> Option<Subplan> {
        let (mut terms, tuning) = (Terms::plain(ends), tuning::generation());
        if let [Some(to), Some(from)] = sides.map(|side| side.scalar)
            && to != from
        {
            terms.operation = Operation::Convert(Conversion::new(to, from));
            terms.scalar = Some(to);
        }
        let fits = |plan: &Plan| plan.is_one_copy_between(sides, &terms);
        let subplan = |plan: &Plan| plan.0.subplans[0].0.clone();
        OWN.try_with(|list| find(list, tuning, fits, subplan))
            .ok()?
    }

    /// Lets go of every thread's plans, and so of the tables that they have uploaded.
    fn forget_recent() {
        for list in all_lists() {
            let forgotten = list.try_lock().map(|mut list| std::mem::take(&mut *list));
            drop(forgotten);
        }
    }
}

/// Gives `take` the latest plan that `fits`.
#[inline]
fn find<T>(
    list: &RecentPlans,
    tuning: u64,
    fits: impl Fn(&Plan) -> bool,
    take: impl FnOnce(&Plan) -> T,
) -> Option<T> {
    let mut list = list.try_lock()?;
    let fits = |cached: &Cached| cached.tuning == tuning && fits(&cached.plan);
    let at = list.iter().position(fits)?;
    list[..=at].rotate_right(1);
    list[0].used_at = CLOCK.load(Relaxed);
    Some(take(&list[0].plan))
}

fn keep(list: &RecentPlans, plan: &Plan, tuning: u64) {
    let bytes = plan.held_bytes();
    if bytes > BUDGET_BYTES {
        return;
    }
    let Some(mut own) = list.try_lock() else {
        return;
    };
    HELD_BYTES.fetch_add(bytes, Relaxed);
    let cached = Cached {
        plan: plan.clone(),
        bytes,
        tuning,
        used_at: CLOCK.fetch_add(1, Relaxed) + 1,
    };
    own.retain(|cached| cached.tuning == tuning);
    own.truncate(PLANS_PER_THREAD - 1);
    own.insert(0, cached);
    drop(own);
    while HELD_BYTES.load(Relaxed) > BUDGET_BYTES && evict_oldest() {}
}

/// Drops the plan that was used longest ago, by any thread. False if no list has one to give.
fn evict_oldest() -> bool {
    let lists = all_lists();
    let last_use = |list: &RecentPlans| Some(list.try_lock()?.last()?.used_at);
    let candidates = lists
        .iter()
        .filter_map(|list| Some((last_use(list)?, list)));
    let Some((_, list)) = candidates.min_by_key(|&(used_at, _)| used_at) else {
        return false;
    };
    let evicted = list.try_lock().and_then(|mut list| list.pop());
    drop(evicted);
    true
}

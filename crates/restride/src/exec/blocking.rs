//! Runs a copy to its end.

use std::iter::once;
use std::ops::Range;

use smallvec::smallvec;

use crate::base::team::{Untouched, ask_for_huge_pages};
use crate::describe::transfer::Pair;
use crate::describe::view::Checked;
use crate::device::memory::Allocation;
use crate::device::{Gpu, RawStream, Staging};
use crate::engine::{Binding, Engine, Step};
use crate::exec::bound_copy::{BoundCopy, Operand, shifted_side};
use crate::exec::plan::Subplan;
use crate::exec::profile::{self, Stopwatch};
use crate::exec::relay::Relay;
use crate::exec::{BoundCopies, pipeline};
use crate::plan::{Drive, Route, Staged};
use crate::sync::{Outcome, Tenure, wait_for_uses};
use crate::{Memory, Plan, Result, Transfer};

/// `plan` must fit `transfer`.
pub(crate) fn blocking(plan: &Plan, transfer: &Transfer<'_>) -> Result<()> {
    match &transfer.pairs[..] {
        // Listing the uses of a small copy would take a tenth of its time.
        [pair] => pair
            .extents()
            .try_for_each(|(_, extent, access)| match &extent.tenure {
                Tenure::Kept(tracker) => tracker.wait(access),
                Tenure::Borrowed | Tenure::Promised => Ok(()),
            })?,
        _ => wait_for_uses(&transfer.uses())?,
    }
    if plan.has_file() {
        // SAFETY: the transfer borrows its memory, and the work that was queued on it has ended.
        return unsafe { super::files::run(&transfer.detached()?) };
    }
    // SAFETY: the transfer borrows its memory, and the work that was queued on it has ended.
    let untouched = &unsafe { Untouched::among(transfer.pairs.iter().filter_map(large_fill)) };
    if let ([pair], false) = (&transfer.pairs[..], transfer.detours)
        && let Some((subplan, _)) = plan.subplans().next()
    {
        // SAFETY: the transfer borrows its memory, and the work that was queued on it has ended.
        return unsafe { run_pair(subplan, pair, untouched) };
    }
    let mut outcome = Ok(());
    let bound_copies = BoundCopies::new(plan, transfer)?;
    for (mut bound_copy, _) in bound_copies.iter(transfer) {
        // SAFETY: the transfer borrows its memory, the work that was queued on it has ended, and
        // `bound_copies` holds any temporaries.
        unsafe { to_end(&mut bound_copy, untouched) }?;
        outcome = outcome.and(bound_copy.outcome());
    }
    outcome
}

impl Transfer<'_> {
    /// For a front end whose destinations come from an allocator, and not from its users' mappings:
    /// lets those that are large and still untouched have huge pages.
    #[doc(hidden)]
    pub fn ask_for_huge_pages(&self) {
        (self.pairs.iter().filter_map(large_fill)).for_each(ask_for_huge_pages);
    }
}

/// The addresses of a large destination in pageable memory, if the pair writes all of them. One with
/// gaps may never need all its pages.
#[inline]
fn large_fill(pair: &Pair<'_>) -> Option<Range<usize>> {
    let (dst, [to, from]) = (&pair.views[0], pair.terms.ends.map(|end| end.memory));
    let least = match from.is_on_host() {
        true => Untouched::LEAST_HOST_COPY,
        false => Untouched::LEAST_DOWNLOAD,
    };
    let bytes = dst.selection.bytes();
    let is_large = to == Memory::Pageable && bytes >= least && !pair.has_list();
    (is_large && dst.addresses().len() == bytes).then(|| dst.addresses())
}

/// Runs the only pair of a transfer that takes no detour, without the bookkeeping of a batch.
///
/// # Safety
/// As for [`to_end`], for the pair's memory.
unsafe fn run_pair(subplan: &Subplan, pair: &Pair<'_>, untouched: &Untouched) -> Result<()> {
    let views = pair.views.each_ref();
    if !pair.has_list()
        && pair.coefficients.is_none()
        && let Some(step) = bare_step(subplan)
    {
        untouched.prepare();
        // SAFETY: as the caller promises.
        return unsafe { run_bare(step, views.map(Checked::origin)) };
    }
    let mut bound_copy = BoundCopy::new(subplan, smallvec![views.map(Operand::from)]);
    bound_copy.coefficients = pair.coefficients.clone();
    // SAFETY: as the caller promises.
    unsafe { to_end(&mut bound_copy, untouched) }?;
    bound_copy.outcome()
}

/// The one step of `subplan`, if a bound copy would have nothing to choose, upload or time for it.
/// A small copy is then spared the cost of making one.
#[inline]
pub(super) fn bare_step(subplan: &Subplan) -> Option<&Step> {
    let request = subplan.request();
    let is_settled = request.ends.iter().all(|end| end.memory.is_on_host())
        || (subplan.insists_on_kernels(Drive::Blocking)
            && request.two_gpus().is_none()
            && shifted_side(subplan).is_ok_and(|side| side.is_none()));
    if !is_settled || profile::is_watched() {
        return None;
    }
    let Route::Direct(step) = subplan.route(Drive::Blocking) else {
        return None;
    };
    let reads_no_table = matches!(
        step.engine,
        Engine::Cpu(_) | Engine::Driver { .. } | Engine::Kernel { .. }
    );
    reads_no_table.then_some(step)
}

/// Runs a [`bare_step`] of a copy that has no lists or coefficients.
///
/// # Safety
/// As for [`to_end`], for the memory at `addresses`.
#[inline]
pub(super) unsafe fn run_bare(step: &Step, addresses: [usize; 2]) -> Result<()> {
    let binding = Binding {
        addresses,
        ..Binding::default()
    };
    // SAFETY: as the caller promises.
    unsafe {
        if let Engine::Cpu(_) = step.engine {
            binding.run_on_cpu(step);
            return Ok(());
        }
        run_steps(step.gpu(), once((step, binding)))
    }
}

/// Runs a bound copy, and prepares `untouched` before it writes. Rows that it skipped are left for
/// [`BoundCopy::outcome`].
///
/// # Safety
/// The bound copy's memory is valid, and nothing else writes it or reads the destination.
pub(crate) unsafe fn to_end(bound_copy: &mut BoundCopy, untouched: &Untouched) -> Result<()> {
    let _span = bound_copy.span("run").entered();
    bound_copy.choose_route(Drive::Blocking, None)?;
    if bound_copy.must_download_lists(Drive::Blocking) {
        bound_copy.download_lists(Drive::Blocking)?;
    }
    let binding = bound_copy.bind(Drive::Blocking)?;
    let route = bound_copy.subplan.route(Drive::Blocking);
    if !matches!(route, Route::Direct(_)) {
        load_kernels(route)?;
    }
    let stopwatch =
        Stopwatch::if_profiling(&bound_copy.subplan, Drive::Blocking).inspect(Stopwatch::start);
    // SAFETY: as the caller promises. The views were validated, the plan was made for them, and the
    // bound copy holds the lists.
    unsafe { run(route, &binding, untouched) }?;
    stopwatch.inspect(Stopwatch::stop);
    Ok(())
}

/// No work is left under way when this returns, even with an error.
///
/// # Safety
/// `binding` holds what `route` was planned for, and nothing else writes those bytes or reads the
/// destination's.
unsafe fn run(route: &Route, binding: &Binding, untouched: &Untouched) -> Result<()> {
    if !matches!(route, Route::Staged(staged) if is_pipelined(staged)) {
        untouched.prepare();
    }
    let allocation = temporary_for(route, binding)?;
    let temporary = allocation.as_ref().map_or(0, Allocation::address);
    // SAFETY: as the caller promises, and the temporary has the planned size.
    unsafe {
        match route {
            Route::Empty => Ok(()),
            Route::Direct(step) => run_steps(step.gpu(), once((step, *binding))),
            Route::Staged(staged) => run_staged(staged, binding, untouched),
            Route::Snapshot(snapshot) if route.gpu().is_none() => {
                snapshot.run_on_cpu(binding, temporary);
                Ok(())
            }
            Route::Snapshot(snapshot) => run_steps(route.gpu(), snapshot.steps(binding, temporary)),
        }
    }
}

/// The memory that a snapshot goes through in this run.
pub(super) fn temporary_for(route: &Route, binding: &Binding) -> Result<Option<Allocation>> {
    match route {
        Route::Snapshot(snapshot) if snapshot.needs_temporary(binding) => {
            Allocation::scratch(snapshot.memory, snapshot.bytes).map(Some)
        }
        _ => Ok(None),
    }
}

/// Whether the route has a leg on the CPU, whose threads work while the GPU does.
fn is_pipelined(staged: &Staged) -> bool {
    let [first, second] = staged.gpus();
    // The threads that unpack a lone download can wake while it crosses the link.
    let overlaps = staged.chunks.count() > 1 || (first.is_some() && staged.threads > 1);
    overlaps && first.and(second).is_none()
}

/// # Safety
/// As for [`run`].
unsafe fn run_staged(staged: &Staged, binding: &Binding, untouched: &Untouched) -> Result<()> {
    let gpu = Gpu::open(staged.gpu)?;
    let staging = &Staging::lease(&gpu, staged.needs())?;
    let relay = Relay {
        staged,
        binding,
        staging,
    };
    if is_pipelined(staged) {
        // SAFETY: as the caller promises.
        return unsafe { pipeline::run(&gpu, relay, untouched) };
    }
    let gpus @ [first, second] = staged.gpus();
    let Some((first, second)) = first.zip(second) else {
        // SAFETY: as the caller promises, and each leg ends before the next starts.
        return (0..2).try_for_each(|leg| unsafe { run_steps(gpus[leg], relay.leg(0, leg)) });
    };
    if staged.chunks.count() == 1 && first == second {
        // SAFETY: as the caller promises.
        return unsafe { run_steps(Some(first), relay.leg(0, 0).chain(relay.leg(0, 1))) };
    }
    let [filling, emptying] = [first, second].map(|gpu| RawStream::spare(Gpu::open(gpu)?));
    let streams = [&filling?, &emptying?];
    // SAFETY: as the caller promises, and the work ends before the leases do.
    let enqueued = relay.enqueue(streams, |step, binding, stream| unsafe {
        stream.gpu.enqueue(step, binding, stream.raw)
    });
    (streams.iter().rev()).fold(enqueued, |outcome, stream| {
        outcome.and(stream.synchronize())
    })
}

/// Runs `steps` in turn. They are all `gpu`'s or, with none, the CPU's.
///
/// # Safety
/// As for [`run`], for each step and its binding.
unsafe fn run_steps<'a>(
    gpu: Option<u32>,
    mut steps: impl Iterator<Item = (&'a Step, Binding)>,
) -> Result<()> {
    let Some(gpu) = gpu.map(Gpu::open).transpose()? else {
        // SAFETY: as the caller promises.
        steps.for_each(|(step, binding)| unsafe { binding.run_on_cpu(step) });
        return Ok(());
    };
    gpu.context.run_and_wait(|_, stream| {
        // SAFETY: as the caller promises, and the work ends within the call.
        steps.try_for_each(|(step, binding)| unsafe { gpu.enqueue(step, &binding, stream) })
    })
}

/// Makes sure that a failure to compile or load comes before any byte moves.
pub(super) fn load_kernels(route: &Route) -> Result<()> {
    let mut with_kernels = route.distinct_steps().filter(|step| step.class().is_some());
    with_kernels.try_for_each(|step| {
        step.gpu()
            .map_or(Ok(()), |gpu| Gpu::open(gpu)?.load_kernel(step))
    })
}

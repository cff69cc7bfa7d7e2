//! Runs a copy to its end.

use super::binding::Binding;
use super::job::Job;
use super::jobs::Jobs;
use super::pipeline;
use super::staging::{Staging, relay};
use crate::gpu::{self, Gpu, Line};
use crate::memory::Allocation;
use crate::plan::{Drive, Engine, Route, Staged, Step};
use crate::profile::{self, Stopwatch};
use crate::selection::DeviceList;
use crate::view::Checked;
use crate::{Plan, Result, Transfer};

/// `plan` must fit `transfer`.
pub(crate) fn blocking(plan: &Plan, transfer: &Transfer<'_>) -> Result<()> {
    transfer
        .uses()
        .iter()
        .try_for_each(|(keeper, access)| keeper.wait(*access))?;
    if let Some((step, binding)) = without_job(plan, transfer) {
        // SAFETY: the transfer borrows its memory, and the work that was queued on it has ended.
        unsafe { binding.run_on_cpu(step) };
        return Ok(());
    }
    let mut outcome = Ok(());
    let jobs = Jobs::new(plan, transfer)?;
    for (mut job, _) in jobs.iter(transfer) {
        // SAFETY: the transfer borrows its memory, the work that was queued on it has ended, and
        // `jobs` holds any temporaries.
        unsafe { to_end(&mut job) }?;
        outcome = outcome.and(job.outcome());
    }
    outcome
}

/// The one step of a host copy that has no lists or tables to hold, and that nobody is watching.
fn without_job<'p>(plan: &'p Plan, transfer: &Transfer<'_>) -> Option<(&'p Step, Binding)> {
    let [pair] = &transfer.pairs[..] else {
        return None;
    };
    let is_plain = |side: usize| {
        pair.terms.ends[side].memory.gpu().is_none()
            && pair.views[side].selection.entries().is_none()
    };
    if !(is_plain(0) && is_plain(1)) || profile::is_watched() {
        return None;
    }
    let Route::Direct(
        step @ Step {
            engine: Engine::Cpu(_),
            ..
        },
    ) = plan.tasks().next()?.0.route(Drive::Blocking)
    else {
        return None;
    };
    let addresses = pair.views.each_ref().map(Checked::origin);
    Some((
        step,
        Binding {
            addresses,
            ..Binding::default()
        },
    ))
}

/// Runs a job. Rows that it skipped are left for [`Job::outcome`].
///
/// # Safety
/// The job's memory is valid, and nothing else writes it or reads the destination.
pub(crate) unsafe fn to_end(job: &mut Job) -> Result<()> {
    let _span = job.span("run").entered();
    if job.must_download_lists(Drive::Blocking) {
        job.download_lists(DeviceList::download)?;
    }
    let binding = job.bind(Drive::Blocking)?;
    let route = job.task.route(Drive::Blocking);
    if !matches!(route, Route::Direct(_)) {
        gpu::load_kernels(route)?;
    }
    let stopwatch = Stopwatch::if_profiling(&job.task, Drive::Blocking).inspect(Stopwatch::start);
    // SAFETY: as the caller promises. The views were validated, the plan was made for them, and the
    // job holds the lists.
    unsafe { run(route, &binding) }?;
    stopwatch.inspect(Stopwatch::stop);
    Ok(())
}

/// No work is left under way when this returns, even with an error.
///
/// # Safety
/// `binding` holds what `route` was planned for, and nothing else writes those bytes or reads the
/// destination's.
unsafe fn run(route: &Route, binding: &Binding) -> Result<()> {
    match route {
        Route::Empty => Ok(()),
        // SAFETY: as the caller promises.
        Route::Direct(step) => unsafe { run_step(step, binding) },
        // SAFETY: as the caller promises.
        Route::Staged(staged) => unsafe { run_staged(staged, binding) },
        Route::Snapshot {
            memory,
            bytes,
            halves,
        } => {
            let temporary = Allocation::scratch(*memory, *bytes)?;
            let bindings = binding.through(temporary.address());
            // SAFETY: each half is between the caller's memory and a temporary of the planned size.
            halves
                .iter()
                .zip(&bindings)
                .try_for_each(|(half, binding)| unsafe { run_step(half, binding) })
        }
    }
}

/// # Safety
/// As for [`run`].
unsafe fn run_staged(staged: &Staged, binding: &Binding) -> Result<()> {
    let gpu = Gpu::open(staged.gpu)?;
    let staging = Staging::lease(&gpu, staged)?;
    let [Some(first), Some(second)] = staged.legs(0).map(|hops| hops[0].step.gpu()) else {
        // SAFETY: as the caller promises.
        return unsafe { pipeline::run(&gpu, staged, binding, &staging) };
    };
    let relay = |lines: [&Line; 2]| {
        // SAFETY: as the caller promises, and the work ends before the leases do.
        relay(staged, binding, &staging, lines, |leg, line| unsafe {
            leg.enqueue(&line.gpu, line.raw)
        })
    };
    on_spare_line(first, |filling| {
        if first == second && staged.chunks.count() == 1 {
            return relay([filling, filling]);
        }
        on_spare_line(second, |emptying| relay([filling, emptying]))
    })
}

/// Waits for what `enqueue` puts on the line, even if it fails halfway.
fn on_spare_line(gpu: u32, enqueue: impl FnOnce(&Line) -> Result<()>) -> Result<()> {
    let gpu = Gpu::open(gpu)?;
    gpu.context.run_and_wait(|_, raw| {
        enqueue(&Line {
            gpu: gpu.clone(),
            raw,
        })
    })
}

/// # Safety
/// As for [`run`].
unsafe fn run_step(step: &Step, binding: &Binding) -> Result<()> {
    let Some(gpu) = step.gpu().map(Gpu::open).transpose()? else {
        // SAFETY: as the caller promises.
        unsafe { binding.run_on_cpu(step) };
        return Ok(());
    };
    // SAFETY: as the caller promises, and the work ends within the call.
    gpu.context
        .run_and_wait(|_, stream| unsafe { gpu.enqueue(step, binding, stream) })
}

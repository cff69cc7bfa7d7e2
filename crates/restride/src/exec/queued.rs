//! Enqueues a whole copy on a CUDA stream. The CPU's steps become host functions, which fan out to
//! the threads that only compute.

use std::sync::Arc;

use crate::Result;
use crate::device::memory::Allocation;
use crate::device::{Gpu, Queue, RawStream, Staging};
use crate::engine::{Binding, Step};
use crate::exec::blocking::{load_kernels, temporary_for};
use crate::exec::bound_copy::BoundCopy;
use crate::exec::plan::Subplan;
use crate::exec::profile::Stopwatch;
use crate::exec::relay::Relay;
use crate::plan::{Drive, Route, Staged};
use crate::sync::Retained;

/// A copy for which everything that can block has been done.
pub(crate) struct Prepared {
    subplan: Subplan,
    binding: Binding,
    staging: Option<Arc<Staging>>,
    temporary: Option<Allocation>,
}

impl Prepared {
    pub fn new(bound_copy: &mut BoundCopy, queue: &Queue) -> Result<Prepared> {
        let binding = bound_copy.bind(Drive::Queued)?;
        let route = bound_copy.subplan.route(Drive::Queued);
        match route {
            Route::Direct(step) if step.gpu() == Some(queue.main.index()) => {
                queue.main.gpu.load_kernel(step)?
            }
            _ => load_kernels(route)?,
        }
        Ok(Prepared {
            subplan: bound_copy.subplan.clone(),
            binding,
            staging: match route {
                Route::Staged(staged) => Some(staging_for(staged, queue)?),
                Route::Empty | Route::Direct(_) | Route::Snapshot(_) => None,
            },
            temporary: temporary_for(route, &binding)?,
        })
    }

    /// Adds what the work needs to `retained`. The main stream ends up after all of it.
    ///
    /// # Safety
    /// The queue is entered, and nothing else is enqueued on it meanwhile. The bound copy lives
    /// until the work has ended. The copy's memory stays valid, with no conflicting use, until
    /// `retained`'s gate has closed and the stream has run the work.
    pub unsafe fn enqueue(self, queue: &Queue, retained: &mut Retained) -> Result<()> {
        let temporary = self.temporary.as_ref().map_or(0, Allocation::address);
        let Retained {
            resources, gate, ..
        } = retained;
        resources.extend(self.staging.clone().map(|staging| staging as _));
        resources.extend(self.temporary.map(|temporary| Arc::new(temporary) as _));
        let stopwatch = Stopwatch::if_profiling(&self.subplan, Drive::Queued).map(Arc::new);
        if let Some(stopwatch) = stopwatch.clone() {
            // SAFETY: it reads the clock.
            unsafe {
                queue
                    .main
                    .call(gate.get_or_insert_default(), move || stopwatch.start())
            }?;
        }
        let mut enqueue = |step: &Step, binding: &Binding, stream: &RawStream| {
            if step.gpu().is_some() {
                // SAFETY: as the caller promises. The queue holds the GPU, and `retained` the
                // staging and the temporary.
                return unsafe { stream.gpu.enqueue(step, binding, stream.raw) };
            }
            let (step, binding) = (InSubplan(step), *binding);
            // SAFETY: the step only moves bytes. It runs before the gate closes, so `retained` still
            // holds the step, the lists and the memory.
            unsafe {
                stream.call(gate.get_or_insert_default(), move || {
                    binding.run_on_cpu(&*{ step }.0)
                })
            }
        };
        let (route, binding) = (self.subplan.route(Drive::Queued), &self.binding);
        match (route, &self.staging) {
            (Route::Staged(staged), Some(staging)) => enqueue_chunks(
                queue,
                Relay {
                    staged,
                    binding,
                    staging,
                },
                enqueue,
            )?,
            // Thousands of host functions, one for each step, would fill the stream and block.
            (Route::Snapshot(snapshot), _) if route.gpu().is_none() => {
                let (snapshot, binding) = (InSubplan(snapshot), *binding);
                // SAFETY: as for a single step above.
                unsafe {
                    queue.main.call(gate.get_or_insert_default(), move || {
                        (*{ snapshot }.0).run_on_cpu(&binding, temporary)
                    })
                }?
            }
            (Route::Direct(step), _) => {
                in_order_on(queue, step.gpu(), |stream| enqueue(step, binding, stream))?
            }
            (Route::Snapshot(snapshot), _) => in_order_on(queue, route.gpu(), |stream| {
                let mut steps = snapshot.steps(binding, temporary);
                steps.try_for_each(|(step, binding)| enqueue(step, &binding, stream))
            })?,
            // `new` leased staging for a staged route, so only an empty one gets here.
            (Route::Empty | Route::Staged(_), _) => {}
        }
        stopwatch.map_or(Ok(()), |stopwatch| {
            // SAFETY: it reads the clock, and takes a lock that is only ever held briefly.
            unsafe {
                queue
                    .main
                    .call(gate.get_or_insert_default(), move || stopwatch.stop())
            }
        })
    }
}

/// A part of a subplan that a submission keeps alive. A host function must not own the subplan,
/// since dropping that may call the driver.
struct InSubplan<T>(*const T);

// SAFETY: it is only read, which any thread may do.
unsafe impl<T: Sync> Send for InSubplan<T> {}

/// The stream's order keeps its copies apart, so they can share staging. They do not while others
/// wait for it, or a busy stream would never let go.
fn staging_for(staged: &Staged, queue: &Queue) -> Result<Arc<Staging>> {
    let gpu = Gpu::open(staged.gpu)?;
    let in_use = queue.staging.lock().upgrade();
    if let Some(staging) = in_use.filter(|staging| staging.serves(staged.needs()))
        && !staged.needs().are_awaited(&gpu)?
    {
        return Ok(staging);
    }
    let staging = Arc::new(Staging::lease(&gpu, staged.needs())?);
    *queue.staging.lock() = Arc::downgrade(&staging);
    Ok(staging)
}

/// Lets `work` use a stream of `gpu`, with its context current, in the main stream's order.
fn in_order_on(
    queue: &Queue,
    gpu: Option<u32>,
    work: impl FnOnce(&RawStream) -> Result<()>,
) -> Result<()> {
    let Some(branch) = queue.branch_if_foreign(gpu, 0)? else {
        return work(&queue.main);
    };
    branch.follow(&queue.main)?;
    branch.enter().and_then(|_current| work(&branch))?;
    queue.main.follow(&branch)
}

/// The first legs of several chunks go on a branch, so that they overlap the second ones.
fn enqueue_chunks(
    queue: &Queue,
    relay: Relay<'_>,
    enqueue: impl FnMut(&Step, &Binding, &RawStream) -> Result<()>,
) -> Result<()> {
    let [first_gpu, second_gpu] = relay.staged.gpus();
    let first = match relay.staged.chunks.count() {
        1 => queue.branch_if_foreign(first_gpu, 0)?,
        _ => Some(queue.branch(first_gpu.unwrap_or(queue.main.index()), 0)?),
    };
    let second = queue.branch_if_foreign(second_gpu, 1)?;
    let [first, second] = [&first, &second].map(|it| it.as_deref().unwrap_or(&queue.main));
    first.follow(&queue.main)?;
    relay.enqueue([first, second], enqueue)?;
    queue.main.follow(second)
}

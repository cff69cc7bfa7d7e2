//! Enqueues a whole copy on a CUDA stream. The CPU's steps become host functions, which fan out to
//! the threads that only compute.

use std::sync::Arc;

use super::binding::Binding;
use super::job::Job;
use super::staging::{Staging, relay};
use crate::Result;
use crate::gpu::{self, Gpu, Line, Queue};
use crate::memory::Allocation;
use crate::plan::{Drive, Route, Staged, Step, Task};
use crate::profile::Stopwatch;
use crate::stream::Cargo;

/// A copy for which everything that can block has been done.
pub(crate) struct Prepared {
    task: Task,
    binding: Binding,
    staging: Option<Arc<Staging>>,
    temporary: Option<Arc<Allocation>>,
}

impl Prepared {
    pub fn new(job: &mut Job, queue: &Queue) -> Result<Prepared> {
        let binding = job.bind(Drive::Queued)?;
        let mut prepared = Prepared {
            task: job.task.clone(),
            binding,
            staging: None,
            temporary: None,
        };
        let route = job.task.route(Drive::Queued);
        match route {
            Route::Direct(step) if step.gpu() == Some(queue.main.index()) => {
                queue.main.gpu.load_kernel(step)?
            }
            _ => gpu::load_kernels(route)?,
        }
        match route {
            Route::Staged(staged) => prepared.staging = Some(staging_for(staged, queue)?),
            Route::Snapshot { memory, bytes, .. } => {
                prepared.temporary = Some(Arc::new(Allocation::scratch(*memory, *bytes)?))
            }
            Route::Empty | Route::Direct(_) => {}
        }
        Ok(prepared)
    }

    /// Adds what the work needs to `cargo`. The main stream ends up after all of it.
    ///
    /// # Safety
    /// The queue is entered, and nothing else is enqueued on it meanwhile. The cargo holds the job.
    /// The copy's memory stays valid, with no conflicting use, until the cargo's gate has closed
    /// and the stream has run the work.
    pub unsafe fn enqueue(self, queue: &Queue, cargo: &mut Cargo) -> Result<()> {
        cargo
            .resources
            .extend(self.staging.clone().map(|staging| staging as _));
        cargo
            .resources
            .extend(self.temporary.clone().map(|temporary| temporary as _));
        let mut copy = Enqueuer { queue, cargo };
        let stopwatch = Stopwatch::if_profiling(&self.task, Drive::Queued).map(Arc::new);
        if let Some(stopwatch) = stopwatch.clone() {
            // SAFETY: it reads the clock.
            unsafe {
                queue
                    .main
                    .call(copy.cargo.gate.get_or_insert_default(), move || {
                        stopwatch.start()
                    })
            }?;
        }
        // SAFETY: as the caller promises, and the cargo now holds the staging and the temporary.
        unsafe {
            match (
                self.task.route(Drive::Queued),
                &self.staging,
                &self.temporary,
            ) {
                (Route::Direct(step), ..) => copy.alone(step, &self.binding)?,
                (Route::Staged(staged), Some(staging), _) => {
                    copy.relay(staged, &self.binding, staging)?
                }
                (Route::Snapshot { halves, .. }, _, Some(temporary)) => {
                    for (half, binding) in
                        halves.iter().zip(self.binding.through(temporary.address()))
                    {
                        copy.alone(half, &binding)?;
                    }
                }
                _ => {}
            }
        }
        stopwatch.map_or(Ok(()), |stopwatch| {
            // SAFETY: it reads the clock, and takes a lock that is only ever held briefly.
            unsafe {
                queue
                    .main
                    .call(copy.cargo.gate.get_or_insert_default(), move || {
                        stopwatch.stop()
                    })
            }
        })
    }
}

/// The stream's order keeps its copies apart, so they can share staging. They do not while others
/// wait for it, or a busy stream would never let go.
fn staging_for(staged: &Staged, queue: &Queue) -> Result<Arc<Staging>> {
    let gpu = Gpu::open(staged.gpu)?;
    let in_use = queue.staging.lock().upgrade();
    if let Some(staging) =
        in_use.filter(|staging| staging.serves(staged) && !gpu.staging_is_awaited())
    {
        return Ok(staging);
    }
    let staging = Arc::new(Staging::lease(&gpu, staged)?);
    *queue.staging.lock() = Arc::downgrade(&staging);
    Ok(staging)
}

/// Its methods have the contract of [`Prepared::enqueue`].
struct Enqueuer<'a> {
    queue: &'a Queue,
    cargo: &'a mut Cargo,
}

/// A step of the task that a cargo holds.
struct StepInCargo(*const Step);

// SAFETY: steps are plain data.
unsafe impl Send for StepInCargo {}

impl Enqueuer<'_> {
    /// Lets `work` use a line of `gpu`, with its context current, in the main stream's order.
    fn on_gpu(
        &mut self,
        gpu: Option<u32>,
        work: impl FnOnce(&mut Self, &Line) -> Result<()>,
    ) -> Result<()> {
        let queue = self.queue;
        let Some(other) = gpu.filter(|&gpu| gpu != queue.main.index()) else {
            return work(self, &queue.main);
        };
        let line = queue.branch(other, 0)?;
        line.follow(&queue.main)?;
        line.gpu
            .context
            .enter()
            .and_then(|_current| work(self, &line))?;
        queue.main.follow(&line)
    }

    /// # Safety
    /// That of `enqueue`.
    unsafe fn alone(&mut self, step: &Step, binding: &Binding) -> Result<()> {
        // SAFETY: as the caller promises.
        self.on_gpu(step.gpu(), |copy, line| unsafe {
            copy.step(step, binding, line)
        })
    }

    /// The line's context is current.
    ///
    /// # Safety
    /// That of `enqueue`.
    unsafe fn step(&mut self, step: &Step, binding: &Binding, line: &Line) -> Result<()> {
        if step.gpu().is_some() {
            // SAFETY: as the caller promises; the queue holds the GPU.
            return unsafe { line.gpu.enqueue(step, binding, line.raw) };
        }
        let (step, binding) = (StepInCargo(step), *binding);
        // SAFETY: the step only moves bytes. It runs before the gate closes, so the cargo still
        // holds the step, the lists and the memory.
        unsafe {
            line.call(self.cargo.gate.get_or_insert_default(), move || {
                let step = step;
                binding.run_on_cpu(&*step.0);
            })
        }
    }

    /// # Safety
    /// That of `enqueue`.
    unsafe fn relay(
        &mut self,
        staged: &Staged,
        binding: &Binding,
        staging: &Staging,
    ) -> Result<()> {
        let (queue, count) = (self.queue, staged.chunks.count());
        let [first_gpu, second_gpu] = staged.legs(0).map(|hops| hops[0].step.gpu());
        let first = match count {
            1 => queue.line(first_gpu, 0)?,
            _ => queue.branch(first_gpu.unwrap_or(queue.main.index()), 0)?,
        };
        let second = queue.line(second_gpu, 1)?;
        first.follow(&queue.main)?;
        relay(staged, binding, staging, [&first, &second], |leg, line| {
            leg.hops.iter().try_for_each(|hop| {
                let binding = binding.for_hop(hop, &leg.chunk, leg.berth);
                // SAFETY: as the caller promises, and the berth is this leg's when it runs.
                unsafe { self.step(&hop.step, &binding, line) }
            })
        })?;
        queue.main.follow(&second)
    }
}

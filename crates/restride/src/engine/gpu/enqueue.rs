//! Puts one step of a route on a stream.

use std::ffi::c_void;
use std::ptr;

use restride_cuda as cuda;
use restride_layout::{LIST_SLOTS, Side};

use crate::device::Gpu;
use crate::engine::gpu::Launches;
use crate::engine::packed::{GpuPass, Map};
use crate::engine::{Binding, BoundCoefficient, BoundList, Engine, Step};
use crate::{Error, Result};

/// The driver's code for a copy that leaves its allocation, among other things.
const INVALID_VALUE: i32 = 1;

/// Mirrors `Binding` in `arguments.cuh`.
#[repr(C)]
struct Arguments {
    dst: usize,
    src: usize,
    src_begin: usize,
    src_end: usize,
    lists: [BoundList; LIST_SLOTS],
}

impl Gpu {
    /// Enqueues a driver copy or a kernel.
    ///
    /// # Safety
    /// This GPU's context is current and `stream` is a live stream of it. `binding` holds what the
    /// step was planned for, and stays valid, as does `self`, until the step has run.
    pub unsafe fn enqueue(
        &self,
        step: &Step,
        binding: &Binding,
        stream: cuda::Stream,
    ) -> Result<()> {
        let driver = self.context.driver;
        let [dst, src] = binding.addresses;
        if let Engine::GpuPass { pass, .. } = &step.engine {
            // SAFETY: as the caller promises.
            return unsafe {
                self.enqueue_pass(
                    pass,
                    binding.starts(step),
                    &binding.maps,
                    binding.coefficients,
                    stream,
                )
            };
        }
        if let Engine::Kernels { launches, .. } = &step.engine {
            // SAFETY: as the caller promises.
            return unsafe { self.enqueue_batch(launches, binding, stream) };
        }
        let Engine::Kernel { launch, .. } = &step.engine else {
            let (mut result, host) = (Ok(()), step.pinned_side);
            let receiver = match step.engine {
                Engine::Peer { receiver, .. } => Some(Gpu::open(receiver)?),
                _ => None,
            };
            // SAFETY: as the caller promises, and the step's runs are apart.
            let copy = |starts @ [to, from]: [usize; 2], len| unsafe {
                match &receiver {
                    Some(gpu) => (self.context).send(&gpu.context, starts, len, stream),
                    None => Ok(driver.copy_async(to as u64, from as u64, len, stream)?),
                }
            };
            // A step of driver copies has no lists.
            step.nest.walk(
                |_, _| 0,
                |to, from| {
                    let starts = [dst.wrapping_add_signed(to), src.wrapping_add_signed(from)];
                    if result.is_ok() {
                        result = self.copy_run(starts, step.nest.run, host, copy);
                    }
                },
            );
            return result;
        };
        let kernel = self.kernel(launch.class)?;
        let mut arguments = Arguments {
            dst: dst.wrapping_add_signed(launch.origins[0]),
            src: src.wrapping_add_signed(launch.origins[1]),
            src_begin: src.wrapping_add_signed(launch.src_span.start),
            src_end: src.wrapping_add_signed(launch.src_span.end),
            lists: binding.lists,
        };
        let shape = (&raw const *launch.shape).cast_mut();
        // The box tile has a third parameter, and the elements kernel a third and a fourth.
        let third = match launch.boxed.as_deref() {
            Some(boxed) => ptr::from_ref(boxed).cast::<c_void>(),
            None => (&raw const binding.coefficients).cast(),
        };
        let fourth = launch
            .coefficients
            .as_deref()
            .map_or(ptr::null(), ptr::from_ref);
        let mut parameters: [*mut c_void; 4] = [
            (&raw mut arguments).cast(),
            shape.cast(),
            third.cast_mut(),
            fourth.cast_mut().cast(),
        ];
        // SAFETY: the parameters mirror the kernel's, and the driver only reads them. The kernel
        // touches what the step names.
        Ok(unsafe {
            driver.launch(
                kernel.function,
                [launch.grid.min(kernel.most_blocks), 1, 1],
                [launch.block, 1, 1],
                0,
                stream,
                &mut parameters,
            )
        }?)
    }

    /// # Safety
    /// As for [`Gpu::enqueue`].
    unsafe fn enqueue_batch(
        &self,
        launches: &Launches,
        binding: &Binding,
        stream: cuda::Stream,
    ) -> Result<()> {
        // Each mirrors `Origins` in `entry.cu`.
        let [mut dst, mut src] =
            [0, 1].map(|side| [binding.maps[side].members, binding.addresses[side]]);
        let mut table = binding.launches;
        launches.grids.iter().try_for_each(|grid| {
            let function = self.kernel(grid.class)?.function;
            let mut assignments = table + grid.assignments;
            let mut parameters: [*mut c_void; 5] = [
                (&raw mut table).cast(),
                (&raw mut assignments).cast(),
                (&raw mut dst).cast(),
                (&raw mut src).cast(),
                // Only the elements kernel has this one.
                (&raw const binding.coefficients).cast_mut().cast(),
            ];
            // SAFETY: the parameters mirror the kernel's, which touches what the step names.
            Ok(unsafe {
                self.context.driver.launch(
                    function,
                    [grid.blocks, 1, 1],
                    [grid.block, 1, 1],
                    0,
                    stream,
                    &mut parameters,
                )
            }?)
        })
    }

    /// Hands a run to `copy`, which is the driver's and refuses one that spans two allocations or two
    /// registrations of host memory. So if side `host` is pinned, the run is cut where each of those
    /// ends. A GPU's allocations are asked about only after a refusal, since runs seldom span them.
    fn copy_run(
        &self,
        starts: [usize; 2],
        bytes: usize,
        host: Option<Side>,
        copy: impl Fn([usize; 2], usize) -> Result<()>,
    ) -> Result<()> {
        let (mut asks, mut done) = (Side::BOTH.map(|side| Some(side) == host), 0);
        while done < bytes {
            let (addresses, mut len) = (starts.map(|start| start + done), bytes - done);
            for (address, _) in addresses.into_iter().zip(asks).filter(|(_, asks)| *asks) {
                if let Some(found) = self.context.driver.pointer_info(address as u64)?
                    // A range of one byte is what stands in for one that the driver did not state.
                    && found.range.end - found.range.start > 1
                {
                    len = len.min(found.range.end as usize - address);
                }
            }
            match copy(addresses, len) {
                Ok(()) => done += len,
                Err(Error::Cuda(error))
                    if error.code() == Some(INVALID_VALUE) && asks != [true; 2] =>
                {
                    asks = [true; 2];
                }
                failure => return failure,
            }
        }
        Ok(())
    }

    /// Enqueues a pass. `starts` has a stream position for a side with a table, and an address for
    /// a dense one.
    ///
    /// # Safety
    /// This GPU's context is current and `stream` is a live stream of it. The maps hold the pass's
    /// tables. They and the bytes that it names stay valid, as does `self`, until it has run.
    pub unsafe fn enqueue_pass(
        &self,
        pass: &GpuPass,
        starts: [usize; 2],
        maps: &[Map; 2],
        mut coefficients: [BoundCoefficient; 2],
        stream: cuda::Stream,
    ) -> Result<()> {
        let Some((mut arguments, mut record)) = pass.arguments(starts, maps) else {
            return Ok(());
        };
        let function = self.kernel(pass.class)?.function;
        // The records kernel has a second parameter, and so has a kernel that converts.
        let second = match &mut record {
            Some(record) => ptr::from_mut(record).cast(),
            None => (&raw mut coefficients).cast(),
        };
        let mut parameters: [*mut c_void; 2] = [(&raw mut arguments).cast(), second];
        // SAFETY: the parameters mirror the kernel's, which touches what the pass names.
        Ok(unsafe {
            self.context.driver.launch(
                function,
                [pass.grid, 1, 1],
                [pass.block, 1, 1],
                0,
                stream,
                &mut parameters,
            )
        }?)
    }
}

//! Finds the kinds of memory that a buffer lies in.
//!
//! A datatype's displacements may be addresses, or differences between them, so its members may lie
//! in separate allocations, on the host and on GPUs.

use std::ops::Range;
use std::ptr;

use restride::{Layout, Memory, Region};
use restride_cuda::running_driver;
use restride_layout::tree::{Node, Shape};

use crate::error::{Class, Error, Result};
use crate::mpi::{self, Measures};

/// No page has both the host's memory and a GPU's.
const PAGE_BYTES: usize = 4096;

/// Ranges of a packed stream, in order, each with its kind. All host memory counts as pageable.
pub type Stretches = Vec<(Range<usize>, Memory)>;

/// Until the program starts the driver, which we never do, no buffer can be a GPU's.
#[inline]
pub fn is_driver_running() -> bool {
    running_driver().is_some()
}

/// A quick look at some instances that reads no datatype. It is wrong only about those whose base
/// and both ends are on the host while something between is not.
pub fn may_be_on_gpu(base: usize, count: isize, measures: &Measures) -> bool {
    let to_last = measures.extent.wrapping_mul(count - 1);
    let lowest = base.wrapping_add_signed(measures.true_lb.wrapping_add(to_last.min(0)));
    let reach = measures.true_extent.wrapping_add(to_last.wrapping_abs());
    let highest = lowest.wrapping_add_signed(reach.wrapping_sub(1));
    // If the driver fails, the survey that follows meets the same error and reports it.
    let is_on_gpu = |address| is_on_gpu(address).unwrap_or(true);
    let is_elsewhere_on_gpu = |at: usize| at / PAGE_BYTES != lowest / PAGE_BYTES && is_on_gpu(at);
    let has_gaps = reach != measures.size.wrapping_mul(count);
    is_on_gpu(lowest)
        || (has_gaps && (base == 0 || is_elsewhere_on_gpu(highest) || is_elsewhere_on_gpu(base)))
}

/// A driver that has failed, or is shutting down, must not stop calls on host memory. So then whatever
/// the CPU can read counts as the host's.
pub fn is_on_gpu(address: usize) -> Result<bool> {
    // The driver takes as long to answer as MPI takes to send a short message.
    if mpi::is_in_heap_or_stack(address) {
        return Ok(false);
    }
    match Memory::of(ptr::without_provenance(address), 1) {
        Ok(memory) => Ok(memory.gpu().is_some()),
        Err(_) if mpi::is_readable(address) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// The kind of an array. It refuses the memory of a context in which our kernels do not run.
pub fn kind_of(address: usize, len: usize) -> Result<Memory> {
    let start = ptr::without_provenance(address);
    // SAFETY: nothing is copied from the region.
    unsafe { Region::from_raw_parts(start, len) }?;
    Ok(Memory::of(start, len)?)
}

/// One allocation of device or managed memory.
#[derive(Clone)]
struct Allocation {
    addresses: Range<usize>,
    memory: Memory,
}

impl Allocation {
    /// None on the host.
    fn at(address: usize) -> Result<Option<Allocation>> {
        let (Some(driver), true) = (running_driver(), is_on_gpu(address)?) else {
            return Ok(None);
        };
        let memory = kind_of(address, 1)?;
        let found = (driver.pointer_info(address as u64)).map_err(restride::Error::from)?;
        Ok(found.map(|found| Allocation {
            addresses: found.range.start as usize..found.range.end as usize,
            memory,
        }))
    }
}

fn runs_out() -> Error {
    let problem = "the buffer starts in a GPU's memory, and runs out of it";
    Error::Ours(Class::Buffer, problem.into())
}

/// What `count` instances cover, from their base.
pub fn span_of(layout: &Layout, count: usize) -> Result<Range<isize>> {
    let overflow = || {
        Error::Ours(
            Class::Count,
            "the buffer would leave the address space".into(),
        )
    };
    Ok(layout.measure(count).ok_or_else(overflow)?.1)
}

pub fn survey(base: usize, count: usize, layout: &Layout) -> Result<Stretches> {
    let span = span_of(layout, count)?;
    let mut surveyor = Surveyor::default();
    if span.is_empty() {
        return Ok(surveyor.found);
    }
    let lowest = base.wrapping_add_signed(span.start);
    match surveyor.allocation_at(lowest)? {
        Some(only) if span.len() <= only.addresses.end - lowest => {
            surveyor.add(count * layout.size(), only.memory);
        }
        _ => {
            let tree = layout.repeated(count)?;
            surveyor.visit(&tree.node, base.wrapping_add_signed(tree.offset))?;
        }
    }
    Ok(surveyor.found)
}

#[derive(Default)]
struct Surveyor {
    found: Stretches,
    /// The latest answers of the driver, which spare a list of short blocks many queries.
    host_page: Option<usize>,
    allocation: Option<Allocation>,
}

impl Surveyor {
    fn allocation_at(&mut self, address: usize) -> Result<Option<Allocation>> {
        if self.host_page == Some(address / PAGE_BYTES) {
            return Ok(None);
        }
        let has_address = |latest: &Allocation| latest.addresses.contains(&address);
        if !self.allocation.as_ref().is_some_and(has_address) {
            self.allocation = Allocation::at(address)?;
        }
        if self.allocation.is_none() {
            self.host_page = Some(address / PAGE_BYTES);
        }
        Ok(self.allocation.clone())
    }

    /// Separate allocations of one GPU join, and so are packed by one launch.
    fn add(&mut self, bytes: usize, memory: Memory) {
        match self.found.last_mut() {
            Some((range, last)) if *last == memory => range.end += bytes,
            _ => {
                let start = self.found.last().map_or(0, |(range, _)| range.end);
                self.found.push((start..start + bytes, memory));
            }
        }
    }

    fn visit(&mut self, node: &Node, origin: usize) -> Result<()> {
        let lowest = origin.wrapping_add_signed(node.span().start);
        let end = lowest.saturating_add(node.span().len());
        match self.allocation_at(lowest)? {
            Some(only) if end <= only.addresses.end => self.add(node.size(), only.memory),
            Some(_) if node.is_contiguous() => self.cut(lowest..end)?,
            None if node.is_contiguous() || (end - 1) / PAGE_BYTES == lowest / PAGE_BYTES => {
                self.add(node.size(), Memory::Pageable);
            }
            _ => self.split(node, origin)?,
        }
        Ok(())
    }

    /// Adds a run that starts on a GPU, an allocation at a time.
    fn cut(&mut self, mut run: Range<usize>) -> Result<()> {
        while !run.is_empty() {
            let allocation = self.allocation_at(run.start)?.ok_or_else(runs_out)?;
            let part = run.start..run.end.min(allocation.addresses.end);
            run.start = part.end;
            self.add(part.len(), allocation.memory);
        }
        Ok(())
    }

    fn split(&mut self, node: &Node, origin: usize) -> Result<()> {
        let at = |offset: isize| origin.wrapping_add_signed(offset);
        match node.shape() {
            Shape::Run { .. } => unreachable!("a run is contiguous"),
            Shape::Repeat {
                count,
                stride,
                child,
            } => self.repeat(child, origin, *count, *stride),
            Shape::Gather { offsets, child } => {
                (offsets.iter()).try_for_each(|&offset| self.visit(child, at(offset)))
            }
            Shape::Ragged {
                offsets,
                ends,
                stride,
                child,
            } => {
                let starts = [0].into_iter().chain(ends.iter().copied());
                let lens = ends.iter().zip(starts).map(|(end, start)| end - start);
                (offsets.iter().zip(lens))
                    .try_for_each(|(&offset, len)| self.repeat(child, at(offset), len, *stride))
            }
            Shape::Sequence { members, .. } => {
                (members.iter()).try_for_each(|member| self.visit(&member.node, at(member.offset)))
            }
        }
    }

    /// Any two addresses are a stride apart, but three or more are taken for arrays. So they are on
    /// the host if the first and the last are, and cannot go from a GPU to the host.
    fn repeat(&mut self, child: &Node, origin: usize, count: usize, stride: isize) -> Result<()> {
        let at = |index: usize| origin.wrapping_add_signed(stride.wrapping_mul(index as isize));
        if count > 2 {
            let is_on_host = |origin| -> Result<bool> {
                let mut alone = Surveyor::default();
                alone.visit(child, origin)?;
                Ok(matches!(alone.found[..], [(_, Memory::Pageable)]))
            };
            match (is_on_host(at(0))?, is_on_host(at(count - 1))?) {
                (true, true) => {
                    self.add(count * child.size(), Memory::Pageable);
                    return Ok(());
                }
                (false, false) => {}
                _ => return Err(runs_out()),
            }
        }
        (0..count).try_for_each(|index| self.visit(child, at(index)))
    }
}

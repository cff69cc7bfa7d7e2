//! One run of a subplan: its addresses, with its lists and tables made ready for their readers.

use std::ptr;
use std::sync::Arc;

use restride_layout::{Chunk, Side};
use smallvec::{SmallVec, smallvec};

use super::first_use::stand_in;
use super::lists::address_of_list;
use crate::describe::coefficient::Values;
use crate::describe::selection::Entries;
use crate::describe::view::Checked;
use crate::device::{Gpu, Lease, RawStream};
use crate::engine::packed::{Map, Member};
use crate::engine::{Binding, BoundList, Engine};
use crate::exec::members::Members;
use crate::exec::plan::Subplan;
use crate::plan::{Drive, Readers, Route};
use crate::sync::Outcome;
use crate::{Error, IndexList, Memory, Negative, Result};

/// One side of one pair.
#[derive(Clone)]
pub(crate) struct Operand {
    pub origin: usize,
    /// The lowest address of its span. Unlike the origin, that always lies in its memory.
    pub first_byte: usize,
    pub list: Option<Entries>,
    /// The list's entries must be below this.
    pub bound: usize,
    pub negative: Negative,
    /// As in [`Indices`](crate::Indices).
    pub is_mask: bool,
}

impl Operand {
    #[inline(always)]
    pub fn without_list(origin: usize, first_byte: usize) -> Operand {
        Operand {
            origin,
            first_byte,
            list: None,
            bound: 0,
            negative: Negative::Error,
            is_mask: false,
        }
    }
}

impl From<&Checked<'_>> for Operand {
    fn from(view: &Checked<'_>) -> Operand {
        let index = view.selection.indices();
        Operand {
            origin: view.origin(),
            first_byte: (view.extent.address).wrapping_add_signed(view.selection.span().start),
            list: view.selection.entries().cloned(),
            bound: view.selection.list_bound(),
            negative: index.map_or(Negative::Error, |index| index.negative),
            is_mask: index.is_some_and(|index| index.is_mask),
        }
    }
}

pub(crate) struct BoundCopy {
    pub subplan: Subplan,
    /// The two sides of each copy. It is empty for a batch whose `members` say where its copies lie.
    pub pairs: SmallVec<[[Operand; 2]; 1]>,
    /// The scale and the bias, which all its copies share.
    pub coefficients: Option<Box<[Values; 2]>>,
    /// Whether a bad index in a device list must be found before anything moves.
    pub checks_lists_first: bool,
    /// The lists of slots 2 and 3: the positions that are left of an axis once those with bad
    /// indices are taken out. Slots 0 and 1 hold each side's own list.
    pub(super) positions: [Option<IndexList>; 2],
    /// A bad index in a list that was downloaded.
    pub(super) skipped: Option<Error>,
    /// The part of the whole copy that this one is.
    chunk: Chunk,
    /// Where kernels report a bad index for each side. No bad index is 0.
    report: Option<Lease>,
    members: [Option<Arc<Members>>; 2],
}

impl BoundCopy {
    pub fn new(subplan: &Subplan, pairs: SmallVec<[[Operand; 2]; 1]>) -> BoundCopy {
        BoundCopy {
            subplan: subplan.clone(),
            pairs,
            coefficients: None,
            checks_lists_first: false,
            positions: Default::default(),
            skipped: None,
            chunk: Chunk::default(),
            report: None,
            members: Default::default(),
        }
    }

    /// A bound copy of many pairs with no lists, which needs only the address of each.
    pub fn of_members(subplan: &Subplan, members: [Arc<Members>; 2]) -> BoundCopy {
        BoundCopy {
            members: members.map(Some),
            ..BoundCopy::new(subplan, SmallVec::new())
        }
    }

    /// The bound copy of one chunk of this one, whose source is dense at `source`. Lists are on the
    /// host.
    pub fn for_chunk(&self, subplan: &Subplan, chunk: &Chunk, source: usize) -> BoundCopy {
        let [mut dst, mut src] = self.pairs[0].clone();
        (dst.origin, src.origin) = (dst.origin.wrapping_add_signed(chunk.dst_shift), source);
        BoundCopy {
            chunk: *chunk,
            ..BoundCopy::new(subplan, smallvec![[dst, src]])
        }
    }

    /// Whether work that was enqueued for it reads anything that it owns.
    pub fn is_needed_while_running(&self) -> bool {
        self.subplan.request().packed.is_some()
            || self.coefficients.is_some()
            || self
                .pairs
                .iter()
                .flatten()
                .any(|operand| operand.list.is_some())
    }

    pub fn span(&self, stage: &'static str) -> tracing::Span {
        let request = self.subplan.request();
        let [dst, src] = &request.ends;
        tracing::debug_span!("copy", stage, bytes = request.bytes(), from = %src.memory, to = %dst.memory)
    }

    /// Settles what a plan cannot know, before anything looks at the route: whether one GPU reaches
    /// the destination on another, which depends on who allocated it, and whether the kernels are
    /// compiled yet. A queued copy names its `stream`, whose context is current.
    #[inline]
    pub fn choose_route(&mut self, drive: Drive, stream: Option<&RawStream>) -> Result<()> {
        if let Some([_, from]) = self.subplan.request().two_gpus() {
            self.subplan.connect()?;
            if let (Route::Direct(_), [[dst, _]]) = (self.subplan.route(drive), &self.pairs[..])
                && !Gpu::open(from)?.context.reaches(dst.first_byte)?
            {
                self.subplan = self.subplan.through_slots().clone();
            }
        }
        if !self.subplan.insists_on_kernels(drive)
            && let Some(stand_in) = stand_in(&self.subplan, drive, stream)?
        {
            self.subplan = stand_in;
        }
        Ok(())
    }

    /// Uploads the lists and tables that kernels read. The binding is valid while this bound copy
    /// and the transfer's memory live.
    pub fn bind(&mut self, drive: Drive) -> Result<Binding> {
        self.shift_pinned_side(drive)?;
        let readers = if self.is_needed_while_running() {
            self.subplan.route(drive).readers()
        } else {
            Readers::default()
        };
        let reporter = |(side, operand): (usize, &Operand)| match operand.list {
            Some(Entries::Device(_)) => readers.lists[side].or(readers.tables[side].flatten()),
            _ => None,
        };
        if let Some(gpu) = self
            .pairs
            .iter()
            .flat_map(|pair| pair.iter().enumerate())
            .find_map(reporter)
        {
            self.report = Some(Gpu::open(gpu)?.reports.lease(size_of::<[i64; 2]>())?);
            self.clear_report();
        }
        let report = self.report.as_ref().map_or(0, |report| report.address);
        let mut binding = self.bind_for(&readers, report)?;
        if let Route::Direct(step) = self.subplan.route(drive)
            && let Engine::Kernels { gpu, launches } = &step.engine
        {
            binding.launches = self.subplan.launches_address(drive, launches, *gpu)?;
        }
        Ok(binding)
    }

    /// Gives the pinned side the addresses at which kernels see it, if kernels touch it and those
    /// are not the host's.
    fn shift_pinned_side(&mut self, drive: Drive) -> Result<()> {
        let Some((side, gpu)) = shifted_side(&self.subplan)? else {
            return Ok(());
        };
        if self.subplan.route(drive).has_kernel_on(side) {
            for operand in self.pairs.iter_mut().map(|pair| &mut pair[side as usize]) {
                let shift = gpu.context.shift_for_kernels(operand.first_byte)?;
                operand.origin = operand.origin.wrapping_add(shift);
                operand.first_byte = operand.first_byte.wrapping_add(shift);
            }
        }
        Ok(())
    }

    /// Kernels report bad indices to the two words at `report`.
    pub fn bind_for(&mut self, readers: &Readers, report: usize) -> Result<Binding> {
        let bound_list = |side: usize, operand: &Operand, reader| -> Result<BoundList> {
            let (entries, wide, report) = match &operand.list {
                None => return Ok(BoundList::default()),
                Some(Entries::Host(list)) => (address_of_list(list, reader)?, list.is_wide(), 0),
                Some(Entries::Device(list)) => (
                    list.extent.address,
                    list.wide,
                    report + side * size_of::<i64>(),
                ),
            };
            Ok(BoundList {
                entries,
                bound: operand.bound,
                report,
                wide: wide.into(),
                negative: operand.negative as u32,
            })
        };
        let request = self.subplan.request();
        let mut binding = Binding {
            coefficients: self.bind_coefficients(readers.coefficients)?,
            ..Binding::default()
        };
        if let [pair] = &self.pairs[..] {
            for (side, operand) in pair.iter().enumerate() {
                binding.addresses[side] = operand.origin;
                binding.lists[side] = bound_list(side, operand, readers.lists[side])?;
                if let Some(positions) = &self.positions[side] {
                    let list = Some(Entries::Host(positions.clone()));
                    let operand = Operand {
                        list,
                        bound: request.bounds[2 + side],
                        ..Operand::without_list(0, 0)
                    };
                    binding.lists[2 + side] = bound_list(side, &operand, readers.lists[2 + side])?;
                }
            }
        }
        for side in Side::BOTH {
            let at = side as usize;
            let table = request
                .packed
                .as_ref()
                .and_then(|packed| packed.tables[at].as_ref());
            let (Some(table), Some(reader)) = (table, readers.tables[at]) else {
                continue;
            };
            let end = request.nest.offset(side) as usize + request.bytes_of(side);
            binding.maps[at] = Map {
                table: self.subplan.table_address(side, reader)?,
                members: 0,
                base: binding.addresses[at],
                end,
            };
            if table.needs_members() && !self.pairs.is_empty() {
                let member = |pair: &[Operand; 2]| {
                    Ok(Member {
                        base: pair[at].origin,
                        list: bound_list(at, &pair[at], reader)?,
                    })
                };
                let members = Members::shared(
                    &self.subplan,
                    side,
                    self.pairs.iter().map(member).collect::<Result<_>>()?,
                );
                self.members[at] = Some(members);
            }
            if let Some(members) = &self.members[at] {
                binding.maps[at].members = members.address(reader)?;
            }
        }
        Ok(binding.skipping_to(&self.chunk))
    }

    /// Forgets what kernels have reported. None may be running.
    pub fn clear_report(&self) {
        if let Some(report) = &self.report {
            // SAFETY: the lease is pinned memory of this size, which nothing else is using.
            unsafe { report_pointer(report).write_volatile([0; 2]) };
        }
    }
}

impl Outcome for BoundCopy {
    /// Reports a row that was skipped.
    fn outcome(&self) -> Result<()> {
        // SAFETY: the lease is pinned memory of this size, and its kernel has ended.
        let read = |report| unsafe { report_pointer(report).read_volatile() };
        let reported = self.report.as_ref().map_or([0; 2], read);
        let reported = Side::BOTH
            .into_iter()
            .zip(reported)
            .find(|(_, index)| *index != 0)
            .map(|(side, index)| {
                let listed = self
                    .pairs
                    .iter()
                    .map(|pair| &pair[side as usize])
                    .filter(|operand| operand.list.is_some());
                Error::BadIndex {
                    side,
                    index,
                    axis_len: listed.map(|operand| operand.bound).min().unwrap_or(0),
                }
            });
        self.skipped.clone().or(reported).map_or(Ok(()), Err)
    }
}

/// The pinned side of `subplan` and the GPU opposite, if that GPU may see it at other addresses.
pub(super) fn shifted_side(subplan: &Subplan) -> Result<Option<(Side, Arc<Gpu>)>> {
    let memory = |side: Side| subplan.request().end(side).memory;
    let pinned = Side::BOTH
        .into_iter()
        .find(|&side| memory(side) == Memory::Pinned);
    let Some((side, gpu)) = pinned.and_then(|side| Some((side, memory(side.other()).gpu()?)))
    else {
        return Ok(None);
    };
    let gpu = Gpu::open(gpu)?;
    Ok((!gpu.context.sees_host_addresses).then_some((side, gpu)))
}

fn report_pointer(report: &Lease) -> *mut [i64; 2] {
    ptr::with_exposed_provenance_mut(report.address)
}

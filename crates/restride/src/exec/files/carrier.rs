//! One thread's slots, and how it takes a portion through them.

use std::sync::Arc;

use super::extent_at;
use crate::base::file::PAGE;
use crate::base::ledger::Ledger;
use crate::base::operation::Operation;
use crate::base::team::{has_sibling_ranks, thread_limit};
use crate::describe::Extent;
use crate::describe::coefficient::{Form, Storage, ValueArray, Values};
use crate::describe::selection::Pattern;
use crate::describe::transfer::Pair;
use crate::describe::view::Checked;
use crate::device::Gpu;
use crate::device::memory::{Allocation, Shortage};
use crate::engine::Machine;
use crate::exec::{blocking, read_coefficients};
use crate::plan::files::{Part, Portion, Run};
use crate::{
    Device, Error, Event, Memory, Plan, Result, Scalar, Selection, Side, Stream, Strided, Transfer,
    View,
};

/// Up to this many parts go to or from a GPU one by one, which is quicker than making their table.
const FEW_PARTS: usize = 8;

pub(super) struct Carrier {
    machine: Machine,
    slot_bytes: usize,
    /// Indexed by side. Uploads take the two in turn, so that one is read into while the other drains.
    slots: [Slot; 2],
    uploads: Option<Stream>,
    /// Most portions have the shape of the one before.
    plan: Option<Plan>,
}

#[derive(Default)]
pub(super) struct Slot {
    memory: Option<(Arc<Allocation>, Memory)>,
    /// Where it lies in that memory, which other slots may share.
    offset: usize,
    len: usize,
    /// The GPU that it was made for.
    gpu: Option<u32>,
    /// The end of an upload that still reads it.
    drained: Option<Event>,
}

/// A slot's room beyond its length: to start on a page, and for whole pages around a direct read.
const MARGIN: usize = 3 * PAGE;

impl Slot {
    /// Pinned slots for all threads of a copy. The driver pins one allocation at a time and holds up
    /// all uploads meanwhile, so one large one is much quicker.
    pub fn pinned_together(count: usize, len: usize, gpu: u32) -> Result<Vec<Slot>> {
        // With few sizes, later copies find one in the cache.
        let bytes = count.next_power_of_two() * (len + MARGIN);
        let Some(memory) = Slot::pinned(bytes, 1, gpu)?.map(Arc::new) else {
            return Ok(Vec::new());
        };
        let slot = |number| Slot {
            memory: Some((memory.clone(), Memory::Pinned)),
            offset: number * (len + MARGIN),
            len,
            gpu: Some(gpu),
            drained: None,
        };
        Ok((0..count).map(slot).collect())
    }

    fn drain(&mut self) -> Result<()> {
        self.drained.take().map_or(Ok(()), |event| event.wait())
    }

    /// Whole pages that nothing uses, with room for `len` bytes from any place in the first.
    fn prepare(&mut self, len: usize, gpu: Option<u32>) -> Result<Extent> {
        self.drain()?;
        let suits = self.len >= len && (gpu.is_none() || self.gpu.is_some());
        let (allocation, memory) = match self.memory.take().filter(|_| suits) {
            Some(kept) => kept,
            None => {
                (self.offset, self.len, self.gpu) = (0, len, gpu);
                Slot::allocate(len + MARGIN, gpu)?
            }
        };
        let start = (allocation.address() + self.offset).next_multiple_of(PAGE);
        self.memory = Some((allocation, memory));
        Ok(extent_at(memory, start, len))
    }

    /// Pinned memory for a GPU's portions. Where that is short, pageable memory is only slower.
    fn allocate(bytes: usize, gpu: Option<u32>) -> Result<(Arc<Allocation>, Memory)> {
        let pin = |gpu| Slot::pinned(bytes, 2 * thread_limit(), gpu);
        if let Some(pinned) = gpu.map_or(Ok(None), pin)? {
            return Ok((pinned.into(), Memory::Pinned));
        }
        let pageable = Allocation::scratch(Memory::Pageable, bytes)?;
        Ok((pageable.into(), Memory::Pageable))
    }

    /// One of up to `count` such allocations. Together they leave half of what any cap has free, since
    /// the copies into and out of slots may need staging too. Merely trying would take that room
    /// for a moment, in which another thread's copy could fail.
    fn pinned(bytes: usize, count: usize, gpu: u32) -> Result<Option<Allocation>> {
        let ledger = Ledger::of(Memory::Pinned);
        let free = ledger
            .cap()
            .map(|cap| cap.saturating_sub(ledger.live.now()));
        if free.is_some_and(|free| bytes > free / 2 / count) {
            return Ok(None);
        }
        let context = &Gpu::open(gpu)?.context;
        match Allocation::scratch_in(context, Memory::Pinned, bytes, Shortage::Fail) {
            Err(Error::OutOfMemory { .. }) => Ok(None),
            pinned => pinned.map(Some),
        }
    }
}

impl Drop for Carrier {
    /// After an error, uploads may still be reading the slots.
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl Carrier {
    pub fn new(machine: Machine, slot_bytes: usize, slots: [Slot; 2]) -> Carrier {
        Carrier {
            machine,
            slot_bytes,
            slots,
            uploads: None,
            plan: None,
        }
    }

    /// Waits for its uploads.
    pub fn finish(&mut self) -> Result<()> {
        let ended = self.uploads.take().map_or(Ok(()), |it| it.synchronize());
        self.slots
            .iter_mut()
            .map(Slot::drain)
            .fold(ended, Result::and)
    }

    /// An upload may still be under way when this returns.
    ///
    /// # Safety
    /// The portion's memory is valid until this carrier has finished or dropped. Until then nothing
    /// else writes it or reads the destinations.
    pub unsafe fn carry(&mut self, portion: Portion) -> Result<()> {
        let is_direct = prefers_direct(&portion);
        if let Some((side, run, address)) = straight(&portion).filter(|_| !is_direct) {
            let file = &portion.windows[side as usize]
                .as_ref()
                .expect("it has a run")
                .file;
            // SAFETY: as the caller promises, and the run is the whole of the other side.
            return unsafe {
                match side {
                    Side::Source => file.read(run.in_file, address, run.len),
                    Side::Destination => file.write(run.in_file, address, run.len),
                }
            };
        }
        let (gpu, accumulates) = (portion.gpu(), portion.accumulates());
        let mut extents = [None, None];
        for (side, window) in Side::BOTH.into_iter().zip(&portion.windows) {
            let Some(window) = window else { continue };
            let len = window.len.max(self.slot_bytes).next_power_of_two();
            let slot = extents[side as usize].insert(self.slots[side as usize].prepare(len, gpu)?);
            if side == Side::Source && is_direct {
                let Run { in_file, len, .. } = window.runs[0];
                slot.address += in_file % PAGE;
                // SAFETY: the slot is whole pages of this thread's, with room for that lead.
                if unsafe { window.file.read_direct(in_file, slot.address, len) } {
                    continue;
                }
            }
            for run in (window.runs.iter()).filter(|_| side == Side::Source || accumulates) {
                // SAFETY: the slot is this thread's, and holds the window.
                unsafe { (window.file).read(run.in_file, slot.address + run.in_slot, run.len) }?;
            }
        }
        let pairs = portion.parts.into_iter().map(|part| bound(part, &extents));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let transfers = match gpu.is_some() && pairs.len() <= FEW_PARTS {
            true => pairs.into_iter().map(Transfer::of).collect(),
            false => vec![Transfer::of_apart(pairs)],
        };
        let [written, _] = &portion.windows;
        if let Some(gpu) = gpu.filter(|_| written.is_none()) {
            return self.upload(gpu, &transfers);
        }
        for transfer in &transfers {
            blocking(&self.plan_for(transfer)?, transfer)?;
        }
        if let Some((window, slot)) = written.as_ref().zip(extents[0].as_ref()) {
            for run in &window.runs {
                // SAFETY: the slot is this thread's, and the copy into it has ended.
                unsafe { (window.file).write(run.in_file, slot.address + run.in_slot, run.len) }?;
            }
        }
        Ok(())
    }

    fn plan_for(&mut self, transfer: &Transfer<'_>) -> Result<Plan> {
        let plan = match self.plan.take().filter(|plan| plan.fits(transfer)) {
            Some(plan) => plan,
            None => Plan::on_machine(transfer, self.machine)?,
        };
        Ok(self.plan.insert(plan).clone())
    }

    /// Queues the copies out of the source's slot, and makes the other slot the source's.
    fn upload(&mut self, gpu: u32, transfers: &[Transfer<'static>]) -> Result<()> {
        if (self.uploads.iter()).any(|stream| stream.device().index() != Some(gpu)) {
            self.finish()?;
        }
        for transfer in transfers {
            let plan = self.plan_for(transfer)?;
            let stream = match &self.uploads {
                Some(stream) => stream,
                None => self.uploads.insert(Stream::new(&Device::gpu(gpu)?)?),
            };
            stream.submit_transfer(&plan, transfer, false, |_, _| Ok(()))?;
        }
        let drained = self.uploads.as_ref().map(Stream::record).transpose()?;
        self.slots[Side::Source as usize].drained = drained;
        self.slots.swap(0, 1);
        Ok(())
    }
}

/// A portion with gaps is read through the cache, since another reader may want what is in them.
fn prefers_direct(portion: &Portion) -> bool {
    let Some(window) = &portion.windows[Side::Source as usize] else {
        return false;
    };
    let wanted = portion.parts.iter().map(|it| it.views[1].selection.bytes());
    matches!(window.runs[..], [Run { in_file, in_slot: 0, len }]
        if wanted.fold(0, usize::saturating_add) >= len
            && window.file.prefers_direct(in_file, len, has_sibling_ranks))
}

/// The file's side, its one run, and the address of the same bytes in host memory, if the portion is
/// so plain that it needs no slot.
fn straight(portion: &Portion) -> Option<(Side, Run, usize)> {
    let (side, window) = match &portion.windows {
        [Some(window), None] => (Side::Destination, window),
        [None, Some(window)] => (Side::Source, window),
        _ => return None,
    };
    let ([part], &[run]) = (&portion.parts[..], &window.runs[..]) else {
        return None;
    };
    let [dst, src] = part.views.each_ref().map(|view| {
        let array = view.selection.as_array();
        array
            .filter(|array| array.list.is_none())
            .map(|it| &it.layout)
    });
    // The destination names no byte twice, so with as many bytes as the run it has no gaps.
    let is_plain = part.terms.operation == Operation::Replace
        && portion.gpu().is_none()
        && dst?.same_but_for_offset(src?)
        && (dst?.bytes(), dst?.span().len()) == (run.len, run.len);
    is_plain.then(|| {
        (
            side,
            run,
            part.views[side.other() as usize].addresses().start,
        )
    })
}

/// The copy of a part whose files' bytes are in `slots`.
fn bound(part: Part, slots: &[Option<Extent>; 2]) -> Result<Pair<'static>> {
    let (mut views, terms) = (part.views, part.terms);
    for ((view, slot), start) in views.iter_mut().zip(slots).zip(part.starts) {
        if let Some(slot) = slot {
            view.extent = Extent {
                address: slot.address + start,
                len: slot.len - start,
                ..slot.clone()
            };
        }
    }
    if let Pattern::Array(array) = &mut views[0].selection.pattern
        && let Some((_, list)) = &mut array.list
    {
        list.allows_repeats = terms.repeats;
    }
    let mut pair = Pair::unchecked(views)?;
    pair.set_operation(terms.operation, terms.scalar);
    if let Some((both, Operation::Convert(conversion))) =
        part.coefficients.map(|it| (it, terms.operation))
    {
        let [scale, bias] = both.map(|(values, numbers)| match (values.array(), numbers) {
            (Some(array), Some(numbers)) => some_of(array, &numbers, conversion.working()),
            _ => Ok(values),
        });
        pair.coefficients = Some(Box::new([scale?, bias?]));
    }
    Ok(pair)
}

/// The `numbers` of an array of coefficients, for a copy that computes in `working`.
fn some_of(array: &ValueArray, numbers: &Strided, working: Scalar) -> Result<Values> {
    let view_in = |extent, origin: isize, scalar: Scalar| -> Result<_> {
        let size = scalar.size() as isize;
        let strides = Vec::from_iter(numbers.strides().iter().map(|stride| stride * size));
        let offset = origin + numbers.offset() * size;
        let layout = Strided::new(scalar.size(), numbers.shape(), &strides, offset)?;
        let selection = Selection::from(layout).with_scalar(scalar);
        Ok(Checked { extent, selection })
    };
    let (shape, on_gpu) = (numbers.shape().to_vec(), array.form.on_gpu);
    let (strides, storage) = match &array.storage {
        Storage::Device(whole) => {
            let scalar = on_gpu.map_or(working, |(_, scalar)| scalar);
            let view = view_in(whole.extent.clone(), whole.selection.origin(), scalar)?;
            (numbers.strides().to_vec(), Storage::Device(view))
        }
        Storage::Snapshot(whole) => {
            let (bytes, _) = whole.as_type(working)?;
            let extent = Extent::on_host(bytes.as_ptr().expose_provenance(), bytes.len());
            let some = read_coefficients(View(view_in(extent, 0, working)?), &shape, working)?;
            let dense = Strided::dense(1, &shape)?;
            (dense.strides().to_vec(), Storage::Snapshot(some))
        }
    };
    let form = Form {
        shape,
        strides,
        on_gpu,
    };
    Ok(Values::Array(Arc::new(ValueArray { form, storage })))
}

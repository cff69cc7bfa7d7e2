//! The short way for blocking copies between plain arrays in pageable memory, and for batches of
//! contiguous ones that reach a GPU.
//!
//! Reading arrays in full and checking them as a batch takes microseconds for each pair, which is
//! most of the time of a small copy. This way only glances at the arrays, and hands the library their
//! addresses. It refuses nothing itself: at anything unusual or invalid it *declines*, before any byte
//! has moved, and the call takes the general way.

use std::cell::Cell;
use std::mem::replace;
use std::ops::Range;

use pyo3::prelude::*;
use pyo3::types::PyList;
use restride::{Memory, SmallCopies};
use smallvec::SmallVec;

use super::small_records;
use crate::error::{OrRaise, unlocked};
use crate::frameworks::glance::{Glance, Reader, fetch};
use crate::frameworks::items::Items;
use crate::frameworks::plain_tensor::PlainTensor;
use crate::frameworks::torch;
use crate::operation::{Operation, as_in_numpy};
use crate::order::StreamOrder;
use crate::spans::Spans;
use crate::torch_hook::tensor::HeldStorage;
use crate::torch_hook::threads::beside_pool;
use crate::{flights, room, workers};

/// A call of fewer bytes keeps the interpreter lock: it ends before another thread could use that.
const FEWEST_BYTES_UNLOCKED: usize = 64 << 10;

/// Before the lock is released, each tensor's storage must be held. For pairs of fewer bytes than this
/// on average, that would take longer than copying them, so they keep the lock.
const FEWEST_BYTES_PER_HELD_PAIR: usize = 4 << 10;

type Objects<'py> = SmallVec<[Bound<'py, PyAny>; 2]>;

/// The copies of a call, with what keeps their memory.
pub struct Gathered<'py> {
    pub reader: Reader<'py>,
    pub copies: SmallCopies,
    /// The arrays that are not in `written_tensors`.
    held: Objects<'py>,
    written_tensors: Objects<'py>,
    has_tensor: bool,
    /// Holding a tensor does not keep its memory, which `tensor.data = other` frees. So if any Python
    /// may run between a glance and the copy, on this thread or another, its storage is held too.
    holds_storages: bool,
    storages: Vec<HeldStorage>,
    /// The addresses of the storages that were held last, as a source and as a destination.
    latest_storages: [usize; 2],
    /// Whether an array is on a GPU. Its copies always release the interpreter lock.
    has_gpu: bool,
}

impl<'py> Gathered<'py> {
    /// Glances at an array, and holds it. None unless it is plain, and writable if need be.
    #[inline(always)]
    pub fn read(
        &mut self,
        array: Bound<'py, PyAny>,
        to: &mut Glance,
        is_written: bool,
    ) -> Option<()> {
        self.reader.read(&array, to)?;
        let latest = &mut self.latest_storages[usize::from(is_written)];
        // Views of one tensor often follow each other, and their storage is held just once.
        if self.holds_storages && to.is_tensor && replace(latest, to.storage) != to.storage {
            self.storages.try_reserve(1).ok()?;
            self.storages.push(PlainTensor::of(&array)?.hold_storage()?);
        }
        self.has_tensor |= to.is_tensor;
        self.has_gpu |= to.gpu.is_some();
        match is_written && to.is_tensor {
            true => hold(&mut self.written_tensors, array)?,
            false => hold(&mut self.held, array)?,
        }
        let lacks_storages = self.has_gpu && !self.holds_storages;
        let is_refused = is_written && to.is_read_only;
        (!lacks_storages && !is_refused).then_some(())
    }

    /// Adds a copy, whose source broadcasts.
    #[inline(always)]
    pub fn push(&mut self, dst: &Glance, src: &mut Glance, operation: Operation) -> Option<()> {
        if dst.gpu.or(src.gpu).is_some() {
            let is_move = dst.dtype == src.dtype && operation.reduction.is_none();
            // A pinned tensor has the same stream as the GPU's, but a pinned NumPy array has others.
            let has_no_other_stream = |side: &Glance| {
                let start = std::ptr::without_provenance(side.address);
                side.is_tensor || Memory::of(start, 1) == Ok(Memory::Pageable)
            };
            let suits = is_move && has_no_other_stream(dst) && has_no_other_stream(src);
            let sides = suits.then_some([dst.array(), src.array()])?;
            return (self.copies).push_with_gpu(sides.each_ref(), [dst.gpu, src.gpu]);
        }
        let are_numbers = dst.scalar.is_some() && src.scalar.is_some();
        if dst.has_gaps || (dst.dtype != src.dtype && !(operation.may_cast && are_numbers)) {
            return None;
        }
        let reduction = match operation.reduction {
            Some(reduction) => Some(as_in_numpy(reduction, dst.scalar?)),
            None => None,
        };
        if !dst.shape().iter().eq(src.shape()) {
            src.broadcast_to(dst.shape())?;
        }
        self.copies.push(&dst.array(), &src.array(), reduction)
    }

    /// Makes copies that reach `gpu`, and says whether it has.
    fn run_with_gpu(&mut self, py: Python<'_>, gpu: u32) -> PyResult<bool> {
        let (order, copies) = (StreamOrder::of_tensors_on(py, gpu)?, &self.copies);
        // The outer error is a refusal or an interrupt, which comes before any write.
        let outcome = unlocked(py, || {
            // SAFETY: the copies lie apart, the destinations are writable, and the storages are held.
            // Only tensors are on a GPU, and their stream is waited for.
            let transfer = unsafe { copies.transfer() };
            (transfer.map(|mut it| order.wait().map(|()| it.run()))).transpose()
        })?;
        let Some(outcome) = outcome else {
            return Ok(false);
        };
        self.note_writes(py)?;
        self.release_storages();
        outcome.or_raise().map(|()| true)
    }

    /// A large batch has pushed them all out of the cache, so each is fetched a little ahead.
    fn release_storages(&mut self) {
        let mut storages = self.storages.drain(..);
        while storages.next().is_some() {
            for (depth, distance) in [12, 8, 4].into_iter().enumerate() {
                (storages.as_slice().get(distance)).inspect(|later| fetch(later.part(depth)));
            }
        }
    }

    #[inline(always)]
    fn note_writes(&self, py: Python<'_>) -> PyResult<()> {
        torch::raise_versions(py, self.written_tensors.iter().map(Bound::as_unbound))
    }

    /// Whether an asynchronous copy must end before these may start.
    fn must_wait(&self) -> PyResult<bool> {
        if !flights::are_any() {
            return Ok(false);
        }
        // Both lists of spans grow, and are sorted.
        room::for_each(self.copies.spans().len(), 6 * size_of::<Range<usize>>())?;
        let mut spans = Spans::default();
        for [written, read] in self.copies.spans() {
            spans.add(written.clone(), true);
            spans.add(read.clone(), false);
        }
        spans.sort();
        Ok(!flights::conflicting(&spans, None).is_empty())
    }
}

/// None if there is no memory for that.
#[inline(always)]
fn hold<'py>(objects: &mut Objects<'py>, object: Bound<'py, PyAny>) -> Option<()> {
    if objects.len() == objects.capacity() {
        objects.try_reserve(objects.len().max(62)).ok()?;
    }
    objects.push(object);
    Some(())
}

/// Makes the copies that `gather` adds, which are at most `count`, and says whether it has.
///
/// `gather` gives None to decline, and must do so unless it has found that the copies lie apart. It
/// may be called twice.
#[inline(always)]
pub fn run<'py>(
    py: Python<'py>,
    count: usize,
    gather: impl Fn(&mut Gathered<'py>) -> Option<()>,
) -> PyResult<bool> {
    flights::release_ended(py);
    if count > 1 {
        workers::limit_threads_in_worker(py)?;
    }
    // Most calls need no Python, and end in the first round. If that shows that storages must be held
    // or the number of threads asked for, the second reads all arrays again, since Python has run.
    for holds_storages in [false, true] {
        let Some(copies) = SmallCopies::new(count) else {
            break;
        };
        let gathered = &mut Gathered {
            reader: Reader::new(py)?,
            copies,
            held: SmallVec::new(),
            written_tensors: SmallVec::new(),
            has_tensor: false,
            holds_storages,
            storages: Vec::new(),
            latest_storages: [0; 2],
            has_gpu: false,
        };
        if gather(gathered).is_none() {
            gathered.reader.raise_unexpected_error(py)?;
            match gathered.has_gpu && SmallCopies::suit_gpu(count) {
                true => continue,
                false => break,
            }
        }
        let (copies, has_tensor) = (&gathered.copies, gathered.has_tensor);
        let unlocks = copies.bytes() >= FEWEST_BYTES_UNLOCKED
            && !(has_tensor && copies.bytes() / count < FEWEST_BYTES_PER_HELD_PAIR);
        // A batch has asked above. A lone copy has not, since most are too small for it to matter.
        let asks_for_threads = count == 1 && copies.bytes() >= workers::SMALLEST_SHARED_COPY;
        let needs_storages = has_tensor && (unlocks || gathered.reader.has_run_python);
        if !holds_storages && (asks_for_threads || needs_storages) {
            workers::limit_threads_in_worker(py)?;
            continue;
        } else if gathered.must_wait()? {
            break;
        } else if let Some(gpu) = copies.gpu() {
            return gathered.run_with_gpu(py, gpu);
        }
        let move_bytes = || {
            // SAFETY: the copies lie apart, and the destinations are writable. The arrays are held,
            // and so are their storages if any Python can have run since the glance. No copy in
            // flight uses them, and no stream works on pageable memory.
            unsafe { copies.run() };
            Ok(())
        };
        let outcome = match unlocks {
            true => unlocked(py, move_bytes),
            false if count > 1 => beside_pool(move_bytes),
            false => move_bytes(),
        };
        gathered.note_writes(py)?;
        return outcome.map(|()| true);
    }
    Ok(false)
}

/// Does what `copy` would, and says whether it has.
#[inline(always)]
pub fn copy<'py>(
    dst: &Bound<'py, PyAny>,
    src: &Bound<'py, PyAny>,
    operation: Operation,
) -> PyResult<bool> {
    let are_records = Cell::new(false);
    let has_run = run(dst.py(), 1, |gathered| {
        let (mut to, mut from) = Default::default();
        gathered.read(dst.clone(), &mut to, true)?;
        gathered.read(src.clone(), &mut from, false)?;
        are_records.set(to.is_record && from.is_record);
        gathered.push(&to, &mut from, operation)?;
        gathered.copies.lie_apart().then_some(())
    })?;
    Ok(has_run || (are_records.get() && small_records::copy(dst, src, operation)?))
}

/// Does what `copy_many` would, and says whether it has.
pub fn copy_many(pairs: &Bound<'_, PyAny>, operation: Operation) -> PyResult<bool> {
    let Some(list) = Items::of(pairs) else {
        return Ok(false);
    };
    copy_pairs(pairs.py(), list.len(), operation, |position, reader| {
        list.fetch_pairs_after(position, reader);
        let pair = list.get(position)?;
        let pair = Items::of(&pair).filter(|pair| pair.len() == 2)?;
        Some([pair.get(0)?, pair.get(1)?])
    })
}

/// Does what `copy_many(zip(destinations, sources), cast=True)` would, and says whether it has. It
/// spares `to` a tuple for each pair.
#[pyfunction]
pub fn copy_small<'py>(
    destinations: &Bound<'py, PyList>,
    sources: &Bound<'py, PyList>,
) -> PyResult<bool> {
    let (py, count) = (sources.py(), sources.len());
    let [destinations, sources] = [destinations, sources].map(Items::List);
    copy_pairs(
        py,
        count,
        Operation::new(None, true)?,
        |position, reader| {
            destinations.fetch_after(position, reader);
            sources.fetch_after(position, reader);
            Some([destinations.get(position)?, sources.get(position)?])
        },
    )
}

#[inline(always)]
fn copy_pairs<'py>(
    py: Python<'py>,
    count: usize,
    operation: Operation,
    pair_at: impl Fn(usize, &Reader<'py>) -> Option<[Bound<'py, PyAny>; 2]>,
) -> PyResult<bool> {
    run(py, count, |gathered| {
        let (mut to, mut from) = Default::default();
        for position in 0..count {
            let [dst, src] = pair_at(position, &gathered.reader)?;
            gathered.read(dst, &mut to, true)?;
            gathered.read(src, &mut from, false)?;
            gathered.push(&to, &mut from, operation)?;
        }
        gathered.copies.lie_apart().then_some(())
    })
}

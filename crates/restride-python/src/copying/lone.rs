//! The short way for one copy or cast between tensors, of which one at least is on a GPU.
//!
//! Like [`small`](super::small), it only glances at the tensors, and refuses nothing: at anything
//! unusual it *declines* before any byte has moved, and the call takes the general way.

use std::sync::Arc;

use pyo3::prelude::*;
use restride::{Error, HostArray, LoneCopy, Memory};
use smallvec::SmallVec;

use crate::array::ArrayStream;
use crate::error::{OrRaise, unlocked};
use crate::event::PyEvent;
use crate::frameworks::plain_tensor::{Description, PlainTensor};
use crate::frameworks::torch;
use crate::order::{Footprint, StreamOrder};
use crate::stream::StreamChoice;
use crate::torch_hook::tensor::HeldStorage;
use crate::{flights, room, workers};

/// A destination and its source.
type Sides<'a, 'py> = [&'a Bound<'py, PyAny>; 2];

struct Lone {
    copy: LoneCopy,
    footprint: Footprint,
    storages: [HeldStorage; 2],
}

impl Lone {
    /// No Python runs between the glance at the tensors and the hold on their storages.
    #[inline(always)]
    fn of([dst, src]: Sides<'_, '_>, may_cast: bool) -> Option<Lone> {
        let (dst, src) = (PlainTensor::of(dst)?, PlainTensor::of(src)?);
        dst.gpu()?.or(src.gpu()?)?;
        let (to, from) = (dst.describe()?, src.describe()?);
        let are_numbers = to.element.scalar.is_some() && from.element.scalar.is_some();
        let types_agree = Arc::ptr_eq(to.element, from.element) || (may_cast && are_numbers);
        if !types_agree || to.shape != from.shape {
            return None;
        }
        let strides = [&to, &from].map(Description::strides_in_bytes);
        let copy = LoneCopy::new(
            [&array(&to, &strides[0]), &array(&from, &strides[1])],
            [to.gpu, from.gpu],
        )?;
        let mut footprint = Footprint::default();
        for (at, is_written) in [(1, false), (0, true)] {
            let (span, memory) = (copy.spans[at].clone(), copy.memories[at]);
            footprint.add_span(span, memory, &ArrayStream::Torch, is_written);
        }
        Some(Lone {
            copy,
            footprint,
            storages: [dst.hold_storage()?, src.hold_storage()?],
        })
    }

    /// Only a copy with a side on the host can take threads.
    fn limit_threads(&self, py: Python<'_>) -> PyResult<()> {
        let mut sides = self.copy.memories.iter().zip(&self.copy.spans);
        match sides
            .any(|(it, span)| it.gpu().is_none() && span.len() >= workers::SMALLEST_SHARED_COPY)
        {
            true => workers::limit_threads_in_worker(py),
            false => Ok(()),
        }
    }
}

#[inline(always)]
fn array<'a>(tensor: &Description<'a>, strides: &'a [isize]) -> HostArray<'a> {
    HostArray {
        address: tensor.address,
        element_size: tensor.element.size,
        scalar: tensor.element.scalar,
        shape: tensor.shape,
        strides,
    }
}

/// Does what `copy` would without an `op` or coefficients, and says whether it has.
#[inline(always)]
pub fn copy(sides: Sides<'_, '_>, may_cast: bool, stream: Option<&StreamChoice>) -> PyResult<bool> {
    let (Some(lone), py) = (Lone::of(sides, may_cast), sides[0].py()) else {
        return Ok(false);
    };
    flights::release_ended(py);
    lone.limit_threads(py)?;
    let (order, copy) = (
        StreamOrder::of(py, &lone.footprint, stream, false)?,
        &lone.copy,
    );
    // The outer error is a refusal or an interrupt, which comes before any write.
    // SAFETY: tensors are writable, their storages are held, and their earlier work has ended.
    let outcome = unlocked(py, || order.wait().map(|()| unsafe { copy.run() }))?;
    torch::raise_versions(py, [sides[0].as_unbound()])?;
    outcome.or_raise().map(|()| true)
}

/// Does what `copy_async` would without an `op`, coefficients or events to follow, unless it gives none.
#[inline(always)]
pub fn copy_async(
    sides: Sides<'_, '_>,
    may_cast: bool,
    stream: Option<&StreamChoice>,
) -> PyResult<Option<PyEvent>> {
    // Pageable memory, and a second GPU, may need more than one stream's order.
    let has_one_order = |lone: &Lone| match lone.copy.memories {
        [Memory::Device(to), Memory::Device(from)] => to == from,
        memories => memories.contains(&Memory::Pinned),
    };
    let (Some(lone), py) = (
        Lone::of(sides, may_cast).filter(has_one_order),
        sides[0].py(),
    ) else {
        return Ok(None);
    };
    flights::release_ended(py);
    lone.limit_threads(py)?;
    room::for_one_more()?;
    let order = StreamOrder::of(py, &lone.footprint, stream, true)?;
    let (lane, copy) = (order.main().clone(), &lone.copy);
    // SAFETY: tensors are writable, their flight holds the storages, and this is their stream.
    let end = match unlocked(py, || Ok(unsafe { copy.submit(lane.stream) }))? {
        Err(Error::StreamIsCapturing) => return Ok(None),
        outcome => outcome,
    };
    let event = end.map(|end| {
        let owners = SmallVec::from_iter(sides.map(|it| Arc::new(it.clone().unbind())));
        let (spans, storages) = (lone.footprint.spans, Box::new(lone.storages));
        PyEvent::in_flight(py, vec![end], lane, spans, (owners, Some(storages)))
    });
    torch::raise_versions(py, [sides[0].as_unbound()])?;
    event.or_raise().map(Some)
}

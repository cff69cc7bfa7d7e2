//! The calls that copy, and how a request is run or submitted.

mod lone;
pub mod small;
pub mod small_joins;
mod small_records;

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use restride::{Plan, Submitted, Transfer};

use crate::error::{OrRaise, unlocked};
use crate::event::{CopyEnd, PyEvent};
use crate::frameworks::{Hold, protocols, torch};
use crate::operation::Operation;
use crate::order::{Footprint, StreamOrder};
use crate::owner::{Owner, Owners};
use crate::request::Request;
use crate::stream::StreamChoice;
use crate::view::Operand;
use crate::{flights, room, workers};

/// More than the end of a group takes, in the library and here.
const BYTES_PER_EVENT: usize = 2 << 10;

pub type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// A request, with as much as has been worked out about it.
pub struct Call<'a> {
    pub request: &'a Request,
    pub footprint: &'a Footprint,
    pub plan: Option<&'a Plan>,
    /// The request's written tensors, if a plan has listed them.
    pub written_tensors: Option<&'a [Owner]>,
}

impl Call<'_> {
    /// Tells PyTorch of the writes, once some may have been made or queued. As for `Tensor.copy_`,
    /// a queued write counts from then on: telling of it again at its end would make autograd refuse
    /// work that a stream has rightly ordered after it.
    fn note_writes(&self, py: Python<'_>) -> PyResult<()> {
        match self.written_tensors {
            Some(tensors) => torch::raise_versions(py, tensors.iter().map(Arc::as_ref)),
            None => torch::raise_versions(py, self.request.written_tensors().map(Arc::as_ref)),
        }
    }

    /// `transfer` is the request's, or is made here.
    pub fn run(
        &self,
        py: Python<'_>,
        transfer: Option<&mut Transfer<'static>>,
        stream: Option<&StreamChoice>,
    ) -> PyResult<()> {
        flights::release_ended(py);
        let order = StreamOrder::of(py, self.footprint, stream, false)?;
        let run = |transfer: &mut Transfer<'static>| {
            order.wait()?;
            Ok(match self.plan {
                Some(plan) => plan.run(transfer),
                None => transfer.run(),
            })
        };
        // The outer error is a refusal or an interrupt, which comes before any write.
        let outcome = unlocked(py, || match transfer {
            Some(transfer) => run(transfer),
            // SAFETY: the request outlives the copy, which waits for earlier work.
            None => run(&mut unsafe { self.request.transfer() }?),
        })?;
        self.note_writes(py)?;
        outcome.or_raise()
    }

    /// `transfer` is the request's, or is made here. `owners` keep all of its arrays.
    pub fn submit(
        &self,
        py: Python<'_>,
        transfer: Option<&mut Transfer<'static>>,
        owners: Owners,
        stream: Option<&StreamChoice>,
        after: Argument<'_, '_>,
    ) -> PyResult<PyEvent> {
        flights::release_ended(py);
        // Once the copy is queued, nothing may keep its flight from being recorded.
        room::for_each(self.request.group_count(), BYTES_PER_EVENT)?;
        room::for_each(self.footprint.spans.count(), size_of::<Range<usize>>())?;
        room::for_one_more()?;
        let mut order = StreamOrder::of(py, self.footprint, stream, true)?;
        order.prefer_capturing();
        let lane = order.main().clone();
        if let Some(after) = after {
            order.events.extend(PyEvent::awaited(after, &lane)?);
        }
        let submit = |transfer: &mut Transfer<'static>| {
            // SAFETY: the flight below keeps the owners, and a graph's guard is never dropped. As
            // for anything in a graph, the program keeps the arrays for as long as it replays.
            unsafe { order.submit(&self.plan_for(transfer)?, transfer) }
        };
        let submitted = unlocked(py, || match transfer {
            Some(transfer) => submit(transfer),
            // SAFETY: the same, and the stream follows earlier work.
            None => submit(&mut unsafe { self.request.transfer() }?),
        })?;
        let groups = match submitted.inspect_err(|_| drop(self.note_writes(py)))? {
            Submitted::Queued(groups) => groups,
            Submitted::Captured(guard) => {
                let guard = Box::leak(Box::new(Mutex::new(guard)));
                self.note_writes(py)?;
                return Ok(PyEvent(CopyEnd::InGraph {
                    guard,
                    lane,
                    _owners: owners,
                }));
            }
        };
        let spans = self.footprint.spans.clone();
        let event = PyEvent::in_flight(py, groups, lane, spans, (owners, None));
        self.note_writes(py).map(|()| event)
    }

    fn plan_for(&self, transfer: &Transfer<'_>) -> PyResult<Plan> {
        self.plan
            .cloned()
            .map_or_else(|| Plan::for_one_run(transfer), Ok)
            .or_raise()
    }
}

/// Gives `action` the call of a request that is used once, and its transfer if that is quick to make.
#[inline(always)]
fn with_call<T>(
    py: Python<'_>,
    request: &Request,
    plan: Option<&Plan>,
    action: impl FnOnce(Call<'_>, Option<&mut Transfer<'static>>) -> PyResult<T>,
) -> PyResult<T> {
    request.check_backings(py)?;
    if !request.is_small() {
        workers::limit_threads_in_worker(py)?;
    }
    let call = |footprint| Call {
        request,
        footprint,
        plan,
        written_tensors: None,
    };
    // SAFETY: the call sees to the owners and the order.
    match &mut unsafe { request.if_plain() }? {
        Some((transfer, footprint)) => action(call(footprint), Some(transfer)),
        None => action(call(&request.footprint()?), None),
    }
}

pub fn run(
    py: Python<'_>,
    request: &Request,
    plan: Option<&Plan>,
    stream: Option<&StreamChoice>,
) -> PyResult<()> {
    with_call(py, request, plan, |call, transfer| {
        call.run(py, transfer, stream)
    })
}

pub fn submit(
    py: Python<'_>,
    request: &Request,
    plan: Option<&Plan>,
    stream: Option<&StreamChoice>,
    after: Argument<'_, '_>,
) -> PyResult<PyEvent> {
    with_call(py, request, plan, |call, transfer| {
        call.submit(py, transfer, request.owners()?, stream, after)
    })
}

/// The pairs in a list, if making that runs none of the program's code. A list is quicker to read,
/// since no array can be resized between its pairs.
fn listed_if_inert<'py>(pairs: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = pairs.py();
    match pairs.is_exact_instance_of::<PyList>() || pairs.is_exact_instance_of::<PyTuple>() {
        true => Ok(pairs.clone()),
        false => protocols(py)?.call_method1(intern!(py, "listed_if_inert"), (pairs,)),
    }
}

/// Copies `src` to `dst`, and returns when that is done.
///
/// As in `numpy.copyto`, the source broadcasts, and may be a Python number, list or tuple. `op`
/// combines it with the destination's values: "sum", "prod", "min", "max", or "logical_" or
/// "bitwise_" with "and", "or" or "xor". `cast` lets the dtypes differ. With a `scale` or a `bias`,
/// each a number or an array that broadcasts to `dst`, the source counts as `src * scale + bias`. The
/// copy follows the earlier work on `stream`, by default the current stream of the arrays' framework.
///
///     >>> out = numpy.empty((2, 2), "float32")
///     >>> restride.copy(out, numpy.arange(4).reshape(2, 2).T, cast=True)
///     >>> restride.copy(out, [10, 20], op="sum")
///     >>> out.tolist()
///     [[10.0, 22.0], [11.0, 23.0]]
#[pyfunction]
#[pyo3(signature = (dst, src, *, op=None, cast=false, scale=None, bias=None, stream=None))]
pub fn copy(
    dst: &Bound<'_, PyAny>,
    src: &Bound<'_, PyAny>,
    op: Option<&str>,
    cast: bool,
    scale: Argument<'_, '_>,
    bias: Argument<'_, '_>,
    stream: Argument<'_, '_>,
) -> PyResult<()> {
    if let Some(traced) = torch::traced_copy(dst)? {
        return traced
            .call1((dst, src, op, cast, stream, scale, bias))
            .map(drop);
    }
    let operation = Operation::new(op, cast)?;
    let (scales, stream) = (scale.or(bias).is_some(), StreamChoice::of(stream)?);
    if (!scales && op.is_none() && lone::copy([dst, src], cast, stream.as_ref())?)
        || (!scales && stream.is_none() && small::copy(dst, src, operation)?)
    {
        return Ok(());
    }
    let request = Request::one(dst, src, operation, [scale, bias])?;
    run(dst.py(), &request, None, stream.as_ref())
}

/// Queues what `copy` would do, behind the events in `after`, and gives an `Event` for its end.
///
/// The arrays stay alive until then. A stream that is capturing takes the copy into its graph.
///
///     >>> a, b = numpy.empty(3, int), numpy.empty(3, int)
///     >>> filled = restride.copy_async(a, [1, 2, 3])
///     >>> restride.copy_async(b, a[::-1], after=filled).wait()
///     >>> b.tolist()
///     [3, 2, 1]
#[pyfunction]
#[pyo3(
    signature = (dst, src, *, op=None, cast=false, scale=None, bias=None, stream=None, after=None),
    text_signature = "(dst, src, *, op=None, cast=False, scale=None, bias=None, stream=None, after=())"
)]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn copy_async(
    dst: &Bound<'_, PyAny>,
    src: &Bound<'_, PyAny>,
    op: Option<&str>,
    cast: bool,
    scale: Argument<'_, '_>,
    bias: Argument<'_, '_>,
    stream: Argument<'_, '_>,
    after: Argument<'_, '_>,
) -> PyResult<PyEvent> {
    let stream = StreamChoice::of(stream)?;
    if (op, scale.or(bias).or(after).is_none()) == (None, true)
        && let Some(event) = lone::copy_async([dst, src], cast, stream.as_ref())?
    {
        return Ok(event);
    }
    let request = Request::one(dst, src, Operation::new(op, cast)?, [scale, bias])?;
    submit(dst.py(), &request, None, stream.as_ref(), after)
}

/// Copies each `(dst, src)` of `pairs` in one batch, as if all sources were read first.
///
/// `scale` and `bias` serve all pairs, unless one is a list with an entry for each pair.
///
///     >>> a, b = numpy.zeros(2, int), numpy.ones(2, int)
///     >>> restride.copy_many([(a, b), (b, a)])
///     >>> a.tolist(), b.tolist()
///     ([1, 1], [0, 0])
#[pyfunction]
#[pyo3(signature = (pairs, *, op=None, cast=false, scale=None, bias=None, stream=None))]
pub fn copy_many(
    pairs: &Bound<'_, PyAny>,
    op: Option<&str>,
    cast: bool,
    scale: Argument<'_, '_>,
    bias: Argument<'_, '_>,
    stream: Argument<'_, '_>,
) -> PyResult<()> {
    let (operation, pairs) = (Operation::new(op, cast)?, &listed_if_inert(pairs)?);
    if scale.or(bias).or(stream).is_none() && small::copy_many(pairs, operation)? {
        return Ok(());
    }
    let request = Request::many(
        pairs,
        None,
        operation,
        [scale, bias],
        Hold::Brief,
        Operand::of_source,
    )?;
    run(
        pairs.py(),
        &request,
        None,
        StreamChoice::of(stream)?.as_ref(),
    )
}

/// Queues what `copy_many` would do, and gives an `Event` for its end. `groups` is as for `plan`.
///
///     >>> a, b = numpy.empty(2, int), numpy.empty(2, int)
///     >>> event = restride.copy_many_async([(a, 1), (b, 2)], groups=1)
///     >>> event.wait(group=0)
///     >>> a.tolist()
///     [1, 1]
#[pyfunction]
#[pyo3(
    signature = (pairs, *, op=None, cast=false, scale=None, bias=None, stream=None, after=None, groups=None),
    text_signature = "(pairs, *, op=None, cast=False, scale=None, bias=None, stream=None, after=(), groups=None)"
)]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn copy_many_async(
    pairs: &Bound<'_, PyAny>,
    op: Option<&str>,
    cast: bool,
    scale: Argument<'_, '_>,
    bias: Argument<'_, '_>,
    stream: Argument<'_, '_>,
    after: Argument<'_, '_>,
    groups: Argument<'_, '_>,
) -> PyResult<PyEvent> {
    let (operation, pairs) = (Operation::new(op, cast)?, &listed_if_inert(pairs)?);
    let request = Request::many(
        pairs,
        groups,
        operation,
        [scale, bias],
        Hold::Brief,
        Operand::of_source,
    )?;
    let stream = StreamChoice::of(stream)?;
    submit(pairs.py(), &request, None, stream.as_ref(), after)
}

//! Which streams a copy runs on, and what it must come after.

use std::ops::Range;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use restride::{Event, Memory, Plan, Submitted, Transfer};
use smallvec::SmallVec;

use crate::array::{Array, ArrayStream};
use crate::error::{OrRaise, exception};
use crate::frameworks::{cupy, torch};
use crate::spans::HostSpans;
use crate::stream::{self, Lane, LaneEvent, StreamChoice};
use crate::{flights, waiting};

/// The memory that a copy touches.
#[derive(Clone, Default)]
pub struct Footprint {
    /// Each kind of memory in it that GPUs can reach, with its streams. What is read comes first.
    streams: SmallVec<[(ArrayStream, Memory); 2]>,
    pub spans: HostSpans,
}

impl Footprint {
    /// Once all arrays have been added, the spans must be sorted.
    pub fn add(&mut self, array: &Array, is_written: bool) -> PyResult<()> {
        self.add_in(array, array.memory()?, is_written)
    }

    /// For an array whose kind of memory has been found.
    pub fn add_in(&mut self, array: &Array, memory: Memory, is_written: bool) -> PyResult<()> {
        if array.layout.bytes() == 0 || memory == Memory::File {
            return Ok(());
        }
        array.check_reach(memory)?;
        match memory == Memory::Pageable && array.is_on_gpu {
            true => self.add_stream(&array.stream, memory),
            false => self.add_span(array.addresses(), memory, &array.stream, is_written),
        }
        Ok(())
    }

    /// For addresses in that kind of memory, whose framework works on `stream`.
    #[inline]
    pub fn add_span(
        &mut self,
        span: Range<usize>,
        memory: Memory,
        stream: &ArrayStream,
        is_written: bool,
    ) {
        match memory {
            Memory::Pageable => return self.spans.pageable.add(span, is_written),
            Memory::Pinned | Memory::Managed(_) => self.spans.shared.add(span, is_written),
            _ => {}
        }
        self.add_stream(stream, memory);
    }

    fn add_stream(&mut self, stream: &ArrayStream, memory: Memory) {
        if !(self.streams.iter()).any(|(known, kind)| *kind == memory && known == stream) {
            self.streams.push((stream.clone(), memory));
        }
    }

    fn gpu(&self) -> Option<u32> {
        self.streams.iter().find_map(|(_, memory)| memory.gpu())
    }
}

/// The streams and the earlier copies that one copy is ordered with.
#[derive(Default)]
pub struct StreamOrder {
    /// The copy runs on the first, after the earlier work of all and before their later work.
    lanes: SmallVec<[Lane; 2]>,
    /// The streams that the arrays name themselves. The copy comes after their earlier work.
    earlier: SmallVec<[Lane; 2]>,
    /// Those of `earlier` whose later work waits for the copy, as the CUDA array interface demands.
    later: Vec<Lane>,
    pub events: Vec<LaneEvent>,
}

impl StreamOrder {
    /// A blocking copy in pageable memory has no lane.
    pub fn of(
        py: Python<'_>,
        footprint: &Footprint,
        choice: Option<&StreamChoice>,
        needs_lane: bool,
    ) -> PyResult<StreamOrder> {
        let mut order = StreamOrder::default();
        let chosen = choice.map(|choice| choice.lane(py, footprint.gpu()));
        order.lanes.extend(chosen.transpose()?.flatten());
        let is_chosen = !order.lanes.is_empty();
        let mut first_gpu = None;
        for (stream, memory) in &footprint.streams {
            if let ArrayStream::Named(lane) | ArrayStream::Handover(lane) = stream {
                order.earlier.push(lane.clone());
            }
            if is_chosen && let ArrayStream::Named(lane) = stream {
                order.later.push(lane.clone());
            }
            if !is_chosen {
                let gpu = memory.gpu().or(footprint.gpu());
                let gpu = gpu.map_or_else(stream::gpu_in_use, Ok)?;
                order.add_current(py, stream, gpu)?;
                first_gpu.get_or_insert(gpu);
            }
        }
        if order.lanes.is_empty() {
            match first_gpu {
                Some(gpu) => order.lanes.push(stream::borrow(py, gpu, 0, None)?),
                None if needs_lane => order.lanes.push(stream::host(py)?),
                None => {}
            }
        }
        if !footprint.spans.pageable.is_empty() {
            let queued_on = order.lanes.first().filter(|_| needs_lane);
            order.events = flights::conflicting(&footprint.spans.pageable, queued_on);
        }
        Ok(order)
    }

    pub fn of_array(py: Python<'_>, array: &Array) -> PyResult<StreamOrder> {
        array.check_backing(py)?;
        let mut footprint = Footprint::default();
        footprint.add(array, false)?;
        let needs_lane = !footprint.streams.is_empty() || array.layout.bytes() == 0;
        StreamOrder::of(py, &footprint, None, needs_lane)
    }

    /// For memory that any framework may be using.
    pub fn of_memory(py: Python<'_>, memory: Memory) -> PyResult<StreamOrder> {
        let mut footprint = Footprint::default();
        if memory != Memory::Pageable {
            footprint.streams.push((ArrayStream::Unknown, memory));
        }
        StreamOrder::of(py, &footprint, None, true)
    }

    /// For a blocking copy whose only arrays with a stream are PyTorch's on `gpu`.
    pub fn of_tensors_on(py: Python<'_>, gpu: u32) -> PyResult<StreamOrder> {
        let mut order = StreamOrder::default();
        order.add_current(py, &ArrayStream::Torch, gpu)?;
        Ok(order)
    }

    fn add_current(&mut self, py: Python<'_>, stream: &ArrayStream, gpu: u32) -> PyResult<()> {
        let mut streams: SmallVec<[_; 2]> = SmallVec::new();
        match stream {
            ArrayStream::Torch => streams.push((torch::current_stream(py, gpu)?, None)),
            ArrayStream::Cupy => streams.push(cupy::current_stream(py, gpu)?),
            ArrayStream::Exchange(exchange) => {
                streams.push((exchange.current_stream(py, gpu)?, None))
            }
            ArrayStream::Named(lane) => self.add(lane.clone()),
            ArrayStream::Unknown | ArrayStream::Handover(_) => {
                streams.push((torch::current_stream(py, gpu)?, None));
                streams.push(cupy::current_stream(py, gpu)?);
                // A framework that is merely imported must not tie the copy to the default stream.
                streams.retain(|(handle, _)| *handle > 1);
            }
        }
        for (handle, owner) in streams {
            self.add(stream::borrow(py, gpu, handle, owner)?);
        }
        Ok(())
    }

    fn add(&mut self, lane: Lane) {
        if !self.lanes.contains(&lane) {
            self.lanes.push(lane);
        }
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// The lane that the copy runs on. The order must have been made with `needs_lane`.
    pub fn main(&self) -> &Lane {
        &self.lanes[0]
    }

    /// Makes a lane that is capturing a graph the main one, if there is any.
    pub fn prefer_capturing(&mut self) {
        if self.lanes.len() > 1
            && let Some(at) = self.lanes.iter().position(Lane::is_capturing)
        {
            self.lanes.swap(0, at);
        }
    }

    /// Waits for all that comes first, unless a signal's handler raises.
    pub fn wait(&self) -> PyResult<()> {
        for lane in self.lanes.iter().chain(&self.earlier) {
            if !lane.is_clear()? {
                waiting::for_success(&lane.stream.record().or_raise()?)?;
            }
        }
        (self.events.iter()).try_for_each(|end| waiting::for_success(&end.event))
    }

    /// Makes `target` wait for all that comes first. A graph cannot wait for work outside it.
    pub fn precede(&self, target: &Lane) -> PyResult<()> {
        let mut others = self
            .lanes
            .iter()
            .chain(&self.earlier)
            .filter(|lane| *lane != target)
            .peekable();
        if (others.peek().is_none() && self.events.is_empty()) || target.is_capturing() {
            return Ok(());
        }
        others.try_for_each(|lane| target.follow(lane))?;
        match self.events.is_empty() {
            true => Ok(()),
            false => target.come_after(&self.events),
        }
    }

    /// Puts a copy in this order on the main lane, or in the graph that the lane is capturing. The
    /// outer error comes before any write. After the inner one, some groups of the copy may have
    /// run, but nothing runs on.
    ///
    /// # Safety
    /// The copy's memory outlasts it. In a graph, that and the guard outlast every replay.
    pub unsafe fn submit(
        &self,
        plan: &Plan,
        transfer: &mut Transfer<'_>,
    ) -> PyResult<PyResult<Submitted>> {
        let main = self.main();
        if !self.events.iter().all(|end| end.event.is_done()) && main.is_capturing() {
            let message = "a graph cannot wait for a copy outside it; wait for that one before the \
                           capture begins";
            return Err(PyRuntimeError::new_err(message));
        }
        self.precede(main)?;
        // SAFETY: as the caller promises.
        let outcome = match unsafe { main.stream.enqueue_or_capture(plan, transfer, true) } {
            Ok(Submitted::Queued(groups)) => (groups.last())
                .map_or(Ok(()), |end| self.succeed(end))
                .map(|()| Submitted::Queued(groups)),
            Err(refusal) if main.is_capturing() => return Err(exception(refusal)),
            outcome => outcome.or_raise(),
        };
        Ok(outcome.inspect_err(|_| drop(main.stream.synchronize())))
    }

    /// Makes the later work of the other lanes wait for `end`.
    pub fn succeed(&self, end: &Event) -> PyResult<()> {
        let mut others = (self.lanes.iter().chain(&self.later)).filter(|lane| *lane != self.main());
        others.try_for_each(|lane| lane.stream.after(end).map(drop).or_raise())
    }
}

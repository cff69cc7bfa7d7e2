//! The library's mirrored array, with a last axis for the bytes of an element.
//!
//! Python has no borrows to say when an access ends. So the end of a device access is marked on its
//! stream when the next access begins, and memory is never replaced while an array points into it.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use restride::{Buffer, Device, HostRead, Memory, Mirrored, Strided};

use crate::array::{Array, Owner, RawArray};
use crate::element::Element;
use crate::error::{OrRaise, unlocked};
use crate::flights;
use crate::import::{self, Hold};
use crate::integer::{Count, Many, counts};
use crate::order::{Home, Order};
use crate::stream::{self, Choice, DeviceChoice, Lane};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Read,
    Update,
    Overwrite,
}

/// An access from the device, behind which the program may still be queuing work.
struct OpenAccess {
    lane: Lane,
    window: Vec<Range<usize>>,
    mode: Mode,
}

struct State {
    mirrored: Mirrored<u8>,
    open: Vec<OpenAccess>,
    /// Accesses that have ended, for a thread with the interpreter lock to drop.
    closed: Vec<OpenAccess>,
}

struct Shared {
    /// Locked only without the interpreter lock.
    state: Mutex<State>,
    _adopted: Owner,
}

/// The owner of the arrays that accesses give.
#[pyclass(frozen, module = "restride._native")]
struct Loan {
    _shared: Arc<Shared>,
}

/// The first byte of a window, and its layout.
type Located = (usize, Strided);

impl State {
    /// Marks the end of the open accesses that stand in the way of one in `mode`.
    fn close_before(&mut self, mode: Mode) -> restride::Result<()> {
        let first = self.closed.len();
        let ends = |open: &mut OpenAccess| mode != Mode::Read || open.mode != Mode::Read;
        self.closed.extend(self.open.extract_if(.., ends));
        (self.closed[first..].iter())
            .try_for_each(|open| on_device(&mut self.mirrored, open).map(drop))
    }

    fn wait(&mut self) -> restride::Result<()> {
        self.close_before(Mode::Update).and(self.mirrored.wait())
    }

    fn on_host(&mut self, window: &[Range<usize>], mode: Mode) -> restride::Result<Located> {
        let locate = |access: &HostRead<'_, u8>| {
            let first = access.get(&vec![0; window.len()]);
            let address = first.map_or(0, |byte| std::ptr::from_ref(byte).expose_provenance());
            (address, access.layout().clone())
        };
        self.close_before(mode)?;
        Ok(match mode {
            Mode::Read => locate(&self.mirrored.read_on_host(window)?),
            Mode::Update => locate(&*self.mirrored.update_on_host(window)?),
            Mode::Overwrite => locate(&*self.mirrored.overwrite_on_host(window)?),
        })
    }

    fn open(&mut self, access: OpenAccess) -> restride::Result<Located> {
        let located = on_device(&mut self.mirrored, &access);
        // Work is ordered for each side as a whole, so one window for each stream is enough.
        let is_known = |open: &OpenAccess| {
            open.lane == access.lane && !open.window.iter().any(Range::is_empty)
        };
        match located.is_err() || self.open.iter().any(is_known) {
            true => self.closed.push(access),
            false => self.open.push(access),
        }
        located
    }
}

/// Makes the access, and notes that the work so far on its stream may be using the window.
fn on_device(mirrored: &mut Mirrored<u8>, access: &OpenAccess) -> restride::Result<Located> {
    let (stream, window) = (access.lane.stream, &access.window[..]);
    let mut write = match access.mode {
        Mode::Read => {
            let read = mirrored.read_on_device(stream, window)?;
            return read.with_ptr(|first| (first.expose_provenance(), read.layout().clone()));
        }
        Mode::Update => mirrored.update_on_device(stream, window)?,
        Mode::Overwrite => mirrored.overwrite_on_device(stream, window)?,
    };
    let address = write.with_mut_ptr(|first| first.expose_provenance())?;
    Ok((address, write.layout().clone()))
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The adopted array must outlast the work on it. There is nobody to tell of an error.
        let state = self.state.get_mut();
        Python::try_attach(|py| py.detach(|| drop(state.wait())));
    }
}

/// What `restride.Mirrored` is built on.
#[pyclass(frozen, module = "restride._native")]
pub struct RawMirrored {
    shared: Arc<Shared>,
    element: Arc<Element>,
    /// The addresses on the host's side that the program has been given, and so may copy through.
    lent_on_host: Mutex<Range<usize>>,
    /// The number of its GPU, or None for the host.
    #[pyo3(get)]
    device: Option<u32>,
}

impl RawMirrored {
    fn with_state<T: Send>(
        &self,
        py: Python<'_>,
        action: impl Send + FnOnce(&mut State) -> restride::Result<T>,
    ) -> PyResult<T> {
        let (outcome, _closed) = unlocked(py, || {
            let mut state = self.shared.state.lock();
            Ok((action(&mut state), std::mem::take(&mut state.closed)))
        })?;
        outcome.or_raise()
    }

    /// The library does not know of the package's asynchronous copies through a host access.
    fn wait_for_copies(&self, py: Python<'_>, mode: Mode) {
        let span = self.lent_on_host.lock().clone();
        flights::wait_for_span(py, span, mode != Mode::Read);
    }

    fn lend_on_host(&self, span: Range<usize>) {
        let mut lent = self.lent_on_host.lock();
        if lent.is_empty() {
            *lent = span;
        } else if !span.is_empty() {
            *lent = lent.start.min(span.start)..lent.end.max(span.end);
        }
    }

    fn lanes(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<Lane>> {
        match Choice::of(stream)?.zip(self.device) {
            Some((choice, gpu)) => Ok(choice.lane(py, Some(gpu))?.into_iter().collect()),
            None => {
                let memory = self.device.map_or(Memory::Pageable, Memory::Device);
                Ok(Order::of_memory(py, memory)?.lanes().to_vec())
            }
        }
    }

    /// Runs `change`, which may free memory, unless an array points into that.
    fn change_memory(
        &self,
        py: Python<'_>,
        change: impl Send + FnOnce(&mut Mirrored<u8>) -> restride::Result<()>,
    ) -> PyResult<()> {
        self.wait_for_copies(py, Mode::Overwrite);
        // An access takes its loan before the lock, so under the lock none is missed.
        let loans = self.with_state(py, |state| {
            let loans = Arc::strong_count(&self.shared) - 1;
            if loans == 0 {
                state.close_before(Mode::Overwrite)?;
                change(&mut state.mirrored)?;
            }
            Ok(loans)
        })?;
        match loans {
            0 => Ok(()),
            loans => Err(PyBufferError::new_err(format!(
                "the memory cannot change while arrays from {loans} earlier accesses are alive"
            ))),
        }
    }
}

#[pymethods]
impl RawMirrored {
    #[new]
    fn new(array: &Bound<'_, PyAny>, device: DeviceChoice) -> PyResult<RawMirrored> {
        let py = array.py();
        let array = import::array(array, Hold::Lasting)?;
        if array.is_read_only {
            return Err(PyValueError::new_err(
                "a read-only array cannot be mirrored",
            ));
        }
        let (mut order, mut shape) = (array.dense_order()?, array.layout.shape().to_vec());
        order.push(shape.len());
        shape.push(array.element.size);
        let gpu = match (device, stream::gpu_of(array.memory()?)) {
            (DeviceChoice::Current, Some(gpu)) => Some(gpu),
            _ => device.gpu(py)?,
        };
        array.wait_for_framework(py)?;
        let adopt = || {
            let device = gpu.map_or(Ok(Device::host()), Device::gpu)?;
            // SAFETY: earlier work has ended, and `Shared` waits for ours before it drops the owner.
            let bytes = unsafe { Buffer::from_raw_parts(array.pointer(), array.layout.bytes()) }?;
            Mirrored::adopt_in_order(&device, bytes, &shape, &order)
        };
        let state = State {
            mirrored: unlocked(py, || adopt().or_raise())?,
            open: Vec::new(),
            closed: Vec::new(),
        };
        Ok(RawMirrored {
            lent_on_host: Mutex::new(array.addresses()),
            shared: Arc::new(Shared {
                state: Mutex::new(state),
                _adopted: array.owner,
            }),
            element: array.element,
            device: gpu,
        })
    }

    /// `mode` is "read", "update" or "overwrite", and `window` has a start and a stop for each axis.
    fn access(
        &self,
        py: Python<'_>,
        is_on_device: bool,
        mode: &str,
        window: Vec<(usize, usize)>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<RawArray> {
        let mode = match mode {
            "read" => Mode::Read,
            "update" => Mode::Update,
            _ => Mode::Overwrite,
        };
        let bytes = (0, self.element.size);
        let window: Vec<_> = window
            .into_iter()
            .chain([bytes])
            .map(|(start, stop)| start..stop)
            .collect();
        let lanes = if is_on_device {
            self.lanes(py, stream)?
        } else {
            Vec::new()
        };
        self.wait_for_copies(py, mode);
        let loan = Loan {
            _shared: self.shared.clone(),
        };
        let (address, layout) = self.with_state(py, |state| {
            let Some((last, others)) = lanes.split_last() else {
                return state.on_host(&window, mode);
            };
            state.close_before(mode)?;
            let mut open = |lane: &Lane| {
                state.open(OpenAccess {
                    lane: lane.clone(),
                    window: window.clone(),
                    mode,
                })
            };
            others.iter().try_for_each(|lane| open(lane).map(drop))?;
            open(last)
        })?;
        let rank = window.len() - 1;
        let (shape, strides) = (&layout.shape()[..rank], &layout.strides()[..rank]);
        let (owner, element) = (Py::new(py, loan)?.into_any(), self.element.clone());
        let on_gpu = lanes.into_iter().next().filter(|_| self.device.is_some());
        let array = Array {
            is_read_only: mode == Mode::Read,
            is_on_gpu: on_gpu.is_some(),
            home: on_gpu.map_or(Home::Unknown, Home::Stream),
            ..Array::new(owner, address, element, shape, Some(strides))?
        };
        if !is_on_device {
            self.lend_on_host(array.addresses());
        }
        Ok(RawArray(array))
    }

    fn resize(
        &self,
        py: Python<'_>,
        is_on_device: bool,
        shape: Many<Count>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let shape = [counts(shape), vec![self.element.size]].concat();
        let lanes = if is_on_device {
            self.lanes(py, stream)?
        } else {
            Vec::new()
        };
        self.change_memory(py, |mirrored| match lanes.first() {
            Some(lane) => mirrored.replace_on_device(lane.stream, &shape).map(drop),
            None => mirrored.replace_on_host(&shape).map(drop),
        })?;
        *self.lent_on_host.lock() = 0..0;
        Ok(())
    }

    /// With an order, also lays the device's side out anew.
    fn release_device(&self, py: Python<'_>, order: Option<Many<Count>>) -> PyResult<()> {
        self.change_memory(py, |mirrored| match order.map(counts) {
            Some(order) => mirrored.set_device_order(&[&order[..], &[order.len()]].concat()),
            None => mirrored.release_device(),
        })
    }

    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        self.wait_for_copies(py, Mode::Update);
        self.with_state(py, State::wait)
    }

    fn traffic(&self, py: Python<'_>) -> PyResult<[u64; 5]> {
        let moved = self.with_state(py, |state| Ok(state.mirrored.traffic()))?;
        Ok([
            moved.uploads,
            moved.uploaded_bytes,
            moved.downloads,
            moved.downloaded_bytes,
            moved.prefetches,
        ])
    }
}

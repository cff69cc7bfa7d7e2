//! Pinning an array where it is.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use restride::{Error, Memory, PinnedRange};

use crate::allocation::memory_named;
use crate::array::Owner;
use crate::error::{exception, unlocked};
use crate::flights;
use crate::import::{self, Hold};
use crate::stream::{self, DeviceChoice};

static EPOCH: AtomicU64 = AtomicU64::new(0);

/// Changes whenever what a plan knows about kinds of memory may have become untrue.
pub fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

pub fn end_epoch() {
    EPOCH.fetch_add(1, Relaxed);
}

/// Keeps an array pinned until `unpin`, the end of a `with` block, or its own end.
///
///     >>> pinned = restride.pin(numpy.zeros(1 << 16))
///     >>> pinned.unpin()
#[pyclass(frozen, module = "restride")]
pub struct Pin(Mutex<Option<(PinnedRange, Owner)>>);

/// Pins the memory of a host array, from its lowest byte to its highest, while the result lives.
///
/// It first waits for the copies in flight. Pinning is slow, so it pays for an array that is copied
/// many times. It does nothing to memory that is already pinned, or if there is no GPU. The driver
/// refuses memory that is partly pinned, is mapped read-only, or is shared with a file on disk.
///
///     >>> frame = numpy.zeros((1080, 1920), "uint8")
///     >>> with restride.pin(frame):
///     ...     restride.copy(restride.empty(frame.shape, frame.dtype), frame)
#[pyfunction]
pub fn pin(array: &Bound<'_, PyAny>) -> PyResult<Pin> {
    let py = array.py();
    let array = import::array(array, Hold::Lasting)?;
    if let Some(gpu) = stream::gpu_of(array.memory()?) {
        let message = format!("only host memory can be pinned, but the array is on GPU {gpu}");
        return Err(PyValueError::new_err(message));
    }
    if memory_named(py, "pinned", DeviceChoice::Current)? != Memory::Pinned {
        return Ok(Pin(Mutex::default()));
    }
    // Once it is pinned, nothing orders a copy behind those that took it for pageable.
    flights::wait_for_all(py);
    // SAFETY: the owner outlives the range. Before that ends, copies in flight are waited for and
    // plans are told.
    let range = unlocked(py, || unsafe {
        PinnedRange::from_raw_parts(array.pointer(), array.addresses().len()).map_err(refusal)
    })?;
    end_epoch();
    Ok(Pin(Mutex::new(Some((range, array.owner)))))
}

/// Says what the driver's codes mean here.
fn refusal(error: Error) -> PyErr {
    const INVALID_VALUE: i32 = 1;
    const ALREADY_REGISTERED: i32 = 712;
    let reason = match &error {
        Error::Cuda(error) if error.code() == Some(ALREADY_REGISTERED) => {
            "part of it is already pinned"
        }
        Error::Cuda(error) if error.code() == Some(INVALID_VALUE) => {
            "it may be read-only, a shared mapping of a file, or partly pinned"
        }
        _ => return exception(error),
    };
    PyValueError::new_err(format!("cannot pin the array's memory: {reason}; {error}"))
}

#[pymethods]
impl Pin {
    /// Waits for the copies in flight, and unpins. This may wait for all work on the GPU.
    fn unpin(&self, py: Python<'_>) {
        let pinned = self.0.lock().take();
        if let Some((range, _owner)) = pinned {
            flights::wait_for_all(py);
            py.detach(|| drop(range));
            end_epoch();
        }
    }

    fn __enter__(this: Bound<'_, Pin>) -> Bound<'_, Pin> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        self.unpin(py);
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        Python::try_attach(|py| self.unpin(py));
    }
}

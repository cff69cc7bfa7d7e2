//! The new files of `save` and `save_async`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use restride::{File, Order};
use restride_formats::{Dtype, Output};

use crate::error::{OrRaise, unlocked};
use crate::event::PyEvent;
use crate::file_array::RawFileArray;
use crate::frameworks::Hold;
use crate::integer::{Count, Many, counts};
use crate::operation::Operation;
use crate::request::Request;
use crate::spans::HostSpans;
use crate::stream;
use crate::view::Operand;

/// None once it has been committed or discarded.
#[pyclass(frozen, module = "restride._native")]
pub struct RawOutput(Mutex<Option<Output>>);

impl RawOutput {
    fn take(&self) -> PyResult<Output> {
        (self.0.lock().take()).ok_or_else(|| PyValueError::new_err("the output is closed"))
    }
}

fn commit(output: Output, flush: bool) -> restride::Result<()> {
    (output.files().iter().filter(|_| flush)).try_for_each(File::flush)?;
    output.commit()
}

#[pymethods]
impl RawOutput {
    /// Each entry is a name, a dtype as files spell it, and a shape. Only "safetensors" takes several.
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        format: &str,
        entries: Many<(String, String, Many<Count>)>,
        metadata: BTreeMap<String, String>,
        max_shard_bytes: Option<Count>,
    ) -> PyResult<RawOutput> {
        let read = |(name, dtype, shape): (_, String, _)| Ok((name, dtype.parse()?, counts(shape)));
        let entries: restride::Result<Vec<(String, Dtype, _)>> =
            entries.0.into_iter().map(read).collect();
        let (entries, most) = (entries.or_raise()?, max_shard_bytes.map(|bytes| bytes.0));
        let create = || match (format, &entries[..]) {
            ("npy", [(_, dtype, shape)]) => Output::npy(path, dtype.clone(), shape, Order::C),
            ("raw", [(_, dtype, shape)]) => Output::raw(path, dtype.clone(), shape, Order::C),
            _ => {
                let arrays = entries.iter().map(|it| (&*it.0, it.1.clone(), &it.2[..]));
                Output::checkpoint(path, arrays, &metadata, most)
            }
        };
        let output = unlocked(py, || create().or_raise())?;
        Ok(RawOutput(Mutex::new(Some(output))))
    }

    /// The destination of each entry.
    fn arrays(&self, py: Python<'_>) -> PyResult<Vec<RawFileArray>> {
        let arrays = self.0.lock().as_ref().map(|it| it.arrays().to_vec());
        let writable = |array| RawFileArray::of(py, array, false);
        arrays.iter().flatten().map(writable).collect()
    }

    fn commit(&self, py: Python<'_>, flush: bool) -> PyResult<()> {
        let output = self.take()?;
        unlocked(py, || commit(output, flush).or_raise())
    }

    /// Copies `pairs` and then commits, on a thread. Nothing else may use the sources.
    fn commit_after(&self, pairs: &Bound<'_, PyAny>, flush: bool) -> PyResult<PyEvent> {
        let (py, operation) = (pairs.py(), Operation::new(None, true)?);
        let request = Request::many(pairs, None, operation, [None; 2], Hold::Brief, Operand::of)?;
        let (lane, owners, output) = (stream::saving(py)?, request.owners()?, self.take()?);
        // SAFETY: the flight below keeps the owners, and no other work is queued on the arrays.
        let mut transfer = unsafe { request.transfer() }?;
        let save = move || transfer.run().and_then(|()| commit(output, flush));
        let end = lane.stream.call(save).or_raise()?;
        Ok(PyEvent::in_flight(
            py,
            vec![end],
            lane,
            HostSpans::default(),
            (owners, None),
        ))
    }

    /// Deletes the files, unless they have been committed or handed to a thread.
    fn discard(&self, py: Python<'_>) {
        let output = self.0.lock().take();
        py.detach(|| drop(output));
    }
}

/// Waits for every `save_async`, and raises the error of one that nobody has waited for.
#[pyfunction]
pub fn finish_saves(py: Python<'_>) -> PyResult<()> {
    let end = stream::saving(py)?.stream.record().or_raise()?;
    unlocked(py, || crate::waiting::for_success(&end))
}

//! Reads other frameworks' arrays. The way in is chosen once for each type.

mod cupy;
mod dlpack;
mod exchange;
mod numpy;
mod torch;

use pyo3::exceptions::PyBufferError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};

pub use self::exchange::Exchange;
pub use self::torch::resolve_lazy_signs;
pub use self::{cupy::current_stream as cupy_stream, torch::current_stream as torch_stream};
use crate::array::{Array, RawArray};
use crate::error::wrong_type;

const MOST_CACHED_TYPES: usize = 256;

/// How long an array is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// Until the call returns.
    Brief,
    Lasting,
}

#[pyclass(frozen, module = "restride._native")]
#[derive(Clone, Copy)]
struct Reader(Way);

#[derive(Clone, Copy)]
enum Way {
    Own,
    Numpy,
    Cupy,
    Torch(Option<Exchange>),
    Exchange(Exchange),
    /// Its protocols are tried in turn.
    Other,
}

pub fn array(object: &Bound<'_, PyAny>, hold: Hold) -> PyResult<Array> {
    match way_of(&object.get_type())? {
        Way::Own => Ok(object.cast::<RawArray>()?.get().0.clone()),
        Way::Numpy => numpy::read(object),
        Way::Cupy => cupy::read(object),
        Way::Torch(exchange) => torch::read(object, exchange, hold),
        Way::Exchange(exchange) => exchange.read_owning(object),
        Way::Other => by_protocol(object, hold),
    }
}

fn by_protocol(object: &Bound<'_, PyAny>, hold: Hold) -> PyResult<Array> {
    let py = object.py();
    let has_dlpack = object.hasattr("__dlpack__")? && object.hasattr("__dlpack_device__")?;
    let refusal = match has_dlpack.then(|| dlpack::read(object)) {
        // DLPack has no words for some arrays that the other protocols can describe.
        Some(Err(error)) if error.is_instance_of::<PyBufferError>(py) => error,
        Some(outcome) => return outcome,
        None => wrong_type(
            object,
            "an array with DLPack, an array interface or the buffer protocol",
        ),
    };
    let described = protocols(py)?.call_method1("describe", (object,))?;
    match described.is_none() {
        true => Err(refusal),
        false => array(&described, hold),
    }
}

fn way_of(class: &Bound<'_, PyType>) -> PyResult<Way> {
    static CACHE: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = class.py();
    let cache = CACHE.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
    if let Some(reader) = cache.get_item(class)? {
        return Ok(reader.cast::<Reader>()?.get().0);
    }
    let framework: Option<String> = protocols(py)?
        .call_method1("framework_of", (class,))?
        .extract()?;
    let way = match framework.as_deref() {
        Some("restride") => Way::Own,
        Some("numpy") => Way::Numpy,
        Some("cupy") => Way::Cupy,
        Some("torch") => Way::Torch(Exchange::of(class)?),
        _ => Exchange::of(class)?.map_or(Way::Other, Way::Exchange),
    };
    if cache.len() >= MOST_CACHED_TYPES {
        cache.clear();
    }
    cache.set_item(class, Reader(way))?;
    Ok(way)
}

fn protocols(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let import = || py.import("restride._protocols").map(Bound::unbind);
    Ok(MODULE.get_or_try_init(py, import)?.bind(py))
}

/// A module, if the program has imported it.
fn imported<'py>(name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = name.py();
    let modules = MODULES.get_or_try_init(py, || {
        let modules = py.import("sys")?.getattr(intern!(py, "modules"))?;
        PyResult::Ok(modules.cast_into::<PyDict>()?.unbind())
    })?;
    let module = modules.bind(py).get_item(name)?;
    Ok(module.filter(|module| !module.is_none()))
}

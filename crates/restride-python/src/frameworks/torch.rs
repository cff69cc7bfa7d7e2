//! PyTorch's tensors, which say more than DLPack can.

use std::sync::{Arc, OnceLock};

use dlpark::ffi::DLDataTypeCode;
use pyo3::exceptions::{PyException, PyMemoryError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::plain_tensor::{self, PlainTensor};
use super::{Framework, Hold, dlpack};
use crate::array::{Array, ArrayStream};
use crate::backing::{Backing, TorchStorage};
use crate::dlpack::Exchange;
use crate::dtype;

pub fn read(tensor: &Bound<'_, PyAny>, exchange: Option<Exchange>, hold: Hold) -> PyResult<Array> {
    if !plain_tensor::has_learnt() {
        plain_tensor::learn_from(tensor)?;
    }
    let (mut array, storage) = match read_plain(tensor)? {
        Some(read) => read,
        None => read_by_methods(tensor, exchange)?,
    };
    // Assigning to `tensor.data` frees the storage while the tensor lives on.
    let owner = Arc::new(storage.object.clone_ref(tensor.py()));
    (array.owner, array.tensor) = (owner, Some(Arc::new(tensor.clone().unbind())));
    array.stream = ArrayStream::Torch;
    if array.layout.bytes() > 0 && hold == Hold::Lasting {
        array.backing = Some(Arc::new(Backing::Torch(storage)));
    }
    Ok(array)
}

/// None unless the tensor is plain and can be copied.
#[inline(always)]
fn read_plain(tensor: &Bound<'_, PyAny>) -> PyResult<Option<(Array, TorchStorage)>> {
    let Some(plain) = PlainTensor::of(tensor) else {
        return Ok(None);
    };
    let object = tensor.call_method0(intern!(tensor.py(), "untyped_storage"));
    let object = object
        .map_err(|cause| refusal(tensor.py(), cause))?
        .unbind();
    let Some(found) = plain.describe() else {
        return Ok(None);
    };
    let strides = found.strides_in_bytes();
    let (owner, element) = (tensor.clone().unbind(), found.element.clone());
    let mut array = Array::new(owner, found.address, element, found.shape, Some(&strides))?;
    array.is_on_gpu = found.gpu.is_some();
    let (start, len) = found.storage;
    Ok(Some((array, TorchStorage { object, start, len })))
}

fn read_by_methods(
    tensor: &Bound<'_, PyAny>,
    exchange: Option<Exchange>,
) -> PyResult<(Array, TorchStorage)> {
    let py = tensor.py();
    let array = match exchange {
        Some(exchange) => dlpack::read_borrowing(tensor, exchange),
        None => read_attributes(tensor),
    };
    let array = array.map_err(|cause| refusal(py, cause))?;
    let may_be_complex = array
        .element
        .dlpack
        .is_none_or(|dtype| dtype.code == DLDataTypeCode::COMPLEX);
    if has_lazy_sign(tensor, may_be_complex)? {
        return Err(PyValueError::new_err(
            "the tensor has its conjugate or negative bit set, so its memory does not hold its \
             values; to read them, use the copy that tensor.resolve_conj().resolve_neg() makes, \
             and to write them, use tensor.copy_()",
        ));
    }
    let storage = TorchStorage::of(tensor).map_err(|cause| refusal(py, cause))?;
    check_storage_holds(&storage, &array)?;
    Ok((array, storage))
}

/// A storage can be resized under its tensors, as sharded training does to free it.
fn check_storage_holds(storage: &TorchStorage, array: &Array) -> PyResult<()> {
    let needed = array.addresses().end.wrapping_sub(storage.start);
    match storage.len {
        _ if array.layout.bytes() == 0 => Ok(()),
        0 => Err(PyTypeError::new_err(
            "cannot copy this tensor: its storage has been freed",
        )),
        _ if storage.start == 0 => Err(PyTypeError::new_err(
            "cannot copy this tensor: it has no memory of its own",
        )),
        len if len < needed => Err(PyValueError::new_err(format!(
            "the tensor needs {needed} bytes of its storage, which has been shrunk to {len}"
        ))),
        _ => Ok(()),
    }
}

/// PyTorch has many exceptions for a tensor with no strided memory, some with pages of text.
fn refusal(py: Python<'_>, cause: PyErr) -> PyErr {
    if !cause.is_instance_of::<PyException>(py) || cause.is_instance_of::<PyMemoryError>(py) {
        return cause;
    }
    let message = cause.value(py).to_string();
    let reason = message.lines().next().unwrap_or_default();
    PyTypeError::new_err(format!("cannot copy this tensor: {reason}"))
}

/// For a PyTorch that has no C exchange. Its DLPack capsules lack several of its dtypes.
fn read_attributes(tensor: &Bound<'_, PyAny>) -> PyResult<Array> {
    let py = tensor.py();
    let is_on_gpu = tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()?;
    if !is_on_gpu && !tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
        let device = tensor.getattr("device")?;
        return Err(PyTypeError::new_err(format!("it is on {device}")));
    }
    let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
    let element = dtype::element_of(&tensor.getattr(intern!(py, "dtype"))?)?;
    let shape: Vec<usize> = tensor.getattr(intern!(py, "shape"))?.extract()?;
    let mut strides: Vec<isize> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
    for stride in &mut strides {
        *stride = stride.saturating_mul(element.size as isize);
    }
    let owner = tensor.clone().unbind();
    Ok(Array {
        is_on_gpu,
        ..Array::new(owner, address, element, &shape, Some(&strides))?
    })
}

/// Tells autograd that these tensors have been written, as `Tensor.copy_` does.
pub fn raise_versions<'a>(
    py: Python<'_>,
    tensors: impl IntoIterator<Item = &'a Py<PyAny>>,
) -> PyResult<()> {
    static RAISE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let mut tensors = tensors.into_iter().peekable();
    if tensors.peek().is_none() {
        return Ok(());
    }
    let list = pyo3::types::PyList::empty(py);
    tensors.try_for_each(|tensor| list.append(tensor))?;
    let raise_all = || {
        let raise = RAISE.get_or_try_init(py, || {
            let raise = super::protocols(py)?.call_method0("version_raiser");
            raise.map(Bound::unbind)
        })?;
        raise.call1(py, (&list,)).map(drop)
    };
    // A Ctrl-C during the copy is raised by the first Python code that runs afterwards, which may be
    // this. The bytes have been written all the same, so the counters must still rise.
    raise_all().inspect_err(|_| drop(raise_all()))?;
    match tracing_module(py)? {
        Some(module) => module.call_method0("warn_if_tracing").map(drop),
        None => Ok(()),
    }
}

/// The module that knows PyTorch's tracers, and quick tests of which one passes while any is at work.
static TRACERS: OnceLock<(Py<PyAny>, Vec<Py<PyAny>>)> = OnceLock::new();

/// `restride.torch` calls this when it is imported.
#[pyfunction]
pub fn watch_tracers(module: Py<PyAny>, signs: Vec<Py<PyAny>>) {
    TRACERS.get_or_init(|| (module, signs));
}

/// That module, if a tracer may be at work on this thread.
fn tracing_module(py: Python<'_>) -> PyResult<Option<&Bound<'_, PyAny>>> {
    if let Some((module, signs)) = TRACERS.get() {
        for sign in signs {
            if sign.bind(py).call0()?.is_truthy()? {
                return Ok(Some(module.bind(py)));
            }
        }
    }
    Ok(None)
}

/// If a tracer must see a copy into `dst`, the function that makes it with a registered operator.
pub fn traced_copy<'py>(dst: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    match tracing_module(dst.py())? {
        Some(module) if module.call_method1("is_traced", (dst,))?.is_truthy()? => {
            module.getattr("traced_copy").map(Some)
        }
        _ => Ok(None),
    }
}

fn has_lazy_sign(tensor: &Bound<'_, PyAny>, may_be_complex: bool) -> PyResult<bool> {
    let py = tensor.py();
    Ok(
        may_be_complex && tensor.call_method0(intern!(py, "is_conj"))?.is_truthy()?
            || tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?,
    )
}

/// For a tensor whose conjugate or negative bit is set, a new one that holds its values.
pub fn resolve_lazy_signs<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    if !matches!(
        super::framework_of(&object.get_type())?,
        Framework::Torch(_)
    ) || !has_lazy_sign(object, true)?
    {
        return Ok(None);
    }
    let resolved = object.call_method0("resolve_conj")?;
    resolved.call_method0("resolve_neg").map(Some)
}

/// The handle of PyTorch's current stream, which is never destroyed, or 0 if it has used no GPU.
pub fn current_stream(py: Python<'_>, gpu: u32) -> PyResult<usize> {
    static ON_GPU: OnceLock<Exchange> = OnceLock::new();
    if let Some(exchange) = ON_GPU.get() {
        return exchange.current_stream(py, gpu);
    }
    let Some(cuda) = super::imported(intern!(py, "torch.cuda"))? else {
        return Ok(0);
    };
    if !cuda
        .call_method0(intern!(py, "is_initialized"))?
        .is_truthy()?
    {
        return Ok(0);
    }
    let tensor = py.import("torch")?.getattr("Tensor")?;
    if let Framework::Torch(Some(exchange)) = super::framework_of(tensor.cast()?)? {
        return ON_GPU.get_or_init(|| exchange).current_stream(py, gpu);
    }
    let stream = cuda.call_method1("current_stream", (gpu,))?;
    stream.getattr("cuda_stream")?.extract()
}

//! The library's errors as the exceptions that NumPy's users expect.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{
    PyException, PyIndexError, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::PyString;
use restride::Error;

use crate::element::Element;
use crate::operation::op_name;
use crate::torch_hook::threads::beside_pool;

/// Gives a result of the library's an exception for its error.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    #[inline(always)]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(error.into()))
    }
}

pub fn exception(error: Error) -> PyErr {
    use Error::*;
    let message = error.to_string();
    match error {
        BadIndex { .. } | NothingToChoose { .. } | BadWindow { .. } => {
            PyIndexError::new_err(message)
        }
        // Python picks the subclass by the number, and prints that and the path by itself.
        Io {
            os_error: Some(number),
            action,
            path,
            reason,
            ..
        } => {
            let reason = reason.trim_end_matches(&format!(" (os error {number})"));
            PyOSError::new_err((
                number,
                format!("cannot {action}: {reason}"),
                path.into_os_string(),
            ))
        }
        Io { .. } => PyOSError::new_err(message),
        BadDtype { .. } => PyTypeError::new_err(message),
        OutOfMemory { .. } => PyMemoryError::new_err(message),
        Cuda(error) if error.is_out_of_memory() => PyMemoryError::new_err(message),
        NoSingleScalar { side, .. } => {
            PyTypeError::new_err(format!("the {side} must hold numbers of one type"))
        }
        BadReduction {
            reduction, scalar, ..
        } => PyTypeError::new_err(format!(
            "the op '{}' does not apply to {}",
            op_name(reduction).unwrap_or_default(),
            Element::name_of(scalar)
        )),
        BadConversion { dst, src, .. } => PyTypeError::new_err(format!(
            "cannot convert {} to {}: plain bytes are no numbers, and a complex number stays complex",
            Element::name_of(src),
            Element::name_of(dst)
        )),
        ScalarMismatch { dst, src, .. } => {
            let [dst, src] = [dst, src].map(|held| held.into_iter().map(Element::name_of));
            PyTypeError::new_err(format!(
                "the destination holds {}, but the source holds {}",
                Vec::from_iter(dst).join(" and "),
                Vec::from_iter(src).join(" and ")
            ))
        }
        ScalarsOutOfStep | UnknownSize { .. } => PyTypeError::new_err(message),
        StreamIsCapturing => PyRuntimeError::new_err(
            "the stream is capturing a graph, which can take an asynchronous copy but no wait",
        ),
        Cuda(_)
        | CannotCapture { .. }
        | NoThread { .. }
        | Panicked { .. }
        | File { .. }
        | ForeignContext { .. }
        | NotOnHost { .. } => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Says which argument a refusal is about.
pub fn about(py: Python<'_>, argument: impl std::fmt::Display, error: PyErr) -> PyErr {
    let class = error.get_type(py);
    match class.is(py.get_type::<PyTypeError>()) || class.is(py.get_type::<PyValueError>()) {
        true => PyErr::from_type(class, format!("{argument}: {}", error.value(py))),
        false => error,
    }
}

/// Says which pair of a batch an exception is about, and keeps its type and its traceback.
pub fn in_pair(position: usize, error: PyErr) -> PyErr {
    let place = format!("pair {position}");
    let name_place = |exception: &Bound<'_, PyAny>| {
        let given = exception.getattr("args")?;
        if let Ok((message,)) = given.extract::<(Bound<'_, PyString>,)>()
            && exception.str()?.to_str()? == message.to_str()?
        {
            exception.setattr("args", (format!("{place}: {message}"),))?;
        }
        if !exception.str()?.to_str()?.starts_with(&place) {
            // Its class makes the message from other data. Python prints notes since 3.11.
            exception.call_method1("add_note", (format!("in {place}"),))?;
        }
        PyResult::Ok(())
    };
    Python::attach(|py| {
        if error.is_instance_of::<PyException>(py) {
            drop(name_place(error.value(py)));
        }
    });
    error
}

/// Runs work of the library's without the interpreter lock, and clear of PyTorch's spinning threads.
pub fn unlocked<T: Send>(py: Python<'_>, work: impl Send + FnOnce() -> PyResult<T>) -> PyResult<T> {
    py.detach(|| catch_unwind(AssertUnwindSafe(|| beside_pool(work))))
        .unwrap_or_else(|_| {
            let message = "a bug in restride stopped the call; standard error has the details";
            Err(PyRuntimeError::new_err(message))
        })
}

/// For a destructor, which may run while an exception is on its way. Once the interpreter is gone,
/// `work` is left undone.
pub fn keeping_exception(work: impl FnOnce(Python<'_>)) {
    Python::try_attach(|py| {
        let unwinding = PyErr::take(py);
        work(py);
        unwinding.into_iter().for_each(|error| error.restore(py));
    });
}

pub fn wrong_type(object: &Bound<'_, PyAny>, expected: &str) -> PyErr {
    match object.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("expected {expected}, not {name}")),
        Err(error) => error,
    }
}

pub fn outside_buffer(span: Range<isize>, len: usize) -> PyErr {
    PyValueError::new_err(format!(
        "the view names bytes {span:?}, but its buffer has {len}"
    ))
}

/// A shape or strides as Python prints them.
pub fn as_tuple(numbers: &[impl ToString]) -> String {
    let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
    let comma = if numbers.len() == 1 { "," } else { "" };
    format!("({}{comma})", numbers.join(", "))
}

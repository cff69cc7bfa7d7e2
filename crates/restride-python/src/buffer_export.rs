//! A base class that exports the buffer of the `memoryview` that its `_buffer()` returns.
//!
//! The buffer functions joined the stable ABI in Python 3.11, so none is called. Only the slot is
//! used, which 3.10 has with the same number and meaning.

use std::ffi::{c_int, c_void};
use std::mem;
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;

const GET_BUFFER_SLOT: c_int = 1;

type GetBuffer = unsafe extern "C" fn(*mut ffi::PyObject, *mut Buffer, c_int) -> c_int;

/// The start of `Py_buffer`.
#[repr(C)]
struct Buffer {
    _data: *mut c_void,
    owner: *mut ffi::PyObject,
}

/// # Safety
/// Only Python calls it, as the slot of a live object.
unsafe extern "C" fn get_buffer(
    this: *mut ffi::PyObject,
    view: *mut Buffer,
    flags: c_int,
) -> c_int {
    // SAFETY: Python calls a slot with its lock held, a live object and a view to fill.
    let exporter = unsafe {
        (*view).owner = null_mut();
        let py = Python::assume_attached();
        let exporter = ffi::PyObject_CallMethod(this, c"_buffer".as_ptr(), null_mut());
        Bound::from_owned_ptr_or_opt(py, exporter)
    };
    // SAFETY: a memoryview has this slot. The view that it fills owns a reference to it, so it is
    // also the one that releases the view.
    exporter.map_or(-1, |exporter| unsafe {
        let slot = ffi::PyType_GetSlot(exporter.get_type_ptr(), GET_BUFFER_SLOT);
        mem::transmute::<*mut c_void, GetBuffer>(slot)(exporter.as_ptr(), view, flags)
    })
}

pub fn class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let slots = [
        (GET_BUFFER_SLOT, get_buffer as *mut c_void),
        (0, null_mut()),
    ];
    let mut slots = slots.map(|(slot, pfunc)| ffi::PyType_Slot { slot, pfunc });
    let mut spec = ffi::PyType_Spec {
        name: c"restride._native.BufferExporter".as_ptr(),
        basicsize: 0,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the name is static, and the rest is read during the call, which gives a new reference.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }
}

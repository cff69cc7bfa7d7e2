//! A quick look at a plain array: one of NumPy's or PyTorch's own class, with nothing unusual to it.
//!
//! A glance makes no Python object and refuses nothing. Where it fails, the array must be read in
//! full, which takes every kind of array and says what is wrong with the rest.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyList;
use restride::{HostArray, Scalar};
use smallvec::SmallVec;

use super::items::Items;
use super::numpy;
use super::plain_tensor::{self, PlainTensor};
use crate::backing::{NumpyHeader, numpy_class};
use crate::dtype;
use crate::element::Element;

const MOST_AXES: usize = 8;

/// A reader searches its dtypes one by one for each array, so it gives up at this many.
const MOST_DTYPES: usize = 32;

/// What was true of an array when it was looked at. Only holding it keeps its memory.
#[derive(Clone, Default)]
pub struct Glance {
    /// The address of its first element.
    pub address: usize,
    pub rank: usize,
    /// Entries past the rank mean nothing.
    pub shape: [usize; MOST_AXES],
    pub strides: [isize; MOST_AXES],
    /// Its dtype's position in [`Reader::elements`]. Arrays with the same one need no conversion.
    pub dtype: usize,
    element_size: usize,
    pub scalar: Option<Scalar>,
    pub is_record: bool,
    /// Whether its records have bytes that no field names.
    pub has_gaps: bool,
    pub is_read_only: bool,
    pub is_tensor: bool,
    /// Where the storage of a tensor starts.
    pub storage: usize,
    pub gpu: Option<u32>,
}

impl Glance {
    /// `strides` count in steps of `unit` bytes. None if there are too many axes.
    #[inline(always)]
    fn set_axes(&mut self, shape: &[usize], strides: &[isize], unit: isize) -> Option<()> {
        self.rank = Some(shape.len()).filter(|&rank| rank <= MOST_AXES)?;
        for (axis, (&len, &stride)) in shape.iter().zip(strides).enumerate() {
            (self.shape[axis], self.strides[axis]) = (len, stride.checked_mul(unit)?);
        }
        Some(())
    }

    /// Gives it this shape, as `numpy.broadcast_to` does. The shape is another glance's.
    pub fn broadcast_to(&mut self, shape: &[usize]) -> Option<()> {
        let added = shape.len().checked_sub(self.rank)?;
        let mut strides = [0; MOST_AXES];
        for (axis, &len) in self.shape().iter().enumerate() {
            if len == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if len != 1 {
                return None;
            }
        }
        (self.rank, self.strides) = (shape.len(), strides);
        self.shape[..shape.len()].copy_from_slice(shape);
        Some(())
    }

    #[inline(always)]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    #[inline(always)]
    pub fn array(&self) -> HostArray<'_> {
        HostArray {
            address: self.address,
            element_size: self.element_size,
            scalar: self.scalar,
            shape: self.shape(),
            strides: &self.strides[..self.rank],
        }
    }
}

/// An element, with the NumPy dtype that last stood for it, which is recognised by its address.
type KnownDtype<'py> = (Arc<Element>, Option<Bound<'py, PyAny>>);

/// Glances at the arrays of one call.
pub struct Reader<'py> {
    numpy_class: *mut ffi::PyTypeObject,
    dtypes: SmallVec<[KnownDtype<'py>; 2]>,
    /// Whether Python has run, so that a tensor which was seen before may have another storage now.
    pub has_run_python: bool,
    /// What that Python has raised.
    error: Option<PyErr>,
}

impl<'py> Reader<'py> {
    #[inline]
    pub fn new(py: Python<'py>) -> PyResult<Reader<'py>> {
        Ok(Reader {
            numpy_class: numpy_class(py)?,
            dtypes: SmallVec::new(),
            has_run_python: false,
            error: None,
        })
    }

    /// Notes that Python has run to give `outcome`, and keeps any error.
    fn after_python<T>(&mut self, outcome: PyResult<T>) -> Option<T> {
        self.has_run_python = true;
        outcome.map_err(|error| self.error = Some(error)).ok()
    }

    /// To be called after a glance has failed. A `TypeError` is a refusal, which reading the array in
    /// full will repeat, and an `AttributeError` comes from a PyTorch that is still being imported.
    /// Anything else may be from a signal's handler, as Ctrl-C and timeouts are, and would be lost.
    pub fn raise_unexpected_error(&mut self, py: Python<'_>) -> PyResult<()> {
        let is_expected = |error: &PyErr| {
            error.is_instance_of::<PyTypeError>(py) || error.is_instance_of::<PyAttributeError>(py)
        };
        let unexpected = self.error.take().filter(|error| !is_expected(error));
        unexpected.map_or(Ok(()), Err)
    }

    /// The dtypes that it has met, in the order of their numbers.
    pub fn elements(&self) -> impl Iterator<Item = &Arc<Element>> {
        self.dtypes.iter().map(|(element, _)| element)
    }

    /// Starts fetching what a glance at the object at `address` reads beside the object itself.
    ///
    /// # Safety
    /// The object is live.
    #[inline(always)]
    pub unsafe fn fetch_parts_of(&self, address: *mut ffi::PyObject) {
        // SAFETY: as the caller promises, and the struct is read only if it is an array.
        unsafe {
            if ffi::Py_TYPE(address) == self.numpy_class {
                fetch((*address.cast::<NumpyHeader>()).shape.cast());
            } else if let Some(implementation) = plain_tensor::implementation_of(address) {
                fetch(implementation.cast());
                fetch(implementation.cast::<u8>().wrapping_add(128));
            }
        }
    }

    /// Fills in `glance`, which a caller uses for one array after another.
    #[inline(always)]
    pub fn read(&mut self, object: &Bound<'py, PyAny>, glance: &mut Glance) -> Option<()> {
        if object.get_type_ptr() == self.numpy_class {
            return self.read_numpy(object, glance);
        }
        if !plain_tensor::has_learnt() {
            self.after_python(plain_tensor::learn_from(object))?;
        }
        self.read_tensor(&PlainTensor::of(object)?, glance)
    }

    #[inline(always)]
    fn read_numpy(&mut self, array: &Bound<'py, PyAny>, glance: &mut Glance) -> Option<()> {
        loop {
            // SAFETY: it is an array, and is described again after Python may have run.
            let found = unsafe { numpy::describe(array) };
            let is_it = |dtype: &Bound<'_, PyAny>| dtype.as_ptr() == found.dtype;
            let mut dtypes = self.dtypes.iter();
            let Some(number) = dtypes.position(|(_, dtype)| dtype.as_ref().is_some_and(is_it))
            else {
                // SAFETY: the array holds a reference to its dtype.
                self.meet_numpy_dtype(unsafe {
                    Bound::from_borrowed_ptr(array.py(), found.dtype)
                })?;
                continue;
            };
            self.set_dtype(glance, number);
            glance.set_axes(found.shape, found.strides, 1)?;
            (glance.address, glance.is_read_only) = (found.address, found.is_read_only);
            (glance.is_tensor, glance.gpu) = (false, None);
            return Some(());
        }
    }

    fn meet_numpy_dtype(&mut self, dtype: Bound<'py, PyAny>) -> Option<()> {
        let element = dtype::known_element_of(&dtype)
            .or_else(|| self.after_python(dtype::element_of(&dtype)))?;
        let number = self.number_of(&element)?;
        self.dtypes[number].1 = Some(dtype);
        Some(())
    }

    #[inline(always)]
    fn number_of(&mut self, element: &Arc<Element>) -> Option<usize> {
        let known = (self.dtypes.iter()).position(|(known, _)| Arc::ptr_eq(known, element));
        known.or_else(|| {
            (self.dtypes.len() < MOST_DTYPES).then(|| {
                self.dtypes.push((element.clone(), None));
                self.dtypes.len() - 1
            })
        })
    }

    #[inline(always)]
    fn set_dtype(&self, glance: &mut Glance, number: usize) {
        let (element, _) = &self.dtypes[number];
        (glance.dtype, glance.element_size, glance.scalar) = (number, element.size, element.scalar);
        (glance.is_record, glance.has_gaps) = (element.fields.is_some(), !element.has_no_gaps());
    }

    #[inline(always)]
    fn read_tensor(&mut self, tensor: &PlainTensor<'_, 'py>, glance: &mut Glance) -> Option<()> {
        let found = tensor.describe()?;
        let number = self.number_of(found.element)?;
        self.set_dtype(glance, number);
        glance.set_axes(found.shape, found.strides, found.element.size as isize)?;
        (glance.address, glance.is_read_only) = (found.address, false);
        (glance.is_tensor, glance.storage, glance.gpu) = (true, found.storage.0, found.gpu);
        Some(())
    }
}

/// Starts fetching the object at `address` into the cache.
#[inline(always)]
pub fn fetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
        _mm_prefetch::<_MM_HINT_T0>(address.wrapping_add(64).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Whether `object` is a plain tensor that requires gradients.
#[inline]
pub fn requires_gradients(object: &Bound<'_, PyAny>) -> bool {
    PlainTensor::of(object).is_some_and(|tensor| tensor.requires_gradients())
}

/// Sorts `objects` into lists. The plain arrays in a list are alike in their framework, dtype and
/// device, in being C-contiguous, and in requiring gradients. Any other object is alone in its list.
#[pyfunction]
pub fn sort_alike<'py>(objects: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyList>> {
    let py = objects.py();
    let (mut reader, mut glance) = (Reader::new(py)?, Glance::default());
    let (lists, mut by_key) = (PyList::empty(py), HashMap::new());
    let mut latest: Option<(_, Bound<'py, PyList>)> = None;
    let new_list = || {
        let list = PyList::empty(py);
        lists.append(&list).map(|()| list)
    };
    let objects = Items::List(objects);
    for (position, object) in (0..).map_while(|at| Some((at, objects.get(at)?))) {
        objects.fetch_after(position, &reader);
        if reader.read(&object, &mut glance).is_none() {
            reader.raise_unexpected_error(py)?;
            new_list()?.append(object)?;
            continue;
        }
        let is_contiguous = glance.array().contiguous_bytes().is_some();
        let facts = [glance.is_tensor, is_contiguous, requires_gradients(&object)];
        let key = (glance.dtype, glance.gpu, facts);
        let list = match latest.take().filter(|(latest, _)| *latest == key) {
            Some((_, list)) => list,
            None => match by_key.entry(key) {
                Entry::Occupied(known) => Bound::clone(known.get()),
                Entry::Vacant(place) => place.insert(new_list()?).clone(),
            },
        };
        list.append(object)?;
        latest = Some((key, list));
    }
    Ok(lists)
}

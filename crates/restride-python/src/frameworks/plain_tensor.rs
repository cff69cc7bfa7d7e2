//! Questions to a tensor or a parameter of PyTorch's own class, asked in C++ and not in Python.
//!
//! The Python object holds the C++ tensor right after its header. That is checked once, against the
//! address that a tensor gives for itself. If it does not hold, or if PyTorch lacks a function that is
//! needed, no tensor counts as plain, and all are asked through their methods.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use crate::dlpack::Exchange;
use crate::element::Element;
use crate::torch_hook::libtorch::{Getter, Handle, Implementation, Libtorch};
use crate::torch_hook::tensor::{HeldStorage, Tensor};

/// `THPVariable`, as far as it matters here.
#[repr(C)]
struct TensorObject {
    _object: ffi::PyObject,
    /// An `at::Tensor`, which is a pointer to its implementation.
    tensor: Handle,
}

/// What it takes to ask plain tensors.
struct Access {
    /// `Tensor` and `Parameter`.
    classes: [Py<PyType>; 2],
    exchange: Option<Exchange>,
    libtorch: &'static Libtorch,
    implementation: Implementation,
    /// By PyTorch's number for the dtype, which it keeps in a byte.
    elements: [Option<&'static Arc<Element>>; 256],
}

static ACCESS: OnceLock<Option<Access>> = OnceLock::new();

/// Whether [`learn_from`] has met a tensor. Until then, none counts as plain.
#[inline(always)]
pub fn has_learnt() -> bool {
    ACCESS.get().is_some()
}

/// Finds out how to ask plain tensors, if `object` is one. An error, as from a PyTorch that is still
/// being imported, leaves the question open.
#[cold]
pub fn learn_from(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let (py, name) = (object.py(), object.get_type().name()?);
    // Looking into the module would load a PyTorch that has been imported lazily.
    if name != "Tensor" && name != "Parameter" {
        return Ok(());
    }
    let Some(torch) = super::imported(intern!(py, "torch"))? else {
        return Ok(());
    };
    let tensor = torch.getattr(intern!(py, "Tensor"))?;
    let parameter = (torch.getattr(intern!(py, "nn"))?).getattr(intern!(py, "Parameter"))?;
    let classes = [tensor.cast_into::<PyType>()?, parameter.cast_into()?];
    if !classes.iter().any(|class| object.get_type().is(class)) {
        return Ok(());
    }
    let size: usize = classes[0].getattr("__basicsize__")?.extract()?;
    let stated = (object.getattr_opt("_cdata")?).and_then(|stated| stated.extract().ok());
    // SAFETY: the object is at least as large as the struct.
    let held = || unsafe { (*object.as_ptr().cast::<TensorObject>()).tensor.addr() };
    let is_as_expected = size >= size_of::<TensorObject>() && Some(held()) == stated;
    let exchange = Exchange::of(&classes[0])?;
    let libtorch = Libtorch::find().ok().filter(|_| is_as_expected);
    let access = libtorch.and_then(|libtorch| {
        let mut elements = [None; 256];
        for element in Element::all_named() {
            let number = libtorch.dtype_named(&element.name);
            if let Some(entry) = number.and_then(|number| elements.get_mut(number)) {
                *entry = Some(element);
            }
        }
        Some(Access {
            classes: classes.map(Bound::unbind),
            exchange,
            libtorch,
            implementation: libtorch.implementation?,
            elements,
        })
    });
    ACCESS.get_or_init(|| access);
    Ok(())
}

#[inline(always)]
fn access_for(class: *mut ffi::PyTypeObject) -> Option<&'static Access> {
    let access = ACCESS.get()?.as_ref()?;
    let is_plain = (access.classes.iter()).any(|plain| plain.as_ptr() == class.cast());
    is_plain.then_some(access)
}

/// PyTorch's exchange, if the instances of `class` are plain tensors.
#[inline]
pub fn exchange_of(class: &Bound<'_, PyType>) -> Option<Exchange> {
    access_for(class.as_type_ptr())?.exchange
}

/// Where the C++ part of the object at `address` lies, if it is a plain tensor.
///
/// # Safety
/// The object is live.
#[inline(always)]
pub unsafe fn implementation_of(address: *mut ffi::PyObject) -> Option<Handle> {
    // SAFETY: as the caller promises, and `learn_from` has found that such objects are that struct.
    unsafe { access_for(ffi::Py_TYPE(address)).map(|_| (*address.cast::<TensorObject>()).tensor) }
}

/// A tensor with a storage, and no C++ class of its own as sparse, nested, quantised and wrapped
/// ones have. Asking those may throw or print a complaint. None of its methods runs Python.
pub struct PlainTensor<'a, 'py> {
    object: &'a Bound<'py, PyAny>,
    access: &'static Access,
}

/// Where the elements of a plain tensor are. It holds until Python next runs.
pub struct Description<'a> {
    pub address: usize,
    pub element: &'static Arc<Element>,
    pub shape: &'a [usize],
    /// In elements, not bytes.
    pub strides: &'a [isize],
    pub gpu: Option<u32>,
    /// The address and the size of its storage, unless the tensor is empty.
    pub storage: (usize, usize),
}

impl Description<'_> {
    /// A stride saturates only along an axis of one position, or in an empty tensor.
    #[inline(always)]
    pub fn strides_in_bytes(&self) -> SmallVec<[isize; 8]> {
        let in_bytes = |stride: &isize| stride.saturating_mul(self.element.size as isize);
        self.strides.iter().map(in_bytes).collect()
    }
}

impl<'a, 'py> PlainTensor<'a, 'py> {
    #[inline(always)]
    pub fn of(object: &'a Bound<'py, PyAny>) -> Option<PlainTensor<'a, 'py>> {
        let access = access_for(object.get_type_ptr())?;
        let tensor = PlainTensor { object, access };
        let (class, own) = (&access.implementation, tensor.implementation());
        // SAFETY: a tensor points to an object of that class, or of one that derives from it.
        let is_plain = !own.is_null()
            && unsafe {
                *own.cast::<usize>() == class.virtual_functions && (class.has_storage)(own)
            };
        is_plain.then_some(tensor)
    }

    #[inline(always)]
    fn handle(&self) -> Handle {
        // SAFETY: the object is such a struct, as `learn_from` has found for its class.
        unsafe { (&raw mut (*self.object.as_ptr().cast::<TensorObject>()).tensor).cast() }
    }

    #[inline(always)]
    fn implementation(&self) -> Handle {
        // SAFETY: the tensor is live, and holds nothing but the pointer to its implementation.
        unsafe { *self.handle().cast::<Handle>() }
    }

    #[inline(always)]
    fn get<T>(&self, getter: Getter<T>) -> Option<T> {
        let mut value = MaybeUninit::uninit();
        // SAFETY: the tensor is live, and a getter that succeeds has written its output.
        unsafe { (getter(self.handle(), value.as_mut_ptr()) == 0).then(|| value.assume_init()) }
    }

    #[inline(always)]
    pub fn requires_gradients(&self) -> bool {
        // SAFETY: the tensor is live.
        unsafe { (self.access.implementation.requires_gradients)(self.implementation()) }
    }

    pub fn hold_storage(&self) -> Option<HeldStorage> {
        let (new_alias, mut alias) = (self.access.implementation.new_alias, std::ptr::null_mut());
        // SAFETY: the tensor is live, the alias has one axis and no elements, and the output is a local.
        let status = unsafe { new_alias(self.handle(), 1, &0, &1, 0, &mut alias) };
        // SAFETY: the alias is a new reference.
        (status == 0).then(|| HeldStorage(unsafe { Tensor::take(alias) }))
    }

    /// Its GPU, or none for the host. None at all on another kind of device.
    #[inline(always)]
    pub fn gpu(&self) -> Option<Option<u32>> {
        let torch = self.access.libtorch;
        Some(match self.get(torch.device_type)? {
            kind if kind == torch.cpu => None,
            kind if kind == torch.cuda => Some(self.get(torch.device_index)?.try_into().ok()?),
            _ => return None,
        })
    }

    /// None unless its values are in its storage as they stand, on the host or a GPU.
    #[inline(always)]
    pub fn describe(&self) -> Option<Description<'a>> {
        let torch = self.access.libtorch;
        let gpu = self.gpu()?;
        // SAFETY: the tensor is live.
        if unsafe { (torch.is_conjugate)(self.handle()) || (torch.is_negative)(self.handle()) } {
            return None;
        }
        let element = (*self.access.elements.get(self.get(torch.dtype)? as usize)?)?;
        let (shape, strides): (&[usize], &[isize]) = match self.get(torch.rank)? as usize {
            0 => (&[], &[]),
            // SAFETY: the tensor has a length and a stride of 64 bits for each axis.
            rank => unsafe {
                (
                    slice::from_raw_parts(self.get(torch.shape)?.cast(), rank),
                    slice::from_raw_parts(self.get(torch.strides)?.cast(), rank),
                )
            },
        };
        // `reach` counts the elements from the first to just past the last.
        let (mut reach, mut is_empty) = (1_usize, false);
        for (&len, &stride) in shape.iter().zip(strides) {
            let distance = len.saturating_sub(1).checked_mul(stride.try_into().ok()?)?;
            (reach, is_empty) = (reach.checked_add(distance)?, is_empty || len == 0);
        }
        let before = (self.get(torch.storage_offset)? as usize).checked_mul(element.size)?;
        let needed = before.checked_add(reach.checked_mul(element.size)?)?;
        let held = self.get(torch.storage_bytes)? as usize;
        let address = self.get(torch.writable_address)?.expose_provenance();
        // A storage can be freed or shrunk under its tensors, and one of lazy zeros has no memory.
        (is_empty || (needed <= held && address > before)).then_some(Description {
            address,
            element,
            shape,
            strides,
            gpu,
            storage: (address.wrapping_sub(before), held),
        })
    }
}

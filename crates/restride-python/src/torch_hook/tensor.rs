//! The tensors that PyTorch hands to a kernel, and the bytes that they name.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::slice;

use restride::Strided;
use smallvec::SmallVec;

use super::dtypes::{self, Dtype};
use super::libtorch::{Getter, Handle, Libtorch};
use super::statistics::Reason;

/// One reference to a tensor.
pub struct Tensor(Handle);

// SAFETY: PyTorch lets any thread release a reference.
unsafe impl Send for Tensor {}

/// Keeps the memory that a tensor had, even if the tensor is given other memory. It is a C++ tensor
/// on the same storage, which is many times quicker to make than the storage's Python object.
pub struct HeldStorage(pub Tensor);

impl HeldStorage {
    /// The address of one of the three things that dropping it touches, each of which points to the
    /// next: the reference, the tensor, and in every PyTorch so far the storage. It is only a hint.
    #[inline(always)]
    pub fn part(&self, depth: usize) -> *const u8 {
        let reference = self.0.0.cast::<*const *const u8>();
        // SAFETY: the reference is live, and holds the address of an object of many words.
        unsafe {
            match depth {
                0 => reference.cast(),
                1 => (*reference).cast(),
                _ => *(*reference).add(2),
            }
        }
    }
}

/// Where a tensor's elements are.
pub struct Side {
    pub address: usize,
    /// It has the destination's shape, on both sides.
    pub layout: Strided,
    pub dtype: &'static Dtype,
    /// None for the host.
    pub gpu: Option<u32>,
}

impl Side {
    pub fn elements(&self) -> usize {
        self.layout.bytes() / self.dtype.size
    }

    /// PyTorch has no negative strides, so the first element is the lowest.
    pub fn addresses(&self) -> Range<usize> {
        self.address..self.address + self.layout.span().len()
    }
}

impl Tensor {
    /// # Safety
    /// `handle` is a reference that PyTorch has handed over.
    #[inline(always)]
    pub unsafe fn take(handle: Handle) -> Tensor {
        Tensor(handle)
    }

    /// # Safety
    /// `handle` is a tensor that outlives the result.
    #[inline(always)]
    pub unsafe fn borrow(handle: Handle) -> ManuallyDrop<Tensor> {
        ManuallyDrop::new(Tensor(handle))
    }

    #[inline(always)]
    fn get<T>(&self, getter: Getter<T>) -> Option<T> {
        let mut value = MaybeUninit::uninit();
        // SAFETY: the tensor is live, and a getter that succeeds has written its output.
        unsafe { (getter(self.0, value.as_mut_ptr()) == 0).then(|| value.assume_init()) }
    }

    /// Runs PyTorch's own kernel, whose exceptions unwind through the caller.
    #[inline(always)]
    pub fn stock_copy_from(&self, src: &Tensor, non_blocking: bool) {
        // SAFETY: both tensors are live, and the kernel checks all else.
        unsafe { (Libtorch::get().stock_copy)(self.0, src.0, non_blocking) };
    }

    #[inline(always)]
    pub fn dtype(&self) -> Option<&'static Dtype> {
        dtypes::numbered(self.get(Libtorch::get().dtype)?)
    }

    /// The bytes in all its elements, of which those of an unknown type count as one each.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        let elements = self.get(Libtorch::get().elements).unwrap_or(0) as usize;
        elements.saturating_mul(self.dtype().map_or(1, |dtype| dtype.size))
    }

    /// Whether a copy must do more than move its elements: apply a sign, or check names.
    fn is_special(&self) -> bool {
        let torch = Libtorch::get();
        // SAFETY: the tensor is live, and holds nothing but the pointer to its implementation.
        unsafe {
            (torch.is_conjugate)(self.0)
                || (torch.is_negative)(self.0)
                || (torch.has_names).is_some_and(|has_names| has_names(*self.0.cast::<Handle>()))
        }
    }

    fn axes(&self, getter: Getter<*const i64>) -> Option<&[i64]> {
        match self.get(Libtorch::get().rank)? {
            0 => Some(&[]),
            // SAFETY: the tensor has a value for each axis, and keeps them while it is being copied.
            rank => Some(unsafe { slice::from_raw_parts(self.get(getter)?, rank as usize) }),
        }
    }

    /// Whether it is on the host, and has at least so many elements side by side along its last axis.
    pub fn has_host_rows(&self, least: usize) -> bool {
        let torch = Libtorch::get();
        let last = |getter| self.axes(getter)?.last().copied();
        self.get(torch.device_type) == Some(torch.cpu)
            && last(torch.strides) == Some(1)
            && last(torch.shape).is_some_and(|len| len as usize >= least)
    }

    /// Its elements, broadcast to `shape`. None if it does not broadcast, or lacks its memory.
    fn side(&self, shape: &[usize], address: Getter<*mut std::ffi::c_void>) -> Option<Side> {
        let torch = Libtorch::get();
        let dtype = self.dtype()?;
        let size = dtype.size;
        let (lens, steps) = (self.axes(torch.shape)?, self.axes(torch.strides)?);
        let added = shape.len().checked_sub(lens.len())?;
        let mut strides = SmallVec::<[isize; 8]>::from_elem(0, added);
        for ((&len, &step), &wanted) in lens.iter().zip(steps).zip(&shape[added..]) {
            strides.push(match len as usize {
                1 => 0,
                len if len == wanted && step >= 0 => (step as isize).checked_mul(size as isize)?,
                _ => return None,
            });
        }
        let layout = Strided::new(size, shape, &strides, 0).ok()?;
        let gpu = match self.get(torch.device_type)? {
            kind if kind == torch.cpu => None,
            kind if kind == torch.cuda => Some(self.get(torch.device_index)?.try_into().ok()?),
            _ => return None,
        };
        // Sharded training frees storages under their tensors, and a tensor of lazy zeros has none.
        let offset = (self.get(torch.storage_offset)? as usize).checked_mul(size)?;
        if offset.checked_add(layout.span().len())? > self.get(torch.storage_bytes)? as usize {
            return None;
        }
        let address = self.get(address)?.expose_provenance();
        (address > offset).then_some(Side {
            address,
            layout,
            dtype,
            gpu,
        })
    }
}

impl Drop for Tensor {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        unsafe { (Libtorch::get().release_tensor)(self.0) };
    }
}

/// The destination's side and the source's, if the copy only has to move elements between them.
/// The destination must have some.
pub fn sides(dst: &Tensor, src: &Tensor) -> Result<[Side; 2], Reason> {
    let torch = Libtorch::get();
    if src.bytes() == 0 || dst.is_special() || src.is_special() {
        return Err(Reason::Unusual);
    }
    let read = || {
        let shape = dst.axes(torch.shape)?.iter().map(|&len| len as usize);
        let shape: SmallVec<[usize; 8]> = shape.collect();
        // The destination comes first, since making it writable may move the source with it.
        let to = dst.side(&shape, torch.writable_address)?;
        Some([to, src.side(&shape, torch.readable_address)?])
    };
    let sides = read().ok_or(Reason::Unusual)?;
    let [to, from] = sides.each_ref().map(Side::addresses);
    // PyTorch raises for some overlaps and copies through others, where restride would snapshot.
    match to.start < from.end && from.start < to.end {
        true => Err(Reason::Overlap),
        false => Ok(sides),
    }
}

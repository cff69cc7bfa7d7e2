//! Typed memory that the library allocates.

use std::marker::PhantomData;
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::allocation::{ALIGNMENT, Allocation};
use super::region::Extent;
use crate::{Error, Memory, Result, copy};

/// An array of plain data in any kind of [`Memory`].
pub struct Buffer<T> {
    allocation: Allocation,
    len: usize,
    _elements: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// `len` zeros.
    pub fn zeroed(memory: Memory, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(memory, len, Allocation::zeroed)
    }

    /// A copy of `values`.
    pub fn from_slice(memory: Memory, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::allocate(memory, values.len(), Allocation::new)?;
        copy(&mut buffer, values)?;
        Ok(buffer)
    }

    fn allocate(
        memory: Memory,
        len: usize,
        allocate: fn(Memory, usize) -> Result<Allocation>,
    ) -> Result<Buffer<T>> {
        const {
            assert!(
                align_of::<T>() <= ALIGNMENT,
                "elements are aligned to 256 bytes at most"
            )
        };
        let bytes = len as u128 * size_of::<T>() as u128;
        let bytes = isize::try_from(bytes).map_err(|_| Error::out_of_memory(memory, bytes))?;
        Ok(Buffer {
            allocation: allocate(memory, bytes as usize)?,
            len,
            _elements: PhantomData,
        })
    }

    /// The elements, copied to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::try_zeroed_vec(self.len).map_err(|()| {
            Error::out_of_memory(Memory::Pageable, self.allocation.bytes() as u128)
        })?;
        copy(&mut values, self)?;
        Ok(values)
    }

    /// The elements in place, or an error if the host cannot reach them.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.check_on_host()?;
        // SAFETY: the memory is aligned, initialised plain data, borrowed with `self`.
        Ok(unsafe { slice::from_raw_parts(self.as_ptr(), self.len) })
    }

    /// The elements in place, or an error if the host cannot reach them.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.check_on_host()?;
        // SAFETY: the memory is aligned, initialised plain data, borrowed uniquely with `self`.
        Ok(unsafe { slice::from_raw_parts_mut(self.as_mut_ptr(), self.len) })
    }

    fn check_on_host(&self) -> Result<()> {
        self.allocation
            .is_on_host()
            .then_some(())
            .ok_or(Error::NotOnHost {
                memory: self.memory(),
            })
    }
}

impl<T> Buffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the elements are.
    pub fn memory(&self) -> Memory {
        self.allocation.memory()
    }

    /// The address of the first element, which for device memory only a GPU can follow.
    pub fn as_ptr(&self) -> *const T {
        ptr::with_exposed_provenance(self.allocation.address())
    }

    /// The address of the first element, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.as_ptr().cast_mut()
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent {
            address: self.allocation.address(),
            len: self.allocation.bytes(),
            memory: Some(self.memory()),
        }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("memory", &self.memory())
            .field("len", &self.len)
            .finish()
    }
}

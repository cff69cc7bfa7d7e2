//! Borrowed memory of any kind, with no layout yet.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use restride_cuda::running_driver;

use crate::describe::transfer::scalar_of;
use crate::device::Gpu;
use crate::sync::{Access, AccessTracker, Tenure};
use crate::{Error, Memory, Result, Scalar};

/// Some bytes. The types around it say who may read or write them.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub address: usize,
    pub len: usize,
    /// None for host memory that a copy asks the driver about, if the answer matters.
    pub memory: Option<Memory>,
    pub tenure: Tenure,
}

impl Extent {
    #[inline]
    pub fn on_host(address: usize, len: usize) -> Extent {
        Extent {
            address,
            len,
            memory: None,
            tenure: Tenure::Borrowed,
        }
    }

    /// The same bytes, for a user who sees to their lifetime and to the order of work on them.
    #[inline]
    pub fn promised(&self) -> Extent {
        Extent {
            tenure: Tenure::Promised,
            ..*self
        }
    }

    #[inline]
    pub fn stated(memory: Memory, address: usize, len: usize) -> Extent {
        Extent {
            address,
            len,
            memory: Some(memory),
            tenure: Tenure::Promised,
        }
    }

    pub fn kept_use(&self, access: Access) -> Option<(Arc<AccessTracker>, Access)> {
        match &self.tenure {
            Tenure::Kept(tracker) => Some((tracker.clone(), access)),
            Tenure::Borrowed | Tenure::Promised => None,
        }
    }

    #[inline]
    pub fn classified(address: usize, len: usize) -> Result<Extent> {
        let memory = match len == 0 || running_driver().is_none() {
            true => None,
            false => Extent::ask_driver(address, len)?,
        };
        Ok(Extent {
            address,
            len,
            memory,
            tenure: Tenure::Promised,
        })
    }

    fn ask_driver(address: usize, len: usize) -> Result<Option<Memory>> {
        let (memory, owner) = Memory::classify(address, len)?;
        if let (Memory::Device(gpu), Some(owner)) = (memory, owner)
            && !Gpu::open(gpu)?.context.is(owner)
        {
            return Err(Error::ForeignContext { address, gpu });
        }
        // A part of memory that is pageable as a whole may still be pinned.
        Ok(Some(memory).filter(|&memory| memory != Memory::Pageable))
    }
}

/// What a region holds, for viewing it whole and for arithmetic on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Elements {
    pub size: usize,
    pub len: usize,
    pub scalar: Option<Scalar>,
}

impl Elements {
    pub fn of<T: 'static>(len: usize) -> Elements {
        Elements {
            size: size_of::<T>(),
            len,
            scalar: scalar_of::<T>(),
        }
    }

    #[inline]
    fn untyped(len: usize) -> Elements {
        Elements {
            size: 1,
            len,
            scalar: None,
        }
    }
}

/// Memory that a [`View`](crate::View) can read, with no layout yet.
///
/// References to slices, arrays, vectors and [`Buffer`](crate::Buffer)s of [plain data](bytemuck::Pod) convert
/// into this, so it needs naming only for a raw pointer.
///
/// ```
/// use restride::Region;
///
/// let bytes = [1_u8, 2, 3];
/// // SAFETY: the bytes outlive the copy, and nothing writes them.
/// let region = unsafe { Region::from_raw_parts(bytes.as_ptr(), bytes.len()) }?;
/// let mut out = [0_u8; 3];
/// restride::copy(&mut out, region)?;
/// assert_eq!(out, bytes);
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Region<'a> {
    pub(crate) extent: Extent,
    pub(crate) elements: Elements,
    _borrow: PhantomData<&'a [u8]>,
}

/// Memory that a [`ViewMut`](crate::ViewMut) can write, with no layout yet.
///
/// Mutable references to slices, arrays, vectors and [`Buffer`](crate::Buffer)s convert into this, and so does one
/// to a region.
///
/// ```
/// use restride::RegionMut;
///
/// let mut bytes = [0_u8; 2];
/// // SAFETY: the bytes outlive the copy, and nothing else touches them meanwhile.
/// let mut region = unsafe { RegionMut::from_raw_parts(bytes.as_mut_ptr(), bytes.len()) }?;
/// restride::copy(&mut region, &[4_u8, 5])?;
/// assert_eq!(bytes, [4, 5]);
/// # Ok::<(), restride::Error>(())
/// ```
///
/// Only [plain data](bytemuck::Pod) converts, since a copy may put any bytes in it:
///
/// ```compile_fail,E0277
/// let _ = restride::RegionMut::from(&mut [true, false][..]);
/// ```
#[derive(Debug)]
pub struct RegionMut<'a> {
    pub(crate) extent: Extent,
    pub(crate) elements: Elements,
    _borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Region<'a> {
    #[inline]
    pub(crate) fn new(extent: Extent, elements: Elements) -> Region<'a> {
        Region {
            extent,
            elements,
            _borrow: PhantomData,
        }
    }

    /// The `len` bytes at `address`, whose kind the caller knows, so that the driver is not asked.
    /// They may span several allocations and what lies between them.
    ///
    /// # Safety
    /// As for [`Region::from_raw_parts`], with `memory` as the kind. Pinned bytes are those that
    /// [`Memory::of`] calls so, and whatever the CPU can reach may be called pageable.
    #[inline]
    pub unsafe fn from_raw_parts_in(memory: Memory, address: *const u8, len: usize) -> Region<'a> {
        let extent = Extent::stated(memory, address.expose_provenance(), len);
        Region::new(extent, Elements::untyped(len))
    }

    /// The `len` bytes at `address`, of whichever kind [`Memory::of`] finds.
    ///
    /// # Errors
    /// Those of [`Memory::of`], and [`Error::ForeignContext`] for device memory of a context other
    /// than its GPU's primary one.
    ///
    /// # Safety
    /// Until every copy of them has ended, the bytes that views of the region name are allocated
    /// and of that kind. Nothing writes them while a copy reads them: GPU work that produces them
    /// has ended, or is ordered before the copy.
    #[inline]
    pub unsafe fn from_raw_parts(address: *const u8, len: usize) -> Result<Region<'a>> {
        Ok(Region::new(
            Extent::classified(address.expose_provenance(), len)?,
            Elements::untyped(len),
        ))
    }
}

impl<'a> RegionMut<'a> {
    #[inline]
    pub(crate) fn new(extent: Extent, elements: Elements) -> RegionMut<'a> {
        RegionMut {
            extent,
            elements,
            _borrow: PhantomData,
        }
    }

    /// The `len` bytes at `address`, whose kind the caller knows.
    ///
    /// # Safety
    /// As for [`RegionMut::from_raw_parts`] and [`Region::from_raw_parts_in`].
    #[inline]
    pub unsafe fn from_raw_parts_in(memory: Memory, address: *mut u8, len: usize) -> RegionMut<'a> {
        let extent = Extent::stated(memory, address.expose_provenance(), len);
        RegionMut::new(extent, Elements::untyped(len))
    }

    /// The `len` bytes at `address`, of whichever kind [`Memory::of`] finds. They may overlap the
    /// source of a copy, which then acts as if it read the source first.
    ///
    /// # Errors
    /// Those of [`Region::from_raw_parts`].
    ///
    /// # Safety
    /// As for [`Region::from_raw_parts`]. Also, the bytes that views name may be written with any
    /// values, and nothing else reads them while a copy writes them.
    #[inline]
    pub unsafe fn from_raw_parts(address: *mut u8, len: usize) -> Result<RegionMut<'a>> {
        Ok(RegionMut::new(
            Extent::classified(address.expose_provenance(), len)?,
            Elements::untyped(len),
        ))
    }
}

impl<'a, T: Pod> From<&'a [T]> for Region<'a> {
    fn from(values: &'a [T]) -> Self {
        Region::new(
            Extent::on_host(values.as_ptr().expose_provenance(), size_of_val(values)),
            Elements::of::<T>(values.len()),
        )
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for RegionMut<'a> {
    fn from(values: &'a mut [T]) -> Self {
        let len = size_of_val(values);
        RegionMut::new(
            Extent::on_host(values.as_mut_ptr().expose_provenance(), len),
            Elements::of::<T>(values.len()),
        )
    }
}

impl<'a, T: Pod, const N: usize> From<&'a [T; N]> for Region<'a> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Pod, const N: usize> From<&'a mut [T; N]> for RegionMut<'a> {
    fn from(values: &'a mut [T; N]) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Pod> From<&'a Vec<T>> for Region<'a> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Pod> From<&'a mut Vec<T>> for RegionMut<'a> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a> From<&'a Region<'_>> for Region<'a> {
    fn from(region: &'a Region<'_>) -> Self {
        region.clone()
    }
}

impl<'a> From<&'a RegionMut<'_>> for Region<'a> {
    fn from(region: &'a RegionMut<'_>) -> Self {
        Region::new(region.extent.clone(), region.elements)
    }
}

impl<'a> From<&'a mut RegionMut<'_>> for RegionMut<'a> {
    fn from(region: &'a mut RegionMut<'_>) -> Self {
        RegionMut::new(region.extent.clone(), region.elements)
    }
}

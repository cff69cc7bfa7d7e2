//! Index lists in host or device memory.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::IndexList;
use crate::memory::{Elements, Extent};
use crate::{Buffer, Region, Result, Strided, View};

mod sealed {
    pub trait Sealed {}
    impl Sealed for i32 {}
    impl Sealed for i64 {}
}

/// The types of an index list's entries: `i32` and `i64`.
pub trait IndexType: Pod + Into<i64> + sealed::Sealed {}
impl IndexType for i32 {}
impl IndexType for i64 {}

/// An index list in host or device memory. Entries count from 0; a negative one is out of range.
///
/// A list in host memory is snapshotted as it converts, and checked before a copy starts. A list
/// in device or managed memory is read and checked as the copy runs: rows with a bad index are
/// skipped and reported at the end, and a destination row that is named twice gets unspecified
/// values.
#[derive(Clone, Debug)]
pub struct Index<'a> {
    pub(crate) entries: Entries,
    _borrow: PhantomData<Region<'a>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Entries {
    Host(IndexList),
    Device(DeviceList),
}

/// Aligned entries in device or managed memory, or in a host buffer that is still being written.
#[derive(Clone, Debug)]
pub(crate) struct DeviceList {
    pub extent: Extent,
    pub wide: bool,
}

impl<'a> Index<'a> {
    /// The entries that fill `region`, such as a list at a raw address.
    pub fn from_region<I: IndexType>(region: Region<'a>) -> Result<Index<'a>> {
        let extent = &region.extent;
        let len = extent.len.div_ceil(size_of::<I>());
        let view = View::new(&region, Strided::of::<I>(&[len])?)?;
        if extent.memory.and_then(|memory| memory.gpu()).is_some()
            && extent.address.is_multiple_of(size_of::<I>())
        {
            return Ok(Index::on_device::<I>(region.extent));
        }
        Ok(IndexList::read::<I>(view, len)?.into())
    }

    pub(crate) fn on_device<I>(extent: Extent) -> Index<'a> {
        Index {
            entries: Entries::Device(DeviceList {
                extent,
                wide: size_of::<I>() == 8,
            }),
            _borrow: PhantomData,
        }
    }
}

impl Entries {
    pub fn len(&self) -> usize {
        match self {
            Entries::Host(list) => list.len(),
            Entries::Device(list) => list.len(),
        }
    }

    pub fn on_host(&self) -> Option<&IndexList> {
        match self {
            Entries::Host(list) => Some(list),
            Entries::Device(_) => None,
        }
    }
}

impl DeviceList {
    pub fn len(&self) -> usize {
        self.extent.len / if self.wide { 8 } else { 4 }
    }

    pub fn gpu(&self) -> Option<u32> {
        self.extent.memory?.gpu()
    }

    /// The caller has waited for the work that writes the list.
    pub fn download(&self) -> Result<IndexList> {
        let view = View::flat(
            self.extent.promised(),
            if self.wide {
                Elements::of::<i64>
            } else {
                Elements::of::<i32>
            }(self.len()),
        );
        if self.wide {
            IndexList::read::<i64>(view, self.len())
        } else {
            IndexList::read::<i32>(view, self.len())
        }
    }
}

impl From<IndexList> for Index<'_> {
    fn from(list: IndexList) -> Self {
        Index {
            entries: Entries::Host(list),
            _borrow: PhantomData,
        }
    }
}

impl From<&IndexList> for Index<'_> {
    fn from(list: &IndexList) -> Self {
        list.clone().into()
    }
}

impl<I: IndexType> From<&[I]> for Index<'_> {
    fn from(entries: &[I]) -> Self {
        IndexList::new(entries).into()
    }
}

impl<I: IndexType, const N: usize> From<&[I; N]> for Index<'_> {
    fn from(entries: &[I; N]) -> Self {
        entries.as_slice().into()
    }
}

impl<I: IndexType> From<&Vec<I>> for Index<'_> {
    fn from(entries: &Vec<I>) -> Self {
        entries.as_slice().into()
    }
}

impl<'a, I: IndexType> From<&'a Buffer<I>> for Index<'a> {
    fn from(buffer: &'a Buffer<I>) -> Self {
        match buffer.settled_slice() {
            Some(entries) => entries.into(),
            None => Index::on_device::<I>(buffer.extent()),
        }
    }
}

//! Views: memory with a layout that has been checked against it.

use crate::memory::Extent;
use crate::{Error, Memory, Region, RegionMut, Result, Selection, Side, Strided};

/// What the two kinds of view have in common.
#[derive(Clone, Debug)]
pub(crate) struct Checked<'a> {
    pub extent: Extent,
    pub selection: Selection<'a>,
}

impl<'a> Checked<'a> {
    pub fn new(side: Side, extent: Extent, selection: Selection<'a>) -> Result<Checked<'a>> {
        let span = selection.layout.span();
        if !span.is_empty() && (span.start < 0 || span.end as usize > extent.len) {
            return Err(Error::OutOfBounds {
                side,
                span,
                len: extent.len,
            });
        }
        selection.check(side)?;
        Ok(Checked { extent, selection })
    }

    /// All of `extent`, which holds `len` elements.
    fn flat(extent: Extent, element_size: usize, len: usize) -> Checked<'a> {
        let layout =
            Strided::dense(element_size, &[len]).expect("memory is smaller than 2^63 bytes");
        Checked {
            extent,
            selection: layout.into(),
        }
    }

    /// The address of element `[0, 0, ..]`.
    pub fn origin(&self) -> usize {
        self.extent
            .address
            .wrapping_add_signed(self.selection.layout.offset())
    }

    /// The kind of memory, as far as it matters to a copy whose other side is `other`.
    pub fn memory(&self, other: &Checked<'_>) -> Result<Memory> {
        let span = self.selection.layout.span();
        let meets_gpu = other.extent.memory.and_then(Memory::gpu).is_some();
        match self.extent.memory {
            Some(memory) => Ok(memory),
            None if span.is_empty() || !meets_gpu => Ok(Memory::Pageable),
            None => Ok(Memory::classify(self.extent.address + span.start as usize, span.len())?.0),
        }
    }
}

/// The source of a copy. A slice, a buffer or a region converts into a one-dimensional view.
#[derive(Clone, Debug)]
pub struct View<'a>(pub(crate) Checked<'a>);

/// The destination of a copy. A slice, a buffer or a region converts into a one-dimensional view.
#[derive(Debug)]
pub struct ViewMut<'a>(pub(crate) Checked<'a>);

impl<'a> View<'a> {
    /// `layout` over `memory`. The layout, and any host list in it, must lie within the memory.
    pub fn new(
        memory: impl Into<Region<'a>>,
        layout: impl Into<Selection<'a>>,
    ) -> Result<View<'a>> {
        Checked::new(Side::Source, memory.into().extent, layout.into()).map(View)
    }

    pub(crate) fn flat(extent: Extent, element_size: usize, len: usize) -> View<'a> {
        View(Checked::flat(extent, element_size, len))
    }
}

impl<'a> ViewMut<'a> {
    /// `layout` over `memory`. The layout, and any host list in it, must lie within the memory
    /// and name no byte twice.
    pub fn new(
        memory: impl Into<RegionMut<'a>>,
        layout: impl Into<Selection<'a>>,
    ) -> Result<ViewMut<'a>> {
        Checked::new(Side::Destination, memory.into().extent, layout.into()).map(ViewMut)
    }
}

impl<'a, R: Into<Region<'a>>> From<R> for View<'a> {
    fn from(memory: R) -> Self {
        let Region {
            extent,
            elements: (size, len),
            ..
        } = memory.into();
        View::flat(extent, size, len)
    }
}

impl<'a, R: Into<RegionMut<'a>>> From<R> for ViewMut<'a> {
    fn from(memory: R) -> Self {
        let RegionMut {
            extent,
            elements: (size, len),
            ..
        } = memory.into();
        ViewMut(Checked::flat(extent, size, len))
    }
}

//! A destination and a source that fit together, and the blocking copies.

use crate::index::Entries;
use crate::memory::{Access, Extent, Tenure, Uses};
use crate::plan::{Alignment, End};
use crate::view::Checked;
use crate::{Error, Plan, RegionMut, Result, Selection, Side, View, ViewMut};

/// Copies `src` to `dst`, and returns when that is done.
///
/// The two must agree in shape and element size; bytes are moved, never converted. Nothing outside
/// the destination's layout is written. Each thread keeps its latest plans, so repeating a copy
/// plans nothing.
pub fn copy<'a>(dst: impl Into<ViewMut<'a>>, src: impl Into<View<'a>>) -> Result<()> {
    Transfer::new(dst, src)?.run()
}

/// Copies one part of `memory` to another, as if the source were read first.
///
/// If the parts may share bytes, this takes scratch memory of the copy's size.
///
/// ```
/// # use restride::Strided;
/// let mut x = vec![0, 1, 2, 3, 4, 5, 6, 7];
/// let grid = Strided::of::<i32>(&[2, 4])?;
/// // NumPy: x[:, 1:] = x[:, :-1]
/// restride::copy_within(&mut x, grid.range(1, 1..4)?, grid.range(1, 0..3)?)?;
/// assert_eq!(x, [0, 0, 1, 2, 4, 4, 5, 6]);
/// # Ok::<(), restride::Error>(())
/// ```
pub fn copy_within<'a>(
    memory: impl Into<RegionMut<'a>>,
    dst: impl Into<Selection<'a>>,
    src: impl Into<Selection<'a>>,
) -> Result<()> {
    Transfer::within(memory, dst, src)?.run()
}

/// A copy that has been validated but not yet run: what a [`Plan`] is made from and run on.
#[derive(Debug)]
pub struct Transfer<'a> {
    /// Indexed by [`Side`].
    pub(crate) views: [Checked<'a>; 2],
    pub(crate) ends: [End; 2],
    pub(crate) overlaps: bool,
}

impl<'a> Transfer<'a> {
    /// What [`copy`] would run.
    pub fn new(dst: impl Into<ViewMut<'a>>, src: impl Into<View<'a>>) -> Result<Transfer<'a>> {
        Transfer::between([dst.into().0, src.into().0])
    }

    /// What [`copy_within`] would run.
    pub fn within(
        memory: impl Into<RegionMut<'a>>,
        dst: impl Into<Selection<'a>>,
        src: impl Into<Selection<'a>>,
    ) -> Result<Transfer<'a>> {
        let extent = memory.into().extent;
        let dst = Checked::new(Side::Destination, extent.clone(), dst.into())?;
        Transfer::between([dst, Checked::new(Side::Source, extent, src.into())?])
    }

    pub(crate) fn between(views: [Checked<'a>; 2]) -> Result<Transfer<'a>> {
        let [dst, src] = &views;
        check_agreement(&dst.selection, &src.selection)?;
        let end = |view: &Checked<'_>, other| {
            view.memory(other).map(|memory| End {
                memory,
                alignment: Alignment::of(view.origin()),
            })
        };
        Ok(Transfer {
            ends: [end(dst, src)?, end(src, dst)?],
            overlaps: dst.selection.may_overlap(
                dst.extent.address,
                &src.selection,
                src.extent.address,
            ),
            views,
        })
    }

    /// The memory that the copy touches, index lists included.
    fn extents(&self) -> impl Iterator<Item = (Side, &Extent, Access)> {
        Side::BOTH
            .into_iter()
            .zip(&self.views)
            .flat_map(|(side, view)| {
                let access = if side == Side::Destination {
                    Access::Write
                } else {
                    Access::Read
                };
                let list = match view.selection.entries() {
                    Some(Entries::Device(list)) => Some((side, &list.extent, Access::Read)),
                    _ => None,
                };
                [(side, &view.extent, access)].into_iter().chain(list)
            })
    }

    pub(crate) fn uses(&self) -> Uses {
        self.extents()
            .filter_map(|(_, extent, access)| extent.kept_use(access))
            .collect()
    }

    /// The uses of an asynchronous copy, which refuses memory that is only borrowed.
    pub(crate) fn kept_uses(&self) -> Result<Uses> {
        match self
            .extents()
            .find(|(_, extent, _)| matches!(extent.tenure, Tenure::Borrowed))
        {
            Some((side, ..)) => Err(Error::BorrowedMemory { side }),
            None => Ok(self.uses()),
        }
    }

    fn run(self) -> Result<()> {
        crate::run::blocking(&Plan::recent(&self)?, &self)
    }
}

pub(crate) fn check_agreement(dst: &Selection<'_>, src: &Selection<'_>) -> Result<()> {
    if !dst.shape().eq(src.shape()) {
        return Err(Error::ShapeMismatch {
            dst: dst.shape().collect(),
            src: src.shape().collect(),
        });
    }
    let (dst, src) = (dst.layout.element_size(), src.layout.element_size());
    if dst != src {
        return Err(Error::ElementMismatch { dst, src });
    }
    Ok(())
}
